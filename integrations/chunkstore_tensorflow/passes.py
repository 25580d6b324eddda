"""The Python end of a dataset: a pass of the loader for each of TensorFlow's iterators."""

import dataclasses
import itertools
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from chunkstore.columns.batches import join_batches
from chunkstore.loading.engine import Group, read_groups
from chunkstore.loading.loader import Loader
from chunkstore.loading.plan import Plan
from chunkstore.loading.stats import LoaderStats
from chunkstore.loading.typed import AlignedMemory, TypedItems
from chunkstore_tensorflow.blocks import Block, BlockFormat, elements_in
from chunkstore_tensorflow.exiting import called_by_tensorflow, is_exiting

#: An endless pass that is abandoned within this many steps counts as a peek, and does not advance the position.
_GLANCE_STEPS = 64


class Passes:
    """`replicas` consecutive ranks, from the loader's on, take turns. With `is_whole`, a pass is one group."""

    def __init__(self, loader: Loader, items: TypedItems, blocks: BlockFormat, replicas: int, is_whole: bool) -> None:
        self._loader, self._items, self._format, self._replicas = loader, items, blocks, replicas
        self._is_whole = is_whole
        self._is_endless = loader.options.epochs is None
        self._most_steps = min(items.most_batches, _GLANCE_STEPS) if self._is_endless else items.most_batches
        self._world_size = loader.next_plan().world_size
        self._open: dict[int, Generator[Block, None, None]] = {}
        self._tokens = itertools.count()
        self._starting = threading.Lock()
        self._before_glance: dict[str, Any] | None = None
        #: The last error, of which TensorFlow passes on only the text.
        self.failure: Exception | None = None

    def set_epoch(self, epoch: int) -> None:
        with self._starting:
            self._forget_glance()
            self._loader.set_epoch(epoch)

    def stats(self, reset: bool) -> LoaderStats:
        return self._loader.stats(reset=reset)

    def open(self) -> int:
        """Return a token for `take` and `close`. The pass takes its epoch and starts threads at the first block."""
        token = next(self._tokens)
        self._open[token] = self._loader.meter.timed(self._pass(), elements_in)
        return token

    def take(self, token: Any) -> Block:
        """The next block. StopIteration tells TensorFlow that the pass has ended."""
        try:
            with called_by_tensorflow():
                block = None if is_exiting() else next(self._open[int(token)], None)
        except Exception as error:
            self.failure = error
            raise
        if block is None:
            raise StopIteration
        return block

    def close(self, token: Any) -> Any:
        with called_by_tensorflow():
            self._open.pop(int(token)).close()
        return token

    def _pass(self) -> Generator[Block, None, None]:
        with closing(self._loader.iterate(self._steps)) as steps:
            with self._starting:  # two iterators at once must not take the same epoch
                self._forget_glance()
                self._before_glance = self._loader.state_dict() if self._is_endless else None
                first = iter(list(itertools.islice(steps, 1)))
            handed_out = 0
            for count, blocks in enumerate(itertools.chain(first, steps), 1):
                if blocks:
                    if handed_out >= _GLANCE_STEPS:
                        self._before_glance = None
                    handed_out = count
                    yield from blocks

    def _forget_glance(self) -> None:
        """Keras may look at a batch and start again, which must not cost a resumed run its place."""
        if self._before_glance:
            self._loader.load_state_dict(self._before_glance)
            self._before_glance = None

    def _steps(self, plan: Plan) -> Iterator[list[Block]]:
        """An item for each step, as the loader counts them. A group's last step holds all its blocks."""
        if plan.world_size != self._world_size:
            raise ValueError(
                f"This dataset was built for a world size of {self._world_size}, which fixed its length, but now it "
                f"is {plan.world_size}. Call to_tensorflow after setting WORLD_SIZE, or pass rank and world_size."
            )
        with ExitStack() as stack:
            readers = [stack.enter_context(closing(self._read(plan, replica))) for replica in range(self._replicas)]
            groups: Iterable[Group] = map(_in_turns, zip(*readers, strict=True))
            for group in [_joined(list(groups))] if self._is_whole else groups:
                yield from itertools.repeat([], len(group.sizes) // self._replicas - 1)
                yield self._format.pack(group)

    def _read(self, plan: Plan, replica: int) -> Generator[Group, None, None]:
        plan = dataclasses.replace(plan, rank=plan.rank + replica)
        return read_groups(plan, self._items.transformed, allocate=AlignedMemory(), most_batches=self._most_steps)


def _in_turns(groups: Sequence[Group]) -> Group:
    """The first batch of each group, then the second of each, and so on."""
    if len(groups) == 1:
        return groups[0]
    steps = zip(*(zip(group.batches(), group.sizes, strict=True) for group in groups), strict=True)
    return _joined([Group(batch, [size]) for step in steps for batch, size in step])


def _joined(groups: Sequence[Group]) -> Group:
    sizes = [size for group in groups for size in group.sizes]
    return Group(join_batches([group.columns for group in groups], AlignedMemory()), sizes)
