"""How a component's values are distributed."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.api.summary.text import class_name
from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.types import Values
from chunkstore.columns.batches import Column
from chunkstore.columns.nulls import split_nulls
from chunkstore.kinds.field import Field

_BINS = 32
_FEW_VALUES = 12


@dataclass(frozen=True)
class Counts:
    """How often each class or value occurs."""

    subject: str
    counts: list[tuple[str, int]]


@dataclass(frozen=True)
class Histogram:
    """Bins of equal width from `low` to `high`, with the least value that each can hold. `missing` are not finite."""

    subject: str
    bins: list[tuple[str, int]]
    low: str
    median: str
    high: str
    missing: int


def distributions(column: Column, field: Field) -> list[Counts | Histogram]:
    """Summarise a column's values, and its rows' lengths where those vary."""
    if (valid := split_nulls(column, field.null_axes)[1]) is not None and (field.nullable or not valid.all()):
        nulls = Counts("nulls", [("null", int((~valid).sum())), ("not null", int(valid.sum()))])
        return [*_of_present(split_nulls(column[valid])[0], field), nulls] if valid.any() else [nulls]
    return _of_present(split_nulls(column)[0], field)


def _of_present(column: Column, field: Field) -> list[Counts | Histogram]:
    if isinstance(column, np.ndarray):
        return _of_values(column.reshape(-1), field)
    return _of_numbers(*field.handler.sizes(field, column)) + _of_values(column.values, field)


def _of_values(values: Values, field: Field) -> list[Counts | Histogram]:
    if field.handler.holds_objects:
        texts = Counter(text for value in values.tolist() if (text := field.handler.as_text(field, value)) is not None)
        if 0 < len(texts) < len(values) and len(texts) <= max(_FEW_VALUES, len(values) // 10):
            return [Counts("values", texts.most_common())]
        return _of_numbers(*field.handler.sizes(field, values))
    if field.classes:
        found = dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True))
        counts = [(name, found.get(number, 0)) for number, name in enumerate(field.classes)]
        if unnamed := sum(count for number, count in found.items() if class_name(number, field) is None):
            counts.append(("(no class)", unnamed))
        return [Counts("classes", counts)]
    if is_bfloat16(values.dtype):
        values = values.astype(np.float32)
    if values.dtype.kind == "c":
        return _of_numbers("magnitude", np.abs(values))
    return _of_numbers("values", values) if values.dtype.kind in "biufmM" else []


def _of_numbers(subject: str, values: Values) -> list[Counts | Histogram]:
    kept = np.sort(values[np.isfinite(values)])
    missing = len(values) - len(kept)
    if not len(values):
        return []
    starts = np.flatnonzero(np.r_[len(kept) > 0, kept[1:] != kept[:-1]])
    if len(starts) <= (_FEW_VALUES if subject == "values" and kept.dtype.kind in "biu" else 2):
        counts = list(zip(map(_text, kept[starts]), np.diff(starts, append=len(kept)).tolist(), strict=True))
        return [Counts(subject, counts + [("(missing)", missing)] * bool(missing))]
    edges = _edges(kept)
    sizes = np.diff(kept.searchsorted(edges), append=len(kept)).tolist()
    marks = kept[[0, (len(kept) - 1) // 2, -1]]
    if kept.dtype.kind == "M" and np.ptp((days := marks.astype("M8[D]")).view(np.int64)) > _BINS:
        marks = days
    low, median, high = map(_text, marks)
    return [Histogram(subject, list(zip(map(_text, edges), sizes, strict=True)), low, median, high, missing)]


def _edges(rising: Values) -> Values:
    """Where each bin starts. The arithmetic holds across a type's whole range."""
    if rising.dtype.kind == "f":
        shares = np.arange(_BINS) / _BINS
        low, high = float(rising[0]), float(rising[-1])
        return np.maximum.accumulate(np.clip(low * (1 - shares) + high * shares, low, high))
    whole = rising.view(np.int64) if rising.dtype.kind in "mM" else rising
    first, last = int(whole[0]), int(whole[-1])
    # Integer bins all span the same number of integers, or the bars would alternate in height.
    return np.array(range(first, last + 1, (last - first) // _BINS + 1), whole.dtype).view(rising.dtype)


def _text(value: Any) -> str:
    if value.dtype.kind == "M":
        return str(np.datetime_as_string(value, "auto"))
    if value.dtype.kind == "f":
        return f"{float(value):.0f}" if 1e4 <= abs(float(value)) < 1e10 else f"{float(value):.4g}"
    return str(value)
