"""A folder of images, audio or video, perhaps filed in a folder for each class, or described by a metadata table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.columns.batches import object_array
from chunkstore.importers.base import TEXT, Batch, Contents, Part, listed
from chunkstore.importers.files import File
from chunkstore.importers.media.file_readers import Entry, FileReader, in_batches, load, skipped_note
from chunkstore.importers.media.folder_labels import FileFacts, labels_of, paths_of, splits_and_labels
from chunkstore.importers.media.metadata_tables import MetadataTable, is_table, tables_among, taken
from chunkstore.importers.registry import IMPORTERS, ending_of
from chunkstore.support.arguments import flag


def is_commonest(format: str, files: Sequence[File]) -> bool:
    """Whether the format has at least as many of the files as any other. Metadata tables do not count."""
    owners = {ending: name for name in ("webdataset", "video", "audio") for ending in endings_of(name)}
    owners |= {ending: name for name, importer in IMPORTERS.loaded.items() for ending in importer.endings.split()}
    counts = Counter(owners.get(ending_of(file)) for file in files if not is_table(file))
    own, _ = counts.pop(format, 0), counts.pop(None, 0)
    return own > counts["images"] and own >= max(counts.values(), default=0)


def endings_of(format: str) -> list[str]:
    importer = IMPORTERS[format]
    return (importer.endings or importer.found_among).split()


def own_files(format: str, found: Sequence[File]) -> tuple[list[File], list[str]]:
    """The files that were named or have the format's endings, or else all; and a note that names the others."""
    endings = set(endings_of(format))
    is_own = [file.is_named or ending_of(file) in endings for file in found]
    if all(is_own) or not any(is_own):
        return list(found), []
    others = [file.key for file, own in zip(found, is_own, strict=True) if not own]
    note = f"Files that are not in the format {format} are left out: {listed(others, 10)}."
    return [file for file, own in zip(found, is_own, strict=True) if own], [note]


def media_and_tables(
    format: str, found: Sequence[File], metadata: bool | str | None
) -> tuple[list[File], list[File], list[str]]:
    """Of all that a folder holds: the files in the format, their metadata tables, and a note that names the rest."""
    tables = tables_among(found, metadata)
    chosen = set(map(id, tables))
    rest = [file for file in found if id(file) not in chosen]
    if not rest:
        raise ValueError(f"{tables[0].url} is only the table. Name the folder that holds it and the {format}.")
    files, notes = own_files(format, rest)
    return files, tables, notes


def folder_contents(
    files: Sequence[File],
    reader: FileReader,
    skip_damaged: bool,
    tables: Sequence[File] = (),
    notes: Sequence[str] = (),
    table_options: dict[str, Any] | None = None,
) -> Contents:
    """The reader's components, then `label` and `path`, then the columns of the metadata tables."""
    if table_options and not tables:
        raise TypeError(
            f"A folder of {reader.plural} has no option {listed(table_options)}. It takes skip_damaged and metadata, "
            "and the options of CSV or JSON Lines only where it has a metadata table."
        )
    request, paths = reader.request, paths_of(files)
    entries = list(map(Entry, files, paths))
    table = MetadataTable.read(tables, request, {reader.name, "path"}, table_options or {}) if tables else None
    if table:
        facts = splits_and_labels(files, paths, replace(request, exact=True), "label" not in table.fields)
    else:
        facts = labels_of(files, paths, request)
    facts |= FileFacts({"path": TEXT}, {"path": object_array(paths)})
    places, lines, join_notes = table.join(entries) if table else (np.arange(len(entries)), None, [])

    is_damaged = np.zeros(len(entries), bool)
    if flag("skip_damaged", skip_damaged):
        is_damaged[:] = reader.find_damaged(load(entries))
    skipped = [paths[at] for at in np.flatnonzero(is_damaged)]
    survey_notes = reader.survey([entries[at] for at in np.flatnonzero(~is_damaged)])

    is_kept = ~is_damaged[places]
    kept = [entries[at] for at in places[is_kept]]
    facts.columns = taken(facts.columns, places[is_kept])
    if table and lines is not None:
        facts |= table.facts(lines[is_kept], reader.fields | facts.fields)
    parts = []
    for at in range(0, len(kept), reader.files_in_a_part):
        run = slice(at, at + reader.files_in_a_part)
        read = partial(_batches, reader, kept[run], taken(facts.columns, run))
        parts.append(Part(read, None if reader.has_pages else len(kept[run])))
    notes = [*notes, *facts.notes, *join_notes, *skipped_note(reader.plural, skipped), *survey_notes]
    attrs = {"skipped": skipped} if skipped else {}
    return Contents(reader.fields | facts.fields, parts, notes, attrs, images=reader.image_names)


def _batches(reader: FileReader, entries: Sequence[Entry], facts: Batch) -> Iterator[Batch]:
    # No component has an empty name, so that key is free for the place of the row's file.
    rows = (row | {"": place} for place, own in enumerate(reader.rows_of_each(load(entries))) for row in own)
    for run in in_batches(rows):
        yield reader.columns(run) | taken(facts, np.array([row[""] for row in run]))
