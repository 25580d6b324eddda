"""One JSON object that holds a whole table, in the layouts that pandas calls orients."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from chunkstore.importers.base import distinct_names, unused_name
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.jsontext import to_json
from chunkstore.importers.textual.json_reading import JsonObject

ORIENTS = ("records", "columns", "index", "split", "table", "list")

_SPLIT_KEYS = {"columns", "index", "data", "name", "index_names", "column_names"}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_LABEL = re.compile(rf"{_INTEGER.pattern}|\d{{4}}-\d\d-\d\d.*")


@dataclass
class Unpacked:
    rows: list[JsonObject]
    #: The key under which each row has its label, if it has one.
    index: str | None = None
    #: The entries of a Table Schema, by column.
    declared: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def has_own_labels(self) -> bool:
        return self.index is not None and any(row.get(self.index) != at for at, row in enumerate(self.rows))


def orient_of(whole: JsonObject) -> tuple[str, bool]:
    """Guess the pandas orient, where "records" means that the object is one row.

    Also return whether the guess is sure.
    """
    for orient in ("split", "table"):
        if fits(whole, orient):
            return orient, True
    if fits(whole, "list"):
        return ("list" if len(next(iter(whole.values()))) > 1 else "records"), False
    if not fits(whole, "columns"):
        return ("index" if len(whole) > 1 and _are_labels(whole) else "records"), False
    inner = next(iter(whole.values()))
    if _are_labels(whole) != _are_labels(inner):
        return ("index" if _are_labels(whole) else "columns"), True
    if len(whole) == len(inner) == 1:
        return "records", False
    # A column has one type, and a row often has several.
    across = zip(*(each.values() for each in whole.values()), strict=True)
    is_index = all(map(_are_alike, across)) and not all(_are_alike(each.values()) for each in whole.values())
    return ("index" if is_index else "columns"), False


def fits(whole: JsonObject, orient: str) -> bool:
    values, data = list(whole.values()), whole.get("data")
    match orient:
        case "split" if whole.keys() <= _SPLIT_KEYS and isinstance(data, list):
            names, labels = whole.get("columns"), whole.get("index", data)
            has_rows = isinstance(names, list) and _all_are(list, data) and set(map(len, data)) <= {len(names)}
            is_series = names is None and {"name", "index"} <= whole.keys()
            return (has_rows or is_series) and isinstance(labels, list) and len(labels) == len(data)
        case "table" if whole.keys() == {"schema", "data"} and isinstance(whole["schema"], dict):
            return _all_are(dict, data) and _all_are(dict, whole["schema"].get("fields"))
        case "columns":
            return bool(values) and _all_are(dict, values) and all(v and v.keys() == values[0].keys() for v in values)
        case "list":
            return _all_are(list, values) and len(set(map(len, values))) == 1
    return orient == "index"


def unpacked(whole: JsonObject, orient: str) -> Unpacked:
    """The rows of an object that `fits` the layout."""
    if orient == "table":
        schema = whole["schema"]
        index = "index" if schema.get("primaryKey") == ["index"] else None
        return Unpacked(whole["data"], index, {_name(entry.get("name")): entry for entry in schema["fields"]})
    if orient == "list":
        return Unpacked([dict(zip(whole, row, strict=True)) for row in zip(*whole.values(), strict=True)])
    notes: list[str] = []
    if orient == "split":
        names = distinct_names(list(map(_name, whole.get("columns", [whole.get("name") or "data"]))), notes)
        rows = [dict(zip(names, row if "columns" in whole else [row], strict=True)) for row in whole["data"]]
        labels = whole.get("index", range(len(rows)))
    else:
        keys = list(whole if orient == "index" else next(iter(whole.values())))
        labels = list(map(int, keys)) if all(map(_INTEGER.fullmatch, keys)) else keys
        if orient == "columns":
            rows = [{name: column[key] for name, column in whole.items()} for key in keys]
        else:
            rows = [row if isinstance(row, dict) else {"data": row} for row in whole.values()]
    index = unused_name("index", set().union(*rows))
    return Unpacked([{index: label} | row for label, row in zip(labels, rows, strict=True)], index, notes=notes)


def meanings_in(table: Unpacked) -> dict[str, Any]:
    """What a Table Schema says of text: by column, an Arrow type of times or a list of classes."""
    meanings = {}
    for name, entry in table.declared.items():
        classes = entry["constraints"].get("enum") if isinstance(entry.get("constraints"), dict) else None
        if classes and isinstance(classes, list) and all(isinstance(value, str) for value in classes):
            meanings[name] = classes
        elif entry.get("type") == "datetime":
            has_nanoseconds = any(re.search(r"\.\d{7}", str(row.get(name))) for row in table.rows)
            zone = str(entry["tz"]) if entry.get("tz") else None
            meanings[name] = pa.timestamp("ns" if has_nanoseconds else "us", zone)
    return meanings


def _name(label: Any) -> str:
    return label if isinstance(label, str) else to_json(label)


def _all_are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _are_labels(keys: Iterable[str]) -> bool:
    return all(map(_LABEL.fullmatch, keys))


def _are_alike(values: Iterable[Any]) -> bool:
    return len(set(map(type, values)) - {type(None)}) <= 1
