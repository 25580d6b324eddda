"""A few of tf.data's transformations, built from their ops so that an iterator starts ten times sooner.

Each new iterator runs the graph optimiser over every function in its pipeline, for milliseconds each, unless the
function is marked for one device. `Dataset`'s own methods have no way to mark theirs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from chunkstore_tensorflow.passes import Passes

_TOKEN = tf.TensorSpec((), tf.int64)


class FromOp(tf.data.Dataset):  # type: ignore[misc]
    """The dataset that an op made. It keeps the op's `functions` alive, and with them the Python that they call."""

    def __init__(self, variant: Any, spec: Any, inputs: Sequence[Any] = (), functions: Sequence[Any] = ()) -> None:
        self._spec, self._sources, self._held = spec, list(inputs), functions
        super().__init__(variant)

    @property
    def element_spec(self) -> Any:
        """The types and shapes of an element."""
        return self._spec

    def _inputs(self) -> list[Any]:
        """The one private name that a Dataset's subclass must use. It is abstract, so a rename is a TypeError."""
        return self._sources


def blocks_of(passes: Passes, specs: Sequence[Any]) -> FromOp:
    """The blocks of one pass for each iterator, which closes that pass when it ends or is dropped."""
    types = [spec.dtype for spec in specs]
    functions = [
        _traced(lambda: tf.numpy_function(passes.open, [], tf.int64)),
        _traced(lambda token: tf.numpy_function(passes.take, [token], types), _TOKEN),
        _traced(lambda token: tf.numpy_function(passes.close, [token], tf.int64), _TOKEN),
    ]
    variant = tf.raw_ops.GeneratorDataset(
        **dict(zip(("init_func", "next_func", "finalize_func"), functions, strict=True)),
        init_func_other_args=[],
        next_func_other_args=[],
        finalize_func_other_args=[],
        output_types=types,
        output_shapes=[spec.shape for spec in specs],
    )
    return FromOp(variant, tuple(specs), functions=functions)


def flat_map(dataset: Any, make: Callable[..., Any]) -> FromOp:
    """As `dataset.flat_map(make)`, for elements that are tuples of tensors."""
    made = []

    def variant_of(*tensors: Any) -> Any:
        made.append(make(*tensors))
        return tf.data.experimental.to_variant(made[0])

    function = _traced(variant_of, *dataset.element_spec)
    # Ragged and sparse tensors travel in forms of TensorFlow's own, so its last op is asked what they are.
    spec, last = made[0].element_spec, tf.data.experimental.to_variant(made[0]).op
    variant = tf.raw_ops.FlatMapDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        other_arguments=function.captured_inputs,
        f=function,
        output_types=last.get_attr("Toutput_types" if last.type.startswith("Tensor") else "output_types"),
        output_shapes=[tf.TensorShape(shape) for shape in last.get_attr("output_shapes")],
    )
    return FromOp(variant, spec, [dataset], [function])


def repeated_slices(blocks: Any, slices_of: Callable[..., Any], size: int, count: int | None) -> FromOp:
    """As `flat_map(blocks, slices_of).repeat(count)` for one block of `size` slices, which is fetched only once.

    An element costs about half a microsecond in each op that it passes, so here the last op alone sees elements.
    """
    specs = []

    def whole(*block: Any) -> Any:
        slices = slices_of(*block)
        specs.append(slices.element_spec)
        columns = tf.data.experimental.to_variant(slices).op.inputs  # ragged and sparse ones are encoded by now
        sized = tuple(tf.ensure_shape(one, [size, *one.shape[1:]]) for one in columns)
        return tf.data.Dataset.from_tensors(sized).repeat(count)

    wholes = counted(flat_map(blocks, whole), count)
    variant = tf.raw_ops.UnbatchDataset(
        input_dataset=tf.data.experimental.to_variant(wholes),
        output_types=[one.dtype for one in wholes.element_spec],
        output_shapes=[one.shape[1:] for one in wholes.element_spec],
    )
    return FromOp(variant, specs[0], [wholes])


def counted(dataset: Any, count: int | None) -> Any:
    """The dataset with a known length. None is endless."""
    length = tf.data.INFINITE_CARDINALITY if count is None else count
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def _traced(function: Callable[..., Any], *specs: Any) -> Any:
    on_one_device = {"experimental_ints_on_device": True}
    return tf.function(function, autograph=False, experimental_attributes=on_one_device).get_concrete_function(*specs)
