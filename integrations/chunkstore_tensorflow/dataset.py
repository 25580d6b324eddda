"""`to_tensorflow`: the loader as a tf.data.Dataset."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from chunkstore.api.rows import Rows, source_of
from chunkstore.columns.sparse import Sparse
from chunkstore.loading.adapting import adapter_options, find_ranks
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.plan import Plan
from chunkstore.loading.stats import LoaderStats
from chunkstore.loading.typed import TypedItems
from chunkstore.support.threads import usable_cores
from chunkstore_tensorflow.blocks import BlockFormat
from chunkstore_tensorflow.graph import FromOp, blocks_of, counted, flat_map, repeated_slices
from chunkstore_tensorflow.passes import Passes

_REPEATED_BYTES = 4 << 20


def to_tensorflow(
    data: Rows,
    transform: Any = None,
    *,
    batch_size: int | None = None,
    as_tuple: Any = None,
    input_context: Any = None,
    **loader_options: Any,
) -> "LoaderDataset":
    """A `tf.data.Dataset` of batches, with static shapes. `Dataset.to_tensorflow` calls this.

    Args:
        data: A dataset or a view.
        transform: A function of one row, a dict of NumPy values. It may return arrays or tensors, alone or in dicts and
            tuples. It is tried on a few rows now, to learn their shapes and types.
        batch_size: The rows in a batch, for each rank or replica. Without it, the dataset yields single rows.
        as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
        input_context: A `tf.distribute.InputContext`. Each replica is then a rank.
        **loader_options: Those of `Dataset.loader`.

    Raises:
        TypeError: `data` is not a dataset or a view, or an option is unknown or has the wrong type.
        ValueError: An option is out of range, or `input_context` is combined with `rank` or `world_size`.
        KeyError: `as_tuple` names something that a batch lacks.

    Examples:
        >>> import chunkstore_tensorflow
        >>> ds = cs.from_arrays("data", {"x": np.zeros((4, 3), "float32")})
        >>> chunkstore_tensorflow.to_tensorflow(ds, batch_size=2).element_spec["x"].shape
        TensorShape([None, 3])
    """
    source, replicas, is_batched = source_of(data), 1, batch_size is not None
    options = adapter_options(source, batch_size, loader_options)
    if input_context is not None:
        options, replicas = _for_pipeline(options, input_context, is_batched)
    with tf.init_scope():  # a transform must see values even while a tf.function is traced
        items = TypedItems(source, options, transform, as_tuple, _to_numpy)
    ranks = partial(find_ranks, options)
    loader = Loader(items.source, items.options, ranks)
    plan = loader.next_plan()
    steps = len(plan.epoch_steps) if is_batched or options.batch_size == 1 else -(-len(source) // plan.world_size)
    is_whole = transform is None and options.pad is None and _is_one_constant_block(plan, is_batched)
    if is_whole:
        loader = Loader(items.source, dataclasses.replace(items.options, epochs=1), ranks)
    form = BlockFormat(items, is_batched)
    passes = Passes(loader, items, form, replicas, is_whole)
    blocks, each = blocks_of(passes, form.specs), replicas * steps

    def repeated(count: int | None) -> Any:
        epochs = count and options.epochs and count * options.epochs
        return _unsharded(form.finished(repeated_slices(blocks, form.slices, each, epochs)), plan.world_size)

    if is_whole:
        return LoaderDataset(repeated(1), passes, steps, repeated)
    elements = flat_map(blocks, lambda *block: form.finished(form.slices(*block)))
    return LoaderDataset(_unsharded(_with_length(elements, options, each), plan.world_size), passes, steps)


class LoaderDataset(FromOp):
    """The `tf.data.Dataset` that `to_tensorflow` returns.

    Each iterator over it, or over a dataset made from it, is the next pass.

    Args:
        elements: For the library's own use. Get one of these from `to_tensorflow`.
        passes: For the library's own use: the loader behind the iterators.
        steps_per_epoch: The steps in one epoch. It is also an attribute, which Keras's `fit` needs when `epochs` is
            None.
        repeated: For the library's own use: a quicker way to repeat a small dataset.

    Examples:
        >>> cs.from_arrays("data", {"x": np.arange(5)}).to_tensorflow(batch_size=2, epochs=None).steps_per_epoch
        3
    """

    def __init__(
        self, elements: Any, passes: Passes, steps_per_epoch: int, repeated: Callable[[int | None], Any] | None = None
    ) -> None:
        self._passes, self._repeated = passes, repeated
        #: What Keras's `fit` needs to be told when `epochs` is None.
        self.steps_per_epoch = steps_per_epoch
        super().__init__(tf.data.experimental.to_variant(elements), elements.element_spec, [elements])

    def repeat(self, count: Any = None, name: str | None = None) -> Any:
        """Repeat the passes, as `tf.data.Dataset.repeat` does. A small dataset whose epochs are equal is read once.

        Args:
            count: How many times. None or -1 is endless.
            name: A name for the operation.

        Examples:
            >>> len(cs.from_arrays("data", {"x": np.arange(4)}).to_tensorflow(batch_size=2).repeat(3))
            6
        """
        if self._repeated and name is None and (count is None or (type(count) is int and count != 0 and count >= -1)):
            return self._repeated(None if count == -1 else count)
        return super().repeat(count, name)

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass begin with this epoch.

        Args:
            epoch: The epoch's number, from 0.

        Raises:
            ValueError: `epoch` is negative.

        Examples:
            >>> batches = cs.from_arrays("data", {"x": np.arange(9)}).to_tensorflow(batch_size=9, shuffle=True)
            >>> (first,) = batches
            >>> batches.set_epoch(0)
            >>> (again,) = batches
            >>> np.array_equal(first["x"], again["x"])
            True
        """
        self._passes.set_epoch(epoch)

    def stats(self, *, reset: bool = False) -> LoaderStats:
        """What has been read and handed to tf.data, and how much tf.data has waited for it.

        tf.data takes many batches at a time, so `batches` runs ahead of the loop until a pass ends.

        Args:
            reset: Count from zero after this call.

        Returns:
            A dict with the entries of `Loader.stats`.

        Examples:
            >>> batches = cs.from_arrays("numbers", {"n": np.arange(1000)}).to_tensorflow(batch_size=100)
            >>> len(list(batches)), batches.stats()["batches"]
            (10, 10)
        """
        return self._passes.stats(reset)

    def __iter__(self) -> Any:
        return _Iterator(self, self._passes) if tf.executing_eagerly() else super().__iter__()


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


