"""Text files, however they are compressed and encoded."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.importers.base import WrongGuessError
from chunkstore.importers.compressed import decompressed
from chunkstore.importers.files import File
from chunkstore.importers.textual.encoding_guess import marked_encoding, undecodable, unmarked_encoding

_PIECE = 1 << 20


@dataclass(frozen=True)
class TextFile:
    file: File
    encoding: str
    #: Whether `encoding` was guessed from just the start of the file.
    guessed: bool

    @classmethod
    def examine(cls, file: File, encoding: str | None, thorough: bool, notes: list[str]) -> "TextFile":
        """Choose the encoding: the one given, or the one marked, or UTF-8, or else Windows-1252 with a warning."""
        if encoding is not None:
            try:
                "".encode(encoding)
            except (LookupError, TypeError):
                raise ValueError(f"{encoding!r} is not an encoding. Try one such as 'utf-8' or 'cp1251'.") from None
            return cls(file, encoding, guessed=False)
        with _decompressed(file) as stream:
            head = stream.read(4096)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise FormatError(f"{file.url} is a workbook or an archive, not text. Save it as CSV, or unpack it.")
        if encoding := marked_encoding(head):
            return cls(file, encoding, guessed=False)
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head) / 20:
            raise FormatError(f"{file.url} is not a text file. Check the file, or name its format.")
        with _decompressed(file) as stream:
            pieces = iter(lambda: stream.read(_PIECE) + stream.readline(_PIECE), b"")
            encoding = unmarked_encoding(file, pieces if thorough else iter([next(pieces, b"")]))
        if encoding != "utf-8":
            notes.append(f"{file.url} is not UTF-8, so it is read as {encoding}. If letters look wrong, pass encoding.")
        return cls(file, encoding, guessed=not thorough)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Line ends stay as they are, and a byte-order mark is left out."""
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        with (
            self._decoding(),
            _decompressed(self.file) as stream,
            io.TextIOWrapper(stream, encoding, newline="") as text,
        ):
            yield text

    @contextmanager
    def open_as_utf8(self) -> Iterator[Callable[[int], bytes]]:
        """Yield a `read(size)` function that gives UTF-8. A file that is UTF-8 already is validated and not decoded."""
        if codecs.lookup(self.encoding).name != "utf-8":
            with self.open() as text:
                yield lambda size: text.read(size).encode()
            return
        decoder = codecs.getincrementaldecoder("utf-8")()

        def read(size: int) -> bytes:
            data: bytes = stream.read(size)
            if not data.isascii() or decoder.getstate()[0]:
                decoder.decode(data, final=not data)
            return data

        with self._decoding(), _decompressed(self.file) as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield read

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            if self.guessed:
                raise WrongGuessError(self.file.url) from error
            raise undecodable(self.file, f"it is not {self.encoding}", error.object, error.start) from error
        except UnicodeError as error:  # UTF-16 or UTF-32 with no byte-order mark
            raise FormatError(f"Cannot read {self.file.url} as {self.encoding}: {error}. Check encoding.") from error


def _decompressed(file: File) -> AbstractContextManager[Any]:
    return decompressed(file, "compressed text")


def count_lines(text: str | bytes) -> int:
    """How many line ends the text has, of any of the three kinds. NumPy counts many times faster than `str`."""
    data = text.encode() if isinstance(text, str) else text
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in data:
        returns = codes == ord("\r")
        ends[1:] &= ~returns[:-1]
        ends |= returns
    return int(np.count_nonzero(ends))
