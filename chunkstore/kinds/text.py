"""The kind "str": text, stored as UTF-8."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Column, lengths_of, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import ObjectKind, all_of_type, bytes_of_rows, is_raw, text_key, wrong_type
from chunkstore.kinds.field import Field


class TextKind(ObjectKind):
    name = "str"
    reads_inside = True

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        return Field((), str) if all_of_type(name, rows, numbers, (str,)) else None

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        if is_raw(column) and _is_text(column):
            return Packed(column.values, column.shapes)
        for data, row in zip(bytes_of_rows(column), numbers, strict=True) if is_raw(column) else ():
            if data.decode(errors="ignore").encode() != data:
                raise ValueError(
                    f"Row {row} of {name!r} is {data!r:.60}, which is not UTF-8. Give it Field((), bytes)."
                )
        return super().pack(name, field, column, numbers)

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        if not isinstance(value, str):
            raise wrong_type(name, field, value, row)
        try:
            return value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Row {row} of {name!r} is not valid Unicode ({error.reason}). Store it as bytes."
            ) from None

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        return object_array(list(map(bytes.decode, bytes_of_rows(stored))))

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        if not isinstance(value, str):
            raise wrong_type(name, field, value, row)
        return str.__str__(value)

    def read_inside(self, read: Callable[[tuple[Any, ...]], Values], key: tuple[Any, ...]) -> Any:
        item = text_key(key)
        # A character's position depends on all those before it, each of up to 4 bytes.
        needed = slice(_bytes_needed(item))
        return codecs.utf_8_decode(read((needed,))[needed].data)[0][item]

    def as_text(self, field: Field, value: Any) -> str | None:
        return value if isinstance(value, str) else None

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        return "characters", lengths_of(column)


def _is_text(column: Ragged) -> bool:
    """Whether each row is whole UTF-8."""
    try:
        str(np.ascontiguousarray(column.values).data, "utf-8")
    except UnicodeDecodeError:
        return False
    firsts = column.values[column.offsets[column.offsets < len(column.values)]]
    return not (firsts >> 6 == 0b10).any()


def _bytes_needed(item: int | slice) -> int | None:
    """How many bytes of UTF-8 are sure to hold those characters. None where they are counted from the end."""
    start, stop, step = (item.start, item.stop, item.step) if isinstance(item, slice) else (item, item + 1, 1)
    return None if stop is None or min(start or 0, stop, step or 1) < 0 else 4 * int(stop)
