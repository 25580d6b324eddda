"""Zarr groups and arrays from any writer, and chunkstore's own datasets."""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.documents import read_document
from chunkstore.arrays.dtypes import BYTES, STR
from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import PART_BYTES, Batch, Contents, Part, Request, listed
from chunkstore.importers.files import File
from chunkstore.importers.named_arrays.array_files import ArrayFile, Stored
from chunkstore.importers.named_arrays.array_joins import joined_attributes, joined_constants
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.importers.named_arrays.ndarrays import source_of
from chunkstore.kinds.field import Field
from chunkstore.storage.base import join
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.design import rows_in
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.foreign_nodes import ZarrNodes, is_array
from chunkstore.tables.history.pinning import pinned
from chunkstore.tables.info import INFO
from chunkstore.tables.table import Table
from chunkstore.tables.xarray_metadata import common_metadata
from chunkstore.writing.store import Store

# NumPy's types for text and bytes of no set length take no room, so these stand in for them.
_STAND_INS = {STR: np.dtype("U16"), BYTES: np.dtype("S64")}


def is_store(place: File) -> bool:
    """Whether a folder is a Zarr store.

    Denied access counts as no, since unlistable buckets report missing files so.
    """
    storage = place.storage
    for name in (METADATA, ".zgroup", ".zarray"):
        with suppress(PermissionError):
            if storage.exists(join(place.key, name)):
                return True
    try:
        return "paths" in read_document(storage, join(place.key, INFO))[0]
    except (FileNotFoundError, PermissionError, FormatError):
        return False


def stores_holding(files: Sequence[File]) -> list[File]:
    """The Zarr stores among these files, if the first file is inside one. All are taken to be at the same depth."""
    storage, folders = files[0].storage, files[0].key.split("/")[:-1]
    for depth in range(1, len(folders) + 1):
        if is_store(File(storage, join(*folders[:depth]))):
            return [File(storage, key) for key in dict.fromkeys(join(*file.key.split("/")[:depth]) for file in files)]
    return []


def open_source(files: Sequence[File], request: Request, version: int | str | None = None) -> Contents:
    """Here each of `files` is the folder of a store. `version` is of a dataset that keeps its history."""
    _check_width(files[0], request)
    tables = [Store(Folder(file.storage, file.key), writable=False).table for file in files]
    tables = tables if version is None else [pinned(table.catalog, table.info, version) for table in tables]
    notes: list[str] = []
    if any(table.catalog.is_foreign for table in tables):
        return _foreign_contents(tables, request, notes)
    fields = tables[0].fields
    for table in tables:
        if _meaning(table) != _meaning(tables[0]):
            raise FormatError(
                f"{table.folder.url} and {tables[0].folder.url} differ in fields. Convert them separately."
            )
    names = [name for name in fields if request.keeps(name)]
    described = [
        ArrayFile(one.folder.url, {}, _attributes(one, request, notes), partial(_opened, one)) for one in tables
    ]
    attributes = joined_attributes(described, names, notes)
    parts = [part for table in tables for part in _parts(table, names)]
    fields = {
        name: field.replace(metadata=common_metadata(table.fields[name].metadata for table in tables))
        for name, field in fields.items()
    }
    constants = _constants(tables, names)
    return Contents(fields, parts, notes, *attributes.split(fields), is_stored=True, constants=constants)


def _foreign_contents(tables: Sequence[Table], request: Request, notes: list[str]) -> Contents:
    """With `exact`, coordinates become constants. Otherwise those that are small go in attrs."""
    rows = _along_rows(tables[0], request) if request.exact else []
    is_comparable = rows and all(set(rows) <= set(table.names) for table in tables)
    constants = _constants([table.aligned_with(rows) for table in tables], rows) if is_comparable else {}
    files = [_describe(table, request, notes, constants) for table in tables]
    found = source_of(files, request, notes)
    fields = {name: _as_stored(tables[0], name, field) for name, field in found.fields.items()}
    _check_row_axes({name: field for name, field in fields.items() if name not in request.fields}, tables[0])
    return replace(found, fields=fields, constants=constants)


def _check_row_axes(fields: Mapping[str, Field], table: Table) -> None:
    """Without `exact`, rows are told by their number, which a coordinate may have by chance."""
    inner = {dim for field in fields.values() for dim in (field.dims or ())[1:]}
    if strays := [name for name, field in fields.items() if field.dims and field.dims[0] in inner]:
        raise FormatError(
            f"In {table.folder.url}, {listed(strays)} have as many items as there are rows, but lie along an axis "
            "inside the rows. Pass exact=True (--exact), which keeps coordinates as constants, or leave them out "
            "with select."
        )


