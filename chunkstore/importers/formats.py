"""Which format the files to convert are in."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request, listed
from chunkstore.importers.braces import with_braces_expanded
from chunkstore.importers.files import File, Locations, find_files, named_file, storage_for
from chunkstore.importers.named_arrays.zarr import is_store, stores_holding
from chunkstore.importers.recordio import detect_format
from chunkstore.importers.registry import ALIASES, IMPORTERS, check_options, ending_of, format_names
from chunkstore.importers.tabular.saved_datasets import saved_files
from chunkstore.importers.unread import refuse_by_content, refuse_by_ending, refuse_logged_tables
from chunkstore.storage.urls import StorageOptions
from chunkstore.support.warn import warn


class Input:
    """The files to convert, in one format. The arguments are checked here, before more than headers is read."""

    def __init__(
        self,
        locations: Locations,
        format: str | None,
        options: Mapping[str, Any],
        storage: StorageOptions,
        exact: bool = False,
    ) -> None:
        named = ALIASES.get(format.lower(), format.lower()) if isinstance(format, str) else format
        if named is not None and (not isinstance(named, str) or named not in IMPORTERS):
            raise ValueError(f"There is no format {format!r}. Choose one of {format_names()}.")
        found, are_stores = _find(locations, named, storage)
        named = named and _extended(named, found, exact)
        self.format, self.files = _select(found, are_stores, named) if named else _detect(found, are_stores, exact)
        self.notes: list[str] = []
        if not IMPORTERS[self.format].found_among and len(self.files) < len(found):
            kept = {id(file) for file in self.files}
            others = [file.key for file in found if id(file) not in kept]
            self.notes.append(f"Files that are not in the format {self.format} are left out: {listed(others, 10)}.")
        opener = IMPORTERS[self.format].open_source
        check_options(f"The format {self.format}", opener, options)
        defaults = {"delimiter": "\t"} if format and format.lower() == "tsv" else {}
        self.open: Callable[[Request], Contents] = partial(opener, self.files, **(defaults | dict(options)))


def _find(locations: Locations, format: str | None, options: StorageOptions) -> tuple[list[File], bool]:
    """The files at those locations or the folders of Zarr stores, and whether they are stores."""
    may_be_store = format in (None, "zarr") or "zarr" in IMPORTERS[format].found_among.split()
    files, stores = [], []
    for location in with_braces_expanded(locations, options):
        try:
            file = named_file(location, options)
        except PermissionError:  # as a bucket that cannot be listed answers for the folder of a store
            if not is_store(File(storage_for(location, options), "")):
                raise
            file = None
        if file:
            files.append(file)
        elif may_be_store and is_store(whole := File(storage_for(location, options), "")):
            stores.append(whole)
        else:
            found = find_files(location, options)
            refuse_logged_tables(found, options)
            found = (format in (None, "arrow") and saved_files(found)) or found
            inner = stores_holding(found) if may_be_store else []
            stores += inner
            files += [] if inner else found
    if not files and not stores:
        raise ValueError("The list of things to convert is empty. Name at least one file or folder.")
    if files and (stores or format == "zarr"):
        raise FormatError(f"{files[0].url} is not a Zarr store or a dataset, nor in one. Convert it by itself.")
    return stores or files, bool(stores)


def _extended(format: str, found: list[File], exact: bool) -> str:
    """The format that adds to the one that was named, where the files call for it and `exact` allows it."""
    for name, importer in IMPORTERS.loaded.items():
        if importer.extends == format and importer.recognise(found):
            if exact or importer.advice is None:
                return name
            warn(importer.advice)
    return format


def _select(found: list[File], are_stores: bool, format: str) -> tuple[str, list[File]]:
    """The files to open in a format that the user named. If none looks like it, all are tried."""
    if IMPORTERS[format].found_among:
        return format, IMPORTERS[format].recognise(found) or found
    return format, found if are_stores else _files_in(format, found, _formats_of(found)) or found


def _detect(found: list[File], are_stores: bool, exact: bool) -> tuple[str, list[File]]:
    """Folders hold other things too, such as a README, so the format is that of most of the files."""
    try:
        kinds = [] if are_stores else _formats_of(found)
        plain = "zarr" if are_stores else _commonest(found, kinds)
    except FormatError:
        if arranged := _arrangement_of(found, None):
            return arranged
        raise
    if arranged := _arrangement_of(found, plain):
        advice = IMPORTERS[arranged[0]].advice
        if exact or advice is None:
            return arranged
        warn(advice)
    return plain, found if are_stores else _files_in(plain, found, kinds)


def _arrangement_of(found: list[File], plain: str | None) -> tuple[str, list[File]] | None:
    hints = {plain, *map(ending_of, found)}
    for name, importer in IMPORTERS.loaded.items():
        if hints.intersection(importer.found_among.split()) and (files := importer.recognise(found)):
            return name, files
    return None


def _files_in(format: str, files: Sequence[File], kinds: Sequence[str | None]) -> list[File]:
    return [file for file, kind in zip(files, kinds, strict=True) if file.is_named or kind == format]


def _formats_of(files: Sequence[File]) -> list[str | None]:
    """Detect each file's format. Only one file is opened for each ending."""
    # Reversed, so that a built-in format keeps an ending that another package also claims.
    owners = {ending: name for name in reversed([*IMPORTERS]) for ending in IMPORTERS[name].endings.split()}
    by_ending: dict[tuple[str, bool], str | None] = {}
    kinds = []
    for file in files:
        ending = ending_of(file)
        group = (ending if ending in owners else re.sub(r"\d+", "", ending), file.is_named)
        if group not in by_ending:
            by_ending[group] = _format_of(file, owners.get(ending))
        kinds.append(by_ending[group])
    return kinds


def _format_of(file: File, by_name: str | None) -> str | None:
    if by_name == "images" and not file.is_named:
        return by_name
    with file.open(1 << 16) as stream:
        head = stream.read(1024)
        stream.seek(0)
        signed = (name for name, one in IMPORTERS.items() if one.signature and re.match(one.signature, head, re.DOTALL))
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
            refuse_by_ending(file, ending_of(file))
        refuse_by_content(files[0], files[0].read(1024))
        raise FormatError(f"Cannot tell the format of {files[0].url}. Pass format, one of {format_names()}.")
    if len(named) > 1 or (not named and len(ranked) > 1 and ranked[0][1] == ranked[1][1]):
        found = ", ".join(sorted({kind for _, kind in pairs}))
        raise FormatError(f"The files at {files[0].storage.url()} are in several formats: {found}. Name those of one.")
    return named.pop() if named else ranked[0][0]
