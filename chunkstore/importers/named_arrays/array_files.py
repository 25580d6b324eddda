"""What HDF5, npz and Zarr have in common: files of named NumPy arrays, and the components that an array becomes."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkstore.arrays.dtypes import STR, storable_dtype
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.importers.base import BINARY, TEXT, WrongGuessError
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.importers.tabular.jsontext import to_json
from chunkstore.kinds.field import Field

#: Gives the field for one item of a type, or None if there is none.
FieldOf: TypeAlias = Callable[[DType], Field | None]


class Stored(NamedTuple):
    """An array with at least one axis, which is best read in multiples of `step` rows."""

    shape: Shape
    dtype: DType
    step: int = 1
    #: The names of its axes, if it has any.
    dims: tuple[Any, ...] | None = None
    #: Why its values cannot be trusted. It is raised only if the array is selected.
    fault: str | None = None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


@dataclass(frozen=True)
class ArrayFile:
    url: str
    arrays: dict[str, Stored]
    attributes: Attributes
    #: Gives a function from an array's name to something that can be sliced by rows.
    open: Callable[[], AbstractContextManager[Callable[[str], Any]]]
    #: Whether reading can start at any row at no cost.
    seeks: bool = True


@dataclass(frozen=True)
class Member:
    """What one component holds: an array, or one member of its records."""

    array: str
    path: tuple[str, ...]
    field: Field
    #: Whether a row holds several items of `field`. No array can hold that, so it becomes JSON text or nested lists.
    as_json: bool = False
    as_lists: bool = False
    #: The dataset's number for each of this file's classes, where the two differ.
    class_numbers: Values | None = None

    @property
    def name(self) -> str:
        return ".".join((self.array, *self.path))

    @property
    def stored_as(self) -> Field:
        return Field((), "json") if self.as_lists else TEXT if self.as_json else self.field

    def column(self, values: Values) -> Any:
        for key in self.path:
            values = values[key]
        if self.class_numbers is not None:
            return self._renumbered(values, self.class_numbers)
        if self.field.handler.is_fixed:
            return values
        if self.field.handler.is_array and not self.as_json:
            return list(values)
        try:
            items = _decoded(values.tolist()) if self.field.dtype == STR else values.tolist()
        except UnicodeDecodeError as error:
            raise WrongGuessError(self.array) from error
        return list(map(to_json, items)) if self.as_json and not self.as_lists else items

    def _renumbered(self, values: Values, numbers: Values) -> Values:
        if (strays := values[(values < 0) | (values >= len(numbers))]).size:
            raise ValueError(
                f"{self.name!r} holds {strays[0]}, which is none of its classes, so it cannot be joined to files with "
                "other classes. Convert them separately."
            )
        return np.asarray(numbers[values])


def _decoded(items: Any) -> Any:
    if isinstance(items, list):
        return list(map(_decoded, items))
    return items.decode() if isinstance(items, bytes) else items


def numpy_field(dtype: DType) -> Field | None:
    """The field for one item of this type, or None if there is none."""
    with suppress(ValueError):
        return BINARY if dtype.kind == "V" and dtype.name.startswith("void") else Field((), storable_dtype(dtype))
    return None


def members_of(
    array: str, dtype: DType, shape: Shape, field_of: FieldOf, notes: list[str], path: tuple[str, ...] = ()
) -> Iterator[Member]:
    """The components of an array whose rows have this type and shape."""
    dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.names:
        for name in dtype.names:
            yield from members_of(array, dtype[name], shape, field_of, notes, (*path, name))
    elif (item := field_of(dtype)) is None:
        kind = "references or other objects" if dtype.hasobject else f"the type {dtype}"
        notes.append(f"{'.'.join((array, *path))!r} is left out: a dataset cannot hold {kind}.")
    elif item.handler.is_fixed:
        yield Member(array, path, item.replace(shape=shape))
    else:
        yield Member(array, path, item, as_json=bool(shape))
