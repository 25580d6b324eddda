"""Properties of an Arrow column that only its values show, and that decide its Field."""

import enum
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrow.buffers import is_time, pa, pc
from chunkstore.arrow.texts import json_texts
from chunkstore.importers.tabular import arrow_arrays as arrays

ColumnPath: TypeAlias = tuple[str, ...]

MOST_CATEGORIES = 1 << 16


class Trait(enum.Enum):
    NULL_ROWS = enum.auto()
    NULL_ITEMS = enum.auto()
    LONG_DECIMALS = enum.auto()
    #: The one time that NumPy reads as "not a time".
    LEAST_TIME = enum.auto()
    MANY_CATEGORIES = enum.auto()
    #: Of a record of `bytes` and a `path`, as Hugging Face keeps an image.
    NO_BYTES = enum.auto()
    PATHS = enum.auto()
    JPEG = enum.auto()


class Categories(NamedTuple):
    """The values of a column's dictionaries as JSON, in the order in which they came."""

    texts: tuple[str, ...]


Traits: TypeAlias = Set[tuple[ColumnPath, Trait | Categories]]


def traits_of(batches: Iterable[Any]) -> set[tuple[ColumnPath, Trait | Categories]]:
    traits: set[tuple[ColumnPath, Trait | Categories]] = set()
    categories: dict[ColumnPath, dict[str, None]] = {}
    last: dict[ColumnPath, Any] = {}
    for batch in batches:
        for path, array in columns_of(batch):
            traits |= {(path, trait) for trait in traits_in(arrays.plain(array))}
            if not pa.types.is_dictionary(array.type) or (path, Trait.MANY_CATEGORIES) in traits:
                continue
            known, is_new = categories.setdefault(path, {}), not array.dictionary.equals(last.get(path, array[:0]))
            if is_new and len(array.dictionary) <= MOST_CATEGORIES:
                known |= dict.fromkeys(json_texts(array.dictionary).drop_null().to_pylist())
            if max(len(known), len(array.dictionary)) > MOST_CATEGORIES:
                traits.add((path, Trait.MANY_CATEGORIES))
                known.clear()
            last[path] = array.dictionary
    return traits | {(path, Categories(tuple(known))) for path, known in categories.items()}


def traits_in(array: Any) -> Iterator[Trait]:
    """Of an array that is `plain`."""
    kind = array.type
    if array.null_count:
        yield Trait.NULL_ROWS
    if arrays.has_null_items(array):
        yield Trait.NULL_ITEMS
    if pa.types.is_decimal(kind) and arrays.is_too_long_for_floats(array):
        yield Trait.LONG_DECIMALS
    if is_time(arrays.row_shape(kind)[1]):
        times, valid = arrays.items_of(array)
        if np.isnat(times if valid is None else times[valid]).any():
            yield Trait.LEAST_TIME
    if is_file_record(kind):
        data, paths = (arrays.plain(array.flatten()[kind.get_field_index(name)]) for name in ("bytes", "path"))
        if data.null_count > array.null_count or pc.min(pc.binary_length(data)).as_py() == 0:
            yield Trait.NO_BYTES
        if paths.null_count < len(array):
            yield Trait.PATHS
        if pc.any(pc.equal(pc.binary_slice(data, 0, 2), b"\xff\xd8")).as_py():
            yield Trait.JPEG


def is_record(kind: Any) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields)


def is_file_record(kind: Any) -> bool:
    if not (is_record(kind) and sorted(kind.names) == ["bytes", "path"]):
        return False
    return arrays.is_binary(kind["bytes"].type) and arrays.is_text(kind["path"].type)


def columns_of(batch: Any, whole: Container[ColumnPath] = ()) -> Iterator[tuple[ColumnPath, Any]]:
    """Each column, and after a record that is not kept `whole`, its members, which are null wherever it is."""
    return _flattened((), batch.schema.names, batch.columns, whole)


def _flattened(
    above: ColumnPath, names: Sequence[str], columns: Sequence[Any], whole: Container[ColumnPath]
) -> Iterator[tuple[ColumnPath, Any]]:
    for name, column in zip(names, columns, strict=True):
        yield (path := (*above, name)), column
        if path not in whole and is_record(arrays.plain_type(column.type)):
            record = arrays.plain(column)
            yield from _flattened(path, record.type.names, record.flatten(), whole)
