"""From what users write to what is stored. Everything is checked here, before anything is written."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.columns.nulls import has_mask, is_masked, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.base import AsStored, Packed
from chunkstore.kinds.encoded import BYTES_LIKE, bytes_of_rows, packed_bytes
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import NullError, first_partly_masked, partly_null, present_rows, split_items, valid_rows
from chunkstore.kinds.numbers import cast_values
from chunkstore.kinds.timed import TimedKind
from chunkstore.support.warn import warn
from chunkstore.tables.companions import LENGTH, SEEK, VALID
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source

__all__ = ["Packed", "cast_values"]


def pack(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
    """Check and convert a column, whose rows errors will call `numbers`. The result may share its memory."""
    if isinstance(column, AsStored):
        return Packed(_without_flags(name, field, column.rows, numbers).values, column.rows.shapes)
    try:
        return field.handler.pack(name, field, _without_flags(name, field, column, numbers), numbers)
    except (ValueError, TypeError):  # looking for None only after a failure spares other writes a pass over their rows
        _refuse_nulls(name, field, column, numbers)
        raise


def pack_stored(name: str, field: Field, column: Any, numbers: Sequence[int]) -> dict[str, Packed]:
    """As `pack`, for a column that may have nulls. The result has the component's companions too."""
    if not field.nullable:
        stored = {name: pack(name, field, column, numbers)}
    elif field.null_axes:
        column, valid = split_items(name, field, column, numbers)
        stored = {name: pack(name, field, column, numbers), name + VALID: Packed(valid)}
    else:
        packed, valid = pack_present(name, field, column, numbers)
        stored = {name: packed if valid.all() else _spread(field, packed, valid), name + VALID: Packed(valid)}
    warn_of_unnamed(name, field, stored[name].values)
    return stored | lengths_beside(name, field, stored[name])


def pack_present(name: str, field: Field, column: Any, numbers: Sequence[int]) -> tuple[Packed, Values]:
    """The rows that are not null, and which those are."""
    is_stored = isinstance(column, AsStored)
    valid = valid_rows(column.rows if is_stored else column)
    if valid is None:
        return pack(name, field, column, numbers), np.ones(len(numbers), bool)
    present = AsStored(present_rows(column.rows, valid)) if is_stored else present_rows(column, valid)
    kept = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.array(numbers)
    return pack(name, field, present if valid.any() else [], kept[valid].tolist()), valid


def stored_column(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Ragged:
    """A column of an encoded kind, as a table gives it when it is asked for the stored bytes."""
    present, valid = pack_present(name, field, column, numbers)
    stored = Ragged(present.values, shapes=_spread(field, present, valid).shapes)
    return with_nulls(stored, valid) if field.nullable or not valid.all() else stored


def lengths_beside(name: str, field: Field, packed: Packed) -> dict[str, Packed]:
    """The rows' lengths and seek tables, where their kind keeps those."""
    if not field.handler.keeps_lengths:
        return {}
    rows = bytes_of_rows(Ragged(packed.values, shapes=packed.shapes))
    if isinstance(kind := field.handler, TimedKind):
        found = [kind.length_and_table(name, field, row) if row else (0, b"") for row in rows]
        lengths, tables = np.array([length for length, _ in found], np.int64), [table for _, table in found]
        return {name + LENGTH: Packed(lengths), name + SEEK: packed_bytes(tables)}
    return {name + LENGTH: Packed(np.array([kind.length_of(field, row) if row else 0 for row in rows], np.int64))}


def warn_of_unnamed(name: str, field: Field, values: Values) -> None:
    """Warn of labels that name no class. Negative ones pass, as the usual mark of a row with no label."""
    # an image's packed values are its file's bytes, not labels
    if not field.classes or not values.size or field.handler.is_encoded:
        return
    if (highest := int(values.max())) >= len(field.classes) and highest != field.fill:
        warn(
            f"{name!r} has {len(field.classes)} classes, numbered from 0, so {highest} is not one of them. It is "
            f"stored all the same. To name it, use ds[{name!r}].add_classes([...])."
        )


def _without_flags(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if isinstance(column, list) and any(hasattr(one, "mask") for one in set(map(type, column))):
        _refuse_nulls(name, field, column, numbers)  # NumPy would make NaN of `masked`
    if not has_mask(column):
        return column
    _refuse_nulls(name, field, column, numbers)
    return column.data if is_masked(column) else split_nulls(column)[0]


def _refuse_nulls(name: str, field: Field, column: Any, numbers: Sequence[int]) -> None:
    if (valid := valid_rows(column)) is not None:
        raise NullError(name, numbers[int(valid.argmin())]) from None
    if (at := first_partly_masked(column)) is not None:
        raise partly_null(name, field, numbers[at]) from None


def _spread(field: Field, present: Packed, valid: Values) -> Packed:
    """Expand the non-null rows to all rows, with `fill` or an empty row for each null."""
    if present.shapes is None:
        values = np.broadcast_to(field.handler.blank(field), (len(valid), *field.least_shape)).copy()
        values[valid] = present.values
        return Packed(values)
    shapes = np.zeros((len(valid), present.shapes.shape[1]), np.int64)
    shapes[valid] = present.shapes
    return present._replace(shapes=shapes)


def length_of(name: str, column: Any) -> int:
    """The number of rows in a column that a user gave."""
    shape = getattr(column, "shape", None)
    if shape:
        return int(shape[0])
    if shape is not None or isinstance(column, (str, dict, set, *BYTES_LIKE)) or not hasattr(column, "__len__"):
        raise ValueError(
            f"The component {name!r} needs a column of rows (an array or a list), not one {type(column).__name__}. "
            "For a single row, use append()."
        )
    return len(column)


def rows_between(column: Any, start: int, stop: int, field: Field | None = None) -> Any:
    """Some of a column. Images and nested values that are bound for a `field` just like their own stay encoded."""
    source = getattr(column, "source", None)
    if field and isinstance(source, Source) and keeps_nested_text(source, column.name, field):
        reading = ReadOptions().with_encoded([column.name])
        return AsStored(source.read(np.arange(start, stop), [column.name], reading)[column.name])
    if field and field.handler.is_media and getattr(column, "field", None) == field:
        files = column.encoded[start:stop]
        stored = Ragged.from_rows(np.frombuffer(data or b"", np.uint8) for data in files)
        return with_nulls(stored, np.not_equal(files, np.array(None)))
    if hasattr(column, "tocsr"):
        return (column.tocsr() if column.ndim == 2 else Sparse.of(column))[start:stop]
    part = getattr(column, "iloc", column)[start:stop]
    return frame_rows(part) if is_frame(part) else part


def keeps_nested_text(source: Source, name: str, field: Field) -> bool:
    """Whether nested values go to `field` as their stored text. Python's values would lose digits and nanoseconds."""
    old = source.fields[name]
    is_alike = old.handler is field.handler and old.options == field.options
    return is_alike and old.dtype == object and not old.shape and not source.computes([name])


def is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 2


def frame_rows(frame: Any) -> Any:
    """The rows of a pandas DataFrame, which would iterate as the names of its columns."""
    values = np.asarray(frame)
    return values.tolist() if values.dtype == object else values
