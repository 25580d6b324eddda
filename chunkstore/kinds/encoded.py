"""The bases of the kinds that store each row as some bytes, through a codec of their own."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values
from chunkstore.columns.batches import Column, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import INT64, UINT8, Kind, Packed
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import own_row, stack_arrays

BYTES_LIKE = (bytes, bytearray, memoryview)


class EncodedKind(Kind):
    """A kind whose rows are each stored as bytes. An empty row is one that was never written."""

    is_encoded = True

    def parts(self, field: Field) -> dict[str, tuple[Shape, DType]]:
        return {"index": ((2,), INT64), "values": ((), UINT8)}

    @abstractmethod
    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        """Check one row that a user gave, and return what is stored."""

    @abstractmethod
    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        """The column of some stored rows."""

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        pairs = zip(listed(column), numbers, strict=True)
        return packed_bytes([self.encode(name, field, value, row) for value, row in pairs])


class ObjectKind(EncodedKind):
    """One Python value in each row."""

    holds_objects = True

    def check(self, field: Field) -> None:
        if field.sparse or field.has_image_codec or field.varies:
            raise ValueError(
                f"A {self.name} component holds one value of any length in each row, so it cannot be sparse, ragged or "
                'an image. Leave the shape as (). For lists use Field((), "json"), '
                'and for images Field((None, None, 3), "uint8", ...).'
            )

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        stored = np.frombuffer(self.encode(name, field, value, row), np.uint8)
        return self.decode(name, field, Ragged(stored, [0, len(stored)]), np.array([row]), None)[0]

    def stack(self, field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Column:
        return object_array(rows)

    def blank(self, field: Field) -> Any:
        return self.decode("", field, Ragged(np.empty(0, np.uint8), [0, 0]), np.zeros(1, np.int64), None)[0]


class MediaKind(EncodedKind):
    """An array in each row, stored as a file would hold it. `encode` takes a file's bytes as well as an array."""

    is_media = True

    @abstractmethod
    def decode_row(self, name: str, field: Field, data: bytes, row: int) -> Values: ...

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        if not is_raw(column):
            return super().pack(name, field, column, numbers)
        pairs = zip(bytes_of_rows(column), numbers, strict=True)
        return packed_bytes([data and self.encode(name, field, data, row) for data, row in pairs])

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        pairs = zip(bytes_of_rows(stored), rows.tolist(), strict=True)
        return self.stack(field, [self.decode_row(name, field, data, row) for data, row in pairs], allocate)

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        return own_row(name, field, value, row)

    def stack(self, field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Column:
        return stack_arrays(field, rows, allocate)


def is_raw(column: Any) -> bool:
    """Whether a column has the form that encoded rows are stored in."""
    return isinstance(column, Ragged) and column.dtype == np.uint8 and column.shapes.shape[1] == 1


def listed(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)


def bytes_of_rows(stored: Ragged) -> list[bytes]:
    data = stored.values.tobytes()
    return [data[start:stop] for start, stop in itertools.pairwise(stored.offsets.tolist())]


def packed_bytes(rows: Sequence[bytes]) -> Packed:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Packed(np.frombuffer(b"".join(rows), np.uint8), lengths[:, None])


def all_of_type(name: str, rows: Sequence[Any], numbers: Sequence[int], types: tuple[type, ...]) -> bool:
    """Whether the first row is of those types. Then all must be."""
    if not isinstance(rows[0], types):
        return False
    for number, row in zip(numbers, rows, strict=True):
        if not isinstance(row, types):
            raise ValueError(
                f"Row {number} of {name!r} is {row!r:.60}, but the rows before it are {types[0].__name__}."
            )
    return True


def text_key(key: tuple[Any, ...]) -> int | slice:
    if len(key) > 1 or not isinstance(key[0], int | np.integer | slice):
        raise IndexError("Text and bytes take one number or slice after the row.")
    return key[0] if isinstance(key[0], slice) else int(key[0])


def wrong_type(name: str, field: Field, value: Any, row: int) -> ValueError:
    return ValueError(f"Row {row} of {name!r} is {value!r:.60}, but that component holds {field.kind}.")
