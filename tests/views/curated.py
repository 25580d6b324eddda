"""What the tests of sort, unique, join, split, folds and sample share."""

import io
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from PIL import Image

import chunkstore as cs
from tests.sequences.promises import stored


def numbered(fields=None, **columns):
    """A dataset in which `row` is each row's number."""
    return stored({"row": np.arange(len(next(iter(columns.values())))), **columns}, fields=fields)


def rows_of(view):
    return view["row", :].tolist()


def in_epoch(view, epoch):
    return cs.View(view.source.at(0, epoch))


def plain(value):
    """A row's value as lists and numbers, to compare."""
    value = value.to_dense() if isinstance(value, cs.Sparse) else value
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def png(pixels, level):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=level)
    return file.getvalue()


def _pixels(height, width):
    return np.arange(height * width * 3, dtype=np.uint8).reshape(height, width, 3)


def _partly(mask):
    return np.ma.MaskedArray([0.0, 2.0], mask)


#: For each kind, its Field and three values that differ, though only just.
KINDS = {
    "integer": (cs.Field((), "int64"), [2**62, 2**62 + 1, 0]),
    "complex": (cs.Field((), "complex64"), [1j, 1, 0]),
    "time": (cs.Field((), "datetime64[s]"), np.array([0, 1, -1], "M8[s]")),
    "class": (cs.Field((), "uint8", classes=["a", "b", "c"]), [0, 1, 2]),
    "fixed": (cs.Field(50, "float32", fill=7), [np.zeros(50), np.eye(50)[49], np.full(50, 7)]),
    "null items": (cs.Field(2, "float64", nullable=True, null_axes=1), list(map(_partly, [[0, 0], [1, 0], [0, 1]]))),
    "ragged": (cs.Field((None, None), "int16"), [np.zeros((2, 3), int), np.zeros((3, 2), int), np.zeros((0, 0), int)]),
    "sparse": (cs.Field(4, "int8", sparse=True), [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]),
    "text": (cs.Field((), str), ["", "é" * 200, "é" * 200 + "\0"]),
    "bytes": (cs.Field((), bytes), [b"", b"\0", b"\0\0"]),
    "image": (cs.Field((None, None, 3), "uint8", compress="png"), [_pixels(8, 9), _pixels(9, 8), _pixels(1, 1)]),
    "json": (cs.Field((), "json"), [{"a": [1]}, {"a": ["1"]}, "null"]),
    "arrow": (
        cs.Field((), "arrow", type={"struct": {"cost": "decimal(5, 2)", "day": "date32[day]"}}),
        [{"cost": cost, "day": date(2020, 1, 2)} for cost in (Decimal("1.00"), Decimal("1.01"), None)],
    ),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def of_kind(kind, picks, name="value", **columns):
    """A dataset whose component `name` has those of a kind's three values, and a null for each None."""
    field, values = KINDS[kind]
    column = [None if pick is None else values[pick] for pick in picks]
    return stored({name: column, **columns}, fields={name: field.replace(nullable=field.nullable or None in picks)})


def check_refuses_state(saved_from, loaded_into):
    state = saved_from.loader(2, shuffle=True).state_dict()
    saved_from.loader(2, shuffle=True).load_state_dict(state)
    with pytest.raises(ValueError, match="This state is f"):
        loaded_into.loader(2, shuffle=True).load_state_dict(state)


def wide(count=600, **columns):
    """Rows in many blocks, for `check_loading_promises` with a buffer of 1 MiB."""
    x = np.arange(count, dtype=np.float32)[:, None].repeat(1024, axis=1)
    return stored({"row": np.arange(count), "x": x, **columns}, compress={"x": "lz4"})
