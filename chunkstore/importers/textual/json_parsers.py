"""Two fast parsers for a block of whole JSON objects. Each gives None where Python's might give anything else."""

from typing import Any

import msgspec
import numpy as np

from chunkstore.importers.tabular.arrow_arrays import pa, pc
from chunkstore.importers.textual.json_nesting import Nesting
from chunkstore.support.extras import require

arrow_json = require("pyarrow.json", "tables")

#: Floats that msgspec writes otherwise than Python, such as 0.00001 for 1e-05.
_ODD_FLOAT = r"[:,\[]-?(?:[\d.]+e|0\.0000)"


class PlainRecords(list[dict[str, Any]]):
    """Marks records whose values `plain_json` can write."""


def plain_json(value: Any) -> bytes:
    """The text that `to_json` gives, several times faster."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


def holds(data: bytes, pattern: str) -> bool:
    """Whether `data` has a match. Arrow's matcher is several times faster than Python's, and never backtracks."""
    return bool(pc.match_substring_regex(pa.scalar(data), pattern).as_py())


def by_msgspec(data: bytes, deepest: int) -> list[dict[str, Any]] | None:
    if not data.startswith(b"{") or Nesting().add(b"[").add(data).deepest - 1 > deepest:
        return None
    try:
        records = msgspec.json.Decoder(dict).decode_lines(data)
        again = msgspec.json.encode(records)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None
    if _colons(again) != _colons(data) or b"\\u003a" in data or b"\\u003A" in data:  # a key may be there twice
        return None
    return records if holds(again, _ODD_FLOAT) else PlainRecords(records)


def _colons(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(":")))


def by_arrow(data: bytes, schema: Any) -> Any:
    """None unless all of `data` is objects that fit `schema`."""
    if schema is None or not data.startswith(b"{"):
        return None
    try:
        table = arrow_json.read_json(
            pa.py_buffer(data),
            arrow_json.ReadOptions(block_size=1 << 20),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        (batch,) = table.combine_chunks().to_batches()
        batch.validate(full=True)
    except pa.ArrowException:
        return None
    return None if any(map(_may_have_rounded, batch.columns)) else batch


def _may_have_rounded(array: Any) -> bool:
    """Whether some float is so large that it may have been a whole number which float64 does not hold."""
    if pa.types.is_struct(array.type):
        return any(map(_may_have_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_have_rounded(array.flatten())
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= 2**53
