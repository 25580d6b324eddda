"""Metadata files: JSON of a bounded size."""

import json
from typing import Any, TypeAlias

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.storage.base import Storage

Document: TypeAlias = dict[str, Any]

MAX_DOCUMENT_BYTES = 16 << 20


def read_document(storage: Storage, key: str) -> tuple[Document, str]:
    """Return the JSON object at `key` and its version."""
    blob = storage.get(key, 0, MAX_DOCUMENT_BYTES)
    if blob.size > MAX_DOCUMENT_BYTES:
        raise FormatError(f"{storage.url(key)} has {blob.size} bytes, past the 16 MiB limit on a metadata file.")
    try:
        document = json.loads(blob.data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{storage.url(key)} is not valid JSON ({error}). Restore it from a copy.") from None
    if not isinstance(document, dict):
        raise FormatError(f"{storage.url(key)} should hold a JSON object. Restore it from a copy.")
    return document, blob.version


def document_bytes(document: Document) -> bytes:
    data = json.dumps(document, indent=1, allow_nan=False).encode()
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError("This would pass the 16 MiB limit on a metadata file. Keep large values in a component.")
    return data


def as_attrs(attrs: Any) -> Document:
    """A copy of a user's attributes, as they will read back."""
    try:
        if not all(isinstance(key, str) for key in attrs):
            raise TypeError("its keys must be str")
        copy: Document = json.loads(json.dumps(dict(attrs), allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise ValueError(f"attrs must be a dict that JSON can hold, with no NaN or infinity: {error}.") from None
    document_bytes(copy)
    return copy


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
