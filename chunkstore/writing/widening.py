"""Widening the Fields that were inferred from a new dataset's first rows, when later rows do not fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from chunkstore.kinds.base import Packed
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import NullError, valid_rows
from chunkstore.tables.description import check_fields
from chunkstore.tables.inference import field_of_rows
from chunkstore.tables.packed import pack_stored

T = TypeVar("T")
#: The Field for a component's rows, of which the first has that number.
Infer = Callable[[str, Sequence[Any], int], Field]


class Change(NamedTuple):
    """The `old` Fields that `rows` rows were written with, and the `new` ones.

    `blank` components are all null so far.
    """

    old: Mapping[str, Field]
    new: Mapping[str, Field]
    blank: frozenset[str]
    rows: int


class ChangedSlab(dict[str, Packed]):
    """The first slab that was packed for other Fields than the one before."""

    change: Change


class Widening:
    """A `loose` component becomes nullable at its first null, and JSON at its first nested value.

    With `infer`, batches may also bring new components, and give a type to those that have had only nulls (`blank`).
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        loose: Collection[str],
        infer: Infer | None = None,
        blank: Collection[str] = (),
    ) -> None:
        self.fields, self._loose, self._infer, self._blank = dict(fields), set(loose), infer, set(blank)
        self._written, self._written_blank = dict(fields), frozenset(blank)

    def admit(self, columns: Mapping[str, Any], first_row: int) -> None:
        """Call this before packing a batch."""
        if not self._infer:
            return
        for name in self._blank - columns.keys():
            self._blank.remove(name)
            del self.fields[name]
        for name, column in columns.items():
            if name not in self.fields or name in self._blank:
                self.fields[name] = self._infer(name, column, first_row).replace(nullable=True)
                self._loose.add(name)
                (self._blank.add if is_blank(column) else self._blank.discard)(name)

    def packed(self, columns: Mapping[str, Any], numbers: Sequence[int]) -> dict[str, Packed]:
        slab: dict[str, Packed] = {}
        for name, column in columns.items():
            slab |= self._packed(name, column, numbers)
        if self.fields != self._written:
            slab = ChangedSlab(slab)
            slab.change = Change(self._written, check_fields(self.fields), self._written_blank, numbers[0])
        self._written, self._written_blank = dict(self.fields), frozenset(self._blank)
        return slab

    def _packed(self, name: str, column: Any, numbers: Sequence[int]) -> dict[str, Packed]:
        while True:
            field = self.fields[name]
            try:
                return pack_stored(name, field, column, numbers)
            except ValueError as error:
                wider = _wider(name, field, column, error) if name in self._loose else field
                if wider == field:
                    raise
                self.fields[name] = wider


def with_late_nulls(write: Callable[[dict[str, Field]], T], fields: Mapping[str, Field], loose: Collection[str]) -> T:
    """For writers whose Fields cannot change midway: start again each time a `loose` component meets its first null."""
    fields = dict(fields)
    while True:
        try:
            return write(fields)
        except NullError as error:
            if error.name not in loose or fields[error.name].nullable:
                raise
            fields[error.name] = fields[error.name].replace(nullable=True)


def is_blank(column: Any) -> bool:
    return (valid := valid_rows(column)) is not None and not valid.any()


def _wider(name: str, field: Field, column: Any, error: ValueError) -> Field:
    if isinstance(error, NullError):
        return field.replace(nullable=True)
    if field.dtype == object or field.handler.is_media or not isinstance(column, list):
        return field
    try:
        found = field_of_rows(name, column)
    except ValueError:
        return field
    return found.replace(nullable=field.nullable, compress=field.compress) if found.dtype == object else field
