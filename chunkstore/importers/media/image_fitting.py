"""From a column of encoded images to the Field that the user asked for."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.kinds.field import Field
from chunkstore.kinds.media.image_rows import FittedImage, ImageFit, file_as_row, name_losses


def fitted_images(name: str, field: Field, exact: bool, recode: bool, files: Sequence[bytes]) -> list[Any]:
    """No bytes at all are a row that was never written. With `recode`, an image Field's own codec is used."""
    channels = [1] if field.shape[2:] == (None,) else field.least_shape[2:]
    blank = np.zeros((*field.least_shape[:2], *channels), field.dtype)
    if not exact and not recode:  # the writer does the rest, and its errors name the row
        return [data or blank for data in files]
    try:
        return [file_as_row(data, field, name, exact, recode) if data else blank for data in files]
    except ValueError as error:
        raise ValueError(f"Cannot store an image of {name!r}: {error}.") from None


def untouched_images(name: str, field: Field, files: Sequence[bytes]) -> list[Any]:
    """The same files, with a warning for what their Field does not read."""
    for data in (data for data in files if data and not isinstance(data, FittedImage)):
        with suppress(ValueError):  # the writer refuses it, by its row
            name_losses(ImageFit.of(data, field), name, is_whole=True)
    blank = np.zeros(field.least_shape, field.dtype)
    return [data if isinstance(data, FittedImage) else FittedImage(data) or blank for data in files]


def are_files(items: Sequence[bytes]) -> bool:
    """Whether bytes that are bound for an array of several axes are image files, rather than JSON lists."""
    return any(item and not item[:64].lstrip().startswith(b"[") for item in items)
