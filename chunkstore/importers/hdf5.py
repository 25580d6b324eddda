"""HDF5 files: each dataset is a component, called by its path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from chunkstore.arrays.types import DType
from chunkstore.importers.attributes import Attributes
from chunkstore.importers.base import TEXT, Request, Source, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.ndarrays import ArrayFile, Stored, numpy_field, source_of
from chunkstore.kinds.field import Field
from chunkstore.storage.base import join
from chunkstore.support.extras import require

h5py = require("h5py", "hdf5")


def open_source(files: Sequence[File], request: Request) -> Source:
    notes: list[str] = []
    attrs = Attributes(notes)
    return source_of([_describe(file, request, notes, attrs) for file in files], request, notes, attrs, _field_of)


@contextmanager
def _opened(file: File) -> Iterator[Callable[[str], Any]]:
    with blamed_on(file, "HDF5", OSError, RuntimeError, KeyError, ValueError), ExitStack() as stack:
        root = stack.enter_context(h5py.File(file.local_path or stack.enter_context(file.open(1 << 18)), "r"))
        yield root.__getitem__


def _describe(file: File, request: Request, notes: list[str], attrs: Attributes) -> ArrayFile:
    arrays, single, shapeless = {}, [], []
    with _opened(file) as node_at:
        for path, node in _nodes(node_at("/"), "", (), file, notes):
            if path and not request.may_want(path):
                continue
            for name in node.attrs:
                attrs.keep(path, str(name), partial(_attribute, node, name))
            if not isinstance(node, h5py.Dataset):
                continue
            try:
                dtype = node.dtype
            except (TypeError, ValueError) as error:
                notes.append(f"{path!r} is left out: NumPy has no type for it ({error}).")
                continue
            if (labels := h5py.check_enum_dtype(dtype)) and _classes(dtype) is None:
                attrs.keep(path, "enum", labels.copy)
            if node.shape:
                arrays[path] = Stored(node.shape, dtype, node.chunks[0] if node.chunks else 1)
            elif node.shape is None:
                shapeless.append(path)
            elif attrs.keep("", path, partial(node.__getitem__, ())):
                single.append(path)
    if single:
        notes.append(f"Single values have no rows, so these are kept in attrs: {listed(single, len(single))}.")
    if shapeless:
        notes.append(f"These have no shape and no value, and are left out: {listed(shapeless, len(shapeless))}.")
    return ArrayFile(file.url, arrays, partial(_opened, file))


def _attribute(node: Any, name: str) -> Any:
    value = node.attrs[name]
    return None if isinstance(value, h5py.Empty) else value


def _nodes(group: Any, path: str, above: tuple[Any, ...], file: File, notes: list[str]) -> Iterator[tuple[str, Any]]:
    """The group and all below it, by every name. Links are followed, but not in a circle."""
    yield path, group
    above = (*above, group)
    for name in group:
        inner = join(path, str(name))
        if isinstance(name, bytes):
            notes.append(f"{inner!r} is left out: its name is not UTF-8.")
        elif not file.local_path and isinstance(group.get(name, getlink=True), h5py.ExternalLink):
            notes.append(f"{inner!r} is left out: a link to another file is followed only on a local disk.")
        elif (node := _followed(group, name)) is None:
            notes.append(f"{inner!r} is left out: it is a link to something that is not there.")
        elif not isinstance(node, h5py.Group):
            yield inner, node
        elif node in above:
            notes.append(f"{inner!r} is left out: it is a link to a group that holds it.")
        else:
            yield from _nodes(node, inner, above, file, notes)


def _followed(group: Any, name: str) -> Any:
    try:
        return group[name]
    except (KeyError, RuntimeError):
        if isinstance(group.get(name, getlink=True), h5py.HardLink):  # damage, not a dangling link
            raise
        return None


def _field_of(dtype: DType) -> Field | None:
    if h5py.check_string_dtype(dtype):
        return TEXT
    if (item := h5py.check_vlen_dtype(dtype)) is not None:
        field = numpy_field(item)
        return field.replace(shape=(None,)) if field and field.kind == "fixed" and not item.names else None
    field = numpy_field(dtype)
    return field.replace(classes=_classes(dtype)) if field else None


def _classes(dtype: DType) -> list[str] | None:
    """The names of an enumeration, if its values are 0, 1, 2 and so on."""
    labels = h5py.check_enum_dtype(dtype) or {}
    are_places = labels and sorted(labels.values()) == list(range(len(labels)))
    return sorted(labels, key=labels.__getitem__) if are_places else None
