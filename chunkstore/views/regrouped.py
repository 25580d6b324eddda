"""The base of views whose rows are cut from their parent's rows, or put together from several."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.tables.blocks import Blocks, EvenBlocks, by_part
from chunkstore.tables.design import BLOCK_BYTES, rows_in
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.concat import Concat
from chunkstore.views.derived import Derived, Select, Take, WithIndex, WithoutConstants
from chunkstore.views.sampling.mixed import Mix
from chunkstore.views.sampling.sampled import Sample


class Regrouped(Derived):
    """A view with fixed shapes, laid out over its parent's rows. Those must be the same in every epoch."""

    _fields: dict[str, Field]

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    @property
    def row_bytes(self) -> float:
        return sum(field.row_bytes for field in self.fields.values())

    @property
    def gathered_bytes(self) -> float:
        return self.row_bytes

    def block_span(self, block_rows: int) -> int:
        return rows_in(BLOCK_BYTES, self.row_bytes)

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return EvenBlocks(len(self), rows_in(BLOCK_BYTES, self.row_bytes))

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        return super().at(seed, epoch, True)


class StageOf(Stage):
    """A stage that is a function of the picks."""

    def __init__(self, gather: Callable[[Ints], Batch]) -> None:
        self._gather = gather

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._gather(picks)


def origins(source: Source, rows: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
    """Follow rows down through the views that only pick them, to the tables or views that hold their values.

    Yields each of those, the places in `rows` that it serves, and its own numbers for them.
    """
    while isinstance(source, Take | Mix | Sample | Select | WithIndex | WithoutConstants):
        source, rows = source.parent, source.parent_rows(rows) if isinstance(source, Take | Mix | Sample) else rows
    if isinstance(source, Concat):
        for part, places, own in by_part(source.offsets, rows):
            yield from ((found, places[inner], at) for found, inner, at in origins(source.sources[part], own))
    elif len(rows):
        yield source, np.arange(len(rows)), rows
