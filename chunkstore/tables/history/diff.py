"""What differs between two versions."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.documents import Document
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.shards.stamp import FOREVER
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.support.threads import run_all
from chunkstore.tables.companions import VALID
from chunkstore.tables.component import Component, ReadOptions
from chunkstore.tables.history.files import history_of, threads_for
from chunkstore.tables.history.layers import layers_of
from chunkstore.tables.info import FLAT_PARTS
from chunkstore.tables.table import Table
from chunkstore.tables.varying import VaryingComponent

_COMPARED_BYTES = 16 << 20
_COMPARED_ROWS = 1 << 20


@dataclass(frozen=True, eq=False)
class Diff:
    """What differs between two versions, as `Dataset.diff` finds it. It is false if nothing does.

    Each pair is (in the first version, in the second).

    Attributes:
        versions: The pair of version numbers.
        length: The pair of lengths.
        added: The components that only the second has.
        dropped: The components that only the first has.
        rows: By component, the numbers of the rows that both have and whose values differ.
        attrs: The pair of each attribute that differs, with None where it is absent.
        component_attrs: The pairs of the components' own attributes that differ, by component.
        classes: By component, the pair of class lists, where they differ.
        constants: The names of the constants that were added, dropped or changed.

    Examples:
        >>> ds = cs.from_arrays("data", {"x": [1, 2]}, history=True)
        >>> ds.add("y", [3, 4])
        >>> ds.diff(0).added, bool(ds.diff(1))
        (['y'], False)
    """

    versions: tuple[int, int]
    length: tuple[int, int]
    added: list[str]
    dropped: list[str]
    rows: dict[str, Ints]
    attrs: dict[str, tuple[Any, Any]]
    component_attrs: dict[str, dict[str, tuple[Any, Any]]]
    classes: dict[str, tuple[list[str] | None, list[str] | None]]
    constants: list[str] = dataclasses.field(default_factory=list)

    @property
    def components(self) -> list[str]:
        """The names of the components that were added, dropped or changed."""
        return list(dict.fromkeys([*self.rows, *self.component_attrs, *self.classes, *self.added, *self.dropped]))

    def __bool__(self) -> bool:
        return bool(self.components or self.attrs or self.constants or self.length[0] != self.length[1])


def diff_of(first: Table, second: Table) -> Diff:
    """Both are pinned."""
    a, b = (history_of(table.info, table.folder) for table in (first, second))
    shared = [name for name in second.names if name in first.names]
    older, newer = (first, second) if a.version <= b.version else (second, first)
    rows = {name: _changed_rows(older, newer, name) for name in shared}
    attrs = {name: _changes(a.components[name]["attrs"], b.components[name]["attrs"]) for name in shared}
    classes = {name: (a.components[name]["classes"], b.components[name]["classes"]) for name in shared}
    return Diff(
        versions=(a.version, b.version),
        length=(len(first), len(second)),
        added=[name for name in second.names if name not in shared],
        dropped=[name for name in first.names if name not in shared],
        rows={name: found for name, found in rows.items() if len(found)},
        attrs=_changes(first.info.attrs, second.info.attrs),
        component_attrs={name: found for name, found in attrs.items() if found},
        classes={name: pair for name, pair in classes.items() if pair[0] != pair[1]},
        constants=list(_changes(first.info.constants, second.info.constants)),
    )


def _changes(first: Document, second: Document) -> dict[str, tuple[Any, Any]]:
    keys = [key for key in first | second if key not in first or key not in second or first[key] != second[key]]
    return {key: (first.get(key), second.get(key)) for key in keys}


def _changed_rows(older: Table, newer: Table, name: str) -> Ints:
    tables, count = (older, newer), min(len(older), len(newer))
    fields = [table.component(name).field for table in tables]
    if len({(field.kind, field.type_name, field.shape, field.null_axes) for field in fields}) > 1:
        return np.arange(count)
    rows = _differing(older, newer, name)
    if not any(field.nullable for field in fields):
        return rows
    if all(field.nullable for field in fields):
        suspects = np.union1d(rows, _differing(older, newer, name + VALID))
    else:
        suspects = np.arange(count)
    found = [np.zeros(0, np.int64)]
    for part in older.parts(suspects):
        was, now = (_flags(table, name, part) for table in tables)
        # The value stored under a null does not count.
        found.append(part[(was != now).any(axis=1) | (np.isin(part, rows) & now.any(axis=1))])
    return np.concatenate(found)


def _flags(table: Table, name: str, rows: Ints) -> Values:
    if not table.component(name).field.nullable:
        return np.ones((len(rows), 1), bool)
    with table.reading_from(name + VALID, rows) as flags:
        return flags.arrays[""].read_rows(Wanted(rows)).reshape(len(rows), -1)


def _differing(older: Table, newer: Table, name: str) -> Ints:
    """The rows, of those that both have, whose stored values differ."""
    was, now, count = older.component(name), newer.component(name), min(len(older), len(newer))
    is_same, found = older.info.ids[name] == newer.info.ids[name], [np.zeros(0, np.int64)]
    [part] = [part for part in was.arrays if part not in FLAT_PARTS]
    old, new = was.arrays[part], now.arrays[part]
    step = max(1, min(_COMPARED_ROWS, _COMPARED_BYTES // max(1, old.row_bytes)))
    with was.explained(count, older.check_current), now.explained(count, newer.check_current):
        for start, stop in _replaced(old, new, newer, count) if is_same else [(0, count)]:
            for at in range(start, stop, step):
                rows = np.arange(at, min(at + step, stop))
                if is_same or not part:
                    wanted = Wanted(rows[:1], np.array([len(rows)]))
                    rows = rows[_unequal(old.read_rows(wanted), new.read_rows(wanted))]
                found.append(_with_other_values(was, now, rows) if part and len(rows) else rows)
    return np.concatenate(found)


def _replaced(old: ChunkedArray, new: ChunkedArray, newer: Table, count: int) -> Iterator[tuple[int, int]]:
    """The rows of each run of chunks that a later version has replaced, up to that of `newer`."""
    history, size = history_of(newer.info, newer.folder), old.chunk[0]
    across = math.prod(whole // one for whole, one in zip(old.shard[1:], old.chunk[1:], strict=True))

    def numbers(shard: Shape) -> list[int]:
        # Read the staged file first: by the time it is gone, the chunks that it replaced have been saved.
        files = layers_of(new, shard)[1:][-1:] if history.pending else []
        files += [
            file for file in layers_of(old, shard) if (file.stamp.until if file.stamp else FOREVER) <= history.version
        ]
        return [shard[0] * old.shard[0] // size + entry // across for file in files for entry in file.entries]

    found = run_all([partial(numbers, shard) for shard in old.shards(0, count)], threads_for(newer.folder))
    chunks = np.unique(np.array([number for some in found for number in some], np.int64))
    for run in np.split(chunks, np.flatnonzero(np.diff(chunks) > 1) + 1) if len(chunks) else ():
        yield int(run[0]) * size, min(count, (int(run[-1]) + 1) * size)


def _unequal(first: Values, second: Values) -> Values:
    """For each row, whether its bytes differ, so that NaN equals itself."""
    was, now = (raw_bytes(np.ascontiguousarray(rows)).reshape(len(rows), rows[:1].nbytes) for rows in (first, second))
    return np.asarray((was != now).any(axis=1))


def _with_other_values(was: Component, now: Component, rows: Ints) -> Ints:
    """Which rows of varying size really differ. Equal values may be stored at different offsets."""
    assert isinstance(was, VaryingComponent) and isinstance(now, VaryingComponent)
    old, new = was.entries(rows, ReadOptions()), now.entries(rows, ReadOptions())
    differs = (old.shapes != new.shapes).any(axis=1)
    places = np.flatnonzero(~differs & (old.counts > 0))
    for part in was.flat_parts if len(places) else ():
        batches = offsets_of(old.counts[places])[:-1] * was.arrays[part].row_bytes // _COMPARED_BYTES
        for some in np.split(places, np.flatnonzero(np.diff(batches)) + 1):
            counts = old.counts[some]
            first = was.arrays[part].read_rows(Wanted(old.starts[some], counts))
            second = now.arrays[part].read_rows(Wanted(new.starts[some], counts))
            differs[some] |= np.logical_or.reduceat(_unequal(first, second), offsets_of(counts)[:-1])
    return np.asarray(rows[differs])
