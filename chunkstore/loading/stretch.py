"""A part of one pass, for a task on an executor to read."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from chunkstore.columns.batches import Batch
from chunkstore.kinds.base import AsStored
from chunkstore.loading.order import picks_at
from chunkstore.loading.plan import Plan
from chunkstore.loading.steps import Share, Steps
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source


def to_store(batch: Batch, source: Source, encoded: Sequence[str]) -> Batch:
    """Mark the nested values that were read as stored, since their bytes would pass for lists of numbers."""
    nested: dict[str, Any] = {name: batch[name] for name in encoded if source.fields[name].handler.holds_objects}
    return batch | {name: cast(Any, AsStored(column)) for name, column in nested.items()}


@dataclass(frozen=True)
class Stretch:
    """`rows` positions of a one-rank plan's first epoch, from `start` on. Those `encoded` stay as stored."""

    plan: Plan
    start: int
    rows: int
    encoded: Sequence[str]

    def read(self) -> Iterator[Batch]:
        """Transforms run in the calling thread, and nothing is read ahead: the rows beyond are another task's."""
        epoch, size, left = next(self.plan.epochs()), self.plan.options.batch_size, self.rows
        share = Share(Steps(self.start + self.rows, self.start, 1, 1), epoch.order.lanes, 0)
        for window in dataclasses.replace(epoch, share=share, position=self.start).windows():
            stage, places = epoch.stage(window, ReadOptions().with_encoded(self.encoded)), range(window.length)
            for at in places[::size]:
                yield to_store(stage.gather(picks_at(window.picks, places[at : at + size])), epoch.source, self.encoded)
            if not (left := left - len(places)):
                break
        for table in epoch.source.tables():
            table.check_current()
