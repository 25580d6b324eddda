"""Parsing the objects of a JSON file, wherever its lines end.

Arrow parses blocks that fit the types found so far, and msgspec those with new or nested values. The rest go to
Python's parser, which takes any value and can name the line.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TextIO

from chunkstore.errors import FormatError
from chunkstore.importers.base import Request
from chunkstore.importers.textual import floats, json_parsers
from chunkstore.importers.textual.json_nesting import Nesting
from chunkstore.importers.textual.text import TextFile, count_lines

JsonObject = dict[str, Any]

_BLOCK = 1 << 20
_PEEK = 1 << 12
_BLOCKS_FOR_ARROW = 4
#: What may stand between records: space, commas, the marks of joined files, comment lines and code fences.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1e]+|(?://|#|```)[^\r\n]*[\r\n]|```\Z)*")
#: Numbers that float64 may change, and what Arrow reads otherwise than Python: -0, and null for a record.
_SUSPECT = rf"[:,\[]\s*(?:-?(?:{floats.SUSPECT})[-+\deE]*|-0)\s*[,\]}}]|}}\s*null"


@dataclass
class Losses:
    """The first warning about each thing that parsing does not keep."""

    notes: dict[str, str] = field(default_factory=dict)


class JsonFile:
    """One pass over a file of objects, one after another or in one array. There, a list stands for an object too."""

    def __init__(self, text: TextFile, request: Request, losses: Losses) -> None:
        self._text, self._exact, self._limits, self._losses = text, request.exact, request.limits, losses
        # Sized so that a record past the limit never fits in one block.
        self._largest = max(min(_BLOCK * _BLOCKS_FOR_ARROW, self._limits.max_record_bytes // 4), 1)
        self._usual = min(_BLOCK, self._largest)
        self._line, self._has_records = 1, False
        #: "]" inside an array that is the whole file, and "" after it.
        self.closer: str | None = None

    def blocks(self, known: Callable[[], Any] = lambda: None, peek: bool = False) -> Generator[Any, None, None]:
        """Yield lists of records, or Arrow batches of the schema that `known` gives at that point, if it gives one.

        With `peek`, the first block is small.
        """
        pending, size = "", min(_PEEK if peek else _BLOCK, self._usual)
        with self._text.open() as stream:
            while True:
                is_long = len(pending) > min(_PEEK, self._usual) and pending[0] in "{["
                more = self._rest(pending, stream) if is_long else stream.read(size) + stream.readline(size)
                block, size = pending + more, self._usual
                is_plain = not json_parsers.holds(data := block.encode(), _SUSPECT)
                records, end = None, len(block)
                if is_plain and self.closer is None and not is_long:
                    if (records := json_parsers.by_arrow(data, known())) is None:
                        records = json_parsers.by_msgspec(data, self._limits.max_depth)
                    else:
                        size = self._largest
                if records is None:
                    records, end = self._parsed(block, is_plain, is_last=not more)
                self._has_records |= bool(len(records))
                pending, self._line = block[end:], self._line + count_lines(data if end == len(block) else block[:end])
                del block, data
                if len(records):
                    yield records
                if not more:
                    return

    def _rest(self, start: str, stream: TextIO) -> str:
        """Text to the end of the record that `start` begins. It is parsed only once it is known to fit the limits."""
        nesting, pieces, what = Nesting().add(start), [], self._object_at(0)
        while piece := stream.read(self._usual):
            pieces.append(piece)
            self._limits.check_depth(nesting.add(piece).deepest, what)
            if nesting.has_ended:
                break
            self._limits.check_record(nesting.size, what, "Write each row as an object of its own")
        return "".join(pieces)

    def _parsed(self, block: str, is_plain: bool, is_last: bool) -> tuple[list[JsonObject], int]:
        """The whole records in `block`, and where the text of an unfinished one starts."""
        decoder = json.JSONDecoder(object_pairs_hook=self._object, parse_float=None if is_plain else self._number)
        decode, skip, deepest = decoder.raw_decode, _BETWEEN.match, self._limits.max_depth
        records: list[JsonObject] = []
        at = 0
        try:
            while (at := skip(block, at).end()) < len(block):  # type: ignore[union-attr]
                if (block[at] == "{" and self.closer != "") or (block[at] == "[" and self.closer):
                    record, end = decode(block, at)
                    if end - at > 2 * deepest and block.count("[", at, end) + block.count("{", at, end) > deepest:
                        self._check_depth(block, at, end)
                    if end - at > self._limits.max_record_bytes:
                        self._limits.check_record(end - at, self._object_at(count_lines(block[:at])))
                    records.append(record if block[at] == "{" else _numbered(record))
                    at = end
                elif block[at] == "[" and self.closer is None and not (records or self._has_records):
                    self.closer, at = "]", at + 1
                elif block[at] == self.closer:
                    self.closer, at = "", at + 1
                else:
                    raise json.JSONDecodeError("Expecting an object, as in {...}, for each row", block, at)
            if is_last and self.closer:
                raise json.JSONDecodeError("The array is cut short", block, at)
        except FormatError:
            raise
        except RecursionError:
            raise self._limits.too_deep(self._object_at(count_lines(block[:at]))) from None
        except ValueError as error:
            cause, where = getattr(error, "msg", str(error)), getattr(error, "pos", at)
            goes_on = cause.startswith("Unterminated string") or where > len(block) - 16
            if is_last or not goes_on:
                where = at if goes_on else where
                raise FormatError(
                    f"Cannot read line {self._line + count_lines(block[:where])} of {self._text.file.url} as JSON, at "
                    f"{block[where : where + 40]!r}: {cause.removesuffix(' at')}. Mend or remove that record."
                ) from None
        return records, at

    def _check_depth(self, block: str, start: int, stop: int) -> None:
        nesting = Nesting()
        for at in range(start, stop, _BLOCK):
            nesting.add(block[at : min(at + _BLOCK, stop)])
        if nesting.deepest > self._limits.max_depth:
            raise self._limits.too_deep(self._object_at(count_lines(block[:start])))

    def _object_at(self, lines_on: int) -> str:
        return f"The object at line {self._line + lines_on} of {self._text.file.url}"

    def _object(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        if len(record := dict(pairs)) < len(pairs) and "key" not in self._losses.notes:
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            self._losses.notes["key"] = (
                f"An object in {self._text.file.url} has the key {key!r:.60} more than once. Only its last value is "
                "kept; to keep all, give them different keys."
            )
        return record

    def _number(self, text: str) -> float | str:
        if (len(text) > 15 or "e" in text or "E" in text) and floats.is_changed(text):
            self._losses.notes.setdefault("number", floats.changed_note(self._text.file.url, text, self._exact))
            if self._exact:
                return text
        return float(text)


def _numbered(values: list[Any]) -> JsonObject:
    return {f"column_{place}": value for place, value in enumerate(values, 1)}
