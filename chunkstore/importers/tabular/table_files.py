"""Which files of a folder hold a table's rows, and what their names and folders say about those rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec
from urllib.parse import unquote

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.importers.base import FLAG, TEXT, Batch, Contents, Request, listed, null_note, unused_name
from chunkstore.importers.files import File
from chunkstore.kinds.field import Field

P = ParamSpec("P")
Opener = Callable[Concatenate[Sequence[File], Request, P], Contents]

#: Spark, Hive and pyarrow pass over names that start with `_`. The rest are what Beam, TensorFlow Datasets, Hadoop,
#: editors and downloads call files that are unfinished or spare.
_UNFINISHED = re.compile(
    r"(^|/)(_[^/=]*(/|$)|~\$|(beam-temp-|incomplete\.)[^/]*/)|\.incomplete[^/.]*(/|$)"
    r"|(~|\._COPYING_|\.(tmp|temp|bak|part|partial|crdownload|inprogress))$"
)
#: What Hugging Face, TensorFlow Datasets and others write beside the rows.
_DESCRIPTION = re.compile(r"(^|/)(dataset_(infos?|dict)|features|manifest|metadata|schema|state)\.json$")
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)", re.DOTALL)
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?![a-z=])")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def table_files(files: Sequence[File], notes: list[str]) -> list[File]:
    """The files that hold rows. A file that the user named always counts, and if none would be left, all do."""
    kept = list(files)
    if kept and all(not file.is_named and re.search(r"(^|/)_temporary/", file.key) for file in kept):
        raise FormatError(
            f"{kept[0].storage.url()} holds only the files of a job that did not finish, such as {kept[0].key!r}. "
            "To read them anyway, name each in a list."
        )
    for pattern, reason in ((_UNFINISHED, "hidden or unfinished"), (_DESCRIPTION, "descriptions of the data")):
        is_other = [not file.is_named and bool(pattern.search(file.key)) for file in kept]
        if any(is_other) and not all(is_other):
            others = (file.key for file, other in zip(kept, is_other, strict=True) if other)
            notes.append(
                f"Files whose names mark them as {reason} are left out: {listed(others, 5)}. "
                "To read one, name it in a list."
            )
            kept = [file for file, other in zip(kept, is_other, strict=True) if not other]
    notes += _doubts([file for file in kept if not file.is_named])
    return kept


def _doubts(files: Sequence[File]) -> Iterator[str]:
    """Warnings about files whose names suggest duplicates, or data that does not belong together."""
    copies = Counter(_COMPRESSED.sub("", file.url) for file in files)
    if twice := [url for url, count in copies.items() if count > 1]:
        yield f"{listed(twice, 5)} is there in several compressions, and all are read. If they are copies, name one."
    totals = defaultdict(set)
    for shard in filter(None, (_SHARD.fullmatch(file.url) for file in files)):
        totals[shard[1]].add(int(shard[3]))
    for stem, counts in totals.items():
        if len(counts) > 1:
            yield (
                f"The files {stem}-* are shards of several sets, of {listed(sorted(counts))}, and all are read. "
                "If some are left from an earlier run, choose the others with a glob."
            )


def source_doubts(files: Sequence[File]) -> Iterator[str]:
    """Warnings about file sets that are usual when reading records directly, but rarely meant as one dataset."""
    found = Counter((shard[1], int(shard[3])) for file in files if (shard := _SHARD.fullmatch(file.url)))
    for (stem, total), count in found.items():
        if count < total:
            yield f"Only {count} of the {total} shards {stem}-* are read. If that is meant, name them in a list."
    splits = {match[0] for file in files if "=" not in file.key and (match := _SPLIT.search(file.key.lower()))}
    if "train" in splits and len(splits) > 1:
        yield f"Files of the splits {listed(sorted(splits))} are joined in one dataset. To keep them apart, use a glob."


def of_table_files(open_source: Opener[P]) -> Opener[P]:
    """For a format with a part for each file: read only `table_files`, and add `name=value` folders as columns."""

    @wraps(open_source)
    def opened(files: Sequence[File], request: Request, /, *args: P.args, **options: P.kwargs) -> Contents:
        notes: list[str] = []
        files = table_files(files, notes)
        notes += source_doubts([file for file in files if not file.is_named])
        folders = [folder_values(file) for file in files]
        names = dict.fromkeys(name for values in folders for name in values)
        if request.select and all(name in names for name in request.select):  # the files still count the rows
            request = replace(request, select=None)
        source = open_source(files, request, *args, **options)
        for name in names:
            if name not in source.fields and request.wants(name):
                source = _with_column(source, name, [values.get(name) for values in folders], request)
        return replace(source, notes=notes + source.notes)

    return opened


def folder_values(file: File) -> dict[str, str | None]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", file.key)
    return {unquote(name): None if value == _NULL_FOLDER else unquote(value) for name, value in pairs}


def _with_column(source: Contents, name: str, texts: list[str | None], request: Request) -> Contents:
    given = request.fields.get(name)
    is_text = given is not None and (given.dtype == TEXT.dtype or bool(given.classes))
    are_numbers = not is_text and all(text is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts)
    values = np.array(
        [int(text or 0) if are_numbers else text or "" for text in texts], None if are_numbers else object
    )
    fields, columns, notes = {name: Field((), "int64") if are_numbers else TEXT}, {name: values}, []
    if None in texts and (request.exact or (given and given.nullable)):
        fields[name] = fields[name].replace(nullable=True)
        columns[name] = np.where([text is None for text in texts], None, values)  # type: ignore[call-overload]
    elif None in texts:
        mask = unused_name(f"{name}_valid", source.fields)
        fields[mask], columns[mask], notes = FLAG, np.array([text is not None for text in texts]), null_note([name])
    parts = [
        replace(part, read=partial(_batches, part.read, {key: column[at : at + 1] for key, column in columns.items()}))
        for at, part in enumerate(source.parts)
    ]
    return replace(source, fields=source.fields | fields, parts=parts, notes=source.notes + notes)


def _batches(read: Callable[[], Iterator[Batch]], constants: dict[str, Any]) -> Iterator[Batch]:
    for batch in read():
        rows = len(next(iter(batch.values())))
        yield batch | {name: value.repeat(rows) for name, value in constants.items()}
