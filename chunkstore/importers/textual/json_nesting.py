"""How deep JSON text goes and where a value ends, found without building the value."""

import numpy as np

_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b'"[{]}', b"\0\1\1\xff\xff")


class Nesting:
    """Follows the text of one list or object, which may come in pieces."""

    def __init__(self) -> None:
        self.size = self.deepest = self._depth = 0
        self.has_ended = self._in_string = self._in_escape = False

    def add(self, text: str | bytes) -> "Nesting":
        data = text.encode() if isinstance(text, str) else text
        self.size += len(data)
        if self._in_escape or b"\\" in data:
            data = self._without_escapes(b"\\" * self._in_escape + data)
        if self._in_string and b'"' not in data:
            return self
        steps = np.frombuffer(data.translate(_STEPS, _OTHER_BYTES), np.int8)
        if not len(steps):
            return self
        inside = np.logical_xor.accumulate(steps == 0) ^ self._in_string
        self._in_string = bool(inside[-1])
        brackets = (steps * ~inside).tobytes().translate(None, b"\0")
        if not brackets:
            return self
        depths = np.cumsum(np.frombuffer(brackets, np.int8), dtype=np.int32) + self._depth
        self._depth = int(depths[-1])
        if depths.min() <= 0:
            self.has_ended, depths = True, depths[: np.argmax(depths <= 0)]
        self.deepest = max(self.deepest, int(depths.max(initial=0)))
        return self

    def _without_escapes(self, data: bytes) -> bytes:
        """With a zero for each byte that follows a backslash."""
        escapes = np.frombuffer(data, np.uint8) == ord("\\")
        if (escapes[1:] & escapes[:-1]).any():
            data = data.replace(b"\\\\", b"\0\0")
            escapes = np.frombuffer(data, np.uint8) == ord("\\")
        self._in_escape = bool(escapes[-1])
        return data[:1] + bytes(np.frombuffer(data, np.uint8)[1:] * ~escapes[:-1])
