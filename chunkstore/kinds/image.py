"""The kind "image": pixels, stored as a JPEG or PNG file. `images.py` has the codecs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.errors import CorruptionError
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import BYTES_LIKE, MediaKind, is_raw, listed, packed_bytes
from chunkstore.kinds.field import Field
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_rows import CheckedImage as CheckedImage
from chunkstore.kinds.media.image_rows import FittedImage, file_as_row
from chunkstore.kinds.numbers import checked_row, fits, wrong_shape
from chunkstore.support.threads import run_all, usable_cores


class ImageKind(MediaKind):
    name = "image"

    def check(self, field: Field) -> None:
        if field.sparse:
            raise ValueError(f"A sparse component needs a fixed shape, such as (1000,), not {field.shape} or an image.")
        channels = (1, 3) if field.compress == "jpeg" else (1, 3, 4)
        has_pixels = len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in (*channels, None))
        if field.dtype != np.uint8 or not has_pixels:
            raise ValueError(
                f"A {field.compress} component holds uint8 of shape (height, width, channels), with channels in "
                f'{channels}, not {field.dtype} of shape {field.shape}. Try Field((None, None, 3), "uint8", ...).'
            )

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        blank = np.zeros(field.least_shape, np.uint8)
        items = [FittedImage(row.tobytes()) or blank for row in column] if is_raw(column) else listed(column)
        tasks = [partial(self.encode, name, field, item, row) for item, row in zip(items, numbers, strict=True)]
        is_slow = len(items) > 8 and not isinstance(items[0], BYTES_LIKE)
        return packed_bytes(run_all(tasks, usable_cores() if is_slow else 1))

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        if isinstance(value, CheckedImage) and field.shape[:2] == (None, None):
            return value
        data = value if isinstance(value, BYTES_LIKE) else checked_row(name, field, value, row)
        try:
            if isinstance(data, BYTES_LIKE) and not isinstance(data, FittedImage):
                data = file_as_row(bytes(data), field, name)
            if not isinstance(data, bytes):
                pixels = data.reshape(*data.shape[:2], math.prod(data.shape[2:]))
                return images.encode(pixels, field.compress, field.compresslevel) if data.size else b""
            shape = (*images.check_encoded(data), *field.shape[2:])
        except ValueError as error:
            raise ValueError(f"Cannot store row {row} of {name!r}: {error}.") from None
        if not fits(field, shape):
            raise wrong_shape(name, field, shape, row)
        return data

    def decode_row(self, name: str, field: Field, data: bytes, row: int) -> Values:
        return decode_row(name, field, data, row)

    def may_be_pictured(self, field: Field) -> bool:
        return True

    def picture(self, field: Field, data: bytes, side: int) -> Values:
        return images.decode(data, 3, (side, side))


def decode_row(name: str, field: Field, data: bytes, row: int, least: tuple[int, int] = (0, 0)) -> Values:
    """One row of an image component. With `least`, it may come out smaller, down to that height and width."""
    if not data:
        return np.zeros(field.least_shape, np.uint8)
    try:
        image = images.decode(data, field.shape[2] if len(field.shape) == 3 else 1, least)
    except ValueError as error:
        raise undecodable(name, row, error) from None
    return image if len(field.shape) == 3 else image[..., 0]


def undecodable(name: str, row: int, cause: ValueError) -> CorruptionError:
    return CorruptionError(f"Row {row} of {name!r} cannot be decoded: {cause}. Replace that row.")
