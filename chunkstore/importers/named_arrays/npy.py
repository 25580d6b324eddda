"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import io
import math
import re
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request, distinct_names, listed
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.named_arrays.array_files import ArrayFile, Stored
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.importers.named_arrays.ndarrays import is_needed, source_of

_PIECE = 1 << 20
_FEWER = "Each array is a column: keep fewer with select. If each is one sample, give them to from_rows"
_OTHER_FORMS = {
    rb"\x80[\x02-\x05]": "it is a pickle, and loading one could run any code. Write it again with numpy.save",
    rb"\x1f\x8b|BZh|\xfd7zX|\x28\xb5\x2f\xfd": "it is compressed. Unpack it, or use numpy.savez_compressed",
}
_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    RuntimeError,
    OSError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def open_source(files: Sequence[File], request: Request) -> Contents:
    """.npy files whose names differ only in digits are one array, `data`. Otherwise each is named after its file."""
    notes: list[str] = []
    are_archives = set(map(_is_archive, files))
    if len(are_archives) > 1:
        raise FormatError(f"Cannot convert .npy and .npz files together, as with {files[0].url}. Name one kind.")
    if True in are_archives:
        groups = [(file.url, partial(_opened_archive, file)) for file in files]
    elif len({re.sub(r"\d+", "", file.name) for file in files}) == 1:
        groups = [(file.url, partial(_opened_files, {"data": file})) for file in files]
    else:
        wanted = sum(request.may_want(re.sub(r"(?i)\.npy$", "", file.key)) for file in files)
        request.limits.check_columns(wanted, files[0].storage.url(), _FEWER)
        names = distinct_names([re.sub(r"(?i)\.npy$", "", file.key) for file in files], notes)
        groups = [(files[0].storage.url(), partial(_opened_files, dict(zip(names, files, strict=True))))]
    described = [_describe(url, opened, request, notes) for url, opened in groups]
    return source_of([replace(file, seeks=True not in are_archives) for file in described], request, notes)


def _is_archive(file: File) -> bool:
    head = file.read(4)
    for signature, what in _OTHER_FORMS.items():
        if re.match(signature, head):
            raise FormatError(f"Cannot read {file.url} as a NumPy array: {what}.")
    return head.startswith(b"PK")


