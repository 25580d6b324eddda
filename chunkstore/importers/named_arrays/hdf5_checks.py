"""Checks for cases where the HDF5 library gives wrong values with no error, crashes, or blames the wrong cause."""

import functools
import importlib.util
import io
import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Values
from chunkstore.errors import FormatError
from chunkstore.support.extras import require

h5py = require("h5py", "hdf5")
#: Importing it registers Zstandard, Blosc, LZ4 and other filters with the library.
_HAS_PLUGINS = bool(importlib.util.find_spec("hdf5plugin") and importlib.import_module("hdf5plugin"))

_MOST_LINKS = 16  # as many as the library follows
_SPARE_FILES = 16


def leaves_file(group: Any, path: str) -> bool:
    """Whether a path leads through a link to another file. Nothing outside this one is opened to find out."""
    names, followed = path.split("/"), 0
    group = group["/"] if path.startswith("/") else group
    while names and isinstance(group, h5py.Group) and followed <= _MOST_LINKS:
        name = names.pop(0)
        link = group.get(name, getlink=True) if name not in ("", ".") else False
        if isinstance(link, h5py.SoftLink):
            names, followed = [*link.path.split("/"), *names], followed + 1
            group = group["/"] if link.path.startswith("/") else group
        elif isinstance(link, h5py.HardLink):
            group = group[name] if names else None
        elif link is not False:
            return link is not None
    return False


def uses_other_files(dataset: Any, above: tuple[Any, ...] = ()) -> bool:
    """Whether any of its values are in another file. On a file object, even asking for its shape could then crash."""
    if not dataset.is_virtual or dataset in above:
        return bool(dataset.external)
    root = dataset.file
    for source in dataset.virtual_sources():
        if source.file_name != "." or "%" in source.dset_name or leaves_file(root, source.dset_name):
            return True
        inner = root.get(source.dset_name)
        if isinstance(inner, h5py.Dataset) and uses_other_files(inner, (*above, dataset)):
            return True
    return False


def fault_of(dataset: Any, notes: list[str], above: tuple[Any, ...] = ()) -> str | None:
    """What is wrong with the files that hold its values, which the library would read as zeros or as anything."""
    if dataset in above:
        return "it is virtual, and is its own source"
    left = dataset.nbytes if dataset.external else 0
    for name, offset, size in dataset.external or ():
        path = _prefixed("HDF5_EXTFILE_PREFIX", name, dataset)[:1] or [name]
        needed, left = min(size, left), max(left - size, 0)
        if needed and (not os.path.isfile(path[0]) or os.path.getsize(path[0]) < offset + needed):
            return f"its values are in the file {os.path.abspath(path[0])!r}, which is missing or cut short"
    for file_name, name, mapping in _sources(dataset):
        with ExitStack() as stack:
            try:
                root = dataset.file if file_name == "." else stack.enter_context(_source_file(dataset, file_name))
            except OSError as error:
                state = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be opened ({error})"
                return f"it is virtual, and its source file {file_name!r} {state}"
            source, called = root.get(name), f"its source {name!r} in {root.filename if file_name != '.' else 'it'}"
            if not isinstance(source, h5py.Dataset):
                return f"it is virtual, and {called} is missing"
            if not _is_covered(mapping, source):
                return f"it is virtual, and {called} has the shape {source.shape}, which does not fit the part mapped"
            if fault := fault_of(source, notes, (*above, dataset)):
                return fault
            if _narrows(source.dtype, dataset.dtype):
                notes.append(
                    f"The virtual dataset {dataset.name!r} is {dataset.dtype} and has a source of {source.dtype}, so "
                    "HDF5 clips or rounds any value that does not fit. To keep those, convert the source files."
                )
    return None


def _narrows(source: DType, target: DType) -> bool:
    return {source.kind, target.kind} <= set("iufS") and not np.can_cast(source, target)


