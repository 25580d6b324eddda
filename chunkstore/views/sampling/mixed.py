"""Sources drawn by weight. Which rows each epoch gets, and where, is frozen."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.support.arguments import whole_number
from chunkstore.support.warn import warn
from chunkstore.tables.blocks import Blocks, JoinedBlocks, by_part
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.concat import Concat
from chunkstore.views.derived import Derived, digest
from chunkstore.views.sampling.draws import Draws, MixSchedule

_MIX = 0x313C


class Mix(Derived):
    """Every epoch has the same number of draws from each source, evenly interleaved, and goes on from the last."""

    _epoch = 0

    def __init__(self, sources: Sequence[Source], weights: Any, rows: int | None, seed: int) -> None:
        joined = Concat(sources)
        super().__init__(joined)
        self._sources, self._offsets, self._seed = joined.sources, joined.offsets, whole_number("seed", seed)
        total = len(joined) if rows is None else whole_number("rows", rows)
        self._counts = _apportioned(_checked(weights, sources), total)
        self._firsts = offsets_of(self._counts)
        self._interleaving = MixSchedule(self._counts, key_of(_MIX, self._seed))
        self._stored = [source.blocks(lambda table: table.block_rows) for source in sources]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def row_bytes(self) -> float:
        return self._mean([source.row_bytes for source in self._sources])

    @property
    def gathered_bytes(self) -> float:
        return self._mean([source.gathered_bytes for source in self._sources])

    def _mean(self, sizes: list[float]) -> float:
        return sum(size * count for size, count in zip(sizes, self._counts.tolist(), strict=True)) / max(len(self), 1)

    @cached_property
    def _draws(self) -> list[Draws]:
        return [
            Draws(blocks, self._epoch * count, count, key_of(_MIX, self._seed, number))
            for number, (blocks, count) in enumerate(zip(self._stored, self._counts.tolist(), strict=True))
        ]

    def parent_rows(self, rows: Ints) -> Ints:
        found = np.empty(len(rows), np.int64)
        for part, places, own in by_part(self._firsts, self._interleaving.draws_at(rows)):
            found[places] = self._draws[part].stored_rows(own) + self._offsets[part]
        return found

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return _InterleavedBlocks(JoinedBlocks(self._draws), self._interleaving)

    def fingerprint(self, rows: int) -> str:
        shapes = [(blocks.rows, blocks.count) for blocks in self._stored]
        return digest("mix", self.parent.fingerprint(len(self.parent)), shapes, self._counts, self._seed)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        staged, places, count = [np.zeros(0, np.int64)], np.empty(len(rows), np.int64), 0
        for part, mine, own in by_part(self._firsts, self._interleaving.draws_at(rows)):
            stored, among = self._draws[part].rows_to_stage(own)
            staged.append(stored + self._offsets[part])
            places[mine], count = among + count, count + len(stored)
        return PickedStage(self.parent.stage(np.concatenate(staged), names, reading), places)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, self.parent_rows(rows))

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        view = self._over(self.parent.at(seed, epoch, True))
        if not same_rows and epoch != self._epoch:
            view._epoch = epoch
            vars(view).pop("_draws", None)
        return view


class PickedStage(Stage):
    """Another stage's rows at `places`."""

    def __init__(self, inner: Stage, places: Ints) -> None:
        self._inner, self._places = inner, places

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._inner.gather(self._places.take(picks), allocate)


class _InterleavedBlocks(Blocks):
    """Blocks of draws, in terms of the rows where those draws stand."""

    def __init__(self, draws: Blocks, interleaving: MixSchedule) -> None:
        self._draws, self._interleaving, self.rows, self.count = draws, interleaving, draws.rows, draws.count

    def sizes(self, blocks: Ints) -> Ints:
        return self._draws.sizes(blocks)

    def members(self, blocks: Ints) -> Ints:
        return self._interleaving.rows_of(self._draws.members(blocks))

    def find(self, rows: Ints) -> Ints:
        return self._draws.find(self._interleaving.draws_at(rows))


def _checked(weights: Any, sources: Sequence[Source]) -> list[Fraction]:
    try:
        given = np.asarray(weights, float)
    except (TypeError, ValueError):
        given = np.zeros(0)
    if given.shape != (len(sources),) or not (np.isfinite(given) & (given >= 0)).all() or not given.any():
        raise ValueError(
            f"mix() needs a weight for each of its {len(sources)} datasets, none negative and not all 0, "
            f"not {weights!r:.200}."
        )
    for number, source in enumerate(sources):
        if given[number] and not len(source):
            raise ValueError(f"Dataset {number} has a weight but no rows. Leave it out, or give it the weight 0.")
    return [Fraction(weight) for weight in given.tolist()]


def _apportioned(weights: list[Fraction], total: int) -> Ints:
    """Whole shares that sum to `total`: the largest remainders are rounded up."""
    whole = sum(weights)
    shares = [weight * total / whole for weight in weights]
    counts = np.array([int(share) for share in shares], np.int64)
    counts[sorted(range(len(shares)), key=lambda at: -(shares[at] % 1))[: total - counts.sum()]] += 1
    if total and (unseen := [at for at, weight in enumerate(weights) if weight and not counts[at]]):
        warn(f"The weights give the datasets {unseen} none of the {total} rows. Raise their weights, or rows.")
    return counts
