"""A plan's steps, made in PyTorch's worker processes while the position stays in this one."""

import itertools
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch.utils.data

from chunkstore.loading.plan import Plan
from chunkstore.loading.state import Place
from chunkstore.support.tally import Tally
from chunkstore_torch.reading import Reader, StepStream, reseed_worker


class _Ticket(NamedTuple):
    """All that a worker needs to make one step of one pass."""

    rank: int
    world_size: int
    place: Place
    step: int


class _Tickets:
    plan: Plan

    def __iter__(self) -> Iterator[_Ticket]:
        plan = self.plan
        steps = itertools.count() if plan.steps is None else range(plan.steps)
        return (_Ticket(plan.rank, plan.world_size, plan.place, step) for step in steps)


class _StepMaker(torch.utils.data.Dataset[Any]):
    """Makes a worker's steps, reading ahead on the guess that tickets come in turn. Any other ticket restarts it."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._tally = reader, Tally()
        self._expected: _Ticket | None = None
        self._run: tuple[StepStream, int | None] | None = None

    def __getitem__(self, ticket: _Ticket) -> Any:
        """The batch, and what this worker has read since its last."""
        worker, reader = torch.utils.data.get_worker_info(), self._reader
        assert worker is not None
        expected, self._expected = self._expected, None
        if ticket != expected or self._run is None:
            if self._run:
                self._run[0].close()
            whole = Plan(reader.source, reader.options, ticket.rank, ticket.world_size, ticket.place, self._tally)
            plan = whole.skipping(ticket.step)
            reseed_worker(plan, worker.id)
            self._run = reader.batches(plan, worker.num_workers), whole.steps
        batches, steps = self._run
        batch, following = next(batches), ticket.step + worker.num_workers
        if steps is None or following < steps:
            self._expected = ticket._replace(step=following)
        else:
            batches.close()
        return batch, self._tally.take()


def _unchanged(batch: Any) -> Any:
    return batch


class Workers:
    """`settings` are a DataLoader's, for its processes. Persistent ones live as long as this does."""

    def __init__(self, reader: Reader, **settings: Any) -> None:
        self._tickets = _Tickets()
        self._processes = torch.utils.data.DataLoader(
            _StepMaker(reader), batch_size=None, sampler=self._tickets, collate_fn=_unchanged, **settings
        )

    def batches(self, plan: Plan) -> StepStream:
        if plan.steps == 0:
            return
        self._tickets.plan = plan
        try:
            for batch, counts in self._processes:
                if plan.tally:
                    plan.tally.add_all(counts)
                yield batch
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or the workers would live as long as the error does
            raise
