"""Avro's logical types, also where a value is beyond Python's type for it, such as a time after the year 9999.

They are registered with fastavro under names of their own, so other users of it in the process see no change.
"""

import decimal
import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.support.extras import require

DURATION_PARTS = ("months", "days", "milliseconds")

_PARTS = "chunkstore-duration-parts"
_DAY_MS = 86_400_000


def _duration(data: bytes) -> Any:
    months, days, milliseconds = struct.unpack("<III", data)
    return np.timedelta64((30 * months + days) * _DAY_MS + milliseconds, "ms")


#: What stands for a value that fastavro cannot convert.
_BEYOND: dict[str, Callable[[Any], Any]] = {
    "int-date": lambda days: np.datetime64(days, "D"),
    "long-timestamp-millis": lambda count: np.datetime64(count, "ms"),
    "long-timestamp-micros": lambda count: np.datetime64(count, "us"),
    "long-local-timestamp-millis": lambda count: np.datetime64(count, "ms"),
    "long-local-timestamp-micros": lambda count: np.datetime64(count, "us"),
    "int-time-millis": lambda count: np.timedelta64(count, "ms"),
    "long-time-micros": lambda count: np.timedelta64(count, "us"),
    "fixed-duration": _duration,
    "string-uuid": str,
}


def own_name(logical_type: str) -> str:
    """The name under which fastavro reads a logical type with this module's readers."""
    return _registered().get(logical_type, logical_type)


def exact_name(logical_type: str) -> str | None:
    """As `own_name`, but so that a UUID stays the text that it is, and a duration is a dict of its parts."""
    return {"uuid": None, "duration": _PARTS}.get(logical_type, own_name(logical_type))


@functools.cache
def _registered() -> dict[str, str]:
    readers, names = require("fastavro", "avro").read.LOGICAL_READERS, {}
    own = {key: functools.partial(_read, readers, key) for key in _BEYOND}
    for key, reader in (own | {"bytes-decimal": _decimal, "fixed-decimal": _decimal}).items():
        base, _, name = key.partition("-")
        names[name] = f"chunkstore-{name}"
        readers[f"{base}-{names[name]}"] = reader
    readers[f"fixed-{_PARTS}"] = lambda data, *_: dict(zip(DURATION_PARTS, struct.unpack("<III", data), strict=True))
    return names


def _read(readers: dict[str, Any], key: str, data: Any, writer_schema: Any, reader_schema: Any) -> Any:
    try:
        if "-time-" not in key or data >= 0:  # fastavro would wrap a time of day before midnight
            return readers[key](data, writer_schema, reader_schema)
    except (OverflowError, ValueError):
        pass
    return _BEYOND[key](data)


def _decimal(data: bytes, writer_schema: Any, reader_schema: Any) -> decimal.Decimal:
    """fastavro rounds a value that has more digits than its schema declares."""
    return decimal.Decimal(f"{int.from_bytes(data, signed=True)}E-{writer_schema.get('scale', 0)}")
