"""A folder of audio files, with their classes or a metadata table."""

from collections.abc import Sequence
from typing import Any

from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File
from chunkstore.importers.media.folders import folder_contents, is_commonest, media_and_tables
from chunkstore.importers.media.recordings import AudioReader
from chunkstore.support.arguments import whole_number


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    return files if is_commonest("audio", files) else None


def open_source(
    found: Sequence[File],
    request: Request,
    *,
    rate: int | None = None,
    skip_damaged: bool = False,
    metadata: bool | str | None = None,
    **table_options: Any,
) -> Contents:
    files, tables, notes = media_and_tables("audio", found, metadata)
    reader = AudioReader("audio", request, None if rate is None else whole_number("rate", rate, 1))
    return folder_contents(files, reader, skip_damaged, tables, notes, table_options)
