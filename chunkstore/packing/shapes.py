"""The shapes of dense batches, and how batches are grouped into the steps of ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from chunkstore.arrays.types import DType
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number

#: The arrays that hold lines, each with the array that says whose they are.
OWNERS = {"batch": "batch_ids", "ground_truth": "ground_truth_ids"}
COUNT = np.dtype(np.int32)


@dataclass(frozen=True)
class Shapes:
    """`prefix` is what the caller's own names for `batch_size` and `num_rows_per_batch` start with."""

    batch_size: int
    seq_len: int
    num_rows_per_batch: int
    ground_truth_batch_size: int | None
    num_devices: int
    world_size: int
    prefix: str = ""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.name != "prefix"):
            if name != "ground_truth_batch_size" or self.ground_truth_batch_size is not None:
                object.__setattr__(self, name, whole_number(self.option(name), getattr(self, name), 1))

    def option(self, name: str) -> str:
        return self.prefix + name if name in ("batch_size", "num_rows_per_batch") else name

    @property
    def lines(self) -> dict[str, int]:
        """How many lines each array of lines has."""
        held_out = self.ground_truth_batch_size
        return {"batch": self.batch_size} | ({"ground_truth": held_out} if held_out else {})

    @property
    def step_batches(self) -> int:
        return self.num_devices * self.world_size

    def rows_for(self, batches: int) -> int:
        """The rows of a view that holds that many batches, with its last step filled."""
        return -(-batches // self.step_batches) * self.world_size

    def fields(self, dtypes: Mapping[str, DType]) -> dict[str, Field]:
        """The components of a view, given the types of `row_ids` and of the arrays of lines."""
        devices, slots = self.num_devices, self.num_rows_per_batch
        found = {}
        for name, count in self.lines.items():
            found[name] = Field((devices, count, self.seq_len), dtypes[name])
            found[OWNERS[name]] = Field((devices, count), COUNT)
            found.setdefault("row_ids", Field((devices, slots), dtypes["row_ids"]))
            found.setdefault("item_lengths", Field((devices, slots), COUNT))
        return found


def filler(name: str) -> int:
    """What an array holds where it is unused."""
    return 0 if name == "item_lengths" else -1
