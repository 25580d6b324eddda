"""Arrays that a dataset keeps beside its rows and that have no row axis, such as latitudes or the names of genes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document, as_attrs
from chunkstore.arrays.dtypes import BYTES, STR, dtype_name, raw_bytes, storable_dtype
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.errors import CorruptionError
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import Folder
from chunkstore.tables.history.files import HISTORY
from chunkstore.tables.info import Info

#: The name of a constant's copy in `.history`, inside the folder that is named after its digest.
KEPT = "constant"
#: The Zarr type and the codec of text and of bytes.
_TEXTS = {STR: ("string", "vlen-utf8"), BYTES: ("variable_length_bytes", "vlen-bytes")}


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that holds for all rows. `read()` gives its values, with text and bytes as objects."""

    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    read: Callable[[], Values]
    attrs: Document = field(default_factory=dict)
    #: As a Field's.
    metadata: Document = field(default_factory=dict)
    #: Of its stored bytes, where it is a dataset's own.
    digest: str = ""

    @classmethod
    def of(
        cls, values: Values, dims: tuple[str, ...], attrs: Document | None = None, metadata: Document | None = None
    ) -> "Constant":
        """Raises ValueError for values that Zarr cannot hold. Objects must be all text, or all bytes."""
        if values.dtype.kind in "OUST":
            values = values.astype(object)
            kinds = [kind for kind in (str, bytes) if all(isinstance(item, kind) for item in values.flat)]
            if not kinds:
                raise ValueError("it holds missing text, or objects other than text")
            dtype = np.dtype(kinds[0])
        else:
            values = values.astype(dtype := storable_dtype(values.dtype))
        return cls(dims, values.shape, dtype, values.copy, attrs or {}, metadata or {})

    def equals(self, other: "Constant") -> bool:
        """Whether both have the same axes and values. NaN equals NaN."""
        if (self.dims, self.shape) != (other.dims, other.shape):
            return False
        if self is other or (self.digest and (self.digest, self.dtype) == (other.digest, other.dtype)):
            return True
        ours, theirs = self.read(), other.read()
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == theirs.dtype.kind in "fcmM")

    def encoded(self) -> tuple[bytes, Document]:
        """Its one chunk, and its entry in info.json but for the folder."""
        values = self.read()
        if self.dtype in _TEXTS:
            data = bytes(_text_codec(self.dtype).encode(values.astype(object).reshape(-1)))
        else:
            data = raw_bytes(np.ascontiguousarray(values, self.dtype)).tobytes()
        attrs = as_attrs(json.loads(json.dumps(self.attrs), parse_constant=str))  # NaN becomes text, as in Zarr
        entry = {"dims": list(self.dims), "shape": list(self.shape), "dtype": dtype_name(self.dtype)}
        return data, entry | {"digest": _digest(data), "attrs": attrs, "metadata": self.metadata}


def constants_in(folder: Folder, info: Info, check_current: Callable[[], None]) -> dict[str, Constant]:
    """Those of one commit. `check_current` raises if a file is gone because the dataset has moved on."""
    return {
        name: Constant(
            tuple(entry["dims"]),
            tuple(entry["shape"]),
            storable_dtype(entry["dtype"]),
            partial(_values, folder, name, entry, bool(info.history), check_current),
            entry["attrs"],
            entry["metadata"],
            entry["digest"],
        )
        for name, entry in info.constants.items()
    }


def kept_key(folder: Folder, entry: Document) -> str:
    return folder.key(HISTORY, entry["digest"], KEPT)


def chunk_key(folder: Folder, path: str, axes: int) -> str:
    """In the style of Zarr v2, so that it never clashes with a shard that an older version has left in the folder."""
    return folder.key(path, ".".join("0" * max(axes, 1)))


def stored_bytes(folder: Folder, name: str, entry: Document, has_history: bool) -> bytes:
    """A constant's chunk, checked against its digest."""
    live = chunk_key(folder, entry["path"], len(entry["shape"]))
    for key in [kept_key(folder, entry), live] if has_history else [live, kept_key(folder, entry)]:
        try:
            data = folder.storage.get(key).data
        except FileNotFoundError:
            continue
        if _digest(data) == entry["digest"]:
            return data
    url = folder.storage.url(kept_key(folder, entry) if has_history else live)
    raise CorruptionError(f"The constant {name!r} is damaged: {url} is missing or changed. Restore it from a copy.")


def zarr_document(entry: Document) -> Document:
    """The zarr.json by which other tools read a constant: one chunk, with no compression."""
    dtype, chunk = storable_dtype(entry["dtype"]), tuple(max(n, 1) for n in entry["shape"])
    layout = Layout(chunk, chunk, np.zeros((), np.uint8 if dtype in _TEXTS else dtype))
    attributes = entry["attrs"] | {OWN: {"constant": entry["digest"]}}
    document = layout.to_zarr(tuple(entry["shape"]), entry["dims"], attributes)
    document["chunk_key_encoding"] = {"name": "v2", "configuration": {"separator": "."}}
    if dtype not in _TEXTS:
        return document | {"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]}
    data_type, codec = _TEXTS[dtype]
    return document | {"data_type": data_type, "fill_value": "", "codecs": [{"name": codec}]}


def first_difference(ours: Mapping[str, Constant], theirs: Mapping[str, Constant]) -> str | None:
    """The name of a constant that both have, with other values."""
    return next((name for name in ours if name in theirs and not ours[name].equals(theirs[name])), None)


def _values(folder: Folder, name: str, entry: Document, has_history: bool, check_current: Callable[[], None]) -> Values:
    try:
        data = stored_bytes(folder, name, entry, has_history)
    except CorruptionError:
        check_current()
        raise
    dtype = storable_dtype(entry["dtype"])
    flat: Values = _text_codec(dtype).decode(data) if dtype in _TEXTS else np.frombuffer(data, dtype).copy()
    return flat.reshape(entry["shape"])


def _text_codec(dtype: DType) -> Any:
    import numcodecs  # which is slow to import

    return numcodecs.get_codec({"id": _TEXTS[dtype][1]})


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
