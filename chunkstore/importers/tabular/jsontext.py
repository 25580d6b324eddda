"""JSON text for values that no array can hold."""

import base64
import datetime
import decimal
import json
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.importers.base import listed


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names} if not value.ndim else list(value)  # type: ignore[index, arg-type]
        if value.dtype.char not in "gG":  # these have no Python type, and would come back here
            return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta):
        return str(value)
    raise TypeError(f"JSON cannot hold {type(value).__name__}")


#: Bytes become base64; dates, decimals and UUIDs, text; a complex number, a pair. Any other type is a TypeError.
to_json = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def json_note(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [
        f"No array can hold the values of {listed(names, len(names))} (maps, lists of text, deep nesting or mixed "
        "types), so each row is stored as JSON text. Read one with json.loads, or pass exact=True (--exact) "
        "for nested values."
    ]
