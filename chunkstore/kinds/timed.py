"""The base of audio and video: files whose first axis is time, and of which a stretch can be decoded alone.

A file is scanned once, when it is written. The result, its *seek table*, is stored beside it, and says which of its
bytes any stretch needs. So a stretch is fetched by ranges before it is decoded, and no decoder has to find its place.
"""

import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.errors import CorruptionError
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import BYTES_LIKE, MediaKind, bytes_of_rows, is_raw, listed, packed_bytes
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import fits, wrong_shape
from chunkstore.support.threads import run_all, usable_cores

#: The most that one read of one row may decode to. Longer files are stored all the same, and read in parts.
MAX_DECODED_BYTES = 2 << 30
#: How much of a file's start its seek table has a checksum of.
CHECKED_BYTES = 1024

#: Decoded samples or frames, in runs, each with the place of its first item among those that were asked for.
Runs: TypeAlias = Iterator[tuple[int, Values]]


class Probed(NamedTuple):
    """What a file holds: its shape as an array, and for sound the samples in a second."""

    shape: Shape
    rate: int | None = None


class ProbedFile(bytes):
    """A file that has passed `probe`, so that writing need not decode it again."""


class SeekTable(msgspec.Struct, kw_only=True):
    """`size` and `checksum` tie it to its file, since replacing a row does not change both at one instant."""

    size: int = 0
    checksum: int = 0

    def is_of(self, size: int, start: memoryview) -> bool:
        """Whether it describes the file of that size, which starts with those bytes."""
        return (self.size, self.checksum) == (size, zlib.crc32(start[:CHECKED_BYTES]))


class Excerpt(NamedTuple):
    """How to read some items of a file: `decode` takes the bytes in `ranges`, end to end."""

    ranges: list[tuple[int, int]]
    decode: Callable[[memoryview], Runs]

    def bytes_in(self, data: bytes) -> memoryview:
        parts = [memoryview(data)[start:stop] for start, stop in self.ranges]
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


TableT = TypeVar("TableT", bound=SeekTable)


