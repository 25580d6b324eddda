"""A converted dataset as plain values, and a check of it against the records that a format's own reader gives."""

import base64
import datetime
import decimal
import json
import math
import uuid
from typing import Any, NamedTuple

import numpy as np


class Result(NamedTuple):
    dataset: Any
    warnings: list[str]

    def __getitem__(self, name):
        return self.dataset[name][:].tolist()

    @property
    def names(self):
        return list(self.dataset.keys())

    @property
    def types(self):
        return {name: field.kind if field.kind in ("str", "bytes") else str(field.dtype) for name, field in self.fields}

    @property
    def fields(self):
        return self.dataset.fields.items()

    @property
    def everything(self):
        """Comparable with ==, NaN included."""
        return repr([(name, kind, self[name]) for name, kind in self.types.items()])

    def warned(self, *words):
        return any(all(word in warning for word in words) for warning in self.warnings)


def assert_holds_records(result, records):
    """Every value of every record can be recovered, and nothing else is stored."""
    assert len(result.dataset) == len(records)
    columns = {name: result.dataset[name][:] for name in result.names}
    used = set()
    for name in records[0]:
        _check_column(result, columns, name, [record[name] for record in records], used)
    assert used == set(columns)


def _check_column(result, columns, name, values, used):
    masks = [mask for mask in (f"{name}_valid", f"{name}_row_valid") if mask in columns]
    used.update(masks)
    assert not masks or result.warned(repr(name), "_valid")
    if name not in columns:
        members = {key[len(name) + 1 :].partition(".")[0] for key in columns if key.startswith(f"{name}.")}
        members = {member for member in members if not member.endswith("_valid")}
        assert all(value is None or set(value) == members for value in values), name
        assert (columns[masks[0]].tolist() if masks else [True] * len(values)) == [v is not None for v in values]
        for member in members:
            _check_column(result, columns, f"{name}.{member}", [value and value[member] for value in values], used)
        return
    used.add(name)
    for row, expected in enumerate(values):
        stored, flags = columns[name][row], [columns[mask][row] for mask in masks]
        if expected is None:
            assert not np.any(flags[-1]) if flags else np.isnan(stored).all(), (name, row)
            assert not flags or (len(stored) == 0 if isinstance(stored, str | bytes) else not np.any(stored))
        elif isinstance(stored, str) and result.warned(repr(name), "JSON"):
            assert _same(json.loads(stored), expected), (name, row, stored, expected)
        else:
            if flags and np.ndim(flags[0]):
                stored = np.where(flags[0], stored.astype(object), None)
            else:
                assert all(flags)
            assert _same(stored, expected), (name, row, stored, expected)


def _same(stored, expected):
    if expected is None:
        return stored is None or math.isnan(stored)
    if isinstance(stored, dict):
        expected = dict(expected)
        return stored.keys() == expected.keys() and all(_same(stored[key], expected[key]) for key in stored)
    if isinstance(expected, list | tuple):
        return len(stored) == len(expected) and all(map(_same, stored, expected))
    if isinstance(expected, datetime.datetime):
        if hasattr(expected, "asm8"):
            return np.datetime64(stored) == expected.asm8
        naive = expected.astimezone(datetime.UTC).replace(tzinfo=None) if expected.tzinfo else expected
        return np.datetime64(stored) == np.datetime64(naive)
    if isinstance(stored, np.datetime64) and isinstance(expected, int):  # fastavro leaves nanoseconds as they are
        return stored == np.datetime64(expected, "ns")
    if isinstance(expected, datetime.time):
        return stored == datetime.datetime.combine(datetime.date.min, expected) - datetime.datetime.min
    if isinstance(expected, decimal.Decimal):
        return decimal.Decimal(str(stored)) == expected
    if isinstance(expected, uuid.UUID):
        return stored == str(expected)
    if isinstance(expected, bytes) and isinstance(stored, str):
        return base64.b64decode(stored) == expected
    stored = stored.item() if isinstance(stored, np.number) and stored.dtype.kind != "m" else stored
    return stored == expected or (stored != stored and expected != expected)
