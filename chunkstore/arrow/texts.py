"""Each row of an Arrow array as JSON text, made by Arrow's kernels a column at a time."""

import base64
import json
from typing import Any

import numpy as np

from chunkstore.arrow.buffers import (
    counts_of,
    is_list_like,
    is_time,
    list_parts,
    lists_of,
    pa,
    pc,
    raw_rows,
    run_numbers,
    validity,
)
from chunkstore.arrow.types import described

_TEXT = pa.large_string()


def json_texts(array: Any, readable: bool = False) -> Any:
    """A large_string array, null where `array` is. Bytes are in base64, and decimals are strings.

    As stored, times are counts and maps are lists of records, so that nothing is lost. `readable` is for other
    programs: times are ISO text, a map with text keys is an object, and a column of JSON is its values.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        return json_texts(array.dictionary, readable).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return json_texts(array.values, readable).take(run_numbers(array))
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(array, readable)
    if pa.types.is_struct(kind):
        return _only_where_valid(array, objects_of(kind.names, array.flatten(), len(array), readable))
    if is_list_like(kind):
        lengths, items = list_parts(array)
        if readable and pa.types.is_map(kind) and described(kind.key_type) == "string":
            keys, values = (_filled(part, readable) for part in items.flatten())
            texts, brackets = _joined(keys, ":", values), "{}"
        else:
            texts, brackets = _filled(items, readable), "[]"
        lists = lists_of(pa.large_list(_TEXT), lengths, texts, validity(array))
        return _joined(brackets[0], pc.binary_join(lists, pa.scalar(",", _TEXT)), brackets[1])
    return _of_leaves(array, readable)


def objects_of(names: list[str], columns: list[Any], rows: int, readable: bool, end: str = "}") -> Any:
    """One JSON object for each row of the columns."""
    parts: list[Any] = []
    for name, column in zip(names, columns, strict=True):
        parts += [f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:", _filled(column, readable)]
    return _joined(*parts, end) if parts else pa.repeat(pa.scalar("{" + end, _TEXT), rows)


def _of_extension(array: Any, readable: bool) -> Any:
    if isinstance(array.type, pa.Bool8Type):
        return json_texts(array.storage.cast(pa.bool_()))
    if readable and isinstance(array.type, pa.JsonType):
        # in valid JSON, those characters can only be whitespace
        return pc.replace_substring_regex(array.storage.cast(_TEXT), "[\r\n]", " ")
    if readable and isinstance(array.type, pa.UuidType):
        return _quoted(_one_by_one(str, array))
    return json_texts(array.storage, readable)


def _of_leaves(array: Any, readable: bool) -> Any:
    kind = array.type
    if is_time(kind):
        if not readable or pa.types.is_duration(kind):
            return counts_of(array).cast(_TEXT)
        return _quoted(pc.replace_substring_regex(array.cast(_TEXT), r"^([-\d]+) ", r"\1T"))
    if pa.types.is_floating(kind):
        texts = pc.replace_substring_regex(array.cast(pa.float64()).cast(_TEXT), r"^(-?\d+)$", r"\1.0")
        return pc.replace_substring(pc.replace_substring_regex(texts, "-?nan", "NaN"), "inf", "Infinity")
    if pa.types.is_decimal(kind):
        return _quoted(array.cast(_TEXT))
    if pa.types.is_interval(kind):
        return _one_by_one(lambda value: json.dumps(list(value)), array)
    name = described(kind)
    if name.startswith("binary"):
        return _quoted(_one_by_one(base64.b64encode, array))
    return _quoted(_escaped(array.cast(_TEXT))) if name == "string" else array.cast(_TEXT)


def _escaped(texts: Any) -> Any:
    data = raw_rows(texts).values
    found = set(np.unique(data[(data < 32) | (data == ord('"')) | (data == ord("\\"))]).tolist())
    for character in sorted(map(chr, found), reverse=True):  # the backslash first
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _one_by_one(function: Any, array: Any) -> Any:
    return pa.array([None if value is None else function(value) for value in array.to_pylist()], _TEXT)


def _filled(array: Any, readable: bool) -> Any:
    return json_texts(array, readable).fill_null("null")


def _only_where_valid(array: Any, texts: Any) -> Any:
    return pc.if_else(array.is_valid(), texts, None) if array.null_count else texts


def _quoted(texts: Any) -> Any:
    return _joined('"', texts, '"')


def _joined(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, "")))
