"""Cutting an epoch's positions into steps, and each step among the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat

import numpy as np

from chunkstore.arrays.types import Ints, Values


@dataclass(frozen=True)
class Steps:
    """The steps that take an epoch of `rows` rows from `position` to its end.

    With `even`, a last step that does not divide among the ranks repeats rows until it does.
    """

    rows: int
    position: int
    batch_size: int
    world_size: int
    drop_last: bool = False
    even: bool = False

    @property
    def size(self) -> int:
        return self.batch_size * self.world_size

    @cached_property
    def _cuts(self) -> tuple[int, list[int]]:
        """The number of full steps, and the positions that bound the others."""
        full, rest = divmod(self.rows - self.position, self.size)
        end = self.position + full * self.size
        if self.drop_last or not rest:
            return full, [end]
        if rest < self.world_size and full and self.batch_size > 1 and not self.even:
            return full - 1, [end - self.size, self.rows - self.world_size, self.rows]
        return full, [end, self.rows]

    @property
    def full(self) -> int:
        return self._cuts[0]

    @property
    def last_steps(self) -> list[tuple[int, int]]:
        return list(pairwise(self._cuts[1]))

    def __len__(self) -> int:
        return self.full + len(self._cuts[1]) - 1

    def position_after(self, steps: int) -> int:
        return self.position + steps * self.size if steps <= self.full else self._cuts[1][steps - self.full]


class Share:
    """What one rank takes of `steps`: of each step, or of every `stride`th from `first` on."""

    def __init__(self, steps: Steps, lanes: Values, rank: int, first: int = 0, stride: int = 1) -> None:
        self._steps, self._lanes, self._rank, self._first, self._stride = steps, lanes, rank, first, stride
        self._patterns: dict[int, Ints] = {}
        self._last = [
            start + self._mine(start, stop - start)
            for number, (start, stop) in enumerate(steps.last_steps, steps.full)
            if number % stride == first
        ]

    @property
    def world_size(self) -> int:
        return self._steps.world_size

    @property
    def batch_size(self) -> int:
        return self._steps.batch_size

    def of_rank(self) -> "Share":
        """The share of all this rank's workers together."""
        return Share(self._steps, self._lanes, self._rank) if self._stride > 1 else self

    def batch_sizes(self) -> Iterator[int]:
        yield from repeat(self._steps.batch_size, len(range(self._first, self._steps.full, self._stride)))
        yield from map(len, self._last)

    def positions(self, start: int, stop: int) -> range | Ints:
        """This share's positions from `start` to `stop`, in rising order."""
        steps = self._steps
        if steps.world_size == 1 and self._stride == 1:
            return range(max(start, steps.position), min(stop, steps.position_after(len(steps))))
        low = max(0, (start - steps.position) // steps.size)
        high = min(steps.full, -(-(stop - steps.position) // steps.size))
        firsts = steps.position + steps.size * np.arange(low + (self._first - low) % self._stride, high, self._stride)
        phases, which = np.unique(firsts % len(self._lanes), return_inverse=True)
        patterns = np.array([self._pattern(phase) for phase in phases.tolist()], np.int64).reshape(-1, steps.batch_size)
        positions = np.concatenate([(firsts[:, None] + patterns[which]).reshape(-1), *self._last])
        return positions[positions.searchsorted(start) : positions.searchsorted(stop)]

    def _pattern(self, phase: int) -> Ints:
        if phase not in self._patterns:
            self._patterns[phase] = self._mine(phase, self._steps.size)
        return self._patterns[phase]

    def _mine(self, start: int, size: int) -> Ints:
        """This rank's places in a step: it is sorted by lane and cut evenly, so that a rank keeps to a few lanes."""
        world = self._steps.world_size
        places = np.argsort(self._lanes[np.arange(start, start + size) % len(self._lanes)], kind="stable")
        if size < world or self._steps.even:
            places = np.resize(places, -(-size // world) * world)
        # Leftover rows are spread evenly. Giving them to the first ranks would shift the others off their lanes.
        first, stop = (-(-rank * len(places) // world) for rank in (self._rank, self._rank + 1))
        return np.sort(places[first:stop])
