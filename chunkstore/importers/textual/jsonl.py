"""JSON Lines, one JSON array of rows, and one JSON object that holds a table."""

import copy
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import Batch, Contents, Part, Request, WrongGuessError, listed
from chunkstore.importers.files import File
from chunkstore.importers.tabular import combining
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_layout import BatchConverter
from chunkstore.importers.tabular.combining import Combining
from chunkstore.importers.tabular.declared_text import joined, with_meanings
from chunkstore.importers.tabular.jsontext import to_json
from chunkstore.importers.tabular.objects import AS_JSON, Records, json_members_note, layout_of, members_of
from chunkstore.importers.tabular.table_files import of_table_files
from chunkstore.importers.textual.json_parsers import PlainRecords, plain_json
from chunkstore.importers.textual.json_reading import JsonFile, JsonObject, Losses
from chunkstore.importers.textual.json_tables import ORIENTS, fits, meanings_in, orient_of, unpacked
from chunkstore.importers.textual.json_types import Keeping, Seen
from chunkstore.importers.textual.text import TextFile

_ROWS_OF_A_TABLE = 16_384
_MOST_CELLS = 4 << 20  # in a batch, since a key that a record lacks takes no text but does take memory


@dataclass(frozen=True)
class _RowStructure:
    """How one file holds its rows."""

    text: TextFile
    orient: str = "records"
    has_own_labels: bool = False
    meanings: dict[str, Any] = field(default_factory=dict)
    #: If the file may be a table that is being read as one row: the advice to give when it has too many columns.
    way_out: str | None = None

    def blocks(self, request: Request, losses: Losses, known: Callable[[], Any]) -> Iterator[Any]:
        if self.orient == "records":
            yield from JsonFile(self.text, request, losses).blocks(known)
            return
        for (whole,) in JsonFile(self.text, request, losses).blocks():
            table = unpacked(whole, self.orient)
            losses.notes |= {note: note for note in table.notes}
            for row in () if self.has_own_labels else table.rows:
                row.pop(table.index, None)  # type: ignore[arg-type]
            for at in range(0, len(table.rows), _ROWS_OF_A_TABLE):
                yield table.rows[at : at + _ROWS_OF_A_TABLE]


class _Survey:
    """The column types that fit all the records read so far."""

    def __init__(self, request: Request, combine: Combining | None) -> None:
        self.seen = Seen(Keeping.of(request, combine.name if combine else None))
        self.losses, self.has_keys = Losses(), False
        self.kind = pa.null()
        self._request, self._combine = request, combine

    def blocks(self, rows: _RowStructure) -> Iterator[Any]:
        """Yield the file's blocks, after widening the types to fit each."""
        for block in rows.blocks(self._request, self.losses, self._schema_for_arrow):
            if isinstance(block, list):
                block = self._kept(block, rows)
                self.seen.add(block)
                self._check_width(self.seen.width, rows)
            else:
                self.seen.add_array(block.to_struct_array())
            self.kind = self.seen.arrow_type()
            yield block

    def _kept(self, records: list[JsonObject], rows: _RowStructure) -> list[JsonObject]:
        self.has_keys |= any(records)
        if self._combine:
            name, apart = self._combine.name, self._combine.apart
            records[:] = [{key: each.pop(key) for key in list(each) if key in apart} | {name: each} for each in records]
        keys = set().union(*records)
        wanted = {key for key in keys if self._request.may_want(key) or self._request.keeps(key)}
        self._check_width(len(wanted), rows)
        if wanted != keys:
            records[:] = [{key: value for key, value in each.items() if key in wanted} for each in records]
        return records

    def _check_width(self, count: int, rows: _RowStructure) -> None:
        way_out = rows.way_out or combining.way_out("one JSON object")
        self._request.limits.check_columns(count, rows.text.file.url, way_out)

    def _schema_for_arrow(self) -> Any:
        """None where Arrow cannot build the values. Some versions of it miscount lists of nothing but nulls."""
        if self._combine or not pa.types.is_struct(self.kind):
            return None
        is_plain = all(member not in (AS_JSON, pa.list_(pa.null())) for _, member in members_of(self.kind))
        return pa.schema(self.kind) if is_plain else None


