"""The stages of several sources as one."""

import numpy as np

from chunkstore.arrays.reading import StagedRows
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch, join_columns
from chunkstore.columns.nulls import ragged_of
from chunkstore.kernel.table import ChunkTable
from chunkstore.tables.blocks import by_part
from chunkstore.tables.component import Gather
from chunkstore.tables.source import Stage
from chunkstore.tables.table import TableStage


def joined_stage(stages: list[Stage], places: list[Ints], ragged: list[str]) -> Stage:
    """The stage whose rows at `places[i]` are those of `stages[i]`. The `ragged` components may be fixed in some.

    Where all have left a component's rows in their chunks, it gets one table of those, and so is copied only once.
    """
    tables = [stage for stage in stages if isinstance(stage, TableStage)]
    if len(tables) < len(stages):
        return _PartsStage(stages, places, ragged)
    names, numberings = list(tables[0].gathers), _Numberings(places)
    joined: dict[str, Gather] = {}
    for name in names:
        parts = [part for table in tables if isinstance(part := table.gathers[name], StagedRows)]
        if len(parts) == len(tables) and name not in ragged:
            offsets, starts = numberings.of(parts)
            joined[name] = StagedRows(ChunkTable.joined([part.table for part in parts], offsets), starts)
    if len(joined) == len(names):
        return TableStage(joined)
    others = [TableStage({name: table.gathers[name] for name in names if name not in joined}) for table in tables]
    return BothStage(TableStage(joined), _PartsStage([*others], places, ragged), names)


class _Numberings:
    """Numbers the rows of several tables one after another. Components that were staged alike share the result."""

    def __init__(self, places: list[Ints]) -> None:
        self._places = places
        self._known: dict[tuple[int, ...], tuple[Ints, Ints | None]] = {}

    def of(self, parts: list[StagedRows]) -> tuple[Ints, Ints | None]:
        """Each table's first row number, and each staged row's number, or None if those are 0, 1, 2 and so on."""
        key = tuple(id(part.starts) for part in parts)
        if key not in self._known and all(part.starts is None for part in parts) and self._are_in_order():
            self._known[key] = offsets_of(np.array(list(map(len, self._places)))), None
        if key not in self._known:
            pairs = zip(parts, self._places, strict=True)
            rows = [np.arange(len(places)) if part.starts is None else part.starts for part, places in pairs]
            offsets = offsets_of(np.array([own.max(initial=0) + 1 for own in rows]))
            starts = np.empty(sum(map(len, rows)), np.int64)
            for places, own, offset in zip(self._places, rows, offsets.tolist(), strict=False):
                starts[places] = own + offset if offset else own
            self._known[key] = offsets, starts
        return self._known[key]

    def _are_in_order(self) -> bool:
        places = np.concatenate(self._places)
        return bool((places[1:] > places[:-1]).all())


class BothStage(Stage):
    """The components of two stages of the same rows, in the order of `names`."""

    def __init__(self, first: Stage, second: Stage, names: list[str]) -> None:
        self._first, self._second, self._names = first, second, names

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        batch = self._first.gather(picks, allocate) | self._second.gather(picks, allocate)
        return {name: batch[name] for name in self._names}


class _PartsStage(Stage):
    """Gathers from each stage, and then puts the rows in their order."""

    def __init__(self, stages: list[Stage], places: list[Ints], ragged: list[str]) -> None:
        self._stages, self._ragged = stages, ragged
        self._offsets = offsets_of(np.array(list(map(len, places))))
        #: Each staged row's place among the rows of all the stages, end to end.
        self._grouped = np.empty(self._offsets[-1], np.int64)
        self._grouped[np.concatenate(places)] = np.arange(len(self._grouped))

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        groups = list(by_part(self._offsets, self._grouped[picks])) or [(0, picks, picks)]
        batches = [self._stages[part].gather(own, None if groups[1:] else allocate) for part, _, own in groups]
        for batch in batches:
            for name in self._ragged:
                if isinstance(batch[name], np.ndarray):
                    batch[name] = ragged_of(batch[name])
        if len(batches) == 1:
            return batches[0]
        order = np.empty(len(picks), np.int64)
        order[np.concatenate([places for _, places, _ in groups])] = np.arange(len(picks))
        joined = {}
        for name, first in batches[0].items():
            if all(type(batch[name]) is np.ndarray for batch in batches) and first.dtype != object:
                joined[name] = (allocate or np.empty)((len(picks), *first.shape[1:]), first.dtype)
                for (_, places, _), batch in zip(groups, batches, strict=True):
                    joined[name][places] = batch[name]
            else:
                joined[name] = join_columns([batch[name] for batch in batches])[order]
        return joined
