"""From a batch of serialised Avro records to tensors."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from chunkstore_tensorflow.avro.features import column_for
from chunkstore_tensorflow.avro.schema import Schema


class ParseError(tf.errors.InvalidArgumentError, ValueError):  # type: ignore[misc]
    """The schema, the features and the records do not fit. Code for tensorflow-io expects an op's error."""


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def parse_avro(
    serialized: Any, reader_schema: Any, features: Mapping[str, Any], avro_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """Parse a batch of serialised Avro records into a dict of tensors.

    Args:
        serialized: A vector of strings, each one record, as `AvroRecordDataset` gives them.
        reader_schema: The schema that the records are encoded under, as JSON text or a dict.
        features: A feature for each path into the record, such as `user.scores[*]`. A `tf.io.FixedLenFeature` gives a
            dense tensor, in which `default_value` stands for what is null or missing. A `tf.io.VarLenFeature` or a
            `tf.io.SparseFeature` gives a `tf.SparseTensor`.
        avro_names: Has no effect. It is accepted because tensorflow-io takes it.
        name: A name for the operation.

    Raises:
        tf.errors.InvalidArgumentError: A feature does not fit. It is raised at the call where the schema shows that,
            and otherwise when the batch is parsed.

    Examples:
        >>> import tensorflow as tf
        >>> from chunkstore_tensorflow import parse_avro
        >>> schema = {"type": "record", "name": "Visit", "fields": [{"name": "user", "type": "long"}]}
        >>> features = {"user": tf.io.FixedLenFeature([], tf.int64)}
        >>> parse_avro([bytes([14]), bytes([16])], schema, features)["user"].numpy()
        array([7, 8])
    """
    return Parser(reader_schema, features)(serialized, name)


def constant(value: Any) -> Any:
    """An option that may have come as a scalar tensor, as a Python value."""
    if not tf.is_tensor(value):
        return value
    if (known := tf.get_static_value(value)) is None:
        raise ValueError(f"Options of the Avro readers must be constants, and {value!r} is only known in a graph.")
    return known.item() if hasattr(known, "item") else known


class Parser:
    """`features`, checked against the schema once, to be applied to any number of batches."""

    def __init__(self, reader_schema: Any, features: Mapping[str, Any]) -> None:
        if not features:
            raise ValueError(f"features must name at least one feature, not {features!r}.")
        with _reporting("the records"):
            self._schema = Schema(constant(reader_schema))
        self._columns = {}
        for key, feature in features.items():
            with _reporting(f"the feature {key!r}"):
                self._columns[key] = column_for(key, feature, self._schema.root)

    def __call__(self, serialized: Any, name: str | None = None) -> dict[str, Any]:
        serialized = tf.convert_to_tensor(serialized, tf.string)
        if not serialized.shape.is_compatible_with([None]):
            raise ValueError(
                f"parse_avro takes a vector of records, not the shape {serialized.shape}. Batch them first."
            )
        serialized = tf.ensure_shape(serialized, [None])
        dtypes = [dtype for column in self._columns.values() for dtype in column.dtypes]
        outputs = tf.numpy_function(self._arrays, [serialized], dtypes, stateful=False, name=name or "ParseAvro")
        parts = iter(tf.nest.flatten(outputs))
        return {
            key: column.tensor(list(itertools.islice(parts, len(column.dtypes))), serialized.shape[0])
            for key, column in self._columns.items()
        }

    def _arrays(self, serialized: Any) -> list[NDArray[Any]]:
        with _reporting("the records"):
            records = self._schema.decode(serialized)
        arrays = []
        for key, column in self._columns.items():
            with _reporting(f"the feature {key!r}"):
                arrays += column.arrays(records)
        return arrays


@contextmanager
def _reporting(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ParseError(None, None, f"Cannot parse {subject}: {str(error).rstrip('.')}.") from None
