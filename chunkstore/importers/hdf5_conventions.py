"""Picking, out of a folder, the files of a format that is built on HDF5 and has endings of its own."""

from collections.abc import Collection, Sequence

from chunkstore.importers.base import listed
from chunkstore.importers.files import File
from chunkstore.importers.registry import ending_of

_DESCRIPTIONS = ("json", "txt", "md", "xml", "yaml", "yml", "pdf", "md5", "sha256")


def candidates(files: Sequence[File], endings: Collection[str]) -> list[File]:
    """Those that were named, and those with the endings, or failing any, with the endings of HDF5."""
    wanted = endings if any(ending_of(file) in endings for file in files) else ("h5", "hdf5")
    return [file for file in files if file.is_named or ending_of(file) in wanted]


def are_most(own: Sequence[File], files: Sequence[File]) -> bool:
    """Whether `own` are at least as many as the other files of data, which a README or a checksum is not."""
    others = (file for file in _others(own, files) if "." in file.name and ending_of(file) not in _DESCRIPTIONS)
    return bool(own) and len(own) >= sum(1 for _ in others)


def files_to_read(files: Sequence[File], endings: Collection[str], format_name: str) -> tuple[list[File], list[str]]:
    """The candidates, or all files if there are none, and a note of any that are left out."""
    own = candidates(files, endings) or list(files)
    others = [file.key for file in _others(own, files)]
    return own, [f"Files that are not {format_name} are left out: {listed(others, 10)}."] * bool(others)


def _others(own: Sequence[File], files: Sequence[File]) -> list[File]:
    kept = set(map(id, own))
    return [file for file in files if id(file) not in kept]
