"""What Hugging Face `datasets` says of its columns, in the metadata of an Arrow schema."""

import json
from typing import Any

KEY = b"huggingface"
_LISTS = ("List", "LargeList", "Sequence")


def features_of(schema: Any) -> dict[str, Any]:
    """The feature of each column that has one. Metadata that another program garbled says nothing."""
    try:
        features = json.loads((schema.metadata or {})[KEY])["info"]["features"]
        return {name: features[name] for name in schema.names if name in features}
    except (KeyError, TypeError, ValueError):
        return {}


def with_features(schema: Any, features: dict[str, Any]) -> Any:
    if features == features_of(schema):
        return schema
    return schema.with_metadata((schema.metadata or {}) | {KEY: json.dumps({"info": {"features": features}})})


def feature_type(feature: Any) -> Any:
    return feature.get("_type") if isinstance(feature, dict) else None


def _innermost(feature: Any) -> Any:
    """The feature of the items of a list, or of lists of lists."""
    if isinstance(feature, list) and feature:
        return _innermost(feature[0])
    return _innermost(feature.get("feature")) if feature_type(feature) in _LISTS else feature


def class_names(feature: Any) -> list[str] | None:
    """The names of a ClassLabel, or of a list of them."""
    names = item.get("names") if feature_type(item := _innermost(feature)) == "ClassLabel" else None
    return list(map(str, names)) if names and isinstance(names, list) else None


def with_class_names(feature: Any, names: list[str]) -> Any:
    renamed = json.loads(json.dumps(feature))
    _innermost(renamed)["names"] = names
    return renamed


def inner_classes(feature: Any, path: str) -> dict[str, list[str]]:
    """The names of each ClassLabel in a feature, at any depth, by dotted path."""
    if names := class_names(feature):
        return {path: names}
    record = _innermost(feature)
    members = record.items() if isinstance(record, dict) and not isinstance(feature_type(record), str) else ()
    return {key: names for name, member in members for key, names in inner_classes(member, f"{path}.{name}").items()}