def _sources(dataset: Any) -> Iterator[tuple[str, str, Any]]:
    """The file, name and mapping of each source of a virtual dataset. `%b` in a name stands for a block's number."""
    for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
        blocks = 1
        if any("%b" in name.replace("%%", "") for name in (mapping.file_name, mapping.dset_name)):
            start, stride, count, _ = mapping.vspace.get_regular_hyperslab()
            axis = count.index(h5py.h5s.UNLIMITED)
            blocks = max(1, math.ceil((dataset.shape[axis] - start[axis]) / stride[axis]))
        for block in range(blocks):
            file_name, name = (
                "%".join(part.replace("%b", str(block)) for part in pattern.split("%%"))
                for pattern in (mapping.file_name, mapping.dset_name)
            )
            yield file_name, name, mapping


def _prefixed(variable: str, name: str, dataset: Any) -> list[str]:
    folder = os.path.dirname(os.path.abspath(dataset.file.filename))
    prefixes = filter(None, os.environ.get(variable, "").split(os.pathsep))
    return [os.path.join(prefix.replace("${ORIGIN}", folder), name) for prefix in prefixes]


def _source_file(dataset: Any, name: str) -> Any:
    """Open the source where the library would find it, in the order that H5Pset_virtual documents."""
    own, relative = dataset.file.filename, posixpath.basename(name) if os.path.isabs(name) else name
    places = [
        *([name] if os.path.isabs(name) else []),
        *_prefixed("HDF5_VDS_PREFIX", relative, dataset),
        os.path.join(os.path.dirname(os.path.abspath(own)), relative),
        relative,
        os.path.join(os.path.dirname(os.path.realpath(own)), relative),
    ]
    return h5py.File(next(filter(os.path.exists, places), name), "r")


def _is_covered(mapping: Any, source: Any) -> bool:
    wanted = mapping.src_space
    if any(map(_is_unlimited, (mapping.vspace, wanted))) or not mapping.vspace.get_select_npoints():
        return True
    if wanted.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size == mapping.vspace.get_select_npoints())
    last = wanted.get_select_bounds()[1]
    return len(last) == source.ndim and all(at < size for at, size in zip(last, source.shape, strict=True))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*count, *block)


def check_files_left(name: str, url: str) -> None:
    """Refuse a virtual dataset that needs more open files than are allowed. HDF5 would read the rest as missing."""
    with ExitStack() as stack:
        try:
            for _ in range(_SPARE_FILES):
                stack.enter_context(open(os.devnull, "rb"))
        except OSError as error:
            cause = f"{name!r} in {url} is virtual, and has more source files than may be open at once"
            raise OSError(error.errno, f"{cause}. Raise `ulimit -n`, or convert the source files") from None


def check_filters(dataset: Any, what: str) -> None:
    """Explain a read that failed for want of a filter. It cannot be told before, as a chunk may skip its filters."""
    settings = dataset.id.get_create_plist()
    for number, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            called = name.decode(errors="replace").split(";")[0]
            cause = f"{what} is compressed with the HDF5 filter {number}" + (f" ({called!r})" if called else "")
            if not _HAS_PLUGINS:
                raise ImportError(f"{cause}, which needs a plug-in. For the usual ones, run: pip install hdf5plugin")
            raise FormatError(
                f"{cause}, which neither h5py nor hdf5plugin has. Put its plug-in in a folder that HDF5_PLUGIN_PATH "
                "names, or write the file again with gzip."
            )
    for file_name, name, _ in _sources(dataset):
        with ExitStack() as stack:
            root = dataset.file if file_name == "." else stack.enter_context(_source_file(dataset, file_name))
            check_filters(root[name], what)


def in_native_order(values: Values, dtype: DType) -> Values:
    """Byte-swap, in place, the variable-length rows that h5py returns in the file's byte order."""
    dtype = dtype.base
    for name in dtype.names or ():
        in_native_order(values[name], dtype[name])
    item = h5py.check_vlen_dtype(dtype)
    if isinstance(item, np.dtype) and not item.isnative and _forgets_byte_order():
        for row in values.flat:
            row.byteswap(inplace=True)
    return values


@functools.cache
def _forgets_byte_order() -> bool:
    swapped = np.dtype(np.int16).newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        rows = file.create_dataset("rows", (1,), h5py.vlen_dtype(swapped))
        rows[0] = np.array([1, 1], swapped)
        return bool(rows[:][0][0] != 1)
