"""Reading a CSV file in whole lines, without holding more than the limit on a row's length."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from chunkstore.importers.limits import Limits
from chunkstore.importers.textual.text import count_lines
from chunkstore.support.threads import Lock

_PIECE = 1 << 16
_TO_CLOSING_QUOTE = re.compile(rb'(?:[^"]++|"")*+"[^\r\n]*+(?:\r\n?|\n)?')
_cell_limit = Lock()


class Utf8Lines:
    """Splits the bytes from a `read(size)` function into lines of UTF-8. Lines end in LF, CR or both."""

    def __init__(self, read: Callable[[int], bytes], url: str, limits: Limits) -> None:
        self._read, self._url, self._limits = read, url, limits
        self._held = b""
        #: How many lines have been handed out.
        self.count = 0

    def line(self) -> bytes:
        return self.block(0)

    def block(self, size: int) -> bytes:
        """About `size` bytes, and on to the end of a line. Empty at the end of the file."""
        size = min(size, self._limits.max_record_bytes)
        pieces, self._held = [self._held[:size]], self._held[size:]
        if not self._held and len(pieces[0]) < size:
            pieces.append(self._read(size - len(pieces[0])))
        whole = len(pieces)
        length = len(pieces[-1]) - 1 - max(end := pieces[-1].rfind(b"\n"), pieces[-1].rfind(b"\r", end + 1))
        while piece := self._to_line_end():
            pieces.append(piece)
            if (length := length + len(piece.rstrip(b"\r\n"))) > self._limits.max_record_bytes:
                line = self.count + count_lines(b"".join(pieces[:whole])) + 1
                self._limits.check_record(length, f"Line {line} of {self._url}", "Check its line ends")
            if piece.endswith((b"\n", b"\r")):
                break
        block = b"".join(pieces)
        self.count += count_lines(block)
        return block

    def to_closing_quote(self, length: int, line: int) -> bytes:
        """From within a quoted cell, to the end of the line in which it closes. Its row has `length` so far."""
        pieces = []
        while piece := self.block(_PIECE):
            if found := b'"' in piece and _TO_CLOSING_QUOTE.match(piece):
                piece, unused = found[0], piece[found.end() :]
                self._held, self.count = unused + self._held, self.count - count_lines(unused)
            pieces.append(piece)
            length += len(piece)
            self._limits.check_record(length, f"The row at line {line} of {self._url}", "Check that its quotes close")
            if found:
                break
        return b"".join(pieces)

    def _to_line_end(self) -> bytes:
        """The next bytes, to the end of their line if that is near."""
        held = self._held or self._read(_PIECE)
        stop = held.find(b"\n") + 1 or len(held)
        if at := held.find(b"\r", 0, stop) + 1:
            held += self._read(_PIECE) if at == len(held) else b""
            stop = at + held.startswith(b"\n", at)
        self._held = held[stop:]
        return held[:stop]


@contextmanager
def cells_of_any_length() -> Iterator[None]:
    """Lift the csv module's process-wide limit on cells. `Utf8Lines` applies our own limit to rows."""
    with _cell_limit:
        usual = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(usual)
