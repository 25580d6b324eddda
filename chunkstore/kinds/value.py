"""The base of kinds that keep one Python object in each row. It is for other packages."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Column, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import CorruptionError
from chunkstore.kinds.encoded import ObjectKind
from chunkstore.kinds.field import Field
from chunkstore.kinds.json import JsonKind

_JSON = JsonKind()


class ValueKind(ObjectKind):
    """Objects of the type `holds`, stored as JSON text, which is also what exports and TensorFlow give.

    A subclass sets `name` and `holds`, and converts each way. A row that was never written reads as None.

    Examples:
        >>> from fractions import Fraction
        >>> from chunkstore.extending import ValueKind
        >>> class Ratio(ValueKind):
        ...     name, holds = "ratio", Fraction
        ...     def to_json(self, value): return str(value)
        ...     def from_json(self, stored): return Fraction(stored)
        >>> cs.from_rows("shares", [{"share": Fraction(1, 3)}])["share", 0]
        Fraction(1, 3)
    """

    #: Columns of this type are given this kind without being told.
    holds: ClassVar[type]
    dtype = np.dtype(object)
    precedence = -1

    @abstractmethod
    def to_json(self, value: Any) -> Any:
        """Turn an object into lists, dicts, text and numbers.

        Args:
            value: An instance of `holds`.

        Raises:
            ValueError: The object cannot be stored. The row and the component are added to the message.
        """

    @abstractmethod
    def from_json(self, stored: Any) -> Any:
        """Rebuild an object.

        Args:
            stored: What `to_json` returned for it.
        """

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        return Field((), self.name) if all(isinstance(row, self.holds) for row in rows) else None

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        try:
            if not isinstance(value, self.holds):
                raise ValueError(f"it is no {self.holds.__name__}")
            plain = self.to_json(value)
        except ValueError as error:
            raise ValueError(
                f"Row {row} of {name!r} is {value!r:.60}, which a {self.name} component cannot hold: {error}."
            ) from error
        return _JSON.encode(name, field, plain, row)

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        values = []
        for plain, row in zip(_JSON.decode(name, field, stored, rows, allocate), rows.tolist(), strict=True):
            try:
                values.append(None if plain is None else self.from_json(plain))
            except (ValueError, TypeError, KeyError) as error:
                raise CorruptionError(f"Row {row} of {name!r} is no {self.name}: {error}. Replace that row.") from error
        return object_array(values)

    def as_text(self, field: Field, value: Any) -> str | None:
        return _JSON.as_text(field, None if value is None else self.to_json(value))

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        return "characters", np.array([len(self.as_text(field, value) or "") for value in column], np.int64)
