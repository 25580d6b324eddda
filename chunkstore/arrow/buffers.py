"""Arrow arrays taken apart into NumPy arrays, and put together from them, with no loop over rows."""

import math
from typing import Any

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.support.extras import require

pa = require("pyarrow", "tables")
pc = require("pyarrow.compute", "tables")


def number_dtype(kind: Any) -> DType | None:
    """The NumPy type of an Arrow one that has a fixed width."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"datetime64[{kind.unit}]")
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return np.dtype(f"timedelta64[{kind.unit}]")
    name = {"bool": "bool", "null": "float64", "date32[day]": "M8[D]", "date64[ms]": "M8[ms]"}.get(str(kind))
    return np.dtype(name) if name else None


def validity(array: Any) -> Values:
    return flat_values(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def flat_values(array: Any) -> Values:
    dtype = number_dtype(array.type)
    assert dtype is not None
    if pa.types.is_null(array.type) or not len(array):
        return np.zeros(len(array), dtype)
    data, stop = array.buffers()[1], array.offset + len(array)
    if dtype.kind == "b":
        bits = np.frombuffer(data, np.uint8, math.ceil(stop / 8))
        return np.unpackbits(bits, bitorder="little")[array.offset : stop].view(bool)
    stored = dtype if array.type.bit_width == 8 * dtype.itemsize else np.dtype(np.int32)  # days and times of day
    return np.frombuffer(data, stored, stop)[array.offset :].astype(dtype, copy=False)


def raw_rows(array: Any) -> Ragged:
    """The bytes of each text or binary value."""
    _, offsets, data = array.buffers()
    width = np.int64 if array.type in (pa.large_string(), pa.large_binary()) else np.int32
    bounds = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
    return Ragged(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], shapes=np.diff(bounds)[:, None])


def from_raw_rows(kind: Any, rows: Ragged, valid: Values | None = None) -> Any:
    """Rows of bytes as a large_string or large_binary array, which shares their memory."""
    parts = [pa.py_buffer(np.ascontiguousarray(part)) for part in (rows.offsets, rows.values)]
    return pa.Array.from_buffers(kind, len(rows), [bitmap(valid), *parts])


def bitmap(valid: Values | None) -> Any:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


def is_list_like(kind: Any) -> bool:
    """Any list, or a map, which is a list of records."""
    is_view = isinstance(kind, pa.ListViewType | pa.LargeListViewType)
    return is_view or isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def list_parts(array: Any) -> tuple[Ints, Any]:
    """The length of each list, and their items end to end. A null list has none."""
    if pa.types.is_map(array.type):
        as_list, own = pa.list_(array.type.field(0)), array.buffers()[:2]
        array = pa.Array.from_buffers(as_list, len(array), own, offset=array.offset, children=[array.values])
    return flat_values(pc.list_value_length(array)).astype(np.int64) * validity(array), array.flatten()


def lists_of(kind: Any, lengths: Ints, items: Any, valid: Values | None = None) -> Any:
    """The reverse of `list_parts`, for lists that vary in length."""
    is_large = isinstance(kind, pa.LargeListType | pa.LargeListViewType)
    offsets = pa.array(offsets_of(lengths)).cast(pa.int64() if is_large else pa.int32())
    parts = [offsets.buffers()[1]]
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        parts.append(pa.array(lengths).cast(offsets.type).buffers()[1])
    return pa.Array.from_buffers(kind, len(lengths), [bitmap(valid), *parts], children=[items])


def parent_of(kind: Any, rows: int, children: list[Any], valid: Values | None = None) -> Any:
    """Records, or lists of a fixed size. The children have items under null rows too."""
    return pa.Array.from_buffers(kind, rows, [bitmap(valid)], children=children)


def run_numbers(array: Any) -> Any:
    """For each row of a run-end encoded array, its place in `array.values`."""
    rows = np.arange(array.offset, array.offset + len(array))
    return pa.array(flat_values(array.run_ends).searchsorted(rows, "right"))


def counts_of(times: Any) -> Any:
    """Dates, times or durations as the integers that they are stored as."""
    return times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())


def is_time(kind: Any) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