def _for_pipeline(options: LoaderOptions, context: Any, is_batched: bool) -> tuple[LoaderOptions, int]:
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


def _with_length(elements: Any, options: LoaderOptions, each: int) -> Any:
    """Tell TensorFlow the length of a pass that has `each` elements an epoch."""
    if options.epochs is None:
        return counted(elements, None if each else 0)
    # `start` shortens the first pass alone.
    return elements if options.start else counted(elements, each * options.epochs)


def _unsharded(dataset: Any, world_size: int) -> Any:
    if world_size == 1:
        return dataset
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def _is_one_constant_block(plan: Plan, is_batched: bool) -> bool:
    """Whether every epoch is the same small block, which TensorFlow can repeat with no trip through Python."""
    source, options, steps = plan.source, plan.options, plan.epoch_steps
    differ = options.shuffle or options.start or source.at(options.seed, options.epoch) is not source
    is_small = len(source) * max(source.row_bytes, source.gathered_bytes) <= min(_REPEATED_BYTES, options.buffer)
    is_one_block = len(steps) > 0 and not (is_batched and steps.last_steps)
    return is_small and is_one_block and not differ and not source.computes(source.names)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, tf.SparseTensor):
        return Sparse(value.indices.numpy(), value.values.numpy(), value.shape.as_list())
    return value.numpy() if tf.is_tensor(value) else value
