"""`to_tensorflow`: the loader as a tf.data.Dataset."""

import dataclasses
from functools import partial
from typing import Any

import tensorflow as tf

from chunkstore.api.rows import Rows
from chunkstore.arrays.sparse import Sparse
from chunkstore.loading.adapting import adapter_options, find_ranks
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import Options
from chunkstore.loading.typed import TypedItems
from chunkstore.support.threads import usable_cores
from chunkstore.tables.source import Source
from chunkstore_tensorflow.blocks import BlockFormat
from chunkstore_tensorflow.passes import Passes

_KEPT_BYTES = 4 << 20

_as_written = tf.autograph.experimental.do_not_convert


def to_tensorflow(
    data: Rows,
    transform: Any = None,
    *,
    batch_size: int | None = None,
    as_tuple: Any = None,
    input_context: Any = None,
    **loader_options: Any,
) -> "LoaderDataset":
    """A tf.data.Dataset of a dataset's or a view's batches, or with no `batch_size` of its rows.

    With a `tf.distribute.InputContext`, each replica is a rank and `batch_size` is for one replica. `transform` is
    tried on a few rows now, to learn the shapes and types of its results.
    """
    source, replicas = data.source, 1
    options = adapter_options(source, batch_size, loader_options)
    if input_context is not None:
        options, replicas = _for_pipeline(options, input_context, batch_size is not None)
    with tf.init_scope():  # a transform must see values even while a tf.function is traced
        items = TypedItems(source, options, transform, as_tuple, _to_numpy)
    ranks = partial(find_ranks, options)
    loader = Loader(items.source, items.options, ranks)
    count = _cardinality(loader, replicas, batch_size is not None)
    is_kept = transform is None and _is_worth_keeping(items.source, options)
    if is_kept:
        loader = Loader(items.source, dataclasses.replace(items.options, epochs=1), ranks)
    blocks = BlockFormat(items, batch_size is not None)
    passes = Passes(loader, items, blocks, replicas)

    def take(token: Any) -> Any:
        return tuple(tf.numpy_function(passes.take, [token], [spec.dtype for spec in blocks.specs]))

    def one_pass(token: Any) -> Any:
        crossed = tf.data.Dataset.from_tensors(token).repeat().map(_as_written(take))
        elements = crossed.take_while(_as_written(lambda lead, *_: lead[0] > 0)).flat_map(_as_written(blocks.elements))
        return elements.cache().repeat(options.epochs) if is_kept else elements

    tokens = tf.data.Dataset.from_generator(passes.open, output_signature=tf.TensorSpec((), tf.int64))
    dataset = tokens.flat_map(_as_written(one_pass))
    if count is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    if ranks()[1] > 1:
        unsharded = tf.data.Options()
        unsharded.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(unsharded)
    return LoaderDataset(dataset, passes, _steps_per_epoch(loader, batch_size is not None))


class LoaderDataset(tf.data.Dataset):  # type: ignore[misc]
    """What `to_tensorflow` returns. Each iterator over it, or over a dataset made from it, is the next pass."""

    def __init__(self, elements: Any, passes: Passes, steps_per_epoch: int) -> None:
        self._elements, self._passes = elements, passes
        #: What Keras's `fit` needs to be told when `epochs` is None.
        self.steps_per_epoch = steps_per_epoch
        super().__init__(tf.data.experimental.to_variant(elements))

    @property
    def element_spec(self) -> Any:
        return self._elements.element_spec

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch."""
        self._passes.set_epoch(epoch)

    def __iter__(self) -> Any:
        return _Iterator(self, self._passes) if tf.executing_eagerly() else super().__iter__()

    def _inputs(self) -> list[Any]:
        return [self._elements]


class _Iterator(tf.data.IteratorSpec(tf.TensorSpec(())).value_type):  # type: ignore[misc]
    """TensorFlow's own iterator, but it raises the loader's exception rather than an OpError that quotes it."""

    def __init__(self, dataset: LoaderDataset, passes: Passes) -> None:
        super().__init__(dataset)
        self._passes = passes

    def __next__(self) -> Any:
        try:
            return super().__next__()
        except tf.errors.OpError as quoting:
            error = self._passes.failure
            if error is None or type(error).__name__ not in quoting.message:
                raise
        self._passes.failure = None
        try:
            raise error
        finally:
            del error  # or its traceback would keep this iterator in a cycle


def _for_pipeline(options: Options, context: Any, is_batched: bool) -> tuple[Options, int]:
    """The options of an input pipeline's first replica, and how many replicas it feeds."""
    if not isinstance(context, tf.distribute.InputContext):
        raise TypeError(f"input_context must be a tf.distribute.InputContext, not {context!r:.80}.")
    if options.rank is not None or options.world_size is not None:
        raise ValueError("input_context gives the rank and the world size, so leave rank and world_size out.")
    pipelines = context.num_input_pipelines
    replicas = max(1, context.num_replicas_in_sync // pipelines) if is_batched else 1
    threads = max(1, (options.threads or usable_cores()) // replicas) if replicas > 1 else options.threads
    first = context.input_pipeline_id * replicas
    return dataclasses.replace(options, rank=first, world_size=pipelines * replicas, threads=threads), replicas


def _steps_per_epoch(loader: Loader, is_batched: bool) -> int:
    plan = loader.next_plan()
    if is_batched or plan.options.batch_size == 1:
        return len(plan.epoch_steps)
    return -(-len(plan.source) // plan.world_size)


def _cardinality(loader: Loader, replicas: int, is_batched: bool) -> int | None:
    """The elements in every pass, or None if `start` makes the first pass shorter than the others."""
    each, options = replicas * _steps_per_epoch(loader, is_batched), loader.options
    if options.epochs is None:
        return int(tf.data.INFINITE_CARDINALITY) if each else 0
    return None if options.start else each * options.epochs


def _is_worth_keeping(source: Source, options: Options) -> bool:
    """Whether all epochs of a pass are the same few rows, which TensorFlow can repeat with no trip through Python."""
    is_random = options.shuffle or source.at(options.seed, options.epoch) is not source
    is_small = len(source) * source.row_bytes <= min(_KEPT_BYTES, options.buffer) and options.pad is None
    return is_small and options.epochs != 1 and not (is_random or options.start or source.computes(source.names))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, tf.SparseTensor):
        return Sparse(value.indices.numpy(), value.values.numpy(), value.shape.as_list())
    return value.numpy() if tf.is_tensor(value) else value