class _Npy:
    """One array, read by rows."""

    def __init__(self, stream: IO[bytes], file: File, stack: ExitStack) -> None:
        self._stream, self._file, self._stack = stream, file, stack
        self._copy: IO[bytes] | None = None
        with self._blamed():
            self.shape, self._is_fortran, self.dtype = read_header(stream)
            self._start = stream.tell()

    def __getitem__(self, rows: slice) -> Values:
        row_shape = self.shape[1:]
        with self._blamed():
            if self._is_fortran and math.prod(row_shape) > 1:
                return self._fortran_rows(rows)
            self._stream.seek(self._start + rows.start * math.prod(row_shape) * self.dtype.itemsize)
            values = np.empty((rows.stop - rows.start, *row_shape), self.dtype)
            if values.nbytes and self._stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
                raise EOFError(f"it ends before row {rows.stop} of {self.shape[0]}")
            return values

    def bytes_beyond(self, size: int) -> int:
        """How many of the file's `size` bytes come after this array. A file that is too short is an error."""
        with self._blamed():
            if (left := size - self._start - math.prod(self.shape) * self.dtype.itemsize) < 0:
                raise EOFError(f"it is {-left} bytes too short for its shape, {self.shape}")
            return int(left)

    def only_value(self) -> Any:
        return self[0:1][0]

    def _fortran_rows(self, rows: slice) -> Values:
        """Each row is spread over the whole file, so this needs one on disk, mapped for a few columns at a time."""
        if self._copy is None:
            self._copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._stream.seek(self._start)
            shutil.copyfileobj(self._stream, self._copy, _PIECE)
            self._copy.flush()
        length, columns = self.shape[0], math.prod(self.shape[1:])
        values = np.empty((columns, rows.stop - rows.start), self.dtype)
        for at in range(0, columns, 64):
            shape = (min(64, columns - at), length)
            values[at : at + 64] = np.memmap(self._copy, self.dtype, "r", at * length * self.dtype.itemsize, shape)[
                :, rows
            ]
        return values.reshape(*self.shape[:0:-1], -1).T

    def _blamed(self) -> Any:
        return blamed_on(self._file, "a NumPy array", *_DAMAGE)


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape of a .npy file, whether it is in Fortran order, and its type. The values follow in the stream."""
    major, _ = np.lib.format.read_magic(stream)
    if major == 3:  # version 2 in UTF-8, for which NumPy has no public reader
        length = min(int.from_bytes(stream.read(4), "little"), _PIECE)
        text = stream.read(length).decode().encode("ascii", "backslashreplace")
        stream = io.BytesIO(len(text).to_bytes(4, "little") + text)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(stream, max_header_size=_PIECE)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, is_fortran, dtype


class _NpyFile(NamedTuple):
    """A file of one array, by itself or in an archive."""

    file: File
    open: Callable[[], IO[bytes]]
    size: Callable[[], int]


class _Arrays:
    """Opens arrays by name, and keeps them open as long as `stack`."""

    def __init__(self, members: dict[str, _NpyFile], stack: ExitStack) -> None:
        self.members, self._stack = members, stack
        self.others: list[str] = []
        self.repeated: list[str] = []

    def __call__(self, name: str, stack: ExitStack | None = None) -> _Npy:
        entry = self.members[name]
        return _Npy((stack or self._stack).enter_context(entry.open()), entry.file, stack or self._stack)


@contextmanager
def _opened_files(files: dict[str, File]) -> Iterator[_Arrays]:
    with ExitStack() as stack:
        yield _Arrays(
            {name: _NpyFile(file, partial(file.open, 1 << 16), file.size) for name, file in files.items()}, stack
        )


@contextmanager
def _opened_archive(file: File) -> Iterator[_Arrays]:
    with blamed_on(file, "an .npz archive", *_DAMAGE), ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(file.open())))
        # macOS's Finder adds a folder of metadata to what it zips, with an entry for each file.
        infos = [info for info in archive.infolist() if not info.is_dir() and not info.filename.startswith("__MACOSX/")]
        entries = {
            info.filename[:-4]: _NpyFile(file, partial(_open_member, archive, info, file), partial(int, info.file_size))
            for info in infos
            if info.filename.endswith(".npy")
        }
        arrays = _Arrays(entries, stack)
        arrays.others = [info.filename for info in infos if not info.filename.endswith(".npy")]
        arrays.repeated = [name for name, count in Counter(info.filename for info in infos).items() if count > 1]
        yield arrays


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, file: File) -> IO[bytes]:
    try:
        return archive.open(info)
    except RuntimeError as error:
        cause = "it is encrypted" if info.flag_bits & 1 else f"Python cannot unpack it ({error})"
        raise FormatError(f"Cannot read {info.filename!r} in {file.url}: {cause}. Unzip the file first.") from None


def _describe(url: str, opened: Any, request: Request, notes: list[str]) -> ArrayFile:
    stored, attrs = {}, Attributes(notes)
    with opened() as arrays:
        if arrays.others:
            notes.append(f"{listed(arrays.others)} in {url} is not an array, and is left out.")
        if arrays.repeated:
            notes.append(f"{listed(arrays.repeated)} is in {url} more than once. As in NumPy, the last is read.")
        names = [name for name in arrays.members if is_needed(name, request)]
        request.limits.check_columns(len(names), url, _FEWER)
        for name in names:
            with ExitStack() as stack:
                array, entry = arrays(name, stack), arrays.members[name]
                if array.dtype.hasobject:
                    if not request.may_want(name):
                        continue
                    raise FormatError(
                        f"{name!r} in {url} holds Python objects, and unpickling them could run any code. Save it "
                        "again as numbers or text, or leave it out with select."
                    )
                if left := array.bytes_beyond(entry.size()):
                    notes.append(
                        f"The {left:,} bytes after {name!r} in {entry.file.url} are left out. If numpy.save wrote "
                        "several arrays to that file, give each a file of its own."
                    )
                if array.shape or len(arrays.members) == 1:
                    stored[name] = Stored(array.shape or (1,), array.dtype)
                elif attrs.keep("", name, array.only_value):
                    notes.append(f"{name!r} is a single value with no rows, so it is kept in attrs.")
    return ArrayFile(url, stored, attrs, opened)
