"""Turns runs of Arrow batches into an importer's Contents, for every format that Arrow reads."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from chunkstore.arrow.schema_attrs import attrs_of
from chunkstore.importers.base import Contents, Part, Request, rows_in_a_batch
from chunkstore.importers.tabular.arrow_layout import BatchConverter
from chunkstore.importers.tabular.arrow_traits import Traits, traits_of

_SAMPLE_ROWS = 256
_DECODING_FACTOR = 2  # Arrow needs several times a batch's size to decode it, so batches are half the usual


class Run(NamedTuple):
    """Rows that can be read alone. `read(n)` yields batches of at most `n` rows, and none that is empty."""

    read: Callable[[int], Generator[Any, None, None]]
    url: str
    rows: int | None
    #: An estimate from the file's metadata.
    row_bytes: float = 0
    #: In its file.
    first_row: int = 0


def sliced(batches: Iterable[Any], most_rows: int | None = None) -> Generator[Any, None, None]:
    """Batches of any size, cut to a few megabytes each with no copy."""
    for batch in filter(len, batches):
        step = min(most_rows or len(batch), rows_in_a_batch(_DECODING_FACTOR * batch.nbytes / len(batch)))
        yield from (batch[start : start + step] for start in range(0, len(batch), step))


def source_of(schema: Any, runs: Sequence[Run], known: Traits, request: Request, notes: list[str]) -> Contents:
    """The fields are guessed from the `known` traits and the first rows, unless the request is thorough."""
    traits, row_bytes = set(known), 0.0
    for run in runs[:1]:
        with closing(run.read(min(_SAMPLE_ROWS, rows_in_a_batch(run.row_bytes)))) as batches:
            if (sample := next(batches, None)) is not None:
                traits |= traits_of([sample])
                # a file's own figure is too low, since it counts dictionaries unexpanded
                row_bytes = sample.nbytes / len(sample)
    readers = [partial(run.read, rows_in_a_batch(_DECODING_FACTOR * max(row_bytes, run.row_bytes))) for run in runs]
    if request.thorough:
        traits = traits_of(batch for read in readers for batch in read())
    layout = BatchConverter(schema, traits, request)
    parts = [
        Part(partial(layout.converted, read, run.url, run.first_row), run.rows)
        for read, run in zip(readers, runs, strict=True)
    ]
    return Contents(layout.fields, parts, notes + layout.notes, attrs_of(schema) if request.exact else {})
