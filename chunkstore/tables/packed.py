"""From what users write to what is stored. Everything is checked here, before anything is written."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import BYTES_LIKE
from chunkstore.kinds.field import Field
from chunkstore.kinds.image import CheckedImage
from chunkstore.kinds.numbers import cast_values, is_sparse

__all__ = ["CheckedImage", "Packed", "cast_values", "is_sparse"]


def pack(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
    """Check and convert a column, whose rows errors will call `numbers`. The result may share its memory."""
    return field.handler.pack(name, field, column, numbers)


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
    """Some of a column. An image component that is bound for a `field` just like its own stays encoded."""
    if field and field.handler.is_media and getattr(column, "field", None) == field:
        return Ragged.from_rows(np.frombuffer(data, np.uint8) for data in column.encoded[start:stop])
    if hasattr(column, "tocsr"):
        return (column.tocsr() if column.ndim == 2 else Sparse.of(column))[start:stop]
    part = getattr(column, "iloc", column)[start:stop]
    return frame_rows(part) if is_frame(part) else part


def is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 2


def frame_rows(frame: Any) -> Any:
    """The rows of a pandas DataFrame, which would iterate as the names of its columns."""
    values = np.asarray(frame)
    return values.tolist() if values.dtype == object else values
