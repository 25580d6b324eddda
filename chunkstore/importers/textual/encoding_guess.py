"""The guess at the encoding of CSV and JSON Lines files. Other readers take UTF-8, or an encoding that is named.

Its results are documented, so it cannot give way to a general detector: charset-normalizer gives other results
for some of the same files.
"""

import codecs
import re
from collections.abc import Iterator

from chunkstore.errors import FormatError
from chunkstore.importers.files import File

# The mark of UTF-32 begins with that of UTF-16, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def marked_encoding(head: bytes) -> str | None:
    """By a byte-order mark, or by the zero in every other byte of Western text in UTF-16."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4 and min(even, odd) <= len(head) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def unmarked_encoding(file: File, pieces: Iterator[bytes]) -> str:
    """UTF-8, or else Windows-1252. Text that would be garbled as that is refused."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    failure, has_utf8, has_unassigned = None, False, False
    for piece in pieces:
        if piece.isascii():
            continue
        try:
            decoder.decode(piece)
            has_utf8 = True
        except UnicodeDecodeError as error:
            decoder.reset()
            failure = failure or error
            # Western text has an accent here and there; other scripts have little else.
            runs = re.findall(rb"[\x80-\xff]+", piece)
            if sum(len(run) >= 3 for run in runs) > len(runs) / 4:
                raise undecodable(file, "it is neither UTF-8 nor Western text", error.object, error.start) from None
            has_utf8 |= sum(len(run) > 1 and bool(run.decode(errors="ignore")) for run in runs) > len(runs) / 4
            has_unassigned |= bool(re.search(rb"[\x81\x8d\x8f\x90\x9d]", piece))
    if failure and has_utf8:
        raise undecodable(file, "it mixes UTF-8 with another encoding", failure.object, failure.start)
    return "utf-8" if not failure else "latin-1" if has_unassigned else "cp1252"


def undecodable(file: File, cause: str, data: bytes, at: int) -> FormatError:
    return FormatError(
        f"Cannot read {file.url}: {cause}, as at {data[max(at - 20, 0) : at + 10]!r}. "
        "Save it as UTF-8, or pass its encoding, such as 'cp1251' or 'shift_jis'."
    )
