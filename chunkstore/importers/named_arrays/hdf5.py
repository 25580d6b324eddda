"""HDF5 files: each dataset is a component, called by its path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from chunkstore.arrays.types import DType, Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import TEXT, Contents, Request, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.named_arrays import hdf5_checks as checks
from chunkstore.importers.named_arrays.array_files import ArrayFile, Stored, numpy_field
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.importers.named_arrays.ndarrays import is_needed, source_of
from chunkstore.kinds.field import Field
from chunkstore.storage.base import join
from chunkstore.support.extras import require

h5py = require("h5py", "hdf5")

#: References by which dimensions and their arrays point at each other.
_WIRING = ("DIMENSION_LIST", "REFERENCE_LIST")
_FEWER = "Keep fewer with select. If each array is one sample, give them to from_rows"
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def open_source(files: Sequence[File], request: Request) -> Contents:
    notes: list[str] = []
    return source_of([_describe(file, request, notes) for file in files], request, notes, _field_of)


class _DatasetRows:
    def __init__(self, root: Any, url: str, name: str) -> None:
        self._dataset, self._url, self._name = root[name], url, name

    def __getitem__(self, rows: slice) -> Values:
        dataset, what = self._dataset, f"{self._name!r} in {self._url}"
        try:
            return checks.in_native_order(dataset[rows], dataset.dtype)
        except OSError as error:
            checks.check_filters(dataset, what)
            if "memory allocation failed" in str(error):
                raise MemoryError(
                    f"There is too little memory for {what}, whose chunks of {dataset.chunks} are each read whole. "
                    "Give it smaller ones with h5repack."
                ) from error
            raise
        finally:
            if dataset.is_virtual:
                checks.check_files_left(self._name, self._url)


@contextmanager
def root_of(file: File, format_name: str = "HDF5") -> Iterator[Any]:
    """The open file. What its reader raises meanwhile becomes a FormatError that names it."""
    with blamed_on(file, format_name, OSError, RuntimeError, KeyError, ValueError), ExitStack() as stack:
        try:
            root = stack.enter_context(h5py.File(file.local_path or stack.enter_context(file.open(1 << 18)), "r"))
        except OSError as error:
            if isinstance(error, BlockingIOError) or "already open for write" in str(error):
                raise FormatError(
                    f"Another program has {file.url} open for writing. Close it there or, if that program has died, "
                    "run h5clear -s on the file."
                ) from error
            raise
        yield root


@contextmanager
def _opened(file: File) -> Iterator[Callable[[str], _DatasetRows]]:
    with root_of(file) as root:
        yield partial(_DatasetRows, root, file.url)


def _describe(file: File, request: Request, notes: list[str]) -> ArrayFile:
    arrays: dict[str, Stored] = {}
    single, shapeless, attrs = [], [], Attributes(notes)
    with root_of(file) as root:
        if request.select is None:
            _check_extent(root, file, request)
        for count, (path, node) in enumerate(_nodes(root["/"], "", (), file, request, notes)):
            # Groups count towards the limit too, a third each, since a few links can give one group countless names.
            request.limits.check_columns(max(len(arrays), count // 3), file.url, _FEWER)
            for name in (name for name in node.attrs if name not in _WIRING and (not path or request.may_want(path))):
                attrs.keep(path, str(name), partial(_attribute, node, name))
            if not isinstance(node, h5py.Dataset):
                continue
            if not file.local_path and checks.uses_other_files(node):
                raise FormatError(
                    f"The values of {path!r} in {file.url} are in other files, which are read only from a local disk. "
                    f"Copy or unpack them all to one, or leave {path!r} out with select."
                )
            try:
                dtype = node.dtype
            except (TypeError, ValueError) as error:
                notes.append(f"{path!r} is left out: NumPy has no type for it ({error}).")
                continue
            for owner, labels in _unnumbered_labels(path, dtype):
                attrs.keep(owner, "enum", labels.copy)
            fault = checks.fault_of(node, notes)
            if node.shape:
                arrays[path] = Stored(node.shape, dtype, node.chunks[0] if node.chunks else 1, fault=fault)
            elif node.shape is None:
                shapeless.append(path)
            elif fault:
                notes.append(f"{path!r} is left out: {fault}.")
            elif attrs.keep("", path, partial(node.__getitem__, ())):
                single.append(path)
    if single:
        notes.append(f"Single values have no rows, so these are kept in attrs: {listed(single, len(single))}.")
    if shapeless:
        notes.append(f"These have no shape and no value, and are left out: {listed(shapeless, len(shapeless))}.")
    return ArrayFile(file.url, arrays, attrs, partial(_opened, file))


def _check_extent(root: Any, file: File, request: Request) -> None:
    """Refuse a file past the limits by its names alone, which is far quicker than opening what they name."""
    limits, leaves = request.limits, set()

    def is_past(name: str | bytes) -> bool | None:
        parts = tuple(str(name).split("/"))
        leaves.discard(parts[:-1])
        leaves.add(parts)
        return len(leaves) > limits.max_columns or len(parts) > limits.max_depth or None

    root.visit_links(is_past)
    limits.check_columns(len(leaves), file.url, _FEWER)


def _attribute(node: Any, name: str) -> Any:
    value = node.attrs[name]
    return None if isinstance(value, h5py.Empty) else value


def _nodes(
    group: Any, path: str, above: tuple[Any, ...], file: File, request: Request, notes: list[str]
) -> Iterator[tuple[str, Any]]:
    """The group and all that is needed below it, by every name. Links are followed, but not in a circle."""
    request.limits.check_depth(len(above), f"A group in {file.url}")
    if request.wants(path):
        request.limits.check_columns(len(group), file.url, _FEWER)
    yield path, group
    above = (*above, group)
    for name in group:
        inner = join(path, str(name))
        if not is_needed(inner, request):
            continue
        if isinstance(name, bytes):
            notes.append(f"{inner!r} is left out: its name is not UTF-8.")
        elif not file.local_path and checks.leaves_file(group, name):
            notes.append(f"{inner!r} is left out: a link to another file is followed only on a local disk.")
        elif (node := _followed(group, name)) is None:
            notes.append(f"{inner!r} is left out: it is a link to something that is not there.")
        elif _holds_no_data(name, node):
            continue
        elif not isinstance(node, h5py.Group):
            yield inner, node
        elif node in above:
            notes.append(f"{inner!r} is left out: it is a link to a group that holds it.")
        else:
            yield from _nodes(node, inner, above, file, request, notes)


def _followed(group: Any, name: str) -> Any:
    try:
        return group[name]
    except (KeyError, RuntimeError):
        if isinstance(group.get(name, getlink=True), h5py.HardLink):  # damage, not a dangling link
            raise
        return None


def _holds_no_data(name: str, node: Any) -> bool:
    """Whether this is an index that PyTables hides, or the array of zeros by which netCDF names a dimension."""
    if isinstance(node, h5py.Group):
        return name.startswith("_i_") and "PYTABLES_FORMAT_VERSION" in node.file.attrs
    label = node.attrs.get("NAME") if isinstance(node, h5py.Dataset) and node.is_scale else None
    return isinstance(label, bytes) and label.startswith(_BARE_DIMENSION)


def _unnumbered_labels(name: str, dtype: DType) -> Iterator[tuple[str, dict[str, int]]]:
    """The enumerations in a type that cannot be classes, by their component."""
    dtype = dtype.base
    for member in dtype.names or ():
        yield from _unnumbered_labels(f"{name}.{member}", dtype[member])
    if (labels := h5py.check_enum_dtype(dtype)) and _classes(dtype) is None:
        yield name, labels


def _field_of(dtype: DType) -> Field | None:
    if h5py.check_string_dtype(dtype):
        return TEXT
    if (item := h5py.check_vlen_dtype(dtype)) is not None:
        field = numpy_field(item)
        return field.replace(shape=(None,)) if field and field.handler.is_fixed and not item.names else None
    field = numpy_field(dtype)
    return field.replace(classes=_classes(dtype)) if field else None


def _classes(dtype: DType) -> list[str] | None:
    """The names of an enumeration, if its values are 0, 1, 2 and so on."""
    labels = h5py.check_enum_dtype(dtype) or {}
    are_places = labels and sorted(labels.values()) == list(range(len(labels)))
    return sorted(labels, key=labels.__getitem__) if are_places else None
