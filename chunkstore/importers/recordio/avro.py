"""The records of an Avro container file, decoded by fastavro, with the checks that it leaves out."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from chunkstore.errors import ChunkstoreError, FormatError
from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio.avro_bounds import check_bounds
from chunkstore.importers.recordio.avro_container import MAGIC, SYNC_BYTES, AvroContainer
from chunkstore.importers.recordio.avro_logical import own_name
from chunkstore.importers.recordio.avro_schemas import cause_of, decode_schema, load_schema, resolved, rewritten
from chunkstore.importers.recordio.streams import Readable, damaged, record_in
from chunkstore.support.extras import require

T = TypeVar("T")

_MOST_RECORDS = 8192  # at once, since some writers put a whole table in one block


class AvroFile:
    """The records of one file, to be read once: by iterating, by `blocks` or by `serialized`.

    Values are what fastavro reads, but for times beyond Python's types, which are NumPy's. `schema` and `type` are
    theirs: `reader_schema` where one is given, or else the writer's.
    """

    def __init__(self, file: Readable, name: str, reader_schema: Any = None, limits: Limits | None = None) -> None:
        self._fastavro = require("fastavro", "avro")
        self._name, self._limits = name, limits or Limits()
        self._reader_schema = None if reader_schema is None else load_schema(reader_schema, self._limits)
        self._container = AvroContainer(file, name, self._limits)
        what = f"The schema of {name}"
        try:
            self.schema: Any = decode_schema(self._container.metadata[b"avro.schema"], self._limits, what)
            self.type = self.writer_type = resolved(self.schema, self._limits, what)
            self.read_as(self.schema)
        except (FormatError, MemoryError):
            raise
        except Exception as error:  # A malformed schema trips fastavro in many ways.
            raise damaged(name, 0, f"the schema in the file's header is damaged ({cause_of(error)})") from None
        if self._reader_schema is not None:
            self.schema, self.type = self._reader_schema, resolved(self._reader_schema, self._limits, "reader_schema")
        #: The size of the records read so far, without compression.
        self.bytes_decoded = 0

    def __iter__(self) -> Iterator[Any]:
        for records in self.blocks():
            yield from records

    def blocks(self) -> Iterator[list[Any]]:
        """Yield the records as a list for each of the file's blocks, which is faster than one by one."""
        return self._decode(iter)

    def read_as(self, schema: Any) -> None:
        """Before any record is read, put `schema`, which describes the same bytes, in place of the writer's."""
        self.writer_schema = schema
        # fastavro's fastest decoder takes only a container file, so each block is passed to it in this one.
        self._feed = io.BytesIO()
        metadata = {"avro.schema": json.dumps(rewritten(schema, own_name, defaults=False))}
        self._feed.write(MAGIC)
        self._fastavro.schemaless_writer(self._feed, {"type": "map", "values": "string"}, metadata)
        self._feed.write(bytes(SYNC_BYTES))
        self._feed.seek(0)
        self._reader = self._fastavro.block_reader(self._feed, self._reader_schema)

    def serialized(self) -> Iterator[list[bytes]]:
        """Yield, for each block, its records in the binary encoding of `schema`."""
        fastavro = self._fastavro
        written, wanted = (
            fastavro.parse_schema(rewritten(schema, lambda _: None, defaults=schema is self._reader_schema))
            for schema in (self.writer_schema, self.schema)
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
        done = 0
        for count, data in self._container.blocks():
            check_bounds(self.writer_type, count, data, self._limits, f"The block with {record_in(self._name, done)}")
            block, first, size_before = self._block(count, data), done, self.bytes_decoded
            decoded = iter(records_of(block))
            for start in range(0, max(count, 1), _MOST_RECORDS):
                records: list[T] = []
                try:
                    records.extend(islice(decoded, _MOST_RECORDS))
                except (ChunkstoreError, MemoryError):
                    raise
                except Exception as error:  # Damaged data trips fastavro in many ways.
                    raise self._explain(error, done + len(records)) from None
                if start + _MOST_RECORDS >= count and block.bytes_.read(1):
                    raise damaged(self._name, first, "its block holds more than the count of records says")
                done, self.bytes_decoded = done + len(records), size_before + block.bytes_.tell()
                yield records

    def _block(self, count: int, data: bytes) -> Any:
        self._feed.seek(0)
        for number in (count, len(data)):
            self._fastavro.schemaless_writer(self._feed, "long", number)
        self._feed.writelines([data, bytes(SYNC_BYTES)])
        self._feed.seek(0)
        return next(self._reader)

    def _explain(self, error: Exception, number: int) -> Exception:
        if isinstance(error, self._fastavro.read.SchemaResolutionError):
            return FormatError(
                f"reader_schema does not fit {record_in(self._name, number)}: {error}. "
                "Give new fields a default, or leave reader_schema out."
            )
        if isinstance(error, RecursionError):  # for those who have a newer fastavro than the extra asks for
            return FormatError(
                f"fastavro {self._fastavro.__version__} cannot follow the nesting of {record_in(self._name, number)}. "
                "Install fastavro 1.14, which has no limit of its own, or flatten the record."
            )
        return damaged(self._name, number, f"it is damaged ({cause_of(error)})")
