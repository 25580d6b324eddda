"""TFRecord features with real nulls and nested values, by way of Arrow."""

from typing import Any

from chunkstore.importers.base import Batch, Request, listed
from chunkstore.importers.recordio import Example
from chunkstore.importers.records.tfrecord_features import Feature, FeatureKey
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_layout import Trait
from chunkstore.importers.tabular.jsontext import to_json
from chunkstore.importers.tabular.objects import AS_JSON, layout_of

_ITEMS = {"bytes": pa.binary(), "int64": pa.int64(), "float32": pa.float32()}


class ExactColumns:
    """A feature that a record lacks is null, which an empty list is not."""

    def __init__(self, features: dict[str, tuple[FeatureKey, Feature]], request: Request) -> None:
        self._keys = {name: key for name, (key, _) in features.items()}
        self.plans = {name: self.plan(*feature) for name, feature in features.items()}
        traits = {((name,), trait) for name, (_, own) in self.plans.items() for trait in own}
        kind = pa.struct((name, member) for name, (member, _) in self.plans.items())
        self._layout = layout_of(kind, {}, traits, request)
        self.fields, self.notes = self._layout.fields, self._layout.notes
        if mixed := [name for name, (_, seen) in features.items() if "bytes" in seen.kinds and len(seen.kinds) > 1]:
            self.notes.append(f"{listed(mixed)} mixes bytes with numbers, so it is JSON, with the bytes in base64.")

    @staticmethod
    def plan(key: FeatureKey, seen: Feature) -> tuple[Any, set[Trait]]:
        traits = {Trait.NULL_ROWS} if seen.is_absent else set()
        if seen.is_null:
            traits.add(Trait.NULL_ITEMS if key.is_sequence else Trait.NULL_ROWS)
        if len(seen.kinds) > 1:
            return AS_JSON, traits - {Trait.NULL_ITEMS}
        item, length = _ITEMS[next(iter(seen.kinds), "float32")], max(seen.lengths, default=0)
        is_fixed = len(seen.lengths) == 1 and length
        kind = (
            item
            if is_fixed and length == 1
            else pa.list_(item, length if is_fixed and "bytes" not in seen.kinds else -1)
        )
        return pa.list_(kind) if key.is_sequence else kind, traits

    def batch(self, examples: list[Example]) -> Batch:
        columns = {name: _array(key.column(examples), self.plans[name][0], key) for name, key in self._keys.items()}
        return self._layout.convert(pa.RecordBatch.from_pydict(columns))


def _array(rows: list[Any], kind: Any, key: FeatureKey) -> Any:
    if kind == AS_JSON:
        return pa.array([None if row is None else to_json(row) for row in rows], kind)
    step = _as_list if pa.types.is_nested(kind.value_type if key.is_sequence else kind) else _as_scalar
    if key.is_sequence:
        return pa.array([None if row is None else list(map(step, row)) for row in rows], kind)
    return pa.array(list(map(step, rows)), kind)


def _as_list(values: Any) -> Any:
    """A feature's values as a list. An empty feature may have another type than the others."""
    return values if values is None or len(values) else []


def _as_scalar(values: Any) -> Any:
    return None if values is None else values[0]
