"""A walk over the bytes of Avro records, for schemas that put no bound on what a few bytes decode to.

fastavro recurses in C, so a record that holds itself deeply enough would end the process. And items that take no bytes
can be counted in billions.
"""

from contextlib import suppress

from chunkstore.importers.limits import Limits
from chunkstore.importers.recordio.avro_schemas import AvroType

_WIDTHS = {"boolean": 1, "float": 4, "double": 8}
_BYTES_IN_MEMORY = 8
_KEY = AvroType("string")


def check_bounds(root: AvroType, count: int, data: bytes, limits: Limits, what: str) -> None:
    """Refuse records that nest or expand past the limits. Damaged bytes end the walk, and the decoder reports them."""
    if root.is_unbounded or root.takes_no_bytes:
        with suppress(IndexError):
            _Walk(data, limits, what).over(root, count)


class _Walk:
    def __init__(self, data: bytes, limits: Limits, what: str) -> None:
        self._data, self._limits, self._what = data, limits, what
        self._at = self._empty_values = 0

    def over(self, root: AvroType, count: int) -> None:
        waiting = [(root, 0, count)] if count else []
        while waiting and self._at <= len(self._data):
            kind, above, times = waiting.pop()
            if kind.takes_no_bytes:
                self._empty_values += times * kind.size
                self._limits.check_record(self._empty_values * _BYTES_IN_MEMORY, f"{self._what}, once decoded,")
                continue
            if times > 1:
                waiting.append((kind, above, times - 1))
            if kind.base in ("record", "array", "map"):
                self._limits.check_depth(above + 1, self._what)
            waiting += self._step(kind, above)

    def _step(self, kind: AvroType, above: int) -> list[tuple[AvroType, int, int]]:
        """Skip one value's own bytes. Return the values inside it, last first, with their depths and counts."""
        match kind.base:
            case "record" | "entry" | "recursion":
                return [(part, above + (kind.base == "record"), 1) for part in reversed(kind.parts)]
            case "union":
                return [(kind.parts[self._long()], above, 1)]
            case "array" | "map":
                if (count := self._long()) < 0:
                    self._long()  # the size of these items
                item = kind.parts[0] if kind.base == "array" else AvroType("entry", parts=[_KEY, *kind.parts])
                return [(kind, above, 1), (item, above + 1, abs(count))] if count else []
            case "string" | "bytes":
                size = abs(self._long())
                self._at += size
            case "int" | "long" | "enum":
                self._long()
            case _:
                self._at += _WIDTHS.get(kind.base) or kind.schema["size"]
        return []

    def _long(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._data[self._at]
            self._at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return (number >> 1) ^ -(number & 1)
