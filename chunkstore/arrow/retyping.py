"""The same values under another Arrow type. Arrow's own cast covers few of the nested and encoded types."""

import base64
import decimal
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chunkstore.arrow.buffers import (
    counts_of,
    is_list_like,
    is_time,
    list_parts,
    lists_of,
    pa,
    parent_of,
    pc,
    validity,
)
from chunkstore.arrow.texts import json_texts
from chunkstore.arrow.types import arrow_type, described


def from_json_values(values: Sequence[Any], description: Any) -> Any:
    """An array of the described type, from the values of the JSON that `json_texts` stores."""
    array = pa.array(values, arrow_type(description, "json"))
    return Retyper(_parsed)(array, arrow_type(description))


def _parsed(array: Any, kind: Any) -> Any:
    """The members of a null record are empty, whatever their type."""
    if pa.types.is_decimal(kind):
        return _one_by_one(lambda text: decimal.Decimal(text or 0), array, kind)
    if pa.types.is_large_binary(kind):
        return _one_by_one(base64.b64decode, array, kind)
    if pa.types.is_fixed_size_binary(kind):
        return _one_by_one(lambda text: base64.b64decode(text) or bytes(kind.byte_width), array, kind)
    if pa.types.is_interval(kind):
        return _one_by_one(lambda parts: tuple(parts or (0, 0, 0)), array, kind)
    return _cast(array, kind)


def _one_by_one(function: Any, array: Any, kind: Any) -> Any:
    return pa.array([None if value is None else function(value) for value in array.to_pylist()], kind)


def _cast(array: Any, kind: Any) -> Any:
    """Times keep their counts, so a time of day may come from a duration, and a zone may be added."""
    if not is_time(kind):
        return array.cast(kind)
    counts = counts_of(array) if is_time(array.type) else array
    return counts.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).view(kind)


class Retyper:
    """Converts the batches of one column in turn. While it `remembers`, each dictionary extends the one before."""

    def __init__(self, cast: Callable[[Any, Any], Any] = _cast, remembers: bool = False) -> None:
        self._cast, self.remembers = cast, remembers
        #: By the place in the type: the values of a dictionary, and their JSON.
        self._dictionaries: dict[tuple[int, ...], tuple[Any, Any]] = {}

    def __call__(self, array: Any, kind: Any, place: tuple[int, ...] = ()) -> Any:
        if not kind.num_fields and array.type == kind:
            return array
        if isinstance(kind, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(kind, self(array, kind.storage_type, place))
        if pa.types.is_dictionary(kind):
            return self._encoded(array, kind, place)
        if pa.types.is_run_end_encoded(kind):
            ends = pa.array(np.arange(1, len(array) + 1), kind.run_end_type)
            return pa.RunEndEncodedArray.from_arrays(ends, self(array, kind.value_type, place), kind)
        if pa.types.is_struct(kind):
            members = [self(array.field(one.name), one.type, (*place, at)) for at, one in enumerate(kind)]
            return parent_of(kind, len(array), members, validity(array))
        if pa.types.is_fixed_size_list(kind):
            items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
            return parent_of(kind, len(array), [self(items, kind.value_type, (*place, 0))], validity(array))
        if is_list_like(kind):
            lengths, items = list_parts(array)
            if pa.types.is_map(kind):  # whose key and value may have other names
                items = pa.StructArray.from_arrays(items.flatten(), kind.field(0).type.names)
            return lists_of(kind, lengths, self(items, kind.field(0).type, (*place, 0)), validity(array))
        return self._cast(array, kind)

    def _encoded(self, array: Any, kind: Any, place: tuple[int, ...]) -> Any:
        array = Retyper(self._cast)(array, arrow_type(described(kind)))
        texts = json_texts(array)
        values, known = self._dictionaries.get(place, (array[:0], texts[:0]))
        new = pc.unique(texts.drop_null())
        new = new.filter(pc.invert(pc.is_in(new, known)))
        values, known = pa.concat_arrays([values, array.take(pc.index_in(new, texts))]), pa.concat_arrays([known, new])
        if self.remembers:
            self._dictionaries[place] = values, known
        indices, values = pc.index_in(texts, known).cast(kind.index_type), self(values, kind.value_type, (*place, 0))
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
