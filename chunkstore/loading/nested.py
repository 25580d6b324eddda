"""Lists and dicts, which are made from their stored bytes only as each batch is handed out.

Parsing holds the GIL, so the threads would gain nothing by it. Objects that waited in their queue would also take
several times the memory, and be gone through by the garbage collector.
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
    except CorruptionError:  # whose number is only the row's place in the batch
        raise CorruptionError(
            f"A row of {name!r} cannot be decoded. Iterate over ds[{name!r}] to find it, and replace it."
        ) from None
