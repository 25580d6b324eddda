"""The settings of `build_datasets`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from chunkstore.api.rows import Rows
from chunkstore.importers.files import Locations
from chunkstore.packing.shapes import Shapes
from chunkstore.support.arguments import flag

Files: TypeAlias = Rows | Locations


@dataclass(frozen=True, kw_only=True)
class Config:
    """The files and the sizes for `build_datasets`. All arguments are given by name.

    Args:
        train_files: Each user's history: a dataset, a view, a dataset's URL, or TFRecord files as a glob or a list of
            globs.
        train_transpose_files: Each item's history, in any of those forms. By default it is built by `transpose`.
        test_files: Histories with `ground_truth`, in any of those forms. Without them there is no test set.
        seq_len: The items in a line.
        batch_size: The lines in a batch.
        num_rows_per_batch: The most histories in a batch.
        transpose_batch_size: `batch_size` for the transposed set. The default is that of training.
        transpose_num_rows_per_batch: `num_rows_per_batch` for the transposed set. The default is that of training.
        eval_batch_size: `batch_size` for the test set. The default is that of training.
        eval_num_rows_per_batch: `num_rows_per_batch` for the test set. The default is that of training.
        ground_truth_batch_size: The lines of held-out items in a test batch. The default is the test set's
            `batch_size`.
        num_devices: The devices of each rank.
        world_size: The number of ranks.
        is_pre_batched: The files hold saved batches, and not histories.
        storage_options: Options for the storage of the URLs.

    Raises:
        TypeError: `train_files` is None, or a size is not a whole number.
        ValueError: A size is under 1.

    Examples:
        >>> cs.packing.Config(train_files="users", seq_len=16, batch_size=64, num_rows_per_batch=32).num_devices
        1
    """

    train_files: Files
    train_transpose_files: Files | None = None
    test_files: Files | None = None
    seq_len: int
    batch_size: int
    num_rows_per_batch: int
    transpose_batch_size: int | None = None
    transpose_num_rows_per_batch: int | None = None
    eval_batch_size: int | None = None
    eval_num_rows_per_batch: int | None = None
    ground_truth_batch_size: int | None = None
    num_devices: int = 1
    world_size: int = 1
    is_pre_batched: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        if self.train_files is None:
            raise TypeError("train_files must be a dataset, its URL or a glob of TFRecord files, not None.")
        flag("is_pre_batched", self.is_pre_batched)
        shapes_of(self)


def shapes_of(config: Config) -> tuple[Shapes, Shapes, Shapes]:
    """The shapes of the training, transposed and test sets, checked."""

    def size(name: str, otherwise: int) -> int:
        given: int | None = getattr(config, name)
        return otherwise if given is None else given

    def shapes(prefix: str) -> Shapes:
        lines = size(f"{prefix}batch_size", config.batch_size)
        slots = size(f"{prefix}num_rows_per_batch", config.num_rows_per_batch)
        held_out = size("ground_truth_batch_size", lines) if prefix == "eval_" else None
        return Shapes(lines, config.seq_len, slots, held_out, config.num_devices, config.world_size, prefix)

    return shapes(""), shapes("transpose_"), shapes("eval_")
