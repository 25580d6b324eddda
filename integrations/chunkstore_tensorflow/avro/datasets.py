"""tf.data datasets over Avro files on any storage."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from chunkstore.importers.files import File
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio import AvroFile, load_schema
from chunkstore.records.interleave import AUTOTUNE, InterleaveOptions
from chunkstore.records.lists import in_lists
from chunkstore.records.reading import record_files
from chunkstore.storage.urls import StorageOptions
from chunkstore.support.arguments import byte_size
from chunkstore_tensorflow.avro.parse import Parser, constant
from chunkstore_tensorflow.graph import FromOp

_RECORD = tf.TensorSpec([], tf.string)
_SHUFFLE_RECORDS = 10_000

_as_written = tf.autograph.experimental.do_not_convert


class AvroRecordDataset(FromOp):
    """A `tf.data.Dataset` of the records in Avro files, each as a string in Avro's binary encoding.

    Files are opened when their turn comes, and the order is that of `chunkstore.records.read`.

    Args:
        filenames: A path or a URL, a list or a tensor of them, or a dataset of scalar strings.
        buffer_size: How many bytes of a file are fetched at once. None or 0 chooses by the storage.
        num_parallel_reads: How many files are open in turn. None reads one after another.
        num_parallel_calls: How many threads read. It needs `num_parallel_reads`, at least as large or `AUTOTUNE`.
        reader_schema: The schema to encode the records under, as JSON text or a dict. By default it is each file's own.
        deterministic: With False, and threads, a file that has nothing ready loses its turn.
        block_length: How many records a file gives in its turn.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.
        max_record_bytes: The largest record or block to parse, in bytes or as text such as `"1GiB"`. The default is 128
            MiB.

    Raises:
        TypeError: `filenames` does not hold strings.
        ValueError: An option is out of range.
        tf.errors.OpError: While iterating: a file is missing or damaged.

    Examples:
        >>> import fastavro
        >>> from chunkstore_tensorflow import AvroRecordDataset
        >>> schema = {"type": "record", "name": "Visit", "fields": [{"name": "user", "type": "long"}]}
        >>> with open("visits.avro", "wb") as file:
        ...     fastavro.writer(file, schema, [{"user": 7}, {"user": 8}])
        >>> len(list(AvroRecordDataset("visits.avro")))
        2
    """

    def __init__(
        self,
        filenames: Any,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        num_parallel_calls: Any = None,
        reader_schema: Any = None,
        deterministic: bool = True,
        block_length: Any = 1,
        *,
        storage_options: StorageOptions = None,
        max_record_bytes: int | str | None = None,
    ) -> None:
        block_length = 1 if block_length is None else block_length
        options = InterleaveOptions(
            *map(constant, [num_parallel_reads, num_parallel_calls, block_length, deterministic])
        )
        records = _interleaved_records(
            _names_as_dataset(filenames),
            lambda name: record_files(os.fsdecode(name), storage_options),
            options,
            buffer_size,
            reader_schema,
            max_record_bytes,
        )
        super().__init__(tf.data.experimental.to_variant(records), _RECORD, [records])


def make_avro_record_dataset(
    file_pattern: Any,
    features: Mapping[str, Any],
    batch_size: int,
    reader_schema: Any,
    reader_buffer_size: int | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int | None = None,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int = AUTOTUNE,
    num_parallel_reads: int | None = None,
    drop_final_batch: bool = False,
    *,
    storage_options: StorageOptions = None,
    max_record_bytes: int | str | None = None,
) -> Any:
    """A `tf.data.Dataset` of shuffled batches from Avro files, parsed as `parse_avro` does.

    Args:
        file_pattern: A path, a URL, a glob or a list of them.
        features: A feature for each path into the record, as for `parse_avro`.
        batch_size: The records in a batch. A batch may span two epochs.
        reader_schema: The schema that the records are resolved to, as JSON text or a dict.
        reader_buffer_size: How many bytes of a file are fetched at once.
        num_epochs: How many times to go through the files. None is endless.
        shuffle: Mix the files, and the records within `shuffle_buffer_size`.
        shuffle_buffer_size: How many records are mixed at a time. The default is 10,000.
        shuffle_seed: Fixes the order.
        prefetch_buffer_size: How many batches to read ahead. It may be 0.
        num_parallel_reads: How many files are read at once. Each gives that many records in its turn.
        drop_final_batch: Leave out the last batch if it is short.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.
        max_record_bytes: The largest record or block to parse, in bytes or as text such as `"1GiB"`. The default is 128
            MiB.

    Raises:
        FileNotFoundError: No file matches.
        ValueError: `file_pattern` is an empty list, or an option is out of range.
        tf.errors.InvalidArgumentError: A feature does not fit the schema.

    Examples:
        >>> import fastavro
        >>> import tensorflow as tf
        >>> from chunkstore_tensorflow import make_avro_record_dataset
        >>> schema = {"type": "record", "name": "Visit", "fields": [{"name": "user", "type": "long"}]}
        >>> with open("visits.avro", "wb") as file:
        ...     fastavro.writer(file, schema, [{"user": 7}, {"user": 8}])
        >>> features = {"user": tf.io.FixedLenFeature([], tf.int64)}
        >>> (batch,) = make_avro_record_dataset("*.avro", features, 2, schema, num_epochs=1, shuffle=False)
        >>> batch["user"].numpy()
        array([7, 8])
    """
    parser = Parser(reader_schema, features)
    reads = constant(num_parallel_reads)
    options = InterleaveOptions(reads, reads, 1 if reads in (None, AUTOTUNE) else reads)
    patterns = [os.fsdecode(pattern) for pattern in _names_as_dataset(file_pattern).as_numpy_iterator()]
    files = sorted(record_files(patterns, storage_options), key=lambda file: file.url)
    if not files:
        raise ValueError("file_pattern is empty. Give a path, a URL, a glob or a list of them.")
    numbers = tf.data.Dataset.range(len(files))
    if shuffle:
        numbers = numbers.shuffle(len(files), shuffle_seed)
    records = _interleaved_records(
        numbers, lambda number: [files[number]], options, reader_buffer_size, reader_schema, max_record_bytes
    )
    if shuffle:
        records = records.shuffle(
            _SHUFFLE_RECORDS if shuffle_buffer_size is None else shuffle_buffer_size, shuffle_seed
        )
    # An endless dataset has only full batches, and saying so makes their size static.
    batches = records.repeat(num_epochs).batch(batch_size, drop_remainder=drop_final_batch or num_epochs is None)
    batches = batches.map(_as_written(lambda serialized: parser(serialized)), num_parallel_calls=reads)
    return batches if prefetch_buffer_size == 0 else batches.prefetch(prefetch_buffer_size)


def _names_as_dataset(names: Any) -> Any:
    if isinstance(names, tf.data.Dataset):
        if not _RECORD.is_compatible_with(names.element_spec):
            raise TypeError(f"A dataset of file names must hold scalar strings, not {names.element_spec}.")
        return names
    names = tf.nest.map_structure(lambda name: os.fspath(name) if isinstance(name, os.PathLike) else name, names)
    tensor = tf.convert_to_tensor(names, dtype_hint=tf.string)
    if tensor.dtype != tf.string:
        raise TypeError(f"File names must be strings or paths, not {tensor.dtype.name}.")
    return tf.data.Dataset.from_tensor_slices(tf.reshape(tensor, [-1]))


def _interleaved_records(
    keys: Any,
    files_of: Callable[[Any], list[File]],
    options: InterleaveOptions,
    buffer_size: Any,
    reader_schema: Any,
    max_record_bytes: Any,
) -> Any:
    """The serialised records of the files that each element of the dataset `keys` stands for."""
    buffer_size, reader_schema = constant(buffer_size), constant(reader_schema)
    buffer_bytes = byte_size("buffer_size", buffer_size) if buffer_size else None
    limits = Limits.of(max_record_bytes=max_record_bytes)
    schema = load_schema(reader_schema) if reader_schema else None

    def serialized(key: Any) -> Iterator[bytes]:
        for file in files_of(key):
            with file.open(buffer_bytes) as stream:
                for block in AvroFile(stream, file.url, schema, limits).serialized():
                    yield from block

    def vectors(key: Any) -> Iterator[NDArray[np.object_]]:
        """Crossing from Python to tf.data is costly, so many records cross at once."""
        return (np.array(records, object) for records in in_lists(serialized(key), len))

    def records_of(key: Any) -> Any:
        spec = tf.TensorSpec([None], tf.string)
        return tf.data.Dataset.from_generator(vectors, args=[key], output_signature=spec).unbatch()

    calls = options.num_parallel_calls
    return keys.interleave(
        _as_written(records_of),
        cycle_length=options.cycle_length,
        block_length=options.block_length,
        num_parallel_calls=calls if calls in (None, AUTOTUNE) else min(options.threads, options.cycle_length),
        deterministic=None if calls is None else options.deterministic,
    )
