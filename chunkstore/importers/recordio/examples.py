"""TensorFlow's Example and SequenceExample messages, decoded without TensorFlow."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from chunkstore.errors import FormatError
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio.streams import Readable
from chunkstore.importers.recordio.tfrecord import read_payloads
from chunkstore.support.extras import require

#: One feature: a flat float32 or int64 array, a list of bytes, or None where the writer gave it no kind.
FeatureValues: TypeAlias = NDArray[np.float32] | NDArray[np.int64] | list[bytes] | None

# Each message's fields, numbered from 1, as (name, type, repeated). On the wire, an Example is a SequenceExample
# with only a context, and a map is a list of entries.
_MESSAGES = {
    "BytesList": [("value", "bytes", True)],
    "FloatList": [("value", "float", True)],
    "Int64List": [("value", "int64", True)],
    "Feature": [("bytes", "BytesList", False), ("floats", "FloatList", False), ("integers", "Int64List", False)],
    "FeatureEntry": [("key", "string", False), ("value", "Feature", False)],
    "Features": [("entries", "FeatureEntry", True)],
    "FeatureList": [("steps", "Feature", True)],
    "FeatureListEntry": [("key", "string", False), ("value", "FeatureList", False)],
    "FeatureLists": [("entries", "FeatureListEntry", True)],
    "SequenceExample": [("context", "Features", False), ("lists", "FeatureLists", False)],
}


class Example(NamedTuple):
    """One record, with names in sorted order. A SequenceExample's context is `features`; an Example has no lists."""

    features: dict[str, FeatureValues]
    feature_lists: dict[str, list[FeatureValues]]


def read_examples(file: Readable, name: str, limits: Limits | None = None) -> Iterator[Example]:
    """Yield each record of a TFRecord file. One that holds any other message raises FormatError."""
    parse = _message_class().FromString
    unknown_fields = require("google.protobuf.unknown_fields", "tfrecord").UnknownFieldSet
    decode_error = require("google.protobuf.message", "tfrecord").DecodeError
    for number, payload in enumerate(read_payloads(file, name, limits)):
        try:
            message = parse(payload)
        except (decode_error, UnicodeDecodeError):
            message = None
        # Other messages often parse, with their content set aside as unknown fields.
        if message is None or len(unknown_fields(message)) or len(unknown_fields(message.context)):
            raise FormatError(
                f"Record {number} (counting from 0) of {name} is not an Example or a SequenceExample. "
                "Decode such records yourself, and pass the rows to chunkstore.from_rows."
            )
        features = {entry.key: _values(entry.value) for entry in message.context.entries}
        lists = {entry.key: [_values(step) for step in entry.value.steps] for entry in message.lists.entries}
        yield Example(dict(sorted(features.items())), dict(sorted(lists.items())))


def _values(feature: Any) -> FeatureValues:
    match feature.WhichOneof("kind"):
        case "floats":
            return _array(feature.floats.value, np.float32)
        case "integers":
            return _array(feature.integers.value, np.int64)
        case "bytes":
            return list(feature.bytes.value)
    return None


def _array(numbers: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """protobuf's own conversion is the faster for long lists, but slow to start."""
    return np.fromiter(numbers, dtype, len(numbers)) if len(numbers) < 64 else np.array(numbers, dtype)


@functools.cache
def _message_class() -> Any:
    """Build the messages in a pool of their own, where they cannot clash with TensorFlow's."""
    descriptors = require("google.protobuf.descriptor_pb2", "tfrecord")
    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="example.proto", package="chunkstore", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, kind, repeated) in enumerate(fields, 1):
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".chunkstore.{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
        if message_name == "Feature":
            message.oneof_decl.add(name="kind")
            for field in message.field:
                field.oneof_index = 0
    pool = require("google.protobuf.descriptor_pool", "tfrecord").DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    factory = require("google.protobuf.message_factory", "tfrecord")
    return factory.GetMessageClass(pool.FindMessageTypeByName("chunkstore.SequenceExample"))
