"""The kind "bytes"."""

from collections.abc import Callable, Sequence
from typing import Any

from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.columns.batches import Column, lengths_of, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import BYTES_LIKE, ObjectKind, all_of_type, bytes_of_rows, is_raw, text_key, wrong_type
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images


class BytesKind(ObjectKind):
    name = "bytes"
    reads_inside = True

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        return Field((), bytes) if all_of_type(name, rows, numbers, BYTES_LIKE) else None

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        return Packed(column.values, column.shapes) if is_raw(column) else super().pack(name, field, column, numbers)

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        if not isinstance(value, BYTES_LIKE):
            raise wrong_type(name, field, value, row)
        return bytes(value)

    checked = encode

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        return object_array(bytes_of_rows(stored))

    def read_inside(self, read: Callable[[tuple[Any, ...]], Values], key: tuple[Any, ...]) -> Any:
        item = text_key(key)
        part = read(key)[item]
        return part.tobytes() if isinstance(item, slice) else int(part)

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        return "bytes", lengths_of(column)

    def may_be_pictured(self, field: Field) -> bool:
        return not field.shape

    def picture(self, field: Field, data: bytes, side: int) -> Values:
        """The bytes may be those of an image file."""
        return images.decode(data, 3, (side, side))
