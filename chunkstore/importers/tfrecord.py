"""TFRecord files of Example or SequenceExample messages, which say nothing of their own shapes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import (
    BATCH_BYTES,
    BINARY,
    FLAG,
    TEXT,
    Batch,
    Part,
    Request,
    Source,
    WrongGuessError,
    distinct_names,
    null_note,
    unused_name,
)
from chunkstore.importers.files import File
from chunkstore.importers.jsontext import json_note, to_json
from chunkstore.importers.recordio import Example, read_examples
from chunkstore.kinds.field import Field

_OBJECT_BYTES = 200


class _Key(NamedTuple):
    name: str
    is_sequence: bool


class _Plan(NamedTuple):
    field: Field
    as_json: bool = False
    as_base64: bool = False
    has_gaps: bool = False


@dataclass
class _Seen:
    """What the values of one feature, or the steps of one feature list, have been so far."""

    kinds: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    is_binary: bool = False

    def add(self, values: list[Any]) -> None:
        self.lengths.update(0 if each is None else len(each) for each in values)
        filled = list(filter(_has_values, values))
        self.kinds.update(str(kind) for kind in {getattr(each, "dtype", "bytes") for each in filled})

    def plan(self, is_sequence: bool) -> _Plan:
        length = max(self.lengths, default=0)
        item_shape = (None,) if len(self.lengths) > 1 or not length else () if length == 1 else (length,)
        if self.kinds == {"bytes"} and length == 1 and not is_sequence:
            return _Plan(BINARY, has_gaps=0 in self.lengths)
        if "bytes" in self.kinds or len(self.kinds) > 1 or (is_sequence and len(self.lengths) > 1):
            return _Plan(TEXT, as_json=True, as_base64=self.is_binary)
        shape = (None, *item_shape) if is_sequence else item_shape
        return _Plan(Field(shape if length else (None,), next(iter(self.kinds), "float32")))


@dataclass
class _Features:
    seen: dict[_Key, _Seen] = field(default_factory=dict)
    has_rows: bool = False

    def add(self, examples: list[Example]) -> dict[_Key, list[Any]]:
        """Take note of the examples, and return their columns."""
        for name in set(chain.from_iterable(example.features for example in examples)):
            # The rows before a feature's first lack it, which counts as a length of 0.
            self.seen.setdefault(_Key(name, is_sequence=False), _Seen(lengths={0} if self.has_rows else set()))
        for name in set(chain.from_iterable(example.feature_lists for example in examples)):
            self.seen.setdefault(_Key(name, is_sequence=True), _Seen())
        self.has_rows = True
        columns: dict[_Key, list[Any]] = {}
        for key, seen in self.seen.items():
            if key.is_sequence:
                columns[key] = [example.feature_lists.get(key.name, []) for example in examples]
            else:
                columns[key] = [example.features.get(key.name) for example in examples]
            values = list(chain.from_iterable(columns[key])) if key.is_sequence else columns[key]
            seen.add(values)
            if "bytes" in seen.kinds and not seen.is_binary:
                seen.is_binary = not all(_is_utf8(item) for each in values if isinstance(each, list) for item in each)
        return columns

    def plans(self) -> dict[_Key, _Plan]:
        keys = sorted(self.seen, key=lambda key: (key.is_sequence, key.name))
        return {key: self.seen[key].plan(key.is_sequence) for key in keys}


def _has_values(feature: Any) -> bool:
    return feature is not None and len(feature) > 0


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def open_source(files: Sequence[File], request: Request) -> Source:
    features = _Features()
    with closing(examples for file in files for examples in _examples(file)) as batches:
        for examples in batches if request.thorough else islice(batches, 1):
            features.add(examples)
    plans = features.plans()
    if not plans:
        raise FormatError(f"{files[0].url} holds no record with a feature, so there is nothing to convert.")
    notes: list[str] = []
    names = dict(zip(plans, distinct_names([key.name for key in plans], notes), strict=True))
    fields, masks = {}, {}
    for key, name in names.items():
        fields[name], mask = plans[key].field, unused_name(f"{name}_valid", names.values())
        if plans[key].has_gaps or (mask in request.fields and not key.is_sequence):
            fields[mask], masks[key] = FLAG, mask
    wanted = {name: plans[key] for key, name in names.items() if request.wants(name)}
    notes += json_note([name for name, plan in wanted.items() if plan.as_json])
    notes += [
        f"The bytes of {name!r} are not text, so they are in base64." for name in wanted if wanted[name].as_base64
    ]
    notes += null_note([name for name, plan in wanted.items() if plan.has_gaps])
    return Source(fields, [Part(partial(_batches, file, features, names, masks)) for file in files], notes)


def _examples(file: File) -> Iterator[list[Example]]:
    """Lists of about a batch's size in memory, where each array costs far more than its few values."""
    examples, size = [], 0
    with file.open() as stream:
        for example in read_examples(stream, file.url):
            examples.append(example)
            for values in chain(example.features.values(), *example.feature_lists.values()):
                size += _OBJECT_BYTES
                size += sum(map(len, values)) if isinstance(values, list) else getattr(values, "nbytes", 0)
            if (size := size + _OBJECT_BYTES) >= BATCH_BYTES:
                yield examples
                examples, size = [], 0
    if examples:
        yield examples


def _batches(file: File, features: _Features, names: dict[_Key, str], masks: dict[_Key, str]) -> Iterator[Batch]:
    features, plans = copy.deepcopy(features), features.plans()  # other parts may be running in other threads
    for examples in _examples(file):
        columns = features.add(examples)
        if features.plans() != plans:
            raise WrongGuessError(file.url)
        batch = {name: _column(columns[key], plans[key], key.is_sequence) for key, name in names.items()}
        for key, mask in masks.items():
            batch[mask] = np.array(list(map(_has_values, columns[key])))
        yield batch


def _column(rows: list[Any], plan: _Plan, is_sequence: bool) -> Any:
    if plan.as_json:
        as_list = partial(_as_list, as_text=not plan.as_base64)
        return [to_json(list(map(as_list, row)) if is_sequence else as_list(row)) for row in rows]
    if plan.field.kind == "bytes":
        return [row[0] if _has_values(row) else b"" for row in rows]
    shape, dtype = plan.field.least_shape, plan.field.dtype
    pieces = list(filter(_has_values, chain.from_iterable(rows) if is_sequence else rows))
    values = np.concatenate(pieces) if pieces else np.empty(0, dtype)
    if not plan.field.varies:
        return values.reshape((len(rows), *shape))
    return Ragged(values, shapes=[(0 if row is None or not pieces else len(row), *shape[1:]) for row in rows])


def _as_list(values: Any, as_text: bool) -> Any:
    if values is None:
        return []
    return [item.decode() for item in values] if as_text and isinstance(values, list) else values
