"""TIFF files that hold stacks of planes, such as ImageJ's and OME's, read by tifffile."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.errors import ConflictError, FormatError
from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.registry import IMPORTERS, ending_of
from chunkstore.importers.science.volume_geometry import Geometry
from chunkstore.importers.science.volumes import Volume, contents_of, volumes_in
from chunkstore.support.extras import require

_ENDING = re.compile(r"(?i)(\.ome)?\.(tiff?|btf|tf8)$")
_SAMPLE = 9
_BUFFER = 64 << 10
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}


def recognise(files: Sequence[File]) -> list[File] | None:
    """Whether most of the images are stacks, going by a few. Flat images are left to the importer of images."""
    endings = IMPORTERS["images"].endings.split()
    images = [file for file in files if ending_of(file) in endings or _ENDING.search(file.name)]
    sample = images[:: math.ceil(len(images) / _SAMPLE) or 1]
    return list(files) if 2 * sum(map(_is_stack, sample)) > len(sample) else None


def open_source(files: Sequence[File], request: Request, *, pair: bool = True) -> Contents:
    return contents_of(*volumes_in(files, _ENDING, _volumes), request, pair)


def _is_stack(file: File) -> bool:
    """Its faults are not looked for here, or the importer of images would take a stack that is refused."""
    if _ENDING.search(file.name):
        with suppress(FormatError, ImportError), _opened(file, _BUFFER) as tiff:  # whichever importer reads it says so
            return _is_spread(tiff) or any(set(_layout(stack)[1]) - set("yxs") for stack in _stacks(tiff))
    return False


@contextmanager
def _opened(file: File, buffer_size: int | None = None) -> Iterator[Any]:
    """tifffile and its codecs have errors of many kinds."""
    tifffile = require("tifffile", "tiff")
    with blamed_on(file, "TIFF", Exception), file.open(buffer_size) as stream, tifffile.TiffFile(stream) as tiff:
        yield tiff


def _is_spread(tiff: Any) -> bool:
    """Ask before listing the series, for which tifffile would open the other files, from the local disk."""
    return bool(tiff.is_ome) and len(set(re.findall(r'FileName="([^"]*)"', tiff.ome_metadata))) > 1


def _stacks(tiff: Any) -> list[list[Any]]:
    """The series that make up each volume. A file that was written plane by plane has a series for each plane."""
    series = [one for one in tiff.series if one is tiff.series[0] or not one.keyframe.is_reduced]
    are_planes = not tiff.is_ome and all(one.axes.strip("S") == "YX" for one in series)
    is_one_stack = are_planes and len({(one.shape, one.dtype) for one in series}) == 1
    return [series] if is_one_stack else [[one] for one in series]


def _layout(stack: Sequence[Any]) -> tuple[Shape, str]:
    """Of the axes that the file does not name, the first is taken for z, and the next for channels."""
    shape, axes = stack[0].shape, stack[0].axes.lower()
    shape, axes = ((len(stack), *shape), "z" + axes) if len(stack) > 1 else (shape, axes)
    spare = iter([letter for letter in "zctuvwabdefg" if letter not in axes])
    return shape, "".join(next(spare) if axis in "qi" else axis for axis in axes)


def _volumes(file: File) -> dict[str, Volume]:
    volumes = {}
    with _opened(file, _BUFFER) as tiff:
        if _is_spread(tiff):
            raise FormatError(f"The planes of {file.url} are spread over several files. Save them as one OME-TIFF.")
        _check_whole(tiff)
        for number, stack in enumerate(_stacks(tiff)):
            shape, axes = _layout(stack)
            geometry = _geometry(tiff, stack[0], axes)
            read = partial(_read, file, number, shape)
            volumes[str(number)] = Volume(file.url, shape, stack[0].dtype, axes, read, geometry)
    return volumes


def _check_whole(tiff: Any) -> None:
    """tifffile forgives lost planes and strips: it leaves them out, or reads them as zeros."""
    planes = sum(one.size // one.keyframe.size for one in tiff.series)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    is_cut = tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
    if is_cut or not planes or (tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > planes * _samples(tiff)):
        raise ValueError("some of its planes are missing")
    for series in tiff.series:
        if series.dataoffset is not None:  # all its values lie end to end
            if series.dataoffset + series.nbytes > tiff.filehandle.size:
                raise ValueError("it ends before its last plane does")
        elif any(page is None or len(page.dataoffsets) < math.prod(series.keyframe.chunked) for page in series):
            raise ValueError("some of its planes or strips are missing")


def _samples(tiff: Any) -> int:
    return int(tiff.pages.first.samplesperpixel)


def _geometry(tiff: Any, series: Any, axes: str) -> Geometry:
    sizes: dict[str, Any]
    if series.kind == "ome":
        images = require("tifffile", "tiff").xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (images if isinstance(images, list) else [images])[tiff.series.index(series)]["Pixels"]
        keys = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
        sizes = {axis: pixels[key] for axis, key in keys.items() if key in pixels}
        units = {axis: pixels.get(f"{keys[axis]}Unit", "s" if axis == "t" else "µm") for axis in sizes}
    else:
        page, imagej = series.keyframe, tiff.imagej_metadata or {}
        unit = str(imagej.get("unit", _RESOLUTION_UNITS.get(page.resolutionunit, ""))).replace("\\u00B5", "µ")
        is_measured = "XResolution" in page.tags and all(page.resolution) and (unit or page.resolution != (1, 1))
        sizes = {"x": 1 / page.resolution[0], "y": 1 / page.resolution[1]} if is_measured else {}
        # ImageJ leaves out a spacing of 1.
        sizes |= {"z": imagej.get("spacing", 1)} if "unit" in imagej or "spacing" in imagej else {}
        units = {axis: str(imagej.get(f"{axis}unit", unit)).replace("\\u00B5", "µ") for axis in sizes}
        if "finterval" in imagej:
            sizes["t"], units["t"] = imagej["finterval"], imagej.get("tunit", "s")
    return Geometry({axis: float(sizes.get(axis, np.nan)) for axis in axes}, units)


def _read(file: File, number: int, shape: Shape) -> Values:
    with _opened(file) as tiff:
        stack = _stacks(tiff)[number]
        if _layout(stack)[0] != shape:
            raise ConflictError(f"{file.url} was replaced while it was being converted. Try again.")
        out = np.empty((len(stack), *stack[0].shape), stack[0].dtype)
        try:
            for series, part in zip(stack, out, strict=True):
                series.asarray(out=part)
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error):
                raise
        else:
            return out.reshape(shape)
    raise ImportError(f"The compression of {file.url} needs a further package. Run: pip install imagecodecs")
