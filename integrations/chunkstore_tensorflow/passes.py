"""The Python end of a dataset: a pass of the loader for each of TensorFlow's iterators."""

import dataclasses
import itertools
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from chunkstore.loading.engine import Group, read_groups
from chunkstore.loading.loader import Loader
from chunkstore.loading.plan import Plan
from chunkstore.loading.typed import TypedItems, aligned_empty
from chunkstore.tables.batches import join_batches
from chunkstore_tensorflow.blocks import Block, BlockFormat

#: An endless pass that is left within this many steps was only a look at the data.
_GLANCE_STEPS = 64


class Passes:
    """`replicas` consecutive ranks, from the loader's on, take turns in each pass."""

    def __init__(self, loader: Loader, items: TypedItems, blocks: BlockFormat, replicas: int) -> None:
        self._loader, self._items, self._format, self._replicas = loader, items, blocks, replicas
        self._is_endless = loader.options.epochs is None
        self._most_steps = min(items.most_batches, _GLANCE_STEPS) if self._is_endless else items.most_batches
        self._world_size = loader.next_plan().world_size
        self._open: dict[int, Iterator[Block]] = {}
        self._tokens = itertools.count()
        self._starting = threading.Lock()
        self._before_glance: dict[str, Any] | None = None
        #: The last error, of which TensorFlow passes on only the text.
        self.failure: Exception | None = None

    def set_epoch(self, epoch: int) -> None:
        with self._starting:
            self._forget_glance()
            self._loader.set_epoch(epoch)

    def open(self) -> Iterator[int]:
        """Yield one token for `take`. TensorFlow drops this generator with its iterator, which stops the threads."""
        token = next(self._tokens)
        with closing(self._pass()) as self._open[token]:
            try:
                yield token
            finally:
                del self._open[token]

    def take(self, token: Any) -> Block:
        try:
            return next(self._open[int(token)], self._format.end)
        except Exception as error:
            self.failure = error
            raise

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
            for groups in zip(*readers, strict=True):
                yield from itertools.repeat([], len(groups[0].sizes) - 1)
                yield self._format.pack(_in_turns(groups))

    def _read(self, plan: Plan, replica: int) -> Generator[Group, None, None]:
        plan = dataclasses.replace(plan, rank=plan.rank + replica)
        return read_groups(plan, self._items.transformed, allocate=aligned_empty, most_batches=self._most_steps)


def _in_turns(groups: Sequence[Group]) -> Group:
    """The first batch of each group, then the second of each, and so on."""
    if len(groups) == 1:
        return groups[0]
    batches = [batch for step in zip(*(group.batches() for group in groups), strict=True) for batch in step]
    sizes = [size for step in zip(*(group.sizes for group in groups), strict=True) for size in step]
    return Group(join_batches(batches, aligned_empty), sizes)
