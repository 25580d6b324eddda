"""Tables and streams that a program holds: anything with `__arrow_c_stream__`, and Hugging Face datasets."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from chunkstore.arrow.buffers import pa
from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request
from chunkstore.importers.tabular.arrow_joining import joined, wanted_columns
from chunkstore.importers.tabular.arrow_runs import Run, sliced, source_of
from chunkstore.importers.tabular.arrow_traits import Trait, Traits, traits_of

_WHAT = "the table"
_HELD_BYTES = 32 << 20
_HUGGING_FACE_ROWS = 256

Read = Callable[[], Iterable[Any]]


@contextmanager
def opened(data: Any, request: Request) -> Iterator[Contents]:
    """Open a table or a stream.

    One null or new category can change a Field, so all rows are scanned before any is stored.
    """
    with ExitStack() as stack:
        whole, read, is_repeatable = _batches_of(data)
        schema, notes = wanted_columns(whole, _WHAT, request), list[str]()
        if not len(whole):
            raise FormatError("The table has no columns, and a dataset needs at least one component.")
        (conformed,) = joined([_WHAT], [schema], request, notes)
        places = [at for at, name in enumerate(whole.names) if request.may_want(name)]

        def wanted() -> Iterator[Any]:
            return (conformed(batch.select(places)) for batch in sliced(read()))

        rows, kept = 0, wanted if is_repeatable else stack.enter_context(_copied(conformed.schema, wanted()))

        def counted() -> Iterator[Any]:
            nonlocal rows
            for batch in kept():
                rows += len(batch)
                yield batch

        traits: Traits = traits_of(counted())
        yield source_of(conformed.schema, [Run(partial(_again, kept), _WHAT, rows)], traits, request, notes)


def _again(read: Read, most_rows: int) -> Generator[Any, None, None]:
    return sliced(read(), most_rows)


def _batches_of(data: Any) -> tuple[Any, Read, bool]:
    """The schema, what reads the batches, and whether that may be called more than once."""
    if _is_a(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise TypeError(f"This holds the splits {list(data)}. Give from_arrow() one of them, as data[name].")
    if _is_a(data, "datasets", "Dataset", "IterableDataset"):
        return _from_hugging_face(data)
    if _is_a(data, "polars", "DataFrame") or _is_a(data, "pandas", "DataFrame") or isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    if isinstance(data, pa.Table):
        return data.schema, data.to_batches, True
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            f"from_arrow() takes a path and then a table with __arrow_c_stream__, not a {type(data).__name__}. "
            "For files use convert(), for a dict of arrays from_arrays(), and for a list of dicts from_rows()."
        )
    try:
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise TypeError(
            f"from_arrow() needs a table, and cannot read this {type(data).__name__} as one: {error}."
        ) from None
    return reader.schema, lambda: reader, False


def _is_a(data: Any, module: str, *names: str) -> bool:
    """`isinstance`, without importing a library that the user has not imported."""
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for name in names)


def _from_hugging_face(data: Any) -> tuple[Any, Read, bool]:
    def read() -> Iterator[Any]:
        tables = _learnt_tables(data) if data.features is None else data.with_format("arrow").iter(_HUGGING_FACE_ROWS)
        for table in tables:
            if any(trait is Trait.NO_BYTES for _, trait in traits_of(table.to_batches())):
                table = sys.modules["datasets"].table.embed_table_storage(table)  # reads the files that it points to
            yield from table.combine_chunks().to_batches()

    if data.features is not None:
        return data.features.arrow_schema, read, _is_a(data, "datasets", "Dataset")
    if (first := next(rest := read(), None)) is None:
        raise FormatError("This dataset has no features, and no rows to learn them from.")
    return first.schema, lambda: itertools.chain([first], rest), False


def _learnt_tables(data: Any) -> Iterator[Any]:
    """The rows of an IterableDataset with no features, in the types of its first batch.

    They are read as Python values, since its Arrow format drops the keys that a batch's first row lacks.
    """
    schema = None
    for number, batch in enumerate(data.with_format(None).iter(_HUGGING_FACE_ROWS)):
        table = sys.modules["datasets"].Dataset.from_dict(batch).data.table
        schema = table.schema if schema is None else schema
        for member in table.schema:
            if member.name not in schema.names or not _holds(schema.field(member.name), member):
                raise FormatError(
                    f"This dataset has no features, and its first {_HUGGING_FACE_ROWS} rows do not show that "
                    f"{member.name!r} holds {member.type!s:.200}, as rows from {number * _HUGGING_FACE_ROWS} on do. "
                    "Give it features, or store it with from_rows()."
                )
        columns = [table[name] if name in batch else pa.nulls(len(table)) for name in schema.names]
        yield pa.table(columns, schema.names).cast(schema)


def _holds(member: Any, other: Any) -> bool:
    try:
        both = pa.unify_schemas([pa.schema([member]), pa.schema([other])], promote_options="permissive")
    except pa.ArrowException:
        return False
    return bool(both.field(0).type == member.type)


@contextmanager
def _copied(schema: Any, batches: Iterator[Any]) -> Iterator[Read]:
    """Read a stream to its end: into memory if it is small, and otherwise into a temporary file."""
    held, size = [], 0
    while size <= _HELD_BYTES and (batch := next(batches, None)) is not None:
        held.append(batch)
        size += batch.nbytes
    if size <= _HELD_BYTES:
        yield lambda: held
        return
    with tempfile.TemporaryDirectory(prefix="chunkstore-") as folder:
        path = os.path.join(folder, "stream.arrows")
        with pa.ipc.new_stream(path, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for batch in itertools.chain((held.pop(0) for _ in range(len(held))), batches):
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))

        def read() -> Iterator[Any]:
            with pa.OSFile(path) as file:
                yield from pa.ipc.open_stream(file)

        yield read
