"""Where a dataset is in its run, whether this process reads it or workers do."""

import dataclasses
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from chunkstore.loading.loader import Loader
from chunkstore.loading.plan import Plan
from chunkstore.loading.state import Place
from chunkstore.loading.stats import LoaderStats
from chunkstore.support.arguments import whole_number
from chunkstore_torch.journal import Journal


class WorkerShare(NamedTuple):
    """What a state needs beside a loader's, if it is one of several `workers`' or lies `rows` rows into a step."""

    workers: int
    step_size: int
    rows: int

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "WorkerShare | None":
        part = state.get("part")
        if part is None:
            return None
        is_sound = isinstance(part, list) and len(part) == 3 and all(type(n) is int and n >= 0 for n in part)
        if not is_sound or part[2] >= part[1]:
            raise ValueError(
                f"This loader state is damaged: its 'part' is {part!r:.60}. Pass just what state_dict() returned."
            )
        return cls(*part)

    def check(self, plan: Plan, workers: int, in_rows: bool) -> None:
        step_size = plan.options.batch_size * plan.world_size
        if (self.workers, self.step_size) != (workers, step_size) or (self.rows and not in_rows):
            raise ValueError(
                f"This state was saved by {self.workers} reader(s) a rank with {self.step_size} rows a step over all "
                f"ranks, {self.rows} rows into a step, and fits nothing else; here there are {workers} with "
                f"{step_size}. States of chunkstore_torch.DataLoader fit any ranks, workers and batch size."
            )


@dataclass
class PassTracker:
    """One reader's way through a pass: it takes every `stride`th step of `plan`, and is `rows` rows into one."""

    plan: Plan
    stride: int = 1
    steps: int = 0
    rows: int = 0

    def state(self) -> dict[str, Any]:
        plan = self.plan
        part = WorkerShare(self.stride, plan.options.batch_size * plan.world_size, self.rows)
        return _state(plan, plan.after(self.steps * self.stride), part if self.stride > 1 or self.rows else None)


def _state(plan: Plan, place: Place, part: WorkerShare | None) -> dict[str, Any]:
    return place.to_state(plan.source, plan.options, plan.world_size) | ({"part": list(part)} if part else {})


def _following_epoch(plan: Plan) -> int:
    return plan.stop_epoch or plan.place.epoch + 1


class Position:
    """A Loader's position, of which each worker has a copy.

    A shared journal of every change keeps the copies in step.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader, self._journal = loader, Journal()
        self._part: WorkerShare | None = None  # of the state that the next pass resumes from
        self._progress: PassTracker | None = None
        self._worker_passes: dict[str, Mapping[str, Any]] = {}
        self._worker_state: Mapping[str, Any] | None = None
        self._is_with_workers = False

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()  # a copy that is not for a worker starts a new journal
        return vars(self)

    @property
    def loader(self) -> Loader:
        """To ask, not to move."""
        self._catch_up()
        return self._loader

    def set_epoch(self, epoch: int) -> None:
        self._record("epoch", whole_number("epoch", epoch))

    def skip(self, steps: int) -> None:
        """Have the next pass leave out its first steps."""
        plan = self.loader.next_plan()
        self.load_state_dict(_state(plan, plan.after(steps), None))

    def state_dict(self) -> dict[str, Any]:
        self._catch_up()
        if self._progress and (self._progress.rows or get_worker_info()):
            return self._progress.state()
        if self._is_with_workers:
            raise RuntimeError(
                "A plain DataLoader does not tell its dataset how many of the workers' batches it has handed out. "
                "Use chunkstore_torch.DataLoader or torchdata's StatefulDataLoader, and take the state from that."
            )
        return self._loader.state_dict() | ({"part": list(self._part)} if self._part else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        source, options = self._loader.source, self._loader.options
        place, part = Place.from_state(state, source, options), WorkerShare.of(state)
        if get_worker_info():  # from StatefulDataLoader, for this worker alone
            self._worker_state = state
        elif part and part.workers > 1:
            raise ValueError("This state is that of one worker of several. Load its StatefulDataLoader's whole state.")
        else:
            self._record("state", place.to_state(source, options, 1) | {"part": part})

    def stats(self, reset: bool) -> LoaderStats:
        self._catch_up()
        if self._is_with_workers:
            raise RuntimeError(
                "A plain DataLoader's workers do not tell their dataset what they have read, nor how long the loop "
                "waited. Use chunkstore_torch.DataLoader, and take the stats from that."
            )
        return self._loader.stats(reset=reset)

    def timed(self, items: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """The items of a pass in this process, counted for `stats`."""
        return self._loader.meter.timed(items)

    def iterate(
        self, read: Callable[[PassTracker], Iterable[Any]], in_rows: bool = False
    ) -> Generator[Any, None, None]:
        """One pass in this process, from the first `next` on. `read` gives an item for each step."""

        def begin(plan: Plan) -> Iterable[Any]:
            self._record("pass", os.getpid(), _following_epoch(plan))
            self._progress = PassTracker(plan, rows=part.rows if part else 0)
            return read(self._progress)

        loader, part = self.loader, self._part
        if part:
            part.check(loader.next_plan(), 1, in_rows)
        yield from loader.iterate(begin)

    def join_workers(self, worker: int, workers: int, in_rows: bool) -> PassTracker:
        """In a worker: begin the pass that its fellows begin. The first to arrive says which that is."""
        name, plan = self._journal.name_next_pass(), self.loader.next_plan()
        own_state, self._worker_state = self._worker_state, None

        def placed(state: Mapping[str, Any]) -> Plan:
            return dataclasses.replace(plan, place=Place.from_state(state, plan.source, plan.options))

        proposed = placed(own_state) if own_state else plan
        self._record("workers", name, _state(plan, proposed.place, self._part), _following_epoch(proposed))
        state = own_state or self._worker_passes[name]
        plan, part = placed(state), WorkerShare.of(state)
        if part:
            part.check(plan, workers, in_rows)
        self._progress = (
            PassTracker(plan, workers, rows=part.rows) if part else PassTracker(plan.skipping(worker), workers)
        )
        return self._progress

    def _record(self, *event: Any) -> None:
        self._journal.append(*event)
        self._catch_up()

    def _catch_up(self) -> None:
        loader = self._loader
        for event in self._journal.unread():
            part = None
            match event:
                case ["epoch", epoch]:
                    if self._part and loader.epoch == epoch:
                        part = self._part
                    loader.set_epoch(epoch)
                case ["state", state]:
                    loader.load_state_dict(state)
                    part = WorkerShare.of(state)
                case ["pass", process, following] if process != os.getpid():
                    loader.set_epoch(following)
                case ["workers", name, state, following]:
                    if name in self._worker_passes:
                        continue
                    self._worker_passes[name] = state
                    loader.load_state_dict(state)  # for its seed
                    loader.set_epoch(following)
            self._part, self._is_with_workers = part, event[0] == "workers"
            if not get_worker_info():  # a worker finishes its pass whatever the next will be
                self._progress = None
