"""What every kind of component can do. Code outside this folder asks `field.handler`, and never compares its name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values
from chunkstore.columns.batches import Column, lengths_of
from chunkstore.columns.ragged import Ragged
from chunkstore.support.registry import Registry

if TYPE_CHECKING:
    from chunkstore.kinds.field import Field

INT64, UINT8 = np.dtype(np.int64), np.dtype(np.uint8)
_IN_FORMAT_1 = ("fixed", "ragged", "sparse", "str", "bytes", "image")


def _registered(name: str, kind: object) -> Kind:
    if not (isinstance(kind, type) and issubclass(kind, Kind) and vars(kind).get("name") == name):
        raise TypeError(f"it must name a subclass of Kind whose name is {name!r}")
    return KINDS.loaded[name]


#: Every kind, by its name. A subclass of `Kind` adds itself when it is defined.
KINDS: Registry[Kind] = Registry("chunkstore.kinds", _registered)


class Packed(NamedTuple):
    """Rows of one component as they are stored: `values` alone for a fixed shape, and otherwise flat, with `shapes`."""

    values: Values
    shapes: Ints | None = None
    indices: Ints | None = None

    @property
    def rows(self) -> int:
        return len(self.values if self.shapes is None else self.shapes)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self if part is not None)

    @staticmethod
    def join(many: Sequence[Packed]) -> Packed:
        """Concatenate the rows of several, into new memory."""
        values, *others = zip(*many, strict=True)
        return Packed(np.concatenate(values), *(None if part[0] is None else np.concatenate(part) for part in others))


@dataclass(frozen=True)
class AsStored:
    """A column of an encoded kind, already in stored form and known to be valid. It is written with no checks."""

    rows: Ragged

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def __getitem__(self, key: slice) -> AsStored:
        return AsStored(self.rows[key])


class Kind(ABC):
    """A subclass that sets `name` is a kind. Methods take a component's name and row numbers for their errors."""

    name: ClassVar[str]
    #: If set, `Field(shape, name)` makes this kind, and its rows are of this type.
    dtype: ClassVar[DType | None] = None
    #: The keywords that its Fields take, with their defaults. They are stored, so they are JSON.
    options: ClassVar[Mapping[str, Any]] = {}
    #: What a dataset that holds it needs of its readers: its name, unless format 1 has this kind.
    need: ClassVar[str | None] = None
    #: Kinds are asked to `infer` in rising order of this.
    precedence: ClassVar[int] = 0

    #: It is stored as one Zarr array.
    is_fixed: ClassVar[bool] = False
    #: Its rows are dense arrays of numbers, stored as they are.
    is_array: ClassVar[bool] = False
    #: `Field(..., sparse=True)` makes it.
    is_sparse: ClassVar[bool] = False
    #: Each row is stored as some bytes.
    is_encoded: ClassVar[bool] = False
    #: Its rows are arrays that take real work to decode, and may be far larger than their bytes.
    is_media: ClassVar[bool] = False
    #: Its rows are Python values, and its columns arrays of objects.
    holds_objects: ClassVar[bool] = False
    #: It has `length_of`. The lengths are stored, so that bucketing and packing need not decode the rows.
    keeps_lengths: ClassVar[bool] = False
    #: It is a `TimedKind`: a stretch along the first axis of a row can be decoded alone.
    is_timed: ClassVar[bool] = False
    #: It has `read_inside`.
    reads_inside: ClassVar[bool] = False
    #: Its rows vary, and are each stored in tiles if its Field has `chunks`.
    takes_tiles: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            cls.need = None if cls.name in _IN_FORMAT_1 else vars(cls).get("need", cls.name)
            KINDS[cls.name] = cls()

    def check(self, field: Field) -> None:  # noqa: B027  (most Fields that reach a kind suit it)
        """Raise ValueError if the Field makes no sense."""

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        """The Field that holds all those rows, or None to leave them to other kinds."""
        return None

    @abstractmethod
    def parts(self, field: Field) -> dict[str, tuple[Shape, DType]]:
        """The layout: the row shape and type of each Zarr array in a component, by its path there."""

    @abstractmethod
    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        """Check and convert a column that a user gave. The result may share its memory."""

    @abstractmethod
    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        """One row that a user gave, as it would read back, in memory of its own."""

    @abstractmethod
    def stack(self, field: Field, rows: Sequence[Any], allocate: Allocate | None = None) -> Column:
        """One column from rows that are as `checked` gives them."""

    def stored_values(self, field: Field, packed: Packed) -> Iterable[Values]:
        """The flat values of rows that vary, in the order in which they are stored, in one or several pieces."""
        return [packed.values]

    def blank(self, field: Field) -> Any:
        """The placeholder for a null in batches that cannot hold nulls."""
        return np.full(field.least_shape, np.zeros((), field.dtype) if field.fill is None else field.fill)

    def decoding(self, field: Field) -> Hashable:
        """What is equal for two Fields of this kind just when they would read a stored file as the same values."""
        return len(field.shape), field.shape[2:]

    def length_of(self, field: Field, data: bytes) -> int:
        """The length of the first axis of an encoded row, as it is being written."""
        raise NotImplementedError

    def read_inside(self, read: Callable[[tuple[Any, ...]], Values], key: tuple[Any, ...]) -> Any:
        """Index inside one stored row. `read(key)` gives its flat values, of which only those under `key` are set."""
        raise NotImplementedError

    def type_text(self, field: Field) -> str:
        """The type, as summaries show it."""
        return field.type_name

    def as_text(self, field: Field, value: Any) -> str | None:
        """A row that is no array, as text."""
        return None

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        """The unit and the length of each row of a column whose rows vary."""
        return "length", lengths_of(column)

    def may_be_pictured(self, field: Field) -> bool:
        """Whether `picture` is worth trying."""
        return False

    def picture(self, field: Field, data: bytes, side: int) -> Values:
        """A stored row as height x width x channels, for a preview `side` pixels across. ValueError if it is none."""
        raise NotImplementedError
