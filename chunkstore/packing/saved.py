"""Dense batches that were saved earlier, grouped again for today's devices and ranks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.packing.shapes import OWNERS, Shapes, filler
from chunkstore.packing.transposing import Pairs
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage
from chunkstore.views.derived import digest
from chunkstore.views.regrouped import Regrouped, StageOf

#: What ALX's TFRecord files call the arrays. There an unused line has an owner, and an empty batch one item.
_ALX_NAMES = {
    "batch": "batched_history",
    "ground_truth": "batched_ground_truths",
    "ground_truth_ids": "ground_truth_batch_ids",
}


class SavedBatches(Regrouped):
    """Each of the parent's rows holds one batch or several, in any shape. Empty batches at its end are left out."""

    def __init__(self, parent: Source, shapes: Shapes, what: str) -> None:
        super().__init__(parent)
        self._shapes, self._is_alx = shapes, _ALX_NAMES["batch"] in parent.names
        arrays = [*shapes.lines, *(OWNERS[name] for name in shapes.lines), "row_ids", "item_lengths"]
        self._stored = {name: _ALX_NAMES.get(name, name) if self._is_alx else name for name in arrays}
        if missing := [name for name in self._stored.values() if name not in parent.names]:
            raise ValueError(
                f"With is_pre_batched, {what} must hold saved batches, but it lacks {missing}: it has {parent.names}. "
                "For histories, pass is_pre_batched=False."
            )
        stored = {name: parent.fields[own] for name, own in self._stored.items()}
        self._fields = shapes.fields({name: field.dtype for name, field in stored.items()})
        self._in_a_row = max(1, math.prod(stored["row_ids"].least_shape) // shapes.num_rows_per_batch)
        for name, field in stored.items():
            each = self._fields[name].least_shape[1:]
            if field.dtype.kind != "i" or field.shape not in self._forms(each):
                sizes = ", ".join(map(shapes.option, ("batch_size", "num_rows_per_batch", "seq_len")))
                raise ValueError(
                    f"The saved {self._stored[name]!r} of {what} is {field}, but the config asks for signed integers "
                    f"of shape {each} on each device. Give the {sizes} and ground_truth_batch_size it was packed with."
                )
        self._count = self._batches_in_use()

    def _forms(self, each: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The shapes in which rows may hold batches: with an axis of devices, or one alone, which may be flat."""
        alone = [each, (math.prod(each),), *[()] * (math.prod(each) == 1)]
        return [(self._in_a_row, *each), *alone * (self._in_a_row == 1)]

    def _batches_in_use(self) -> int:
        stop, step = len(self.parent) * self._in_a_row, self._shapes.step_batches
        while stop:
            batches = np.arange(max(0, stop - step), stop)
            ids = self._stage_batches(batches, ["row_ids"], ReadOptions()).gather(np.arange(len(batches)))["row_ids"]
            if len(used := batches[(ids != -1).any(axis=1)]):
                return int(used[-1]) + 1
            stop = int(batches[0])
        return 0

    @property
    def holds_steps(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._shapes.rows_for(self._count)

    def fingerprint(self, rows: int) -> str:
        devices = self._shapes.num_devices
        count = min(self._count, rows * devices)
        return digest("saved", self.parent.fingerprint(-(-count // self._in_a_row)), count, devices, self.row_bytes)

    def computes(self, names: Sequence[str]) -> bool:
        return self.parent.computes([self._stored[name] for name in names])

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        devices = np.arange(self._shapes.num_devices)
        batches = rows[:, None] * len(devices) + devices
        is_saved = batches < self._count
        inner, places = self._stage_batches(batches[is_saved], names, reading), is_saved.cumsum() - 1

        def gather(picks: Ints) -> Batch:
            mask = is_saved[picks]
            saved, made = inner.gather(places.reshape(is_saved.shape)[picks][mask]), {}
            for name in names:
                field = self._fields[name]
                made[name] = np.empty((len(picks), *field.least_shape), field.dtype)
                made[name][mask], made[name][~mask] = saved[name], filler(name)
            return made

        return StageOf(gather)

    def _stage_batches(self, batches: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        """A stage whose rows are single batches."""
        names = list(self._stored) if self._is_alx else names
        rows, places = np.unique(batches // self._in_a_row, return_inverse=True)
        inner = self.parent.stage(rows, [self._stored[name] for name in names], reading)

        def gather(picks: Ints) -> Batch:
            distinct, inverse = np.unique(places[picks], return_inverse=True)
            stored, at = inner.gather(distinct), inverse * self._in_a_row + batches[picks] % self._in_a_row
            made = {
                name: stored[self._stored[name]].reshape(-1, *self._fields[name].least_shape[1:])[at] for name in names
            }
            if self._is_alx:
                made["item_lengths"][made["row_ids"] == -1] = 0
                for array in self._shapes.lines:
                    made[OWNERS[array]][made[array][..., 0] == -1] = -1
            return made

        return StageOf(gather)

    def pairs(self) -> Pairs:
        """The histories' items, each with its row id."""

        def slabs() -> Iterator[tuple[Values, Values]]:
            for rows in self.parts():
                batch = self.read(rows, ["batch", "batch_ids", "row_ids"])
                owners, is_item = np.take_along_axis(batch["row_ids"], batch["batch_ids"], -1), batch["batch"] != -1
                yield owners.reshape(-1).repeat(is_item.sum(axis=-1).reshape(-1)), batch["batch"][is_item]

        identity = digest(self.parent.fingerprint(len(self.parent)), self._count)
        return Pairs(slabs(), self._fields["row_ids"].dtype, self._fields["batch"].dtype, identity)
