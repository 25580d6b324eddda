"""From the names of files to their records, as dicts."""

from collections.abc import Generator
from typing import Any, TypeAlias

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.importers.base import unused_name
from chunkstore.importers.files import File, Locations, find_files
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio import AvroFile, Example, detect_format, load_schema, read_examples
from chunkstore.importers.tabular.table_files import table_files
from chunkstore.records.interleave import InterleaveOptions, RecordLists, interleave
from chunkstore.records.lists import in_lists
from chunkstore.storage.urls import StorageOptions
from chunkstore.support.arguments import byte_size
from chunkstore.support.warn import warn

Record: TypeAlias = dict[str, Any]


def read(
    files: Locations,
    *,
    num_parallel_reads: int | None = None,
    num_parallel_calls: int | None = None,
    block_length: int = 1,
    deterministic: bool = True,
    buffer_size: int | str | None = None,
    reader_schema: Any = None,
    storage_options: StorageOptions = None,
    max_record_bytes: int | str | None = None,
    max_depth: int | None = None,
) -> Generator[Record, None, None]:
    """Yield the records of Avro or TFRecord files as dicts, in the order of `tf.data.Dataset.interleave`.

    Closing or dropping the iterator closes its files and stops its threads.

    Args:
        files: A path, a URL, a folder, a glob or a list of them.
        num_parallel_reads: How many files are open in turn. None reads one after another.
        num_parallel_calls: How many threads read. It needs `num_parallel_reads`, at least as large or `AUTOTUNE`.
        block_length: How many records a file gives in its turn.
        deterministic: With False, and threads, a file that has nothing ready loses its turn.
        buffer_size: How many bytes of a file are fetched at once. None or 0 chooses by the storage.
        reader_schema: The schema that Avro records are resolved to, as JSON text or a dict.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.
        max_record_bytes: The largest record or block to parse, in bytes or as text such as `"1GiB"`. The default is 128
            MiB.
        max_depth: The deepest nesting of lists and records to accept. The default is 128.

    Raises:
        FileNotFoundError: No file matches.
        ValueError: An option is out of range.
        CorruptionError: While iterating: a file is cut short or damaged.
        FormatError: While iterating: a file is of another format, or past a `max_` limit.

    Examples:
        >>> import fastavro
        >>> schema = {"type": "record", "name": "Visit", "fields": [{"name": "user", "type": "long"}]}
        >>> with open("visits.avro", "wb") as file:
        ...     fastavro.writer(file, schema, [{"user": 7}, {"user": 8}])
        >>> list(cs.records.read("*.avro"))
        [{'user': 7}, {'user': 8}]
    """
    options = InterleaveOptions(num_parallel_reads, num_parallel_calls, block_length, deterministic)
    buffer_bytes = byte_size("buffer_size", buffer_size) if buffer_size else None
    limits = Limits.of(max_record_bytes=max_record_bytes, max_depth=max_depth)
    with limits.room_to_recurse():
        schema = None if reader_schema is None else load_schema(reader_schema, limits)
    found = record_files(files, storage_options)
    return interleave((_records_of(file, buffer_bytes, schema, limits) for file in found), options)


def record_files(locations: Locations, storage_options: StorageOptions) -> list[File]:
    """The files at `locations` that hold records, with a warning about any that are left out."""
    notes: list[str] = []
    found = table_files(find_files(locations, storage_options), notes)
    for note in notes:
        warn(note)
    return found


def _records_of(file: File, buffer_size: int | None, reader_schema: Any, limits: Limits) -> RecordLists[Record]:
    with file.open(buffer_size) as stream:
        kind = detect_format(stream)
        # By its content alone, an Avro file that is cut to nothing would pass for an empty TFRecord file.
        if kind == "avro" or (file.name.endswith(".avro") and not file.size()):
            with limits.room_to_recurse():
                avro = AvroFile(stream, file.url, reader_schema, limits)
            for block in avro.blocks():
                yield [record if isinstance(record, dict) else {"value": record} for record in block]
        elif kind == "tfrecord":
            yield from in_lists(map(_as_dict, read_examples(stream, file.url, limits)), _size)
        else:
            raise FormatError(
                f"{file.url} is neither an Avro nor a TFRecord file, or is damaged at record 0. "
                "Name only record files; chunkstore.convert reads other formats."
            )


def _as_dict(example: Example) -> Record:
    record: Record = example.features
    for name, steps in example.feature_lists.items():
        record[unused_name(name, record)] = steps
    return record


def _size(value: Any) -> int:
    """Roughly the bytes in a record, or in a part of one."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, bytes):
        return len(value)
    return sum(map(_size, value.values() if isinstance(value, dict) else value or ()))
