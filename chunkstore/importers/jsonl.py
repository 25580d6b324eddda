"""JSON Lines, and one JSON array of objects: each object is a row."""

import copy
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.arrow_arrays import pa
from chunkstore.importers.arrow_layout import Layout, Path, Trait
from chunkstore.importers.base import Batch, Part, Request, Source, WrongGuessError
from chunkstore.importers.files import File
from chunkstore.importers.objects import AS_JSON, Records, columns_of, json_members_note
from chunkstore.importers.text import TextFile, count_lines

_BLOCK = 1 << 20
_MOST_MEMBERS = 256  # an inner object with more keys is a map
_MOST_LEVELS = 16
_MOST_COLUMNS = 20_000
#: What may stand between records: space, commas, the marks of joined files, comment lines and code fences.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1e]+|(?://|#|```)[^\r\n]*[\r\n]|```\Z)*")


def open_source(files: Sequence[File], request: Request, *, encoding: str | None = None) -> Source:
    notes: list[str] = []
    texts = [TextFile.examine(file, encoding, request.thorough, notes) for file in files]
    seen = _Seen()
    with closing(block for text in texts for block in _blocks(text)) as blocks:
        for records in blocks if request.thorough else itertools.islice(blocks, 1):
            seen.add(records)
    if not seen.members:
        raise FormatError(f"{files[0].url} holds no JSON object with a key, so there is nothing to convert.")
    kind = seen.arrow_type()
    layout = Layout(pa.schema(kind), set(seen.traits((), seen.count)), request)
    parts = [Part(partial(_batches, text, seen, layout)) for text in texts]
    return Source(layout.fields, parts, notes + json_members_note(kind, request) + layout.notes)


def _batches(text: TextFile, seen: "_Seen", layout: Layout) -> Iterator[Batch]:
    seen, kind = copy.deepcopy(seen), seen.arrow_type()  # other parts may be running in other threads
    held = Records(kind)
    for records in _blocks(text):
        seen.add(records)
        if seen.arrow_type() != kind:
            raise WrongGuessError(text.file.url)
        try:
            held.add(records)
            batch = pa.RecordBatch.from_struct_array(held.take())
        except UnicodeEncodeError as error:
            raise FormatError(
                f"{text.file.url} holds half of a surrogate pair, which is not text, at the end of "
                f"{error.object[max(error.start - 30, 0) : error.end]!r}. Mend that value, or leave its key out."
            ) from error
        yield layout.convert(batch)


@dataclass
class _Seen:
    """All that decides the type of the values at one place in the records."""

    level: int = 0
    types: Counter[type] = field(default_factory=Counter)
    least: int = 0
    most: int = 0
    members: dict[str, "_Seen"] = field(default_factory=dict)
    is_map: bool = False
    items: "_Seen | None" = None

    @property
    def count(self) -> int:
        return self.types.total() - self.types[type(None)]

    def add(self, values: list[Any]) -> None:
        found = Counter(map(type, values))
        self.types += found

        def all_of(kind: type) -> list[Any]:
            return values if len(found) == 1 else [value for value in values if type(value) is kind]

        if int in found:
            self.least, self.most = min(self.least, min(all_of(int))), max(self.most, max(all_of(int)))
        if list in found and self.level < _MOST_LEVELS:
            self.items = self.items or _Seen(_MOST_LEVELS)
            self.items.add(list(itertools.chain.from_iterable(all_of(list))))
        if dict in found and self.level < _MOST_LEVELS and not self.is_map:
            self._add_objects(all_of(dict))

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        width = len(keys.keys() | self.members.keys())
        if self.level and width > _MOST_MEMBERS:
            self.is_map, self.members = True, {}
            return
        if width > _MOST_COLUMNS:
            raise FormatError(f"The records have over {_MOST_COLUMNS} different keys. Put them inside one object.")
        for key, column in zip(keys, columns_of(objects, keys), strict=True):
            self.members.setdefault(key, _Seen(self.level + 1)).add(column)

    def arrow_type(self) -> Any:
        types = set(self.types) - {type(None)}
        if types == {dict} and self.members:
            return pa.struct([(key, member.arrow_type()) for key, member in self.members.items()])
        if types == {list} and self.items:
            item = self.items.arrow_type()
            return AS_JSON if item in (AS_JSON, pa.string()) else pa.list_(item)
        if types == {int} and self.least >= -(2**63) and self.most < (2**63 if self.least < 0 else 2**64):
            return pa.int64() if self.most < 2**63 else pa.uint64()
        if float in types and types <= {int, float} and max(-self.least, self.most) <= 2**53:
            return pa.float64()
        return pa.string() if types == {str} else pa.bool_() if types == {bool} else AS_JSON if types else pa.null()

    def traits(self, path: Path, rows: int) -> Iterator[tuple[Path, Trait]]:
        if self.count < rows:
            yield path, Trait.NULL_ROWS
        if self.items and self.items.types[type(None)]:
            yield path, Trait.NULL_ITEMS
        for key, member in self.members.items():
            yield from member.traits((*path, key), rows)


def _blocks(text: TextFile) -> Iterator[list[dict[str, Any]]]:
    """The file's objects, a list at a time, wherever its lines end."""
    decode, skip = json.JSONDecoder().raw_decode, _BETWEEN.match
    pending, line, records_before = "", 1, False
    closer = None  # "]" inside an array that is the whole file, and "" after it
    with text.open() as stream:
        while True:
            more = stream.read(max(_BLOCK, len(pending))) + stream.readline(_BLOCK)
            block, at, records = pending + more, 0, []
            try:
                while (at := skip(block, at).end()) < len(block):  # type: ignore[union-attr]
                    if block[at] == "{" and closer != "":
                        record, at = decode(block, at)
                        records.append(record)
                    elif block[at] == "[" and closer is None and not (records or records_before):
                        closer, at = "]", at + 1
                    elif block[at] == closer:
                        closer, at = "", at + 1
                    else:
                        raise json.JSONDecodeError("Expecting an object, as in {...}, for each row", block, at)
                if not more and closer:
                    raise json.JSONDecodeError("The array is cut short", block, at)
            except (ValueError, RecursionError) as error:
                cause, where = getattr(error, "msg", str(error)), getattr(error, "pos", at)
                goes_on = cause.startswith("Unterminated string") or where > len(block) - 16
                if not (more and goes_on):
                    where = at if goes_on else where
                    raise FormatError(
                        f"Cannot read line {line + count_lines(block[:where])} of {text.file.url} as JSON, at "
                        f"{block[where : where + 40]!r}: {cause.removesuffix(' at')}. Mend or remove that record."
                    ) from None
            if records:
                records_before = True
                yield records
            if not more:
                return
            pending, line = block[at:], line + count_lines(block[:at])
