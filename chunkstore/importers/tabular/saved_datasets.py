"""The folders that Hugging Face's `save_to_disk` writes."""

import json
from collections.abc import Sequence

from chunkstore.errors import FormatError
from chunkstore.importers.base import listed
from chunkstore.importers.files import File
from chunkstore.storage.base import join


def saved_files(found: Sequence[File]) -> list[File] | None:
    """The files that hold the rows of a saved dataset, if `found` is one. Its folder also gathers cached results."""
    if not any(file.name.endswith(".arrow") for file in found):
        return None
    saved = {
        state.key.rpartition("/")[0]: names
        for state in found
        if state.name == "state.json" and (names := _named_in(state))
    }
    storage = found[0].storage
    if len(saved) > 1:
        raise FormatError(
            f"{storage.url()} holds several saved datasets or splits: {listed(saved)}. Convert each folder by itself, "
            "or name them in a list to join them."
        )
    return [File(storage, join(folder, name), is_named=True) for folder in saved for name in saved[folder]] or None


def _named_in(state: File) -> list[str]:
    try:
        return [str(entry["filename"]) for entry in json.loads(state.read())["_data_files"]]
    except (ValueError, KeyError, TypeError):  # some other program's file
        return []
