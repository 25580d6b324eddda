"""Names and values as short text that is safe to show."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Shape
from chunkstore.columns.nulls import each_row
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field

_DIRECTION_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
_SHOWN_ITEMS = 6


@dataclass(frozen=True)
class TooLarge:
    """Stands for a row that is too large to read."""

    shape: Shape
    dtype: DType


def printable(text: str, most: int | None = None) -> str:
    """Spell out the characters that would steer a terminal or reorder a line, and cut the text to `most`."""
    if most is not None and len(text) > most:
        text = text[: most - 1] + "…"
    return text if text.isprintable() else "".join(ascii(char)[1:-1] if _steers(char) else char for char in text)


def _steers(char: str) -> bool:
    return (
        unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(char) in _DIRECTION_CONTROLS
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def size_text(size: float) -> str:
    power = next((power for power in range(4) if size < 1024 ** (power + 1)), 4)
    return f"{size / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else f"{size:.0f} B"


def shape_text(shape: Sequence[int | None]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"


def attrs_text(attrs: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each attribute's name and value."""
    return [
        (name, printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 300))
        for name, value in attrs.items()
    ]


def class_name(value: Any, field: Field) -> str | None:
    """The name of a single value's class, where it has one."""
    classes = field.classes or []
    return classes[int(value)] if classes and np.ndim(value) == 0 and 0 <= int(value) < len(classes) else None


def value_text(value: Any, field: Field) -> str:
    """One row of a component, in a few words."""
    if value is None:
        return "null"
    if (
        not (field.shape and isinstance(value, np.ndarray))
        and (text := field.handler.as_text(field, value)) is not None
    ):
        return printable(text, 80)
    if isinstance(value, bytes):
        return repr(bytes(value)) if len(value) <= 20 else f"{bytes(value[:8])!r}… ({size_text(len(value))})"
    if isinstance(value, Sparse):
        return f"{len(value.values):,} set in {shape_text(value.shape)}"
    if isinstance(value, TooLarge) or np.ndim(value) > 1:
        return f"{shape_text(value.shape)} {field.type_name}"
    if (name := class_name(value, field)) is not None:
        return f"{printable(name, 60)} ({value})"
    if np.ndim(value) == 0:
        return printable(str(value), 80)
    items = ", ".join(_item_text(item, value.dtype) for item in each_row(value[:_SHOWN_ITEMS]))
    return printable(f"[{items}]" if len(value) <= _SHOWN_ITEMS else f"[{items}, …] ({len(value):,})", 200)


def _item_text(item: Any, dtype: DType) -> str:
    return "null" if item is None else f"{item:.4g}" if dtype.kind == "f" else str(item)
