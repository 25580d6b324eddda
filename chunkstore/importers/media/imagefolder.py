"""A folder of images with a metadata table, as Hugging Face lays them out."""

from collections.abc import Sequence
from typing import Any

from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File
from chunkstore.importers.media.folders import folder_contents, is_commonest, media_and_tables
from chunkstore.importers.media.images import ImageReader
from chunkstore.importers.media.metadata_tables import is_table


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    return files if any(map(is_table, files)) and is_commonest("images", files) else None


def open_source(
    found: Sequence[File],
    request: Request,
    *,
    skip_damaged: bool = False,
    metadata: bool | str | None = None,
    **table_options: Any,
) -> Contents:
    files, tables, notes = media_and_tables("images", found, metadata)
    return folder_contents(files, ImageReader.for_folder(files, request), skip_damaged, tables, notes, table_options)
