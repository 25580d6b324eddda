"""Whole files as the rows of a component: what the importers of folders, tar shards and COCO have in common."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

from chunkstore.columns.batches import Row, object_array
from chunkstore.errors import FormatError
from chunkstore.importers.base import BATCH_BYTES, PART_BYTES, Batch, Request, listed
from chunkstore.importers.files import File
from chunkstore.kinds.field import Field
from chunkstore.support.threads import REMOTE_THREADS, run_all, usable_cores

T = TypeVar("T")

SKIP_DAMAGED = "Pass skip_damaged=True to leave out such files."
_SAMPLE = 16


class Entry(NamedTuple):
    """A file, and its path as notes and the component `path` give it."""

    file: File
    path: str


class Loaded(NamedTuple):
    """The bytes of a file or of an archive's member. Errors call it by `url`, and notes by `path`."""

    url: str
    path: str
    data: bytes


class FileReader(ABC):
    """Reads files into the component `name`, and perhaps others beside it.

    It is shown some of the files with `observe`, and then `settle` chooses its `fields`.
    """

    #: What messages call its files.
    plural: ClassVar[str] = "files"
    files_in_a_part: ClassVar[int] = 4096
    #: Whether checking a file takes long and frees the GIL, so that several are best checked at once.
    is_slow: ClassVar[bool] = False

    def __init__(self, name: str, request: Request) -> None:
        self.name, self.request, self.given = name, request, request.fields.get(name)
        self.fields: dict[str, Field] = {}
        #: Whether the files have a say in the fields.
        self.is_guessing = True
        #: Whether a file may give several rows.
        self.has_pages = False
        #: Whether each file that it will read has passed `is_damaged`.
        self.are_checked = False
        #: Those of its components that hold images.
        self.image_names: frozenset[str] = frozenset()

    @abstractmethod
    def observe(self, file: Loaded) -> None:
        """Take note of what the file needs of a Field. A damaged one is passed over: `rows` names it."""

    @abstractmethod
    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        """Choose the fields, and return the warnings that they and the sample call for."""

    @abstractmethod
    def is_damaged(self, data: bytes) -> bool: ...

    @abstractmethod
    def _rows(self, file: Loaded) -> Iterator[Row]:
        """Raises a ValueError with the cause if the file cannot be read."""

    def rows(self, file: Loaded) -> Iterator[Row]:
        """Raises a FormatError that names the file, or WrongGuessError if it needs other fields."""
        try:
            yield from self._rows(file)
        except FormatError:
            raise
        except ValueError as error:
            way_out = f" {SKIP_DAMAGED}" if self.is_damaged(file.data) else ""
            raise FormatError(f"Cannot read {file.url}: {error}.{way_out}") from None

    def rows_of_each(self, files: Iterable[Loaded]) -> Iterator[Iterable[Row]]:
        """`rows` for each file in turn."""
        return _in_threads(lambda file: list(self.rows(file)), files) if self.is_slow else map(self.rows, files)

    def find_damaged(self, files: Iterable[Loaded]) -> list[bool]:
        """`is_damaged` for each file. The caller must then leave those out."""
        self.are_checked = True
        return list((_in_threads if self.is_slow else map)(lambda file: self.is_damaged(file.data), files))

    def columns(self, rows: Sequence[Row]) -> Batch:
        """This reader's columns of some rows. A row that lacks one is null there."""
        return {name: object_array([row.get(name) for row in rows]) for name in self.fields}

    def survey(self, entries: Sequence[Entry], read: Callable[[File], bytes] = File.read) -> list[str]:
        """Settle on some files, with one of each ending among them, or on all if a guess from those has failed."""
        by_ending = {entry.path.rpartition(".")[2].lower(): entry for entry in entries}
        spread = entries[:: -(-len(entries) // _SAMPLE) or 1]
        sample = list(dict.fromkeys([*spread, *list(by_ending.values())[:_SAMPLE]]))
        for file in load(entries if self.request.thorough else sample, read) if self.is_guessing else ():
            self.observe(file)
        return self.settle(load(sample, read))


def load(entries: Sequence[Entry], read: Callable[[File], bytes] = File.read) -> Iterator[Loaded]:
    """The files in order. Remote ones are fetched many at once: as many as their sizes so far allow."""
    at, count = 0, 1
    while at < len(entries):
        group = entries[at : at + (count if entries[at].file.storage.remote else 1)]
        contents = run_all([partial(read, entry.file) for entry in group], REMOTE_THREADS)
        at, count = at + len(group), max(1, min(4 * count, 128, 8 * BATCH_BYTES // max(1, *map(len, contents))))
        yield from (Loaded(entry.file.url, entry.path, data) for entry, data in zip(group, contents, strict=True))


def _in_threads(function: Callable[[Loaded], T], files: Iterable[Loaded]) -> Iterator[T]:
    """The results in order. It holds enough files to keep every core busy, unless they are very large."""
    tasks, size, threads = [], 0, usable_cores()
    for file in files:
        tasks.append(partial(function, file))
        size += len(file.data)
        if size >= (BATCH_BYTES if len(tasks) >= threads else PART_BYTES):
            yield from run_all(tasks, threads)
            tasks, size = [], 0
    yield from run_all(tasks, threads)


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Runs of rows that hold a few megabytes each."""
    held, size = [], 0
    for row in rows:
        held.append(row)
        size += sum(map(_size_of, row.values()))
        if size >= BATCH_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def _size_of(value: Any) -> int:
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", None) or sys.getsizeof(value)


def skipped_note(plural: str, skipped: Sequence[str]) -> list[str]:
    if not skipped:
        return []
    return [f"These damaged {plural} are left out, and listed in attrs['skipped']: {listed(skipped)}."]


def as_text(name: str) -> str:
    """A file's name, with an escape for each byte that is not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
