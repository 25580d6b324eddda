"""Parquet files, one after another, with the `name=value` folders above them as columns."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from chunkstore.errors import FormatError
from chunkstore.importers.arrow_arrays import pa
from chunkstore.importers.arrow_layout import Layout, Path, Trait, conformed, traits_of
from chunkstore.importers.base import PART_BYTES, Part, Request, Source, rows_in_a_batch
from chunkstore.importers.files import File, blamed_on
from chunkstore.support.extras import require

pq = require("pyarrow.parquet", "tables")

_SAMPLE_ROWS = 256
_DECODING_FACTOR = 2  # Arrow needs several times a batch's size to decode it, so batches are half the usual


@dataclass(frozen=True)
class _Groups:
    """Consecutive row groups of one file."""

    file: File
    numbers: list[int]
    rows: int
    size: int
    #: The top-level columns to read; None for all.
    columns: list[str] | None
    constants: dict[str, Any]

    def batches(self, schema: Any, batch_rows: int) -> Iterator[Any]:
        """Each is decoded while the one before is stored."""
        with _opened(self.file) as reader, ThreadPoolExecutor(1, "chunkstore-parquet") as pool:
            read = partial(next, reader.iter_batches(batch_rows, self.numbers, self.columns), None)
            ahead = pool.submit(read)
            while (batch := ahead.result()) is not None:
                ahead = pool.submit(read)
                for name, value in self.constants.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield conformed(batch, schema)


def open_source(files: Sequence[File], request: Request) -> Source:
    schemas, runs = [], []
    traits: set[tuple[Path, Trait]] = set()
    for file, constants in zip(files, _partitions(files), strict=True):
        with _opened(file) as reader:
            schema, metadata = reader.schema_arrow, reader.metadata
        constants = {name: value for name, value in constants.items() if name not in schema.names}
        columns = list(filter(request.may_want, schema.names)) if request.select else None
        members = [member for member in schema if columns is None or member.name in columns]
        schemas.append(pa.schema(members + [pa.field(name, value.type) for name, value in constants.items()]))
        runs += [_Groups(file, *run, columns, constants) for run in _runs(metadata)]
        traits |= {((name,), Trait.NULL_ROWS) for name in _columns_with_nulls(metadata)}
    schema = _unified(files, schemas)
    row_bytes = 0.0
    for run in runs[:1]:
        with closing(run.batches(schema, _SAMPLE_ROWS)) as batches:  # type: ignore[type-var]
            sample = next(batches)
        traits |= traits_of([sample])
        row_bytes = sample.nbytes / len(sample)  # the sizes in the metadata are those before dictionaries are undone
    sizes = [_DECODING_FACTOR * max(row_bytes, run.size / run.rows) for run in runs]
    readers = [partial(run.batches, schema, rows_in_a_batch(size)) for run, size in zip(runs, sizes, strict=True)]
    if request.thorough:
        traits = traits_of(batch for read in readers for batch in read())
    layout = Layout(schema, traits, request)
    parts = [Part(partial(layout.converted, read), run.rows) for read, run in zip(readers, runs, strict=True)]
    return Source(layout.fields, parts, layout.notes)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    """With a buffer and nothing fetched ahead, a row group of any size is read a page at a time."""
    with blamed_on(file, "Parquet", pa.ArrowException, OSError):
        stream = pa.OSFile(file.local_path) if file.local_path else file.open(1 << 16)
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        with stream, pq.ParquetFile(stream, **options) as reader:
            yield reader


def _runs(metadata: Any) -> Iterator[tuple[list[int], int, int]]:
    """Row groups gathered into parts, since each part reads the file's footer again."""
    numbers, rows, size = [], 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        numbers.append(number)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows and (size >= PART_BYTES or number == metadata.num_row_groups - 1):
            yield numbers, rows, size
            numbers, rows, size = [], 0, 0


def _columns_with_nulls(metadata: Any) -> Iterator[str]:
    """What the statistics tell of flat columns saves starting again at a late null."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if column.is_stats_set and column.statistics.has_null_count and column.statistics.null_count:
                yield column.path_in_schema


def _unified(files: Sequence[File], schemas: Sequence[Any]) -> Any:
    schema = schemas[0]
    for file, other in zip(files, schemas, strict=True):
        try:
            schema = schema if other == schema else pa.unify_schemas([schema, other], promote_options="permissive")
        except pa.ArrowException as error:
            raise FormatError(
                f"The columns of {file.url} do not fit those of the files before it ({error}). Convert it separately."
            ) from error
    return schema


def _partitions(files: Sequence[File]) -> list[dict[str, Any]]:
    """For each file, the values that Hive and Spark keep in the names of its folders."""
    found = [{unquote(k): unquote(v) for k, v in re.findall(r"([^/=]+)=([^/]*)/", file.key)} for file in files]
    found = [{k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in each.items()} for each in found]  # type: ignore[misc]
    texts = {k for each in found for k, v in each.items() if not (v is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", v))}
    return [
        {k: pa.scalar(v, pa.string()).cast(pa.string() if k in texts else pa.int64()) for k, v in each.items()}
        for each in found
    ]
