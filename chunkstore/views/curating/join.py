"""A source's rows with the components of another beside them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import is_masked, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.row_index import one_row
from chunkstore.tables.snapshot import Snapshot
from chunkstore.tables.source import Source, Stage
from chunkstore.views.curating.keys import key_names
from chunkstore.views.curating.matching import matching_rows
from chunkstore.views.derived import Derived, digest
from chunkstore.views.joined_stage import BothStage


class Join(Derived):
    """Keys are matched once, here. The blocks are the parent's, and the other's rows are read wherever they lie."""

    def __init__(self, parent: Source, other: Source, on: Any) -> None:
        super().__init__(parent)
        keys = key_names(parent, "on", on)
        if missing := [name for name in keys if name not in other.fields]:
            raise KeyError(f"The other dataset has no component {missing[0]!r} to join on, only {other.names}.")
        added = [name for name in other.names if name not in keys]
        if shared := [name for name in added if name in parent.fields]:
            raise ValueError(
                f"Both datasets have {shared}. Leave those out of one with select(), rename them with map(), "
                "or name them in `on`."
            )
        self._other, self._matches = other, matching_rows(parent, other, keys)
        self._has_gaps = bool((self._matches < 0).any())
        self._added = {
            name: _nullable(name, other.fields[name]) if self._has_gaps else other.fields[name] for name in added
        }
        self._fields = {**parent.fields, **self._added}
        self._fingerprints: dict[int, str] = {}

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    def tables(self) -> list[Snapshot]:
        return self.parent.tables() + self._other.tables()

    @property
    def row_bytes(self) -> float:
        return self.parent.row_bytes + self._other.row_bytes

    @property
    def gathered_bytes(self) -> float:
        return self.parent.gathered_bytes + self._other.gathered_bytes

    def attrs_of(self, name: str | None) -> Document:
        return (self._other if name in self._added else self.parent).attrs_of(name)

    def constants(self) -> dict[str, Constant]:
        return self.fitting(self._other.constants() | self.parent.constants())

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        return (self._other if name in self._added else self.parent).dims_of(name)

    def block_span(self, block_rows: int) -> int:
        """Cap the block at the parent's own.

        The other table may be labels, whose block would be far too many images.
        """
        return self.parent.block_span(min(block_rows, max(table.block_rows for table in self.parent.tables())))

    def fingerprint(self, rows: int) -> str:
        if rows not in self._fingerprints:
            matches = self._matches[:rows]
            theirs = self._other.fingerprint(int(matches.max(initial=-1)) + 1)
            self._fingerprints[rows] = digest("join", self.parent.fingerprint(rows), theirs, matches)
        return self._fingerprints[rows]

    def _by_side(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        return [name for name in names if name not in self._added], [name for name in names if name in self._added]

    def computes(self, names: Sequence[str]) -> bool:
        ours, theirs = self._by_side(names)
        return self.parent.computes(ours) or self._other.computes(theirs)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        ours, theirs = self._by_side(names)
        if not theirs:
            return self.parent.stage(rows, ours, reading)
        matches = self._matches[rows]
        is_matched = matches >= 0
        added = self._other.stage(matches[is_matched], theirs, reading)
        if self._has_gaps:
            added = _GappedStage(added, is_matched, self._added, reading.encoded)
        return BothStage(self.parent.stage(rows, ours, reading), added, list(names)) if ours else added

    def lengths(self, name: str, rows: Ints) -> Ints:
        if name not in self._added:
            return self.parent.lengths(name, rows)
        matches, lengths = self._matches[rows], np.zeros(len(rows), np.int64)
        lengths[matches >= 0] = self._other.lengths(name, matches[matches >= 0])
        return lengths

    def index(self, name: str, key: object) -> object:
        if name not in self._added:
            return self.parent.index(name, key)
        if (found := one_row(key, len(self))) and (match := int(self._matches[found.rows[0]])) >= 0:
            return self._other.index(name, (match, *found.inside))
        return super().index(name, key)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        parent, other = self.parent.at(seed, epoch, True), self._other.at(seed, epoch, True)
        if parent is self.parent and other is self._other:
            return self
        view = self._over(parent)
        view._other = other
        return view


def _nullable(name: str, field: Field) -> Field:
    try:
        return field.replace(nullable=True)
    except ValueError as error:
        raise ValueError(f"Some rows have no match, so {name!r} needs nulls. {error} Leave it out.") from None


class _GappedStage(Stage):
    """The rows of another stage where `is_matched` holds, and nulls elsewhere."""

    def __init__(self, inner: Stage, is_matched: Values, fields: Mapping[str, Field], encoded: frozenset[str]) -> None:
        self._inner, self._fields, self._encoded = inner, fields, encoded
        self._places = np.where(is_matched, is_matched.cumsum() - 1, -1)

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        places = self._places.take(picks)
        is_matched = places >= 0
        return {
            name: _with_gaps(self._fields[name], column, is_matched, name in self._encoded, allocate or np.empty)
            for name, column in self._inner.gather(places[is_matched]).items()
        }


def _with_gaps(field: Field, column: Any, is_matched: Values, is_encoded: bool, allocate: Allocate) -> Any:
    count = len(is_matched)
    if isinstance(column, np.ndarray) and column.dtype == object:
        objects = np.full((count, *column.shape[1:]), None, object)
        objects[is_matched] = column
        return objects
    plain, own = split_nulls(column, column.ndim - 1 if is_masked(column) else 0)
    valid = np.zeros((count, *(() if own is None else own.shape[1:])), bool)
    valid[is_matched] = True if own is None else own
    if isinstance(plain, Sparse):
        counts = np.zeros(count, np.int64)
        counts[is_matched] = plain.counts
        return with_nulls(Sparse.from_rows(counts, plain.indices[:, 1:], plain.values, plain.shape[1:]), valid)
    if isinstance(plain, Ragged):
        shapes = np.tile((0,) if is_encoded else field.least_shape, (count, 1))
        shapes[is_matched] = plain.shapes
        return with_nulls(Ragged(plain.values, shapes=shapes), valid)
    values = allocate((count, *plain.shape[1:]), plain.dtype)
    values[is_matched], values[~is_matched] = plain, np.zeros((), plain.dtype) if field.fill is None else field.fill
    return with_nulls(values, valid, field.fill)
