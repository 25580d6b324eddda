"""Avro container files, through fastavro, with the checks that it leaves out."""

import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.importers.recordio.streams import Readable, damaged, read_up_to
from chunkstore.support.extras import require

T = TypeVar("T")

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_CRC_AND_SYNC_BYTES = 4 + _SYNC_BYTES


def load_schema(schema: Any) -> Any:
    """Return an Avro schema, given as JSON text or as what that decodes to. A bad one raises ValueError."""
    fastavro = require("fastavro", "avro")
    try:
        decoded = json.loads(schema) if isinstance(schema, str | bytes) else schema
        fastavro.parse_schema(decoded)
    except Exception as error:  # A malformed schema trips fastavro in many ways.
        raise ValueError(
            f"reader_schema is not a valid Avro schema ({_cause(error)}). Pass its JSON text, or that as a dict."
        ) from None
    return decoded


def _plain_schema(schema: Any) -> Any:
    """The schema without its logical types, so that dates, decimals and their like stay as they are stored."""
    if isinstance(schema, list):
        return [_plain_schema(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    nested = {key: _plain_schema(schema[key]) for key in ("type", "fields", "items", "values") if key in schema}
    return {key: value for key, value in schema.items() if key != "logicalType"} | nested


class AvroFile:
    """The records of one file, to be read once: by iterating, by `blocks` or by `serialized`.

    Values are what fastavro reads. `schema` is theirs: `reader_schema` where one is given, or else the writer's.
    """

    def __init__(self, file: Readable, name: str, reader_schema: Any = None) -> None:
        self._fastavro = require("fastavro", "avro")
        self._name = name
        self._file = _TrackedFile(file)
        reader_schema = None if reader_schema is None else load_schema(reader_schema)
        try:
            self._reader = self._fastavro.block_reader(self._file, reader_schema)
        except Exception as error:
            if error is self._file.failure:
                raise
            if self._file.head == MAGIC:
                raise damaged(name, 0, f"the file's header is cut short or damaged ({_cause(error)})") from None
        if self._file.head != MAGIC:
            raise FormatError(f"{name} is not an Avro container file: it does not start with {MAGIC!r}.")
        self._writer_schema = json.loads(self._reader.metadata["avro.schema"])
        self.schema: Any = self._writer_schema if reader_schema is None else reader_schema
        #: The size of the blocks read so far, without compression.
        self.bytes_decoded = 0

    def __iter__(self) -> Iterator[Any]:
        for records in self.blocks():
            yield from records

    def blocks(self) -> Iterator[list[Any]]:
        """Yield the records as a list for each of the file's blocks, which is faster than one by one."""
        return self._decode(iter)

    def read_as(self, schema: Any) -> None:
        """Before any record is read, put `schema`, which describes the same bytes, in place of the writer's."""
        metadata, header = self._reader.metadata | {"avro.schema": json.dumps(schema)}, io.BytesIO()
        self._fastavro.schemaless_writer(header, {"type": "map", "values": "string"}, metadata)
        self._file.inserted = MAGIC + header.getvalue() + self._file.tail[-_SYNC_BYTES:]
        self._reader = self._fastavro.block_reader(self._file)
        self.schema = self._writer_schema = schema

    def serialized(self) -> Iterator[list[bytes]]:
        """Yield, for each block, its records in the binary encoding of `schema`."""
        fastavro = self._fastavro
        written, wanted = (
            fastavro.parse_schema(_plain_schema(schema)) for schema in (self._writer_schema, self.schema)
        )
        canonical = fastavro.schema.to_parsing_canonical_form

        def cut(block: Any) -> Iterator[bytes]:
            data, start = block.bytes_.getvalue(), 0
            for _ in range(block.num_records):
                fastavro.schemaless_reader(block.bytes_, written)  # Only decoding a record shows where it ends.
                yield data[start : (start := block.bytes_.tell())]

        def encode_again(block: Any) -> Iterator[bytes]:
            for _ in range(block.num_records):
                record = fastavro.schemaless_reader(block.bytes_, written, wanted, return_named_type=True)
                fastavro.schemaless_writer(encoded := io.BytesIO(), wanted, record)
                yield encoded.getvalue()

        return self._decode(cut if canonical(written) == canonical(wanted) else encode_again)

    def _decode(self, records_of: Callable[[Any], Iterable[T]]) -> Iterator[list[T]]:
        done, end = 0, self._file.tell()
        records: list[T] = []
        try:
            for block in self._reader:
                self._check_crc(block, done)
                records.extend(records_of(block))
                if block.bytes_.read(1):
                    raise damaged(self._name, done, "its block holds more than the count of records says")
                self.bytes_decoded += block.bytes_.tell()
                whole, records = records, []
                done, end = done + len(whole), self._file.tell()
                yield whole
        except ChunkstoreError:
            raise
        except Exception as error:  # Damaged data trips fastavro and the codecs in many ways.
            if error is self._file.failure:
                raise
            raise self._explain(error, done + len(records)) from None
        # fastavro takes an end within a block's count for the end of the file.
        if self._file.tell() != end:
            raise damaged(self._name, done, "the file is cut short")

    def _check_crc(self, block: Any, number: int) -> None:
        """Snappy blocks end in a checksum, which fastavro skips."""
        if block.codec == "snappy" and zlib.crc32(block.bytes_.getvalue()) != int.from_bytes(self._file.tail[:4]):
            raise damaged(self._name, number, "its block fails its checksum")

    def _explain(self, error: Exception, number: int) -> Exception:
        if isinstance(error, self._fastavro.read.SchemaResolutionError):
            return FormatError(
                f"reader_schema does not fit record {number} (counting from 0) of {self._name}: {error}. "
                "Give new fields a default, or leave reader_schema out."
            )
        if "need to install" in str(error):
            return ImportError(f'Cannot read {self._name}: {error}. Most come with: pip install "chunkstore[avro]"')
        if "Unrecognized codec" in str(error):
            return FormatError(f"Cannot read {self._name}: {self._reader.codec!r} is not a known Avro codec.")
        if self._file.ended:
            return damaged(self._name, number, "the file is cut short")
        return damaged(self._name, number, f"it is damaged ({_cause(error)})")


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:200].rstrip(": ")


class _TrackedFile:
    """A file that remembers its first bytes, the last ones read, and whether it ran out or itself failed."""

    def __init__(self, file: Readable) -> None:
        self._file = file
        self._position = 0
        self.head = self.tail = b""
        #: Bytes to give before the file's next ones. They leave no trace.
        self.inserted = b""
        self.ended = False
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        if self.inserted:
            data, self.inserted = self.inserted[:size], self.inserted[size:]
            return data
        if size < 0:
            raise ValueError("a length is negative")
        if len(self.head) == len(MAGIC) and self.head != MAGIC:
            raise ValueError("this is another kind of file")
        try:
            data = read_up_to(self._file, size)
        except Exception as error:
            self.failure = error
            raise
        self._position += len(data)
        self.head += data[: len(MAGIC) - len(self.head)]
        self.tail = (self.tail + data[-_CRC_AND_SYNC_BYTES:])[-_CRC_AND_SYNC_BYTES:]
        self.ended |= len(data) < size
        return data

    def tell(self) -> int:
        return self._position
