"""Parsing JSON components as each batch is handed out, and not in the reading threads.

Parsing holds the GIL, so threads would gain nothing. Parsed objects waiting in a queue would also take several times
the memory, and slow the garbage collector.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from chunkstore.columns.ragged import Ragged
from chunkstore.errors import CorruptionError
from chunkstore.kinds.encoded import EncodedKind
from chunkstore.kinds.field import Field
from chunkstore.tables.source import Source


def nested_decoders(source: Source) -> dict[str, Callable[[Ragged], Any]]:
    """For each component to read as `encoded`, the function that makes its column."""
    return {
        name: partial(_decoded, name, field, field.handler)
        for name, field in source.fields.items()
        if field.dtype == object and isinstance(field.handler, EncodedKind)
        if not field.shape and not source.computes([name])
    }


def _decoded(name: str, field: Field, handler: EncodedKind, stored: Ragged) -> Any:
    try:
        return handler.decode(name, field, stored, np.arange(len(stored)), None)
    except CorruptionError:  # its row number would be only a position in the batch
        raise CorruptionError(
            f"A row of {name!r} cannot be decoded. Iterate over ds[{name!r}] to find it, and replace it."
        ) from None
