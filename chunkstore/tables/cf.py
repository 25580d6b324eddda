"""The attributes by which the CF conventions of climate data say what stored numbers stand for."""

import base64
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import DType, Values

FILL = "_FillValue"
#: The attributes that turn stored numbers into values.
PACKING = ("scale_factor", "add_offset", FILL, "missing_value", "_Unsigned")
#: All that must agree for numbers to be joined.
MEANING = (*PACKING, "calendar", "units")

_BASE64_DOUBLE = re.compile(r"[A-Za-z0-9+/]{11}=")
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")


def fill_attribute(value: Any, dtype: DType) -> Any:
    """A `_FillValue` as xarray keeps it in Zarr v3, where that of floats is a double in base64."""
    return base64.b64encode(struct.pack("<d", value)).decode() if dtype.kind == "f" else int(value)


def numbers_in(value: Any) -> list[Any]:
    """An attribute's numbers, however they were written: alone, in a list, as text such as "NaN", or in base64."""
    if isinstance(value, list):
        return [number for item in value for number in numbers_in(item)]
    if isinstance(value, str) and _BASE64_DOUBLE.fullmatch(value):
        return list(struct.unpack("<d", base64.b64decode(value)))
    with suppress(ValueError):
        return [float(value)] if isinstance(value, str) else [value] if isinstance(value, int | float) else []
    return []


def counts_time(attrs: Mapping[str, Any]) -> bool:
    """Whether the numbers are times, as in "days since 2000-01-01"."""
    return isinstance(units := attrs.get("units"), str) and " since " in units


def is_raw(attrs: Mapping[str, Any]) -> bool:
    """Whether the numbers are still in the form of a file that follows the conventions."""
    return counts_time(attrs) or any(key in attrs for key in PACKING)


def first_conflict(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """An attribute by which one number would stand for different values. Units that only one has are no conflict."""
    a, b = _meaning(ours), _meaning(theirs)
    if a["units"] is None or b["units"] is None:
        a["units"] = b["units"]
    differing = next((key for key in a if a[key] != b[key]), None)
    if differing == FILL and numbers_in(ours.get(FILL)) == numbers_in(theirs.get(FILL)):
        return "missing_value"
    return differing


def shown(attrs: Mapping[str, Any], key: str) -> str:
    """An attribute for a message."""
    if key not in attrs:
        return "not set"
    numbers = numbers_in(attrs[key]) if key in PACKING else []
    return f"{numbers[0] if len(numbers) == 1 else attrs[key]!r:.200}"


def beyond_numpy(name: str, coding: Mapping[str, Any]) -> str:
    """For a message about times that xarray decodes to objects."""
    calendar = str(coding.get("calendar", _GREGORIAN[0]))
    if calendar.lower() in _GREGORIAN:
        return f"{name!r} has times of the calendar {calendar!r} that xarray does not give as NumPy's datetime64"
    return f"{name!r} has times of the calendar {calendar!r}, which NumPy cannot hold"


def beyond_packing(values: Values, coding: Mapping[str, Any]) -> Any:
    """The least or the greatest value, if the integers of that encoding have no number for it. Otherwise None."""
    stored: Any = coding.get("dtype")
    is_packed = isinstance(stored, np.dtype) and stored.kind in "iu" and stored != values.dtype
    if not (is_packed and values.dtype.kind in "iuf" and values.size):
        return None
    kind = {"true": "u", "false": "i"}.get(str(coding.get("_Unsigned")).lower(), stored.kind)
    packed = np.dtype(f"{kind}{stored.itemsize}")
    marks = [mark for key in (FILL, "missing_value") if key in coding for mark in np.ravel(coding[key]).tolist()]
    # With `_Unsigned`, a mark of -1 stands for the greatest number.
    marks += [mark % 256**stored.itemsize for mark in marks if isinstance(mark, int) and kind != stored.kind]
    for value in np.fmin.reduce(values, axis=None).item(), np.fmax.reduce(values, axis=None).item():
        with np.errstate(all="ignore"):
            number = np.rint((np.float64(value) - coding.get("add_offset", 0)) / coding.get("scale_factor", 1))
        if number < np.iinfo(packed).min or number > np.iinfo(packed).max or number in marks:
            return value
    return None


def _meaning(attrs: Mapping[str, Any]) -> Document:
    marks = numbers_in([attrs.get(FILL), attrs.get("missing_value")])
    calendar = str(attrs.get("calendar", _GREGORIAN[0])).lower()
    return {
        "scale_factor": numbers_in(attrs.get("scale_factor", 1)),
        "add_offset": numbers_in(attrs.get("add_offset", 0)),
        "_Unsigned": str(attrs.get("_Unsigned", "false")).lower(),
        FILL: {mark for mark in marks if not np.isnan(float(mark))},  # NaN is missing with or without a mark
        "calendar": calendar not in _GREGORIAN and calendar,
        "units": attrs.get("units"),
    }
