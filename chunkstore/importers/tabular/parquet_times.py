"""INT96, the times of Spark, Hive and Impala. Read as nanoseconds, those outside the years 1677 to 2262 wrap around."""

from collections.abc import Iterable, Iterator
from typing import Any

from chunkstore.importers.tabular.arrow_arrays import pa, pc

_MOST_SECONDS = (2**63 - 1) // 10**9


def int96_columns(reader: Any) -> list[str]:
    """The top-level columns that hold such times, at any depth."""
    leaves = [reader.schema.column(at) for at in range(reader.metadata.num_columns)]
    paths = [f"{leaf.path}." for leaf in leaves if leaf.physical_type == "INT96"]
    return [name for name in reader.schema_arrow.names if any(path.startswith(f"{name}.") for path in paths)]


def far_columns(in_seconds: Iterable[Any]) -> set[str]:
    """The columns with a time that nanoseconds cannot count, from batches in which INT96 was read as seconds."""
    return {
        name
        for batch in in_seconds
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        for counts in _counts(column, "s")
        if not -_MOST_SECONDS <= (pc.min(counts).as_py() or 0) <= (pc.max(counts).as_py() or 0) < _MOST_SECONDS
    }


def rounded_columns(in_nanoseconds: Iterable[Any], in_microseconds: Iterator[Any]) -> set[str]:
    """The columns that have fractions of a microsecond. The comparison holds even where nanoseconds wrap around."""
    return {
        name
        for fine, coarse in _side_by_side(in_nanoseconds, in_microseconds)
        for name in fine.schema.names
        for exact, rounded in zip(_counts(fine[name]), _counts(coarse[name]), strict=True)
        if not (exact.equals(rounded) or exact.equals(pc.multiply(rounded, 1000)))
    }


def with_columns_of(batches: Iterable[Any], others: Iterator[Any]) -> Iterator[Any]:
    """The batches, with the columns of `others` in place of those of the same names."""
    for batch, other in _side_by_side(batches, others):
        for member in other.schema:
            batch = batch.set_column(batch.schema.get_field_index(member.name), member, other[member.name])
        yield batch


def _counts(array: Any, unit: str | None = None) -> Iterator[Any]:
    """The times within `array`, as integers."""
    kind = array.type
    if pa.types.is_timestamp(kind) and unit in (None, kind.unit):
        yield array.view(pa.int64())
    elif pa.types.is_struct(kind):
        for member in array.flatten():
            yield from _counts(member, unit)
    elif pa.types.is_map(kind):
        yield from _counts(array.values, unit)
    elif kind.num_fields:
        yield from _counts(array.flatten(), unit)


def _side_by_side(batches: Iterable[Any], others: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs of batches with the same rows, from two readers that may cut them at different places."""
    other = None
    for batch in batches:
        while len(batch):
            other = other if other is not None and len(other) else next(others)
            rows = min(len(batch), len(other))
            yield batch[:rows], other[:rows]
            batch, other = batch[rows:], other[rows:]
