"""The formats, and which of them some files are in. Each is a module with `open_source(files, request, **options)`."""

import importlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request, listed
from chunkstore.importers.files import File, Locations, StorageOptions, as_list, find_files, named_file, storage_for
from chunkstore.importers.recordio import detect_format
from chunkstore.importers.saved_datasets import saved_files
from chunkstore.importers.unread import refuse_by_content, refuse_by_ending, refuse_logged_tables
from chunkstore.importers.zarr import is_store, stores_holding

#: Each format's module, and the endings of its files.
_ENDINGS = {
    "arrow": "arrow arrows feather ipc",
    "avro": "avro",
    "csv": "csv tsv tab psv",
    "hdf5": "h5 hdf5 hdf he5",
    "images": "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm",
    "jsonl": "jsonl ndjson jsonlines json",
    "npy": "npy npz",
    "parquet": "parquet parq pq",
    "tfrecord": "tfrecord tfrecords tfrec",
    "zarr": "",
}
_BY_ENDING = {ending: name for name, endings in _ENDINGS.items() for ending in endings.split()}
FORMATS = {name: name for name in _ENDINGS} | {
    "tsv": "csv",
    "feather": "arrow",
    "json": "jsonl",
    "npz": "npy",
    "chunkstore": "zarr",
}
_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x1f]|PARE(\x15|...\0)",
    "arrow": rb"ARROW1\0\0|FEA1\0\0\0\0|\xff\xff\xff\xff....[\x04-\x20]\0\0\0",
    "hdf5": rb"(.{512})?\x89HDF\r\n",
    "npy": rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    "images": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP",
}
_WRAPPING = re.compile(r"(-\d+-of-\d+)?(\.(gz|gzip|bz2|xz|zst|zstd))?$")


class Input:
    """The files to convert, in one format. Everything about the arguments is checked here, before any is read."""

    def __init__(
        self, locations: Locations, format: str | None, options: Mapping[str, Any], storage: StorageOptions
    ) -> None:
        if format is not None and (not isinstance(format, str) or format.lower() not in FORMATS):
            raise ValueError(f"There is no format {format!r}. Choose one of {', '.join(sorted(FORMATS))}.")
        self.notes: list[str] = []
        self.format, self.files = self._find(locations, format and FORMATS[format.lower()], storage)
        opener = importlib.import_module(f"chunkstore.importers.{self.format}").open_source
        known = list(inspect.signature(opener).parameters)[2:]
        if unknown := [name for name in options if name not in known]:
            own = f"Its options are {', '.join(known)}." if known else "It has no options of its own."
            raise TypeError(f"The format {self.format} has no option {listed(unknown)}. {own}")
        defaults = {"delimiter": "\t"} if format and format.lower() == "tsv" else {}
        self.open: Callable[[Request], Contents] = partial(opener, self.files, **(defaults | dict(options)))

    def _find(self, locations: Locations, format: str | None, options: StorageOptions) -> tuple[str, list[File]]:
        files, stores = [], []
        for location in as_list(locations):
            try:
                file = named_file(location, options)
            except PermissionError:  # as a bucket that cannot be listed answers for the folder of a store
                if not is_store(File(storage_for(location, options), "")):
                    raise
                file = None
            if file:
                files.append(file)
            elif format in (None, "zarr") and is_store(whole := File(storage_for(location, options), "")):
                stores.append(whole)
            else:
                found = find_files(location, options)
                refuse_logged_tables(found, options)
                found = (format in (None, "arrow") and saved_files(found)) or found
                inner = stores_holding(found) if format in (None, "zarr") else []
                stores += inner
                files += [] if inner else found
        if not files and not stores:
            raise ValueError("The list of things to convert is empty. Name at least one file or folder.")
        if files and (stores or format == "zarr"):
            raise FormatError(f"{files[0].url} is not a Zarr store or a dataset, nor in one. Convert it by itself.")
        return ("zarr", stores) if stores else self._choose(files, format)

    def _choose(self, files: Sequence[File], format: str | None) -> tuple[str, list[File]]:
        """Folders hold other things too, such as a README, so the format is that of most of the files."""
        kinds = _formats_of(files)
        chosen = format or _commonest(files, kinds)
        is_kept = [file.is_named or kind == chosen for file, kind in zip(files, kinds, strict=True)]
        if not any(is_kept):
            return chosen, list(files)
        if others := [file.key for file, kept in zip(files, is_kept, strict=True) if not kept]:
            self.notes.append(f"Files that are not in the format {chosen} are left out: {listed(others, 10)}.")
        return chosen, [file for file, kept in zip(files, is_kept, strict=True) if kept]


def _formats_of(files: Sequence[File]) -> list[str | None]:
    """What one file holds speaks for all whose names end alike."""
    by_ending: dict[tuple[str, bool], str | None] = {}
    kinds = []
    for file in files:
        ending = _ending(file)
        group = (ending if ending in _BY_ENDING else re.sub(r"\d+", "", ending), file.is_named)
        if group not in by_ending:
            by_ending[group] = _format_of(file, _BY_ENDING.get(ending))
        kinds.append(by_ending[group])
    return kinds


def _ending(file: File) -> str:
    return _WRAPPING.sub("", file.name.lower(), count=1).rpartition(".")[2]


def _format_of(file: File, by_name: str | None) -> str | None:
    if by_name == "images" and not file.is_named:
        return by_name
    with file.open(1 << 16) as stream:
        head = stream.read(1024)
        stream.seek(0)
        signed = (name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
        if by_content := next(signed, None) or (head and detect_format(stream)):
            return by_content
    if file.is_named:
        refuse_by_content(file, head)
    if by_name or not file.is_named:
        return by_name
    if re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", head):
        return "jsonl"
    lines = head.splitlines()[:2]
    is_table = b"\0" not in head and any(
        line.count(mark) == lines[0].count(mark) > 0 for line in lines[1:] for mark in b",;\t"
    )
    return "csv" if is_table or re.search(r"(?i)\.(txt|dat|data)\b", file.name) else None


def _commonest(files: Sequence[File], kinds: Sequence[str | None]) -> str:
    pairs = [(file, kind) for file, kind in zip(files, kinds, strict=True) if kind]
    named = {kind for file, kind in pairs if file.is_named}
    # A .json file beside others describes them.
    counts = Counter(kind for file, kind in pairs if not file.name.lower().endswith(".json"))
    ranked = (counts or Counter(kind for _, kind in pairs)).most_common()
    if not ranked:
        for file in files:
            refuse_by_ending(file, _ending(file))
        refuse_by_content(files[0], files[0].read(1024))
        raise FormatError(
            f"Cannot tell the format of {files[0].url}. Pass format, one of {', '.join(sorted(FORMATS))}."
        )
    if len(named) > 1 or (not named and len(ranked) > 1 and ranked[0][1] == ranked[1][1]):
        found = ", ".join(sorted({kind for _, kind in pairs}))
        raise FormatError(f"The files at {files[0].storage.url()} are in several formats: {found}. Name those of one.")
    return named.pop() if named else ranked[0][0]
