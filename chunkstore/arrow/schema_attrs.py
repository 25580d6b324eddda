"""The metadata of an Arrow schema, kept in a dataset's attrs."""

from collections.abc import Mapping
from typing import Any

_KEY = "arrow"
_PANDAS = "pandas"


def attrs_of(schema: Any) -> dict[str, Any]:
    """Bytes that are not UTF-8 are kept too, as Python keeps them in a file's name."""
    pairs = ([part.decode(errors="surrogateescape") for part in pair] for pair in (schema.metadata or {}).items())
    if not (metadata := dict(pairs)):
        return {}
    types = {"types": {member.name: str(member.type) for member in schema}} if _PANDAS in metadata else {}
    return {_KEY: {"metadata": metadata} | types}


def with_metadata_from(attrs: Mapping[str, Any], schema: Any) -> Any:
    """pandas would force its recorded types on the columns, so its metadata is left out once a type has changed."""
    kept = attrs.get(_KEY)
    if not isinstance(kept, dict) or not isinstance(kept.get("metadata"), dict):
        return schema
    metadata, types = dict(kept["metadata"]), kept.get("types", {})
    if any(types.get(member.name, str(member.type)) != str(member.type) for member in schema):
        metadata.pop(_PANDAS, None)
    return schema.with_metadata(
        dict([str(part).encode(errors="surrogateescape") for part in pair] for pair in metadata.items())
    )
