"""The three sets that alternating least squares needs."""

from typing import NamedTuple

from chunkstore.api.convert import convert
from chunkstore.api.dataset import Dataset, View
from chunkstore.api.rows import Rows
from chunkstore.importers.files import as_list, find_files, named_file, storage_for
from chunkstore.packing.config import Config, Files, shapes_of
from chunkstore.packing.dense import DenseBatches
from chunkstore.packing.histories import Names
from chunkstore.packing.saved import SavedBatches
from chunkstore.packing.shapes import Shapes
from chunkstore.packing.temporary import temporary_dataset
from chunkstore.packing.transposing import pairs_of, transposed
from chunkstore.storage.urls import StorageOptions
from chunkstore.tables.info import INFO
from chunkstore.tables.source import Source
from chunkstore.views.derived import digest

_ALX_NAMES = Names("row_tag", "col_tag", "gt_tag")


class Datasets(NamedTuple):
    """The three views that `build_datasets` returns, each as `dense_batches` makes it.

    Attributes:
        train: The batches of users' histories.
        transposed: The batches of items' histories.
        test: The batches with held-out items, or None if there are no test files.

    Examples:
        >>> users = cs.from_arrays("users", {"row_id": [7, 8], "history": [[1, 2], [2]]})
        >>> config = cs.packing.Config(train_files=users, seq_len=2, batch_size=2, num_rows_per_batch=2)
        >>> cs.packing.build_datasets(config).test is None
        True
    """

    train: View
    transposed: View
    test: View | None


def build_datasets(config: Config) -> Datasets:
    """The training, transposed and test sets for alternating least squares, each padded to whole steps.

    TFRecord files are converted, and a missing transposed set is built, in a temporary folder of this process.

    Args:
        config: The files and the sizes.

    Raises:
        TypeError: `config` is not a `Config`.
        FileNotFoundError: One of its files does not exist.
        ValueError: A set lacks the components that it needs, or a history is too long for a batch.

    Examples:
        >>> users = cs.from_arrays("users", {"row_id": [7, 8], "history": [[1, 2], [2]]})
        >>> config = cs.packing.Config(train_files=users, seq_len=2, batch_size=2, num_rows_per_batch=2)
        >>> train, transposed, test = cs.packing.build_datasets(config)
        >>> train["batch", 0].tolist(), transposed["batch", 0].tolist()
        ([[[1, 2], [2, -1]]], [[[7, -1], [7, 8]]])
    """
    if not isinstance(config, Config):
        raise TypeError(f"build_datasets() needs a packing.Config, not {config!r:.80}.")

    def packed(option: str, shapes: Shapes) -> DenseBatches | SavedBatches:
        source = _opened(getattr(config, option), config.storage_options)
        if config.is_pre_batched:
            return SavedBatches(source, shapes, option)
        names = _names_in(source)
        if missing := [name for name in names[: 1 + len(shapes.lines)] if name not in source.names]:
            raise ValueError(
                f"{option} lacks {missing}: it has {source.names}. Rename its components with map(), or if it holds "
                "saved batches, pass is_pre_batched=True."
            )
        return DenseBatches(source, shapes, names)

    train_shapes, transposed_shapes, test_shapes = shapes_of(config)
    train = packed("train_files", train_shapes)
    test = None if config.test_files is None else View(packed("test_files", test_shapes))
    if config.train_transpose_files is not None:
        return Datasets(View(train), View(packed("train_transpose_files", transposed_shapes)), test)
    pairs = train.pairs() if isinstance(train, SavedBatches) else pairs_of(train.parent, _names_in(train.parent))
    return Datasets(
        View(train), View(DenseBatches(transposed(pairs, Names()).source, transposed_shapes, Names())), test
    )


def _names_in(source: Source) -> Names:
    return _ALX_NAMES if _ALX_NAMES.history in source.names and Names().history not in source.names else Names()


def _opened(files: Files, options: StorageOptions) -> Source:
    if isinstance(files, Rows):
        return files.source
    locations = as_list(files)
    if len(locations) == 1 and not named_file(locations[0], options):
        storage = storage_for(locations[0], options)
        if storage.exists(INFO):
            return Dataset("", storage, "r").source
    identity = digest("tfrecord", [(file.key, file.size()) for file in find_files(locations, options)])
    return temporary_dataset(
        identity, lambda path: convert(locations, path, format="tfrecord", source_storage_options=options)
    ).source
