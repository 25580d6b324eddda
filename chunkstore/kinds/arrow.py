"""The kind "arrow": values of one Arrow type, stored as JSON text and read as `to_pylist` gives them.

pyarrow is imported only to write, and to read types that JSON lacks.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Column, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import Packed
from chunkstore.kinds.encoded import ObjectKind, listed
from chunkstore.kinds.field import Field
from chunkstore.kinds.json import JsonKind

_IN_JSON = re.compile(r"null|bool|string|(u?int|float)\d+")
_OTHERS = re.compile(r"binary|uuid|interval|binary\(\d+\)|decimal\(\d+, -?\d+\)|(date|time|duration)\w*\[.+\]")


class ArrowKind(ObjectKind):
    name, need = "arrow", "arrow"
    dtype = np.dtype(object)
    options = {"type": None}  # noqa: RUF012

    def check(self, field: Field) -> None:
        super().check(field)
        _is_plain_json(field.options["type"])

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        from chunkstore.arrow.buffers import raw_rows

        values = listed(column)
        try:
            stored = raw_rows(_texts(field, values))
        except ValueError:
            for value, row in zip(values, numbers, strict=True):
                self.encode(name, field, value, row)
            raise
        return Packed(stored.values, stored.shapes)

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        try:
            return str(_texts(field, [value])[0].as_py()).encode()
        except ValueError as error:
            raise ValueError(
                f"Row {row} of {name!r} is {value!r:.80}, which does not fit {self.type_text(field):.200}: {error}. "
                'Change the value, or keep values of any form in a Field((), "json").'
            ) from None

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        values, description = json_values(name, field, stored, rows), field.options["type"]
        if not _is_plain_json(description):
            from chunkstore.arrow.retyping import from_json_values

            try:
                return object_array(from_json_values(values.tolist(), description).to_pylist())
            except OverflowError:
                raise ValueError(
                    f"{name!r} holds a time outside Python's years 1 to 9999. Read it with to_arrow()."
                ) from None
        return values  # type: ignore[no-any-return]

    def type_text(self, field: Field) -> str:
        return _spelt(field.options["type"])

    def as_text(self, field: Field, value: Any) -> str | None:
        return str(_texts(field, [value], readable=True)[0].as_py())


def json_values(name: str, field: Field, stored: Ragged, rows: Ints) -> Any:
    """The stored JSON as it parses, in an array of objects."""
    return JsonKind().decode(name, field, stored, rows, None)


def _texts(field: Field, values: Sequence[Any], readable: bool = False) -> Any:
    from chunkstore.arrow.texts import json_texts
    from chunkstore.arrow.values import from_python_values

    return json_texts(from_python_values(values, field.options["type"]), readable).fill_null("null")


def _is_plain_json(description: Any) -> bool:
    """Whether JSON's own values are those of this type. A ValueError if it describes none."""
    match description:
        case {"list": item}:
            return _is_plain_json(item)
        case {"struct": dict(members)}:
            return all(list(map(_is_plain_json, members.values())))
        case {"map": [key, item]}:
            _is_plain_json(key), _is_plain_json(item)
            return False
        case str() if _IN_JSON.fullmatch(description) or _OTHERS.fullmatch(description):
            return bool(_IN_JSON.fullmatch(description))
    raise ValueError(
        f'An arrow component needs a type, such as type={{"list": "string"}}, and {description!r:.80} is none. '
        "from_arrow() gives each column its Field."
    )


def _spelt(description: Any) -> str:
    match description:
        case {"list": item}:
            return f"list<{_spelt(item)}>" + (f"[{description['size']}]" if "size" in description else "")
        case {"struct": members}:
            return f"struct<{', '.join(f'{name}: {_spelt(member)}' for name, member in members.items())}>"
        case {"map": parts}:
            return f"map<{', '.join(map(_spelt, parts))}>"
    return str(description)
