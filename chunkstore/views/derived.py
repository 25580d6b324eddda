"""The base of views with one parent, and the simplest of them."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.tables.blocks import Blocks
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.row_index import one_row
from chunkstore.tables.snapshot import Snapshot
from chunkstore.tables.source import BlockRows, Source, Stage


def digest(*parts: object) -> str:
    """A fingerprint of numbers, text and arrays of row numbers."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(np.ascontiguousarray(part, "<i8").data if isinstance(part, np.ndarray) else repr(part).encode())
        hasher.update(b"|")
    return hasher.hexdigest()[:32]


class Derived(Source):
    """A view that is its parent in every way that it does not override."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent

    @property
    def fields(self) -> Mapping[str, Field]:
        return self.parent.fields

    def __len__(self) -> int:
        return len(self.parent)

    def tables(self) -> list[Snapshot]:
        return self.parent.tables()

    @property
    def row_bytes(self) -> float:
        return self.parent.row_bytes

    @property
    def gathered_bytes(self) -> float:
        return self.parent.gathered_bytes

    @property
    def holds_steps(self) -> bool:
        return self.parent.holds_steps

    def attrs_of(self, name: str | None) -> Document:
        return self.parent.attrs_of(name) if name is None or name in self.parent.fields else {}

    def constants(self) -> dict[str, Constant]:
        """Those along an axis that this view has cut or left out no longer hold."""
        return self.fitting(self.parent.constants_along(self.axis_lengths))

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        """A component's axis names.

        Other writers' names are not in the Field, so the parent is asked while that is unchanged.
        """
        is_same = self.parent.fields.get(name) is self.fields[name]
        return self.parent.dims_of(name) if is_same else super().dims_of(name)

    def block_span(self, block_rows: int) -> int:
        return self.parent.block_span(block_rows)

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return self.parent.blocks(block_rows)

    def fingerprint(self, rows: int) -> str:
        return self.parent.fingerprint(rows)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        return self.parent.stage(rows, names, reading)

    def computes(self, names: Sequence[str]) -> bool:
        return self.parent.computes(names)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        parent = self.parent.at(seed, epoch, same_rows)
        return self if parent is self.parent else self._over(parent)

    def _over(self, parent: Source) -> Self:
        self.fields  # noqa: B018  (worked out once, here, rather than in each copy)
        view = copy.copy(self)
        view.parent = parent
        return view


class Select(Derived):
    def __init__(self, parent: Source, names: Sequence[str]) -> None:
        parent.check_names(names)
        super().__init__(parent.parent if isinstance(parent, Select) else parent)
        self._names = list(names)

    @property
    def names(self) -> list[str]:
        return list(self._names)

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return {name: self.parent.fields[name] for name in self._names}

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, rows)

    def index(self, name: str, key: object) -> object:
        return self.parent.index(name, key)


class WithoutConstants(Derived):
    def __init__(self, parent: Source, names: Sequence[str]) -> None:
        known = list(parent.constants())
        if unknown := [name for name in names if name not in known]:
            raise KeyError(f"There is no constant {unknown[0]!r:.80}. The constants are {known}.")
        super().__init__(parent)
        self._dropped = set(names or known)

    def constants(self) -> dict[str, Constant]:
        return {name: one for name, one in self.parent.constants().items() if name not in self._dropped}

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, rows)

    def index(self, name: str, key: object) -> object:
        return self.parent.index(name, key)


class Take(Derived):
    """Row `i` is the parent's row `rows[i]`.

    With `pinned`, rows were chosen by their values, so the parent stays as one epoch saw it. With `scattered`, a
    shuffled split has given their neighbours to other views.
    """

    _rows: range | Ints
    _pinned: bool

    def __init__(self, parent: Source, rows: range | Ints, pinned: bool = False, scattered: bool = False) -> None:
        self.scattered: bool = scattered or (isinstance(parent, Take) and parent.scattered)
        if isinstance(parent, Take) and parent._pinned >= pinned:
            rows, pinned, parent = _composed(parent._rows, rows), parent._pinned, parent.parent
        super().__init__(parent)
        self._rows, self._pinned = rows, pinned
        self._blocks: tuple[list[int], Blocks] | None = None
        self._fingerprints: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def parent_rows(self, rows: Ints) -> Ints:
        return self._rows.start + rows * self._rows.step if isinstance(self._rows, range) else self._rows[rows]

    def blocks(self, block_rows: BlockRows) -> Blocks:
        sizes = [block_rows(table) for table in self.tables()]
        if not self._blocks or self._blocks[0] != sizes:
            self._blocks = sizes, self.parent.blocks(block_rows).subset(self._rows)
        return self._blocks[1]

    def fingerprint(self, rows: int) -> str:
        if rows not in self._fingerprints:
            taken = self._rows[:rows]
            described: object
            if isinstance(taken, range):
                reach, described = max(taken[0], taken[-1]) + 1 if taken else 0, (taken.start, taken.step)
            else:
                reach, described = int(taken.max(initial=-1)) + 1, digest(taken)
            self._fingerprints[rows] = digest("take", self.parent.fingerprint(reach), described)
        return self._fingerprints[rows]

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        return self.parent.stage(self.parent_rows(rows), names, reading)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, self.parent_rows(rows))

    def index(self, name: str, key: object) -> object:
        if found := one_row(key, len(self)):
            return self.parent.index(name, (int(self.parent_rows(found.rows)[0]), *found.inside))
        return super().index(name, key)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        parent = self.parent.at(seed, epoch, same_rows or self._pinned)
        if parent is self.parent:
            return self
        view = self._over(parent)
        view._blocks = None
        return view


def _composed(outer: range | Ints, inner: range | Ints) -> range | Ints:
    if isinstance(inner, range):
        return outer[inner.start : inner.stop if inner.stop >= 0 else None : inner.step] if inner else outer[:0]
    return outer.start + inner * outer.step if isinstance(outer, range) else outer[inner]


class WithIndex(Derived):
    def __init__(self, parent: Source, name: str) -> None:
        if not isinstance(name, str) or name in parent.names:
            raise ValueError(f"The index needs a name that is not one of the components {parent.names}, not {name!r}.")
        super().__init__(parent)
        self._name = name

    @property
    def fields(self) -> Mapping[str, Field]:
        return {**self.parent.fields, self._name: Field((), np.int64)}

    def _inherited(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name != self._name]

    def computes(self, names: Sequence[str]) -> bool:
        return self.parent.computes(self._inherited(names))

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        inner = self.parent.stage(rows, self._inherited(names), reading)
        return ExtendedStage(inner, names, self._name, lambda picks, _: rows[picks]) if self._name in names else inner

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, rows)

    def index(self, name: str, key: object) -> object:
        return super().index(name, key) if name == self._name else self.parent.index(name, key)


class ExtendedStage(Stage):
    """Another stage's components, and one more, in the order of `names`."""

    def __init__(
        self, inner: Stage, names: Sequence[str], name: str, gather: Callable[[Ints, Allocate | None], object]
    ) -> None:
        self._inner, self._names, self._name, self._gather = inner, names, name, gather

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        batch = self._inner.gather(picks, allocate) | {self._name: self._gather(picks, allocate)}
        return {name: batch[name] for name in self._names}
