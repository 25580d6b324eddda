"""Passing many equal steps to TensorFlow at once, since each call into Python costs as much as fifty steps."""

import itertools
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from chunkstore.arrays.types import Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.ragged import Ragged
from chunkstore.loading.engine import Group
from chunkstore.loading.typed import TypedItems
from chunkstore_tensorflow.carriers import ReshapingCarrier, carrier_of

#: The number of elements and the rows in each, and then what every carrier packed.
Block: TypeAlias = list[Values]


def elements_in(block: Block) -> int:
    return int(block[0][0])


class BlockFormat:
    """Packs groups into blocks in Python, and turns a block into a dataset in TensorFlow."""

    def __init__(self, items: TypedItems, is_batched: bool) -> None:
        options, padding = items.options, items.padding
        self._items = items
        self._batch = (options.batch_size if options.drop_last else None,) if is_batched else ()
        self._carriers = {
            name: carrier_of(field, self._batch, name in padding.values) for name, field in padding.fields.items()
        }
        self.specs = [tf.TensorSpec((2,), tf.int64), *(spec for one in self._carriers.values() for spec in one.specs)]
        self._needs_finish = any(isinstance(carrier, ReshapingCarrier) for carrier in self._carriers.values())

    def pack(self, group: Group) -> list[Block]:
        if not self._batch:
            return [self._block(group.columns, (sum(group.sizes),))]
        runs = [(len(list(run)), size) for size, run in itertools.groupby(group.sizes)]
        parts = Group(group.columns, [count * size for count, size in runs]).batches()
        return [self._block(self._padded(part, *run), run) for part, run in zip(parts, runs, strict=True)]

    def slices(self, *tensors: Any) -> Any:
        """A block as a dataset, whose elements still need to be `finished`."""
        lead, *parts = tensors
        sizes, rest = [lead[0], *(size or lead[1] for size in self._batch)], iter(parts)
        columns = {name: one.unpack([next(rest) for _ in one.specs], sizes) for name, one in self._carriers.items()}
        return tf.data.Dataset.from_tensor_slices(columns if self._needs_finish else self._items.arranged(columns))

    def finished(self, slices: Any) -> Any:
        return slices.map(tf.autograph.experimental.do_not_convert(self._finished)) if self._needs_finish else slices

    def _finished(self, element: Batch) -> Any:
        return self._items.arranged({name: carrier.finish(element[name]) for name, carrier in self._carriers.items()})

    def _block(self, columns: Batch, lead: tuple[int, ...]) -> Block:
        packed = (part for name, one in self._carriers.items() for part in one.pack(columns[name], lead))
        return [np.array([lead[0], lead[-1]], np.int64), *packed]

    def _padded(self, columns: Batch, count: int, size: int) -> Batch:
        """Each batch is padded to its own longest row, and becomes one row of a Ragged."""
        padded = dict(columns)
        for name, value in self._items.padding.values.items():
            column = columns[name]
            padded[name] = Ragged.from_rows(column[at * size : (at + 1) * size].pad(value)[0] for at in range(count))
            padded[f"{name}_length"] = column.lengths
        return padded
