"""Python values as an Arrow array. pyarrow alone would drop unknown keys, fractions and zones without a word."""

import datetime
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrow.buffers import pa
from chunkstore.arrow.types import arrow_type


def from_python_values(values: Sequence[Any], description: Any) -> Any:
    """An array that reads back as `values`, but for the rounding of floats. A ValueError if there is none."""
    try:
        array = pa.array(values, arrow_type(description))
        kept = array.to_pylist()
    except (pa.ArrowException, TypeError, OverflowError, AttributeError) as error:
        raise ValueError(str(error)) from None
    for given, back in zip(values, kept, strict=True):
        if not _same(given, back):
            raise ValueError(f"it would become {back!r:.80}")
    return array


def _same(given: Any, kept: Any) -> bool:
    if given is None or kept is None:
        return given is kept
    if isinstance(kept, dict):
        has_room = isinstance(given, Mapping) and given.keys() <= kept.keys()
        return has_room and all(_same(given.get(name), member) for name, member in kept.items())
    if isinstance(kept, list | tuple):
        items = list(given.items()) if isinstance(given, Mapping) else given
        is_list = isinstance(items, list | tuple | np.ndarray) and len(items) == len(kept)
        return is_list and all(map(_same, items, kept))
    if isinstance(kept, float):
        return isinstance(given, numbers.Real) and (math.isinf(given), given == 0) == (math.isinf(kept), kept == 0)
    if isinstance(kept, datetime.datetime) and isinstance(given, datetime.datetime) and given.tzinfo and kept.tzinfo:
        return not given.astimezone(datetime.UTC) - kept  # == is false across zones in the hour that repeats
    return bool(given == kept)
