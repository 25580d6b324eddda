"""A metadata.csv or metadata.jsonl beside media files, joined to them on its column `file_name`."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import join_columns
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import TEXT, Batch, Request, listed, unused_name
from chunkstore.importers.files import File
from chunkstore.importers.media.file_readers import Entry
from chunkstore.importers.media.folder_labels import FileFacts
from chunkstore.importers.registry import IMPORTERS, check_options, ending_of
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.encoded import bytes_of_rows
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import flag

_KEY = "file_name"
#: What else people call that column, in the order in which it is looked for.
_KEYS = [case(name) for case in (str.lower, str.title, str.upper) for name in (_KEY, "filename", "file name")]
_NAME = re.compile(r"(?i)metadata\.(csv|jsonl)(\.(gz|bz2|xz|zst))?")
_NO_LINE = -1


def is_table(file: File) -> bool:
    return bool(_NAME.fullmatch(file.name))


def tables_among(found: Sequence[File], metadata: bool | str | None) -> list[File]:
    """`metadata` is the tables' name, or whether to join those with the usual names. None joins any that there are."""
    if isinstance(metadata, str):
        tables, wanted = [file for file in found if metadata in (file.name, file.key)], repr(metadata)
    elif metadata is None or flag("metadata", metadata):
        tables, wanted = list(filter(is_table, found)), "metadata.csv or metadata.jsonl"
    else:
        return []
    if metadata is not None and not tables:
        raise FormatError(f"No {wanted} is among the files at {found[0].storage.url()}. Name the folder that holds it.")
    return tables