def _along_rows(table: Table, request: Request) -> list[str]:
    """Of another writer's wanted arrays, those whose first axis is that of the largest that is no coordinate."""
    named = {name: dims[0] for name in table.names if request.wants(name) and (dims := table.dims_of(name)) and dims[0]}
    sizes = {name: (name != named[name], math.prod(n or 0 for n in table.shape_of(name))) for name in named}
    return [name for name in named if named[name] == named[max(sizes, key=sizes.__getitem__)]]


def _constants(tables: Sequence[Table], names: Sequence[str]) -> dict[str, Constant]:
    """Those that hold for these components, and on which all tables must agree."""
    constants: dict[str, Constant] = {}
    for table in tables:
        own = table.constants_along(partial(table.axis_lengths, names))
        constants = joined_constants(constants, own, table.folder.url, tables[0].folder.url)
    return constants


def _check_width(place: File, request: Request) -> None:
    """Refuse a store with too many arrays by listing it, which on a disk is far quicker than opening them."""
    nodes, most = ZarrNodes(place.storage), request.limits.max_columns
    root = None if place.storage.remote or place.storage.exists(join(place.key, INFO)) else nodes.at(place.key)
    if root and not is_array(root):
        wanted = filter(request.wants, nodes.walk(place.key))
        request.limits.check_columns(sum(1 for _ in itertools.islice(wanted, most + 1)), place.url)


def _attributes(table: Table, request: Request, notes: list[str], apart: Container[str] = ()) -> Attributes:
    attributes = Attributes(notes)
    owners = {name: table.attrs_of(name) for name in table.names if request.wants(name) and name not in apart}
    if table.catalog.is_foreign:
        owners |= _of_groups(table, list(owners))
    for path, attrs in ({"": table.info.attrs} | owners).items():
        for name in attrs:
            attributes.keep(path, name, partial(attrs.get, name))
    return attributes


def _of_groups(table: Table, arrays: list[str]) -> dict[str, Any]:
    """The attributes of the inner groups that hold these arrays."""
    nodes, key = ZarrNodes(table.folder.storage), table.folder.key
    nested = [name.split("/") for name in arrays if table.info.paths[name] == key(name)]
    groups = dict.fromkeys(join(*parts[:depth]) for parts in nested for depth in range(1, len(parts)))
    return {group: nodes.attributes(key(group), nodes.at(key(group)) or {}) for group in groups}


def _meaning(table: Table) -> dict[str, Any]:
    return {name: (f.handler, f.options, f.shape, f.dtype, f.classes) for name, f in table.fields.items()}


def _parts(table: Table, names: list[str]) -> Iterator[Part]:
    step = rows_in(PART_BYTES / table.block_rows, max(table.row_bytes, 64)) * table.block_rows
    for start in range(0, len(table), step):
        stop = min(start + step, len(table))
        yield Part(partial(_batches, table, names, start, stop), stop - start)


def _batches(table: Table, names: list[str], start: int, stop: int) -> Iterator[Batch]:
    reading = ReadOptions().with_encoded([name for name in names if table.fields[name].handler.is_media])
    for rows in table.parts(np.arange(start, stop)):
        yield table.read(rows, names, reading)


@dataclass(frozen=True)
class _TableRows:
    table: Table
    name: str

    def __getitem__(self, rows: slice) -> Values:
        values: Values = self.table.index(self.name, rows)
        return values


@contextmanager
def _opened(table: Table) -> Iterator[Callable[[str], _TableRows]]:
    yield partial(_TableRows, table)


def _describe(table: Table, request: Request, notes: list[str], constants: Container[str]) -> ArrayFile:
    arrays, attributes = {}, _attributes(table, request, notes, constants)
    for name, component in table.components([name for name in table.names if name not in constants]).items():
        field = component.field
        if not table.catalog.is_foreign:
            raise FormatError(
                f"Cannot join the dataset {table.folder.url} to other writers' stores. Convert those first."
            )
        if shape := table.shape_of(name):
            dtype = _STAND_INS.get(field.dtype, field.dtype)
            arrays[name] = Stored((shape[0] or 0, *field.least_shape), dtype, component.chunk[0] or 1, component.dims)
        elif attributes.keep("", name, partial(table.index, name, ())):
            notes.append(f"{name!r} is a single value with no rows, so it is kept in attrs.")
    return ArrayFile(table.folder.url, arrays, attributes, partial(_opened, table))


def _as_stored(table: Table, name: str, field: Field) -> Field:
    """With the array's own compression, fill value and names of axes. Chunks are chosen anew, for training."""
    component = table.component(name)
    field = field.replace(compress=component.field.compress, fill=component.field.fill)
    dims = component.dims or ()
    are_names = all(isinstance(dim, str) and dim for dim in dims) and len(set(dims)) == len(field.shape) + 1 == len(
        dims
    )
    return field.replace(dims=dims) if are_names and field.handler.is_fixed else field