@of_table_files
def open_source(
    files: Sequence[File],
    request: Request,
    *,
    encoding: str | None = None,
    orient: str | None = None,
    combine: str | None = None,
    apart: str | Sequence[str] = (),
) -> Contents:
    if orient is not None and orient not in ORIENTS:
        raise ValueError(f"orient must be one of {listed(ORIENTS)}, not {orient!r}.")
    notes: list[str] = []
    survey = _Survey(request, Combining.of(combine, apart))
    texts = [TextFile.examine(file, encoding, request.thorough, notes) for file in files]
    tables = [_rows_of(text, orient, request, len(files) == 1, notes) for text in texts]
    if any(table.has_own_labels for table in tables):
        tables = [replace(table, has_own_labels=True) for table in tables]
    meanings = joined((table.text.file.url, table.meanings) for table in tables)
    _scan(survey, tables, request.thorough)
    if not survey.has_keys:
        raise FormatError(f"{files[0].url} holds no JSON object with a key, so there is nothing to convert.")
    if not survey.seen.members:  # the caller reports this as a mistake in `select`
        return Contents({}, [])
    kind = survey.kind
    free_text = {member.name for member in kind if member.type == pa.string()} - request.fields.keys()
    meanings = {name: meaning for name, meaning in meanings.items() if name in free_text}
    layout = layout_of(kind, meanings, set(survey.seen.traits((), survey.seen.count)), request)
    parts = [Part(partial(_batches, table, survey, meanings, layout)) for table in tables]
    notes += [*survey.losses.notes.values(), *json_members_note(kind, request), *layout.notes]
    return Contents(layout.fields, parts, notes)


def _scan(survey: _Survey, tables: list[_RowStructure], thorough: bool) -> None:
    width = 0
    with closing(block for table in tables for block in survey.blocks(table)) as blocks:
        for _ in blocks:
            if not (thorough or combining.is_growing(width, width := survey.seen.width)):
                return


def _rows_of(text: TextFile, orient: str | None, request: Request, is_alone: bool, notes: list[str]) -> _RowStructure:
    url = text.file.url
    whole = None if orient == "records" else _only_object(text, request)
    if orient is None and whole:
        orient, is_sure = orient_of(whole)
        # A file of JSON Lines, or one of many files, may well be one row.
        may_be_table = is_sure or (is_alone and not re.search(r"\.(jsonl|ndjson)", text.file.name.lower()))
        if orient == "records" or not may_be_table:
            return _RowStructure(text)
        if not request.exact:
            way_out = f"To read the rows of its layout {orient!r}, pass exact=True"
            notes.append(f"{url} is stored as one row, but looks like a whole table, as pandas writes one. {way_out}.")
            return _RowStructure(text, way_out=way_out)
        if not is_sure:
            notes.append(
                f"{url} is read as a table in the layout {orient!r}. If that is wrong, pass orient: 'columns' or "
                "'index' where its keys are those of columns or of rows, or 'records' where it is one row."
            )
    if orient in (None, "records"):
        return _RowStructure(text)
    if not whole or not fits(whole, orient):
        raise FormatError(f"{url} is not one JSON object in the layout {orient!r}. Check orient, or leave it out.")
    table = unpacked(whole, orient)
    return _RowStructure(text, orient, table.has_own_labels, meanings_in(table))


def _only_object(text: TextFile, request: Request) -> JsonObject | None:
    file = JsonFile(text, request, Losses())
    with closing(file.blocks(peek=True)) as blocks:
        first = list(itertools.islice(itertools.chain.from_iterable(blocks), 2))
    return first[0] if len(first) == 1 and file.closer is None else None


def _batches(
    rows: _RowStructure, surveyed: _Survey, meanings: dict[str, Any], layout: BatchConverter
) -> Iterator[Batch]:
    survey, url = copy.deepcopy(surveyed), rows.text.file.url  # other parts may be running in other threads
    most_rows = max(_MOST_CELLS // surveyed.seen.width, 1)
    for block in survey.blocks(rows):
        if survey.kind != surveyed.kind or survey.losses != surveyed.losses:
            raise WrongGuessError(url)
        if not isinstance(block, list):
            yield layout.convert(block)
            continue
        held = Records(surveyed.kind, plain_json if isinstance(block, PlainRecords) else to_json)
        for at in range(0, len(block), most_rows):
            try:
                held.add(block[at : at + most_rows])
                batch = pa.RecordBatch.from_struct_array(held.take())
            except UnicodeEncodeError as error:
                raise FormatError(
                    f"{url} holds half of a surrogate pair, which is not text, at the end of "
                    f"{error.object[max(error.start - 30, 0) : error.end]!r}. Mend that value, or leave its key out."
                ) from error
            yield layout.convert(with_meanings(batch, meanings))