class TimedKind(MediaKind, Generic[TableT]):
    """Methods that take no component's name raise a ValueError whose text is a clause, such as "it is cut short"."""

    keeps_lengths = is_timed = reads_inside = True
    #: What the first axis counts.
    unit: ClassVar[str]
    #: How the names of its files end.
    endings: ClassVar[tuple[str, ...]]
    #: About how many items lie between the place where decoding can start and an item that is wanted.
    run_up: ClassVar[int]
    table_type: type[TableT]

    @abstractmethod
    def scan(self, data: bytes, seekable: bool) -> TableT:
        """Check a file's structure. Unless `seekable`, the table need only serve to decode it from the start."""

    @abstractmethod
    def described(self, table: TableT) -> Probed: ...

    @abstractmethod
    def check_decodes(self, table: TableT, data: bytes) -> None:
        """Decode a whole file, a little at a time."""

    @abstractmethod
    def shape_of(self, field: Field, table: TableT) -> Shape:
        """The shape in which that Field reads the file."""

    @abstractmethod
    def excerpt(self, field: Field, table: TableT, items: range) -> Excerpt:
        """`items` rise, lie inside the file, and are at least one."""

    @abstractmethod
    def file_of(self, name: str, field: Field, value: Any, row: int) -> bytes:
        """Check an array that a user gave, and return a file that reads back as just that."""

    @abstractmethod
    def sketch(self, read: Callable[[slice], Values], length: int, side: int) -> Values:
        """A row that is not empty as an RGB picture, about `side` pixels high or less. `read` slices the row."""

    def probe(self, data: bytes, decode: bool = True) -> Probed:
        """Check a file. Without `decode` only its structure is checked, which finds a cut but not a flipped bit."""
        return self.described(self._checked_table(data, decode))

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        if is_raw(column):  # files that were stored before
            pairs = zip(bytes_of_rows(column), numbers, strict=True)
            return packed_bytes([data and self._fitting(name, field, data, row, decode=False) for data, row in pairs])
        items = listed(column)
        tasks = [partial(self.encode, name, field, item, row) for item, row in zip(items, numbers, strict=True)]
        return packed_bytes(run_all(tasks, usable_cores()))

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        if isinstance(value, BYTES_LIKE):
            return self._fitting(name, field, bytes(value), row, decode=not isinstance(value, ProbedFile))
        if isinstance(value, str) or hasattr(value, "__fspath__"):
            raise ValueError(
                f"Row {row} of {name!r} is {value!r:.60}, but that component takes an array or a file's bytes. "
                "For a path, pass Path(...).read_bytes()."
            )
        return self.file_of(name, field, value, row)

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        if isinstance(value, BYTES_LIKE):
            return self.decode_row(name, field, self._fitting(name, field, bytes(value), row, decode=False), row)
        return super().checked(name, field, value, row)

    def table_of(self, data: bytes) -> TableT:
        table = self.scan(data, seekable=True)
        table.size, table.checksum = len(data), zlib.crc32(data[:CHECKED_BYTES])
        return table

    def length_and_table(self, name: str, field: Field, data: bytes) -> tuple[int, bytes]:
        """What is stored beside a file."""
        try:
            table = self.table_of(data)
        except ValueError as error:
            raise ValueError(f"Cannot store a row of {name!r}: {error}.") from None
        return self.shape_of(field, table)[0], msgspec.json.encode(table)

    def stored_table(self, text: memoryview) -> TableT | None:
        """None if it is missing or unreadable, in which case the file can be scanned again."""
        try:
            return msgspec.json.decode(text, type=self.table_type)
        except msgspec.DecodeError:
            return None

    def decode_row(self, name: str, field: Field, data: bytes, row: int) -> Values:
        if not data:
            return np.zeros(field.least_shape, field.dtype)
        with undecodable(name, row):
            table = self.scan(data, seekable=False)
            shape = self.shape_of(field, table)
        out = room_for(name, field, shape, row)
        if len(out):
            excerpt = self.excerpt(field, table, range(len(out)))
            with undecodable(name, row):
                fill(out, excerpt.decode(excerpt.bytes_in(data)))
        return out

    def _checked_table(self, data: bytes, decode: bool) -> TableT:
        if not data:
            raise ValueError("it is empty")
        table = self.scan(data, seekable=False)
        if decode:
            self.check_decodes(table, data)
        return table

    def _fitting(self, name: str, field: Field, data: bytes, row: int, decode: bool) -> bytes:
        try:
            shape = self.shape_of(field, self._checked_table(data, decode))
        except ValueError as error:
            raise ValueError(f"Cannot store row {row} of {name!r}: {error}.") from None
        if not fits(field, shape):
            raise wrong_shape(name, field, shape, row)
        return data


def check_plain(field: Field, is_shaped: bool, example: str) -> None:
    """What the Fields of both kinds must meet."""
    if not is_shaped or 0 in field.shape or field.sparse or field.has_image_codec or field.classes:
        raise ValueError(
            f"A Field of {field.kind} is written as in {example}, with no sparse, classes or image codec. "
            f"This one has the shape {field.shape}."
        )


def room_for(name: str, field: Field, shape: Shape, row: int) -> Values:
    """Memory for one read, unless that is past the limit."""
    if (size := math.prod(shape) * field.dtype.itemsize) > MAX_DECODED_BYTES:
        raise ValueError(
            f"Row {row} of {name!r} would decode to {size / 2**30:,.1f} GiB, of shape {shape}, and the limit for one "
            f"read is {MAX_DECODED_BYTES / 2**30:g} GiB. Read a part, with clips() or ds[{name!r}, {row}, start:stop]."
        )
    return np.empty(shape, field.dtype)


def fill(out: Values, runs: Runs) -> None:
    for place, run in runs:
        out[place : place + len(run)] = run


@contextmanager
def undecodable(name: str, row: int) -> Iterator[None]:
    """Report a stored file that cannot be read."""
    try:
        yield
    except ValueError as error:
        raise CorruptionError(f"Row {row} of {name!r} cannot be decoded: {error}. Replace that row.") from None


def cut_short(detail: str) -> ValueError:
    return ValueError(f"it is cut short: {detail}")


def damaged(detail: object) -> ValueError:
    return ValueError(f"it is damaged: {detail}")
