"""TFRecord files of Example or SequenceExample messages, which say nothing of their own shapes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chunkstore.arrays.dtypes import BYTES
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import (
    BINARY,
    FLAG,
    TEXT,
    Batch,
    Contents,
    Part,
    Request,
    WrongGuessError,
    distinct_names,
    null_note,
    unused_name,
)
from chunkstore.importers.files import File
from chunkstore.importers.recordio import Example
from chunkstore.importers.records.tfrecord_features import Feature, FeatureKey, Features
from chunkstore.importers.tabular.combining import is_growing
from chunkstore.importers.tabular.jsontext import json_note, to_json
from chunkstore.importers.tabular.table_files import of_table_files
from chunkstore.kinds.field import Field

if TYPE_CHECKING:
    from chunkstore.importers.records.tfrecord_exact import ExactColumns

_MOST_CELLS = 4 << 20  # in a batch, since a feature that a record lacks takes no bytes but does take memory


class _FeatureTarget(NamedTuple):
    field: Field
    as_json: bool = False
    as_base64: bool = False
    has_gaps: bool = False


class _PlainColumns:
    """A feature that a record lacks is an empty row."""

    def __init__(self, features: dict[str, tuple[FeatureKey, Feature]], request: Request) -> None:
        self._keys = {name: key for name, (key, _) in features.items()}
        self.plans = {name: self.plan(*feature) for name, feature in features.items()}
        self.fields: dict[str, Field] = {}
        self._masks = {}
        for name, plan in self.plans.items():
            self.fields[name], mask = plan.field, unused_name(f"{name}_valid", features)
            if plan.has_gaps or (mask in request.fields and not self._keys[name].is_sequence):
                self.fields[mask], self._masks[name] = FLAG, mask
        wanted = {name: plan for name, plan in self.plans.items() if request.wants(name)}
        self.notes = [
            *json_note([name for name, plan in wanted.items() if plan.as_json]),
            *(f"The bytes of {k!r} are not text, so they are in base64." for k in wanted if wanted[k].as_base64),
            *null_note([name for name, plan in wanted.items() if plan.has_gaps]),
        ]

    @staticmethod
    def plan(key: FeatureKey, seen: Feature) -> _FeatureTarget:
        lengths = seen.lengths | ({0} if seen.is_null or (seen.is_absent and not key.is_sequence) else set())
        length = max(lengths, default=0)
        item_shape = (None,) if len(lengths) > 1 or not length else () if length == 1 else (length,)
        if seen.kinds == {"bytes"} and length == 1 and not key.is_sequence:
            return _FeatureTarget(BINARY, has_gaps=0 in lengths)
        if "bytes" in seen.kinds or len(seen.kinds) > 1 or (key.is_sequence and len(lengths) > 1):
            return _FeatureTarget(TEXT, as_json=True, as_base64=seen.is_binary)
        shape = (None, *item_shape) if key.is_sequence else item_shape
        return _FeatureTarget(Field(shape if length else (None,), next(iter(seen.kinds), "float32")))

    def batch(self, examples: list[Example]) -> Batch:
        batch = {}
        for name, key in self._keys.items():
            rows = [row or [] for row in key.column(examples)] if key.is_sequence else key.column(examples)
            batch[name] = _column(rows, self.plans[name], key.is_sequence)
            if name in self._masks:
                batch[self._masks[name]] = np.array(list(map(_has_values, rows)))
        return batch


@of_table_files
def open_source(files: Sequence[File], request: Request) -> Contents:
    features, count = Features(request), 0
    with closing(examples for file in files for examples in features.examples(file)) as batches:
        for _ in batches:
            if not (request.thorough or is_growing(count, count := len(features.seen))):
                break
    if not features.seen:
        raise FormatError(f"{files[0].url} holds no record with a feature, so there is nothing to convert.")
    notes: list[str] = []
    keys = sorted(features.seen, key=lambda key: (key.is_sequence, key.name))
    names = dict(zip(distinct_names([key.name for key in keys], notes), keys, strict=True))
    masked = {name.removesuffix("_valid") for name in request.select or ()}
    names = {name: key for name, key in names.items() if request.keeps(name) or name in masked}
    kept = {name: (key, features.seen[key]) for name, key in names.items()}
    columns: _PlainColumns | ExactColumns
    if request.exact:
        from chunkstore.importers.records import tfrecord_exact  # which needs pyarrow

        columns = tfrecord_exact.ExactColumns(kept, request)
    else:
        columns = _PlainColumns(kept, request)
    parts = [Part(partial(_batches, file, features, names, columns)) for file in files]
    return Contents(columns.fields, parts, notes + columns.notes)


def _batches(
    file: File, surveyed: Features, names: dict[str, FeatureKey], columns: "_PlainColumns | ExactColumns"
) -> Iterator[Batch]:
    features = copy.deepcopy(surveyed)  # other parts may be running in other threads
    most_rows = max(_MOST_CELLS // len(names), 1)
    for examples in features.examples(file):
        plans = {name: columns.plan(key, features.seen[key]) for name, key in names.items()}
        if len(features.seen) > len(surveyed.seen) or plans != columns.plans:
            raise WrongGuessError(file.url)
        for at in range(0, len(examples), most_rows):
            yield columns.batch(examples[at : at + most_rows])


def _has_values(feature: Any) -> bool:
    return feature is not None and len(feature) > 0


def _column(rows: list[Any], plan: _FeatureTarget, is_sequence: bool) -> Any:
    if plan.as_json:
        as_list = partial(_as_list, as_text=not plan.as_base64)
        return [to_json(list(map(as_list, row)) if is_sequence else as_list(row)) for row in rows]
    if plan.field.dtype == BYTES:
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
