"""Checks of the numbers and flags that users pass as options."""

import operator
import re
from typing import Any

import numpy as np

from chunkstore.support.warn import warn

_LEAST_BARE_BUFFER = 1 << 20
_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    _UNITS |= {f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power}


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, refusing text such as "no", which would count as true."""
    if not np.isscalar(value) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, refusing bools, floats and anything below `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def byte_size(name: str, value: int | str) -> int:
    """Return a positive size in bytes, from a number or from text such as "256MiB" or "1.5 GB"."""
    if not isinstance(value, str):
        return whole_number(name, value, 1)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    size = int(float(match[1]) * _UNITS.get(match[2], 0)) if match else 0
    if size < 1:
        raise ValueError(f'{name} must be a positive number of bytes, or text such as "256MiB", not {value!r}.')
    return size


def buffer_bytes(value: int | str) -> int:
    """The size of a user's `buffer`. A small one with no unit warns, since tf.data's shuffle buffer counts rows."""
    size = byte_size("buffer", value)
    if size < _LEAST_BARE_BUFFER and not (isinstance(value, str) and "b" in value.lower()):
        warn(
            f"buffer={size} counts bytes, not rows, so it holds very few rows. Leave it out, or give a size such as "
            f'"256MiB". If so few bytes are meant, write "{size}B".'
        )
    return size