@dataclass(frozen=True)
class MetadataTable:
    """The rows of all the tables, end to end. They are read as with `exact=True`, and held in memory."""

    files: Sequence[File]
    fields: dict[str, Field]
    columns: Batch
    #: For each row, the table that it is in and the name that it gives.
    names: list[tuple[File, str]]
    notes: list[str]

    @classmethod
    def read(
        cls, files: Sequence[File], request: Request, reserved: Collection[str], options: Mapping[str, Any]
    ) -> "MetadataTable":
        """The Fields that the user gave for `reserved` names are not meant for columns of those names."""
        formats = {"jsonl" if ending_of(file) in IMPORTERS["jsonl"].endings.split() else "csv" for file in files}
        if len(formats) > 1:
            raise FormatError(
                f"The metadata at {files[0].storage.url()} is both CSV and JSON Lines: "
                f"{listed((file.key for file in files), 5)}. Choose one, as in metadata='metadata.csv'."
            )
        opener = IMPORTERS[formats.pop()].open_source
        check_options(f"The table {files[0].url}", opener, options)
        options = {**options, "encoding": options.get("encoding") or "utf-8"}
        given = {name: field for name, field in request.fields.items() if name not in reserved} | dict.fromkeys(
            _KEYS, TEXT
        )
        select = request.select and [*request.select, *_KEYS]
        own_request = replace(request, fields=given, select=select, thorough=True, exact=True)
        source = opener([replace(file, is_named=True) for file in files], own_request, **options)
        if (key := next((name for name in _KEYS if name in source.fields), None)) is None:
            others = f" Its columns are {listed(source.fields, 10)}." if source.fields and not select else ""
            raise FormatError(
                f"{files[0].url} has no column {_KEY!r}, which says what file each row is about.{others} "
                "Rename one, or pass metadata=False to leave the table out."
            )
        batches, names = [], []
        for file, part in zip(files, source.parts, strict=True):
            for batch in part.read():
                names += [(file, name) for name in _texts(batch.pop(key))]
                batches.append(batch)
        if not batches:
            raise FormatError(f"{files[0].url} has no rows. Pass metadata=False to leave the table out.")
        fields = {name: field for name, field in source.fields.items() if name != key}
        return cls(
            files, fields, {name: _joined([one[name] for one in batches]) for name in fields}, names, source.notes
        )

    def join(self, entries: Sequence[Entry]) -> tuple[Ints, Ints, list[str]]:
        """For each row of the dataset, the place of its file and of its row here, or -1; and the warnings.

        Names are only compared with those of the files that were found, so none is ever opened as a path.
        """
        folders = _RootUrls()
        places = {_comparable(folders.path_of(entry.file)): place for place, entry in enumerate(entries)}
        lines_of, strays = defaultdict(list), []
        for line, (table, name) in enumerate(self.names):
            folder = posixpath.dirname(folders.path_of(table))
            spellings = (name, name.strip().replace("\\", "/"))
            found = (places.get(_comparable(posixpath.join(folder, one))) for one in spellings)
            if (place := next((one for one in found if one is not None), None)) is None:
                strays.append(name)
            else:
                lines_of[place].append(line)
        if not lines_of:
            raise FormatError(
                f"No {_KEY} in {self.files[0].url} is one of the files: it has {listed(strays, 3)}, and they are "
                f"{listed((entry.path for entry in entries), 3)}. Write each as a path from the table's folder, or "
                "pass metadata=False to leave the table out."
            )
        pairs = np.array([(place, line) for place in range(len(entries)) for line in lines_of.get(place, [_NO_LINE])])
        missing = [entry.path for place, entry in enumerate(entries) if place not in lines_of]
        repeated = [entries[place].path for place, count in Counter(pairs[:, 0].tolist()).items() if count > 1]
        doubts = (
            (strays, f"Rows of the metadata whose {_KEY} is none of the files are left out"),
            (missing, "The metadata has no row for some files, so its columns are null for them"),
            (repeated, "The metadata has several rows for some files, which are stored once for each row"),
        )
        return pairs[:, 0], pairs[:, 1], [f"{what}: {listed(names, 10)}." for names, what in doubts if names]

    def facts(self, lines: Ints, others: Collection[str]) -> FileFacts:
        """The columns at those rows, with a null for each -1. A column named like one of the `others` is numbered."""
        facts, has_line = FileFacts(notes=list(self.notes)), lines != _NO_LINE
        for name, column in taken(self.columns, lines.clip(0)).items():
            own = unused_name(name, {*others, *self.fields, *facts.fields}) if name in others else name
            if own != name:
                facts.notes.append(f"The name {name!r} is taken, so that column of the metadata is stored as {own!r}.")
            facts.fields[own] = self.fields[name] if has_line.all() else self.fields[name].replace(nullable=True)
            facts.columns[own] = column if has_line.all() else _nulled(column, has_line)
        return facts


class _RootUrls(dict[int, str]):
    """The URL of each storage's root, which is slow to ask for once for every file."""

    def path_of(self, file: File) -> str:
        if id(file.storage) not in self:
            self[id(file.storage)] = file.storage.url().rstrip("/")
        return f"{self[id(file.storage)]}/{file.key}"


def _comparable(path: str) -> str:
    """macOS writes an accent in a file's name apart from its letter, and editors write the two as one."""
    return unicodedata.normalize("NFC", posixpath.normpath(path))


def _texts(column: Any) -> list[str]:
    if isinstance(column, Ragged):
        return [data.decode() for data in bytes_of_rows(column)]
    return [text or "" for text in column]


def taken(columns: Batch, rows: Ints | slice) -> Batch:
    """Some rows of each column."""
    return {
        name: AsStored(column.rows[rows]) if isinstance(column, AsStored) else column[rows]
        for name, column in columns.items()
    }


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], AsStored):
        return AsStored(_joined([piece.rows for piece in pieces]))
    return join_columns([np.fromiter(one, object, len(one)) if isinstance(one, list) else one for one in pieces])


def _nulled(column: Any, valid: Any) -> Any:
    """The column with nulls where `valid` is False, beside those that it has."""
    if isinstance(column, AsStored):
        return AsStored(_nulled(column.rows, valid))
    plain, own = split_nulls(column)
    return with_nulls(plain, valid if own is None else valid & own)
