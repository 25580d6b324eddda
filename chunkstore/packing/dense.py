"""Histories of any length, cut into lines and packed into batches of one shape. The packing is frozen."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

import numpy as np

from chunkstore.api.dataset import View
from chunkstore.api.rows import Rows, source_of
from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import Batch
from chunkstore.packing.histories import Names, id_dtype, read_ids, read_lists
from chunkstore.packing.lines import PackedLines, lines_for
from chunkstore.packing.shapes import OWNERS, Shapes, filler
from chunkstore.support.warn import warn
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage
from chunkstore.views.cutting.pieces import changed_length, sequence_lengths
from chunkstore.views.derived import digest
from chunkstore.views.regrouped import Regrouped, StageOf

_PLANNED_TOGETHER = 1 << 18


def dense_batches(
    ds: Rows,
    *,
    batch_size: int,
    seq_len: int,
    num_rows_per_batch: int,
    ground_truth_batch_size: int | None = None,
    num_devices: int = 1,
    world_size: int = 1,
    to_pad: bool = True,
    row_id: str = "row_id",
    history: str = "history",
    ground_truth: str = "ground_truth",
) -> View:
    """A view that packs users' histories, in stored order, into batches of one shape, for matrix factorisation.

    Each history is cut into lines of `seq_len` items, all in one batch. Only the lengths are read now.

    Args:
        ds: A dataset or a view with an id and a list of item ids in each row.
        batch_size: The lines in a batch.
        seq_len: The items in a line. Lines are padded with -1.
        num_rows_per_batch: The most histories in a batch.
        ground_truth_batch_size: The lines of held-out items in a batch. Without it, none are read.
        num_devices: The devices of each rank.
        world_size: The number of ranks.
        to_pad: Fill the last step with empty batches. With False, a last step that is not full is dropped, with a
            warning.
        row_id: The component that holds each history's id.
        history: The component that holds the histories.
        ground_truth: The component that holds the held-out items.

    Returns:
        A view whose row `step * world_size + rank` holds that rank's `num_devices` batches, as `batch`, `batch_ids`,
        `row_ids` and `item_lengths`, and with held-out items `ground_truth` and `ground_truth_ids`.

    Raises:
        KeyError: A name is not that of a component.
        ValueError: A component does not hold integers, or a history is too long for a batch.

    Examples:
        >>> users = cs.from_arrays("users", {"row_id": [7, 8], "history": [[1, 2, 3], [4]]})
        >>> steps = cs.packing.dense_batches(users, batch_size=3, seq_len=2, num_rows_per_batch=2)
        >>> steps["batch", 0, 0].tolist(), steps["batch_ids", 0, 0].tolist()
        ([[1, 2], [3, -1], [4, -1]], [0, 0, 1])
    """
    shapes = Shapes(batch_size, seq_len, num_rows_per_batch, ground_truth_batch_size, num_devices, world_size)
    return View(DenseBatches(source_of(ds), shapes, Names(row_id, history, ground_truth), to_pad))


class DenseBatches(Regrouped):
    """Batch `b` holds the parent's rows from `_bounds[b]` to `_bounds[b + 1]`."""

    def __init__(self, parent: Source, shapes: Shapes, names: Names, to_pad: bool = True) -> None:
        super().__init__(parent)
        self._shapes, self._row_id = shapes, names.row_id
        self._lists = dict(zip(shapes.lines, (names.history, names.ground_truth), strict=False))
        dtypes = {array: id_dtype(parent, name, True) for array, name in self._lists.items()}
        self._fields = shapes.fields(dtypes | {"row_ids": id_dtype(parent, names.row_id, False)})
        bounds = self._planned()
        if spare := 0 if to_pad else (len(bounds) - 1) % shapes.step_batches:
            bounds = bounds[:-spare]
            warn(
                f"The last step has only {spare} of its {shapes.step_batches} batches, so it is dropped, with "
                f"{len(parent) - bounds[-1]} of the {len(parent)} histories. Pass to_pad=True to keep them."
            )
        self._bounds = np.pad(bounds, (0, -(len(bounds) - 1) % shapes.step_batches), "edge")

    def _planned(self) -> Ints:
        """Lengths are read a slab at a time, and those of the batch that is still open are carried over."""
        shapes, total = self._shapes, len(self.parent)
        capacities, starts = shapes.lines, [np.zeros(min(total, 1), np.int64)]
        lines = dict.fromkeys(capacities, np.zeros(0, np.int64))
        longest = dict.fromkeys(capacities, (0, 0))
        for first in range(0, total, _PLANNED_TOGETHER):
            rows = np.arange(first, min(first + _PLANNED_TOGETHER, total))
            for array, name in self._lists.items():
                lengths = sequence_lengths(self.parent, name, rows)
                longest[array] = max(longest[array], (int(lengths.max()), -first - int(lengths.argmax())))
                needed = np.minimum(lines_for(lengths, shapes.seq_len), capacities[array])
                lines[array] = np.concatenate([lines[array], needed])
            cuts = _cuts(lines, capacities, shapes.num_rows_per_batch)
            starts.append(np.array(cuts[1:], np.int64) + rows[-1] + 1 - len(lines["batch"]))
            lines = {array: needed[cuts[-1] :] for array, needed in lines.items()}
        for array, (length, row) in longest.items():
            self._check_fits(array, length, -row)
        return np.concatenate([*starts, [total]])

    def _check_fits(self, array: str, length: int, row: int) -> None:
        shapes, needed = self._shapes, -(-length // self._shapes.seq_len)
        if needed > shapes.lines[array]:
            option = shapes.option("batch_size" if array == "batch" else "ground_truth_batch_size")
            (row_id,) = read_ids(self.parent, self._row_id, np.array([row]), ReadOptions())
            raise ValueError(
                f"The {self._lists[array]!r} of row_id {row_id}, the longest, has {length} items and needs {option}="
                f"{needed} at seq_len={shapes.seq_len}, but {option} is {shapes.lines[array]}. Raise one of the two, "
                "or shorten the longest rows with map()."
            )

    @property
    def holds_steps(self) -> bool:
        return True

    def __len__(self) -> int:
        return (len(self._bounds) - 1) // self._shapes.num_devices

    def fingerprint(self, rows: int) -> str:
        bounds = self._bounds[: rows * self._shapes.num_devices + 1]
        below = self.parent.fingerprint(int(bounds[-1]))
        return digest("dense", below, bounds, self._lists, self._shapes.num_devices, self.row_bytes)

    def computes(self, names: Sequence[str]) -> bool:
        return False

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        shapes, devices = self._shapes, np.arange(self._shapes.num_devices)
        batches = (rows[:, None] * len(devices) + devices).reshape(-1)
        counts = self._bounds[batches + 1] - self._bounds[batches]
        histories, firsts = expand(self._bounds[batches], counts), offsets_of(counts)
        uses = {"batch": ("batch", "batch_ids", "item_lengths"), "ground_truth": ("ground_truth", "ground_truth_ids")}
        lists = {array: name for array, name in self._lists.items() if set(uses[array]) & set(names)}
        if reading.note:
            return self.parent.stage(histories, [*lists.values(), *[self._row_id] * ("row_ids" in names)], reading)
        lines, each = {}, {}
        for array, name in lists.items():
            pieces = read_lists(self.parent, name, histories, reading)
            lines[array] = PackedLines(pieces, firsts, shapes.lines[array], shapes.seq_len)
            if (is_over := lines[array].used > shapes.lines[array]).any():
                raise changed_length(name, int(histories[firsts[is_over.argmax()]]))
        if "row_ids" in names:
            each["row_ids"] = read_ids(self.parent, self._row_id, histories, reading)
        if "item_lengths" in names:
            each["item_lengths"] = lines["batch"].lengths
        is_held = np.arange(shapes.num_rows_per_batch) < counts[:, None]
        slots = {name: np.full(is_held.shape, filler(name), self._fields[name].dtype) for name in each}
        for name, values in each.items():
            slots[name][is_held] = values

        def gather(picks: Ints) -> Batch:
            chosen = (picks[:, None] * len(devices) + devices).reshape(-1)
            made = {name: values[chosen] for name, values in slots.items()}
            for array, cut in lines.items():
                made[array], made[OWNERS[array]] = cut.batches(chosen)
            return {name: made[name].reshape(len(picks), *self._fields[name].least_shape) for name in names}

        return StageOf(gather)


def _cuts(lines: Mapping[str, Ints], capacities: Mapping[str, int], slots: int) -> list[int]:
    """Where each batch starts. It closes when the next history's lines, slot or ground truth would not fit."""
    limits = [(offsets_of(needed).data, capacities[array]) for array, needed in lines.items()]
    cuts, count = [0], len(lines["batch"])
    while True:
        start = cuts[-1]
        end = min(start + slots, count)
        for offsets, capacity in limits:
            end = bisect_right(offsets, offsets[start] + capacity, start, end + 1) - 1
        if end == count:
            return cuts
        cuts.append(end)
