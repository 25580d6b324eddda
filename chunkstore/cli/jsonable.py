"""Stored values as strict JSON."""

import base64
import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.api.summary.text import TooLarge
from chunkstore.arrays.dtypes import dtype_name
from chunkstore.columns.nulls import each_row
from chunkstore.columns.sparse import Sparse

_MOST_VALUES = 10_000


def jsonable(value: Any) -> Any:
    """NaN and NaT become null, bytes base64, and an array of more than 10,000 values its shape and type.

    Other things that JSON lacks, such as decimals, become their text.
    """
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, Sparse):
        return jsonable({"shape": value.shape, "indices": value.indices, "values": value.values})
    if isinstance(value, TooLarge) or (isinstance(value, np.ndarray) and value.size > _MOST_VALUES):
        return {"shape": list(value.shape), "dtype": dtype_name(value.dtype)}
    if isinstance(value, np.ndarray):
        return jsonable(list(each_row(value)) if value.ndim else value[()])
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, complex | np.complexfloating):
        return jsonable([value.real, value.imag])
    if isinstance(value, float | np.floating):
        number = float(value)
        return number if math.isfinite(number) else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(number)
    if isinstance(value, np.generic):
        return jsonable(value.item())
    return value if value is None or isinstance(value, str | int) else str(value)
