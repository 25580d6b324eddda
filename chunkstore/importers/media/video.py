"""A folder of video files, with their classes or a metadata table."""

from collections.abc import Sequence
from typing import Any

from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File
from chunkstore.importers.media.folders import folder_contents, is_commonest, media_and_tables
from chunkstore.importers.media.recordings import VideoReader


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    return files if is_commonest("video", files) else None


def open_source(
    found: Sequence[File],
    request: Request,
    *,
    skip_damaged: bool = False,
    metadata: bool | str | None = None,
    **table_options: Any,
) -> Contents:
    files, tables, notes = media_and_tables("video", found, metadata)
    return folder_contents(files, VideoReader("video", request), skip_damaged, tables, notes, table_options)
