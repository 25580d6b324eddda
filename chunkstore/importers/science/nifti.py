"""NIfTI-1 and NIfTI-2 files, read by nibabel."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.errors import ConflictError
from chunkstore.importers.base import Contents, Request
from chunkstore.importers.compressed import decompressed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.science.volume_geometry import Geometry
from chunkstore.importers.science.volumes import Volume, contents_of, volumes_in
from chunkstore.support.extras import require
from chunkstore.tables.design import rows_in

_ENDING = re.compile(r"(?i)\.nii(\.gz)?$")
_AXES = "xyztuvw"
_SLAB_VALUES = 4 << 20
_STRIP = 8
_HEADER_BUFFER = 64 << 10


def recognise(files: Sequence[File]) -> list[File] | None:
    """A few scans among many other files do not make a folder of scans. JSON files only describe them."""
    scans = sum(bool(_ENDING.search(file.name)) for file in files)
    others = sum(not re.search(r"(?i)\.(json|txt|md|cfg|bval|bvec)$|^[^.]*$", file.name) for file in files) - scans
    return list(files) if scans and scans >= others else None


def open_source(files: Sequence[File], request: Request, *, pair: bool = True) -> Contents:
    return contents_of(*volumes_in(files, _ENDING, lambda file: {"": _volume(file)}), request, pair)


@contextmanager
def _opened(file: File, buffer_size: int | None = None) -> Iterator[tuple[Any, Any]]:
    """The image, and the stream that it reads from."""
    nibabel = require("nibabel", "nifti")
    errors = (nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError, ValueError, KeyError)
    with blamed_on(file, "NIfTI", *errors), decompressed(file, "NIfTI", buffer_size) as stream:
        head = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        stream.seek(0)
        for kind in nibabel.Nifti1Image, nibabel.Nifti2Image:
            if kind.header_class.may_contain_header(head):
                yield kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False), stream
                return
        raise ValueError("it does not start with a NIfTI header")


def _volume(file: File) -> Volume:
    with _opened(file, _HEADER_BUFFER) as (image, _):
        shape, dtype = _as_read(image.dataobj)
    axes, length, time = _AXES[: image.ndim], "unknown", "unknown"
    with suppress(KeyError):  # some writers leave a code there that means nothing
        length, time = image.header.get_xyzt_units()
    units = {axis: unit for axis, unit in zip("xyzt", [length] * 3 + [time], strict=True) if unit != "unknown"}
    geometry = Geometry(dict(zip(axes, map(float, image.header.get_zooms()), strict=True)), units, affine=image.affine)
    return Volume(file.url, shape, dtype, (axes + "c")[: len(shape)], partial(_read, file, shape, dtype), geometry)


def _as_read(proxy: Any) -> tuple[Shape, DType]:
    """The shape and type of the values once they are scaled. Colours get an axis."""
    shape, stored = tuple(map(int, proxy.shape)), proxy.dtype.newbyteorder("=")
    slope, intercept = float(proxy.slope), float(proxy.inter)
    if min(shape, default=0) < 1:
        raise ValueError(f"its header gives the shape {shape}")
    if stored.names:
        return (*shape, len(stored.names)), stored[0]
    if (slope, intercept) == (1, 0):
        return shape, stored
    # As in CT, where an intercept of -1024 gives whole numbers that float32 holds exactly.
    are_whole = stored.kind in "iu" and slope.is_integer() and intercept.is_integer()
    is_small = abs(slope) * 256**stored.itemsize + abs(intercept) <= 2**24
    return shape, np.dtype(np.float32) if are_whole and is_small else np.result_type(stored, np.float64)


def _read(file: File, shape: Shape, dtype: DType) -> Values:
    """A slab at a time, in the order of the file, so that neither scaling nor reordering needs a second copy."""
    out = np.empty(shape, dtype)
    with _opened(file) as (image, stream):
        if _as_read(image.dataobj) != (shape, dtype):
            raise ConflictError(f"{file.url} was replaced while it was being converted. Try again.")
        inner = min(image.ndim - 1, 2)
        step = rows_in(_SLAB_VALUES, math.prod(shape[:inner]))
        for outer in np.ndindex(image.shape[:inner:-1]):
            for start in range(0, shape[inner], step):
                key = (*[slice(None)] * inner, slice(start, start + step), *outer[::-1])
                slab = image.dataobj[key]
                _reorder(structured_to_unstructured(slab) if slab.dtype.names else slab, out[key])
        while stream.read(_HEADER_BUFFER):  # gzip's checksum is at the end
            pass
    return out


def _reorder(slab: Values, out: Values) -> None:
    """Copy from column-major to row-major order, in strips that stay in the processor's cache."""
    if slab.ndim < 3:
        out[...] = slab
        return
    for start in range(0, slab.shape[1], _STRIP):
        out[:, start : start + _STRIP] = slab[:, start : start + _STRIP]
