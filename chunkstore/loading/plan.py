"""What one rank reads in one pass, worked out with no reading."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from chunkstore.arrays.noise import key_of
from chunkstore.arrays.types import Ints
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.order import LEAST_ROW_BYTES, BucketedOrder, Order, StoredOrder, Window, shuffled_order
from chunkstore.loading.state import Constants, Place
from chunkstore.loading.steps import Share, Steps
from chunkstore.support.tally import Tally
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage

#: Blocks until that window of the epoch can be read. It may be called twice for one window.
Wait: TypeAlias = Callable[["Epoch", int], None]

_PART_BYTES = 32 << 20


@dataclass(frozen=True)
class Epoch:
    """One epoch of a pass, for one rank and worker."""

    source: Source
    order: Order
    share: Share
    position: int
    row_bytes: int
    buffer: int

    def windows(self, wait: Wait = lambda epoch, window: None) -> Iterator[Window]:
        """The rows to stage, in turn. Their positions, end to end, are this share's batches."""
        is_local = not any(table.folder.storage.remote for table in self.source.tables())
        # In stored order, a local disk is as fast with small parts, which reach the first batch sooner.
        part_bytes = min(
            self.buffer // 2, _PART_BYTES if is_local and isinstance(self.order, StoredOrder) else self.buffer
        )
        most, batch, grain = part_bytes // max(self.row_bytes, LEAST_ROW_BYTES), self.share.batch_size, self.order.grain
        # With short chunks, end each part on a batch boundary: a batch that spans two parts is copied twice.
        unit = batch if grain is None or max(batch, 16 * grain) <= most else grain
        windows, done = self._whole_windows(wait), 0
        if grain == 1 and unit == batch and is_local and len(self.order.starts) > 2:
            windows = _in_whole_batches(windows, batch)
        for window in windows:
            if grain is not None and window.length > most * 1.2:
                size = max(1, most // unit) * unit
                cuts = range(size - done % batch * (unit == batch), window.length - size // 5, size)
                yield from map(Window, np.split(window.in_order(), cuts))
            elif window.length:
                yield window
            done += window.length

    def stage(self, window: Window, reading: ReadOptions) -> Stage:
        return self.source.stage(window.rows, self.source.names, reading)

    def window_numbers(self) -> range:
        """The order's windows from `position` on."""
        starts = self.order.starts
        return range(max(0, int(starts.searchsorted(self.position, "right")) - 1), len(starts) - 1)

    def rows_in(self, number: int) -> Ints:
        """This share's rows in one of the order's windows, as its batches have them."""
        positions = self._positions(number)
        return self._window(number, positions).in_order() if len(positions) else np.zeros(0, np.int64)

    def _positions(self, number: int) -> range | Ints:
        return self.share.positions(*self.order.starts[number : number + 2].tolist())

    def _whole_windows(self, wait: Wait) -> Iterator[Window]:
        for number in self.window_numbers():
            positions = self._positions(number)
            if not len(positions):
                continue
            if isinstance(self.order, BucketedOrder):  # which reads the rows' lengths
                wait(self, number)
            window = self._window(number, positions)
            wait(self, number)
            yield window

    def _window(self, number: int, positions: range | Ints) -> Window:
        start, stop = self.order.starts[number : number + 2].tolist()
        if not isinstance(positions, range):
            return self.order.window(number, positions - start)
        window, part = self.order.window(number), slice(positions.start - start, positions.stop - start)
        return window.only(part) if len(positions) < stop - start else window


def _in_whole_batches(windows: Iterator[Window], batch: int) -> Iterator[Window]:
    """Move each window's last incomplete batch to the start of the next window."""
    carried = np.zeros(0, np.int64)
    for window in windows:
        rows = np.concatenate([carried, window.in_order()])
        rows, carried = np.split(rows, [len(rows) - len(rows) % batch])
        yield Window(rows)
    yield Window(carried)


@dataclass(frozen=True)
class Plan:
    """A pass from `place` on. It can be sent to other processes."""

    source: Source
    options: LoaderOptions
    rank: int
    world_size: int
    place: Place
    #: Where the threads that read it count their bytes.
    tally: Tally | None = dataclasses.field(default=None, compare=False)

    @property
    def stop_epoch(self) -> int | None:
        """The epoch that the next pass begins with, or None if this one is endless."""
        epochs = self.options.epochs
        return None if epochs is None else max(self.place.first_epoch + epochs, self.place.epoch + 1)

    @cached_property
    def _fresh(self) -> Constants:
        return Constants.of(self.source, self.options, self.world_size)

    def _steps(self, constants: Constants | None, position: int) -> Steps:
        options, rows = self.options, (constants or self._fresh).rows
        return Steps(rows, position, options.batch_size, self.world_size, options.drop_last, options.even)

    @cached_property
    def first_steps(self) -> Steps:
        """What is left of the epoch that the pass starts in."""
        return self._steps(self.place.constants, self.place.position)

    @cached_property
    def epoch_steps(self) -> Steps:
        """A whole epoch."""
        return self._steps(None, 0)

    @property
    def steps(self) -> int | None:
        """How many steps the pass has left, or None if it is endless."""
        each = len(self.epoch_steps)
        if self.stop_epoch is None:
            return None if each else len(self.first_steps)
        return len(self.first_steps) + (self.stop_epoch - self.place.epoch - 1) * each

    def after(self, steps: int) -> Place:
        """The place after that many steps, or at the end of the pass. An epoch's last step stays in that epoch."""
        place, steps = self.place, steps if self.steps is None else min(steps, self.steps)
        if not steps:
            return place
        if steps <= len(self.first_steps):
            position = self.first_steps.position_after(steps)
            return dataclasses.replace(place, position=position, constants=place.constants or self._fresh)
        epochs, last = divmod(steps - len(self.first_steps) - 1, len(self.epoch_steps))
        position = self.epoch_steps.position_after(last + 1)
        return dataclasses.replace(place, epoch=place.epoch + 1 + epochs, position=position, constants=self._fresh)

    def skipping(self, steps: int) -> "Plan":
        return dataclasses.replace(self, place=self.after(steps))

    def epochs(self, worker: int = 0, workers: int = 1) -> Iterator[Epoch]:
        """Each epoch in turn. Of several workers, each takes every `workers`th step of the pass."""
        place, options, done = self.place, self.options, 0
        for number in itertools.count(place.epoch) if self.stop_epoch is None else range(place.epoch, self.stop_epoch):
            steps = self.first_steps if number == place.epoch else self.epoch_steps
            if not len(steps):
                if number > place.epoch:
                    return
                continue
            constants = (place.constants if number == place.epoch else None) or self._fresh
            source = self.source.at(place.seed, number)
            order = self._order(source, constants, key_of(place.seed, number))
            share = Share(steps, order.lanes, self.rank, (worker - done) % workers, workers)
            yield Epoch(source, order, share, steps.position, constants.row_bytes, options.buffer)
            done += len(steps)

    def _order(self, source: Source, constants: Constants, key: int) -> Order:
        options = self.options
        if options.shuffle:
            sizes = dict(zip((table.info.id for table in source.tables()), constants.blocks, strict=True))
            blocks = source.blocks(lambda table: sizes[table.info.id])
            if constants.rows < blocks.rows:
                blocks = blocks.subset(range(constants.rows))
            order = shuffled_order(blocks, constants.row_bytes, constants.buffer, key)
        else:
            span = source.block_span(max(constants.blocks))
            order = StoredOrder(constants.rows, span, constants.row_bytes, constants.buffer)
        if options.bucket_by is None:
            return order
        lengths = partial(source.lengths, options.bucket_by)
        return BucketedOrder(order, lengths, constants.bucket_rows, key if options.shuffle else None)
