"""Adding the rows of a dataset or a view to another, with what their values mean."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from chunkstore.api.array import ViewArray
from chunkstore.api.given_rows import group_names, with_members
from chunkstore.api.indexing import Indexing
from chunkstore.api.saving import batches_to_save
from chunkstore.arrays.dtypes import STR
from chunkstore.arrays.types import Values
from chunkstore.columns.nulls import each_row, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.support.warn import warn
from chunkstore.tables.source import Source
from chunkstore.tables.xarray_metadata import PACKED_AS
from chunkstore.views.meanings import common_constants, common_meaning, stored_constants
from chunkstore.writing.appender import check_names
from chunkstore.writing.store import Store


def batches_for(store: Store, given: Any, fields: Mapping[str, Field]) -> Iterator[Mapping[str, Any]]:
    """What `extend` was given, as batches for a dataset whose newest Fields are `fields`."""
    if isinstance(given, Indexing):
        _check_meaning(store.table, given.source)
        yield from _batches_of(given.source, fields)
    elif isinstance(given, Mapping):
        given = _with_member_columns(given, fields)
        yield {
            name: _MatchedArray(name, column, fields[name]) if _has_other_classes(column, fields.get(name)) else column
            for name, column in given.items()
        }
    else:
        raise TypeError(
            f"extend() takes a dataset, a view, or a dict with the keys {list(fields)}, not a {type(given).__name__}. "
            "Store a table from another library with from_arrow(), and add that."
        )


def _check_meaning(ours: Source, theirs: Source) -> None:
    common_constants([stored_constants(ours), theirs.constants()] if stored_constants(ours) else [])
    for name in set(theirs.names).intersection(ours.names):
        common_meaning(name, [ours.attrs_of(name), theirs.attrs_of(name)], [ours.fields[name], theirs.fields[name]])
        own, other = ((source.fields[name].metadata or {}).get(PACKED_AS) for source in (ours, theirs))
        if own and other and own != other and "scale_factor" in own["values"]:
            warn(
                f"The rows to add were packed otherwise in their file than {name!r} was. Their values are kept, but "
                "may not fit the encoding that to_xarray() gives. Call drop_encoding() on that before to_netcdf()."
            )


def _with_member_columns(columns: Mapping[str, Any], fields: Mapping[str, Field]) -> Mapping[str, Any]:
    """A list of dicts under `a` stands for the components named `a.b`."""
    for group in group_names(columns, fields):
        if isinstance(columns[group], list):
            rows = [with_members({group: value}, fields) for value in columns[group]]
            names = [
                *(name for name in fields if name.startswith(f"{group}.")),
                *(name for row in rows for name in row),
            ]
            members = {name: [row.get(name) for row in rows] for name in dict.fromkeys(names)}
            columns = members | {name: column for name, column in columns.items() if name != group}
    return columns


def _batches_of(source: Source, fields: Mapping[str, Field]) -> Iterator[Mapping[str, Any]]:
    old = source.fields
    check_names(fields, old, "The dataset to add")
    for name, field in old.items():
        if field.handler.is_media and field.handler is fields[name].handler and field.options != fields[name].options:
            raise ValueError(
                f"{name!r} has {field.options} in the rows to add, but {fields[name].options} here. Use map()."
            )
    # What is said to keep its Field is passed on as it is stored.
    kept = {name: field if _reads_alike(field, fields[name]) else field.decoded() for name, field in old.items()}
    kept |= {name: fields[name] for name, field in old.items() if field.handler.holds_objects}
    with closing(batches_to_save(source, kept)) as batches:
        for batch in batches:
            yield {name: _matched(name, old[name], fields[name], column) for name, column in batch.items()}


def _reads_alike(old: Field, new: Field) -> bool:
    """Whether stored rows would decode to the same values. Each file says for itself whether it is JPEG or PNG."""
    return old.handler is new.handler and old.handler.decoding(old) == new.handler.decoding(new)


def _has_other_classes(column: Any, field: Field | None) -> bool:
    return bool(
        isinstance(column, ViewArray) and field and field.classes and column.classes not in (None, field.classes)
    )


class _MatchedArray:
    """A stored component, whose slices have the class numbers of another Field."""

    def __init__(self, name: str, array: ViewArray, field: Field) -> None:
        self._name, self._array, self._field = name, array, field

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: slice) -> Any:
        return _matched(self._name, self._array.field, self._field, self._array[rows])


def _matched(name: str, old: Field, new: Field, column: Any) -> Any:
    if old.classes and new.dtype == STR and not old.shape:
        return [None if row is None else _name_of(name, old.classes, int(row)) for row in each_row(column)]
    if not old.classes or not new.classes or old.classes == new.classes:
        return column
    plain, valid = split_nulls(column, old.null_axes)
    if isinstance(plain, Ragged):
        plain = Ragged.trusted(_renumbered(name, old.classes, new.classes, plain.values), plain.offsets, plain.shapes)
    else:
        values = plain.to_dense() if isinstance(plain, Sparse) else plain  # a zero names a class too
        plain, present = np.zeros(values.shape, np.int64), ... if valid is None else valid
        plain[present] = _renumbered(name, old.classes, new.classes, values[present])
    return plain if valid is None else with_nulls(plain, valid)


def _name_of(name: str, classes: list[str], number: int) -> str:
    if not 0 <= number < len(classes):
        raise ValueError(f"{name!r} holds {number}, which is none of its classes, so it has no name to store as text.")
    return classes[number]


def _renumbered(name: str, old: list[str], new: list[str], values: Values) -> Values:
    """A number that names no class, such as -1, stays, unless it would name one here."""
    places = {label: number for number, label in enumerate(new)}
    is_named = (values >= 0) & (values < len(old))
    numbers: Values = values.astype(np.int64)
    numbers[is_named] = np.array([places.get(label, -1) for label in old])[values[is_named]]
    if missing := [old[number] for number in np.unique(values[is_named & (numbers < 0)]).tolist()]:
        raise ValueError(
            f"The rows to add have classes that {name!r} lacks here: {missing!r:.300}. "
            f"Add them first, with ds[{name!r}].add_classes(new[{name!r}].classes)."
        )
    if (strays := values[(values >= len(old)) & (values < len(new))]).size:
        raise ValueError(
            f"The rows to add have {strays[0]} in {name!r}, which is none of their classes but would be "
            f"{new[strays[0]]!r} here. Name it with add_classes(), or change it with map()."
        )
    return numbers
