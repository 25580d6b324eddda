"""Parquet files, one after another, with the `name=value` folders above them as columns."""

import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from chunkstore.errors import FormatError
from chunkstore.importers.base import PART_BYTES, Contents, Request, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.tabular import parquet_times
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_joining import Conformer, joined, wanted_columns
from chunkstore.importers.tabular.arrow_layout import Trait
from chunkstore.importers.tabular.arrow_runs import Run, source_of
from chunkstore.importers.tabular.table_files import folder_values, source_doubts, table_files
from chunkstore.importers.unread import refuse_by_content
from chunkstore.support.extras import require

pq = require("pyarrow.parquet", "tables")


@dataclass(frozen=True)
class _Groups:
    """Consecutive row groups of one file."""

    file: File
    numbers: list[int]
    #: The top-level columns to read; None for all.
    columns: list[str] | None
    #: Those whose INT96 times are read as microseconds.
    far: list[str]
    constants: dict[str, Any]
    conformed: Conformer

    def batches(self, batch_rows: int) -> Generator[Any, None, None]:
        """Yield the batches, decoding the next in a thread while the current one is stored."""
        with ExitStack() as stack:
            batches = stack.enter_context(_opened(self.file)).iter_batches(batch_rows, self.numbers, self.columns)
            if self.far:
                coarse = stack.enter_context(_opened(self.file, "us")).iter_batches(batch_rows, self.numbers, self.far)
                batches = parquet_times.with_columns_of(batches, coarse)
            pool = stack.enter_context(ThreadPoolExecutor(1, "chunkstore-parquet"))
            read = partial(next, batches, None)
            ahead = pool.submit(read)
            while (batch := ahead.result()) is not None:
                ahead = pool.submit(read)
                for name, value in self.constants.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield self.conformed(batch)


class _Footer(NamedTuple):
    """What a file says of its wanted columns."""

    file: File
    schema: Any
    #: The numbers, first row, rows and bytes of each run of row groups.
    runs: list[tuple[list[int], int, int, int]]
    int96: list[str]
    with_nulls: set[str]


def open_source(files: Sequence[File], request: Request) -> Contents:
    notes: list[str] = []
    files = _without_leftovers(files, notes)
    footers = [_footer(file, request) for file in files]
    far = _far_times(footers, notes)
    schemas, readings = [], []
    for footer, values in zip(footers, _partitions(files), strict=True):
        schema, own_far = footer.schema, [name for name in footer.int96 if name in far]
        if own_far:
            coarse = _footer(footer.file, request, "us").schema
            schema = pa.schema([coarse.field(m.name) if m.name in own_far else m for m in schema], schema.metadata)
        constants = {name: value for name, value in values.items() if name not in schema.names}
        readings.append((schema.names if request.select else None, own_far, constants))
        schemas.append(pa.schema([*schema, *((name, one.type) for name, one in constants.items())], schema.metadata))
    conformers = joined([file.url for file in files], schemas, request, notes)
    runs = [
        Run(_Groups(footer.file, numbers, *reading, conformer).batches, footer.file.url, rows, size / rows, first)
        for footer, reading, conformer in zip(footers, readings, conformers, strict=True)
        for numbers, first, rows, size in footer.runs
    ]
    traits = {((name,), Trait.NULL_ROWS) for footer in footers for name in footer.with_nulls}
    return source_of(conformers[0].schema, runs, traits, request, notes)


def _footer(file: File, request: Request, int96_unit: str = "ns") -> _Footer:
    with _opened(file, int96_unit) as reader:
        schema, metadata, int96 = reader.schema_arrow, reader.metadata, parquet_times.int96_columns(reader)
    schema = wanted_columns(schema, file.url, request)
    with_nulls = set() if _has_encrypted_columns(file, metadata) else set(_columns_with_nulls(metadata))
    return _Footer(file, schema, list(_runs(metadata)), list(filter(request.may_want, int96)), with_nulls)


def _without_leftovers(files: Sequence[File], notes: list[str]) -> list[File]:
    """Drop the files that Spark has not committed. They are never part of a table, so no warning is needed."""
    if not (kept := [file for file in files if file.is_named or "_temporary" not in file.key.split("/")]):
        raise FormatError(
            f"{files[0].storage.url()} holds only unfinished files, such as {files[0].key!r}. "
            "To read them anyway, name each in a list."
        )
    kept = table_files(kept, notes)
    notes += source_doubts([file for file in kept if not file.is_named])
    return kept


@contextmanager
def _opened(file: File, int96_unit: str = "ns") -> Iterator[Any]:
    """Open a file so that a row group of any size is read a page at a time."""
    with blamed_on(file, "Parquet", pa.ArrowException, OSError):
        stream = pa.OSFile(file.local_path) if file.local_path else file.open(1 << 16)
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        try:
            with stream, pq.ParquetFile(stream, coerce_int96_timestamp_unit=int96_unit, **options) as reader:
                yield reader
        except (OSError, pa.ArrowInvalid) as error:
            if not re.search("Cannot decrypt|encrypted metadata", str(error)):
                refuse_by_content(file, file.read(1024))
                raise
            raise FormatError(
                f"{file.url} is encrypted Parquet. Open it with pyarrow and its keys, and give the table to "
                "chunkstore.from_arrow. If only some columns are encrypted, select reads the others."
            ) from None


def _has_encrypted_columns(file: File, metadata: Any) -> bool:
    """Whether a signature follows the footer. Asking for an encrypted column's statistics would abort the process."""
    with file.open(8) as stream:
        stream.seek(-8, 2)
        return bool(int.from_bytes(stream.read(4), "little") != metadata.serialized_size)


def _far_times(footers: Sequence[_Footer], notes: list[str]) -> set[str]:
    """The INT96 columns that need microseconds. They have no statistics, so they are read to find out."""
    far, rounded = set(), set()
    for footer in footers:
        if footer.int96:
            with _opened(footer.file, "s") as reader:
                far |= parquet_times.far_columns(reader.iter_batches(columns=footer.int96))
    for footer in footers:
        if names := [name for name in footer.int96 if name in far]:
            with _opened(footer.file) as fine, _opened(footer.file, "us") as coarse:
                rounded |= parquet_times.rounded_columns(*(one.iter_batches(columns=names) for one in (fine, coarse)))
    if rounded:
        notes.append(
            f"The times of {listed(sorted(rounded))} go beyond the years 1677 to 2262, so they are stored in "
            "microseconds, and lose their nanoseconds."
        )
    return far


def _runs(metadata: Any) -> Iterator[tuple[list[int], int, int, int]]:
    """Row groups gathered into parts, since each part reads the file's footer again."""
    numbers, first, rows, size = [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        numbers.append(number)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows and (size >= PART_BYTES or number == metadata.num_row_groups - 1):
            yield numbers, first, rows, size
            numbers, first, rows, size = [], first + rows, 0, 0


def _columns_with_nulls(metadata: Any) -> Iterator[str]:
    """The flat columns whose statistics show nulls. Knowing now saves starting again at a late null."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if column.is_stats_set and column.statistics.has_null_count and column.statistics.null_count:
                yield column.path_in_schema


def _partitions(files: Sequence[File]) -> list[dict[str, Any]]:
    """For each file, the values that Hive and Spark keep in the names of its folders."""
    found = list(map(folder_values, files))
    texts = {k for each in found for k, v in each.items() if not (v is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", v))}
    return [
        {k: pa.scalar(v, pa.string()).cast(pa.string() if k in texts else pa.int64()) for k, v in each.items()}
        for each in found
    ]
