"""Where an array's chunks lie and how they are encoded, to and from Zarr's metadata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import Compressor
from chunkstore.arrays.documents import Document
from chunkstore.arrays.dtypes import is_bfloat16
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.kernel.checking import CHECKSUM_BYTES, Encoding

MAX_CHUNK_BYTES = 1 << 30
MAX_CHUNKS_IN_A_SHARD = 1 << 22

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM = {"name": "crc32c"}
_KEY_ENCODINGS = {"default": ("c", "/"), "v2": ("", ".")}
_SHARDING_KEYS = {"chunk_shape", "codecs", "index_codecs", "index_location"}


@dataclass(frozen=True, eq=False)
class Layout:
    """All that is needed to find and decode chunks. The defaults describe the arrays that chunkstore writes.

    An array without shards is one whose shards hold one chunk and no index.
    """

    chunk: Shape
    shard: Shape
    fill: Values
    compressor: Compressor | None = None
    checksum: bool = True
    indexed: bool = True
    key_prefix: str = "c"
    separator: str = "/"

    def __post_init__(self) -> None:
        if len(self.chunk) != len(self.shard) or any(c < 1 or s < 1 or s % c for c, s in self._pairs()):
            raise ValueError(f"shards of {self.shard} do not divide into chunks of {self.chunk}")
        check_chunk_size(self.chunk, self.dtype)
        if math.prod(self.grid) > MAX_CHUNKS_IN_A_SHARD:
            raise ValueError(f"a shard of {self.shard} has more than {MAX_CHUNKS_IN_A_SHARD} chunks of {self.chunk}")

    def _pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.chunk, self.shard, strict=True))

    @property
    def dtype(self) -> DType:
        return self.fill.dtype

    @cached_property
    def grid(self) -> Shape:
        """How many chunks a shard has along each axis."""
        return tuple(s // c for c, s in self._pairs())

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @cached_property
    def encoding(self) -> Encoding:
        trailer = self.checksum * CHECKSUM_BYTES
        decompress = self.compressor.decoder(self.chunk_bytes, trailer) if self.compressor else None
        return Encoding(self.chunk_bytes, self.checksum, decompress)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "encoding"}

    def place_of(self, chunk: Shape) -> tuple[Shape, int]:
        """The shard that holds a chunk, and its entry in that shard's index."""
        shard, entry = [], 0
        for coordinate, count in zip(chunk, self.grid, strict=True):
            shard.append(coordinate // count)
            entry = entry * count + coordinate % count
        return tuple(shard), entry

    def shard_name(self, shard: Sequence[int]) -> str:
        return self.separator.join([self.key_prefix, *map(str, shard)] if self.key_prefix else map(str, shard))

    def to_zarr(self, shape: Shape, dims: Sequence[str], attributes: Document) -> Document:
        compressors = [self.compressor.to_zarr()] if self.compressor else []
        sharding = {
            "chunk_shape": list(self.chunk),
            "codecs": [_BYTES, *compressors, _CHECKSUM],
            "index_codecs": [_BYTES, _CHECKSUM],
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(shape),
            "data_type": _data_type(self.dtype),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.shard)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": _fill_to_json(self.fill),
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": list(dims),
            "attributes": attributes,
        }

    @classmethod
    def from_zarr(cls, document: Mapping[str, Any], fill: Values) -> "Layout | None":
        """The layout of a Zarr v2 or v3 array of numbers, or None where only zarr can decode it."""
        if fill.dtype.kind in "OUST" or fill.dtype.names or not document["shape"]:
            return None
        return cls._from_v2(document, fill) if document["zarr_format"] == 2 else cls._from_v3(document, fill)

    @classmethod
    def _from_v2(cls, document: Mapping[str, Any], fill: Values) -> "Layout | None":
        config = document.get("compressor")
        compressor = config and Compressor.from_zarr({"name": config["id"], "configuration": config})
        if document.get("filters") or document["order"] != "C" or document["dtype"][0] == ">":
            return None
        if config and not compressor:
            return None
        chunk, separator = tuple(max(n, 1) for n in document["chunks"]), document.get("dimension_separator") or "."
        return cls(chunk, chunk, fill, compressor, checksum=False, indexed=False, key_prefix="", separator=separator)

    @classmethod
    def _from_v3(cls, document: Mapping[str, Any], fill: Values) -> "Layout | None":
        if document.get("storage_transformers") or document["chunk_grid"]["name"] != "regular":
            return None
        chunk = shard = tuple(document["chunk_grid"]["configuration"]["chunk_shape"])
        codecs, keys = list(document["codecs"]), document["chunk_key_encoding"]
        if not _are_plain([*codecs, keys]) or keys["name"] not in _KEY_ENCODINGS:
            return None
        indexed = [codec["name"] for codec in codecs] == ["sharding_indexed"]
        if indexed:
            sharding = codecs[0]["configuration"]
            if sharding.keys() - _SHARDING_KEYS or not _are_plain([*sharding["codecs"], *sharding["index_codecs"]]):
                return None
            first, *rest = sharding["index_codecs"]
            plain_index = _is_little_endian(first) and [codec["name"] for codec in rest] == ["crc32c"]
            if not plain_index or sharding.get("index_location", "end") != "end":
                return None
            chunk, codecs = tuple(sharding["chunk_shape"]), list(sharding["codecs"])
        checksum = codecs[-1]["name"] == "crc32c"
        compressors = [Compressor.from_zarr(codec) for codec in codecs[1 : len(codecs) - checksum]]
        if not _is_little_endian(codecs[0]) or len(compressors) > 1 or None in compressors:
            return None
        prefix, separator = _KEY_ENCODINGS[keys["name"]]
        if keys.get("configuration", {}).keys() - {"separator"}:
            return None
        separator = keys.get("configuration", {}).get("separator", separator)
        if separator not in ("/", "."):
            raise ValueError(f"{separator!r} cannot separate the parts of a chunk's name")
        return cls(chunk, shard, fill, next(iter(compressors), None), checksum, indexed, prefix, separator)


def check_chunk_size(chunk: Shape, dtype: DType) -> None:
    size = math.prod(chunk) * dtype.itemsize
    if size > MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk of {chunk} holds {size} bytes, past the limit of 1 GiB")


def fill_from_zarr(document: Mapping[str, Any], dtype: DType) -> Values:
    """The fill value of an array that chunkstore wrote as `dtype`."""
    if document["data_type"] != _data_type(dtype):
        raise ValueError(f"its data_type should be {_data_type(dtype)}")
    value = document["fill_value"]
    if dtype.kind == "c":
        return np.array(complex(*map(float, value)), dtype)
    if is_bfloat16(dtype) or dtype.kind in "mM":
        return np.array(value, np.uint16 if is_bfloat16(dtype) else np.int64).view(dtype)
    return np.array(float(value) if dtype.kind == "f" else value, dtype).reshape(())


def _are_plain(entries: Sequence[Any]) -> bool:
    """Whether each codec entry has only a name and a configuration. Any other key could change what the bytes mean."""
    return all(isinstance(entry, dict) and entry.keys() <= {"name", "configuration"} for entry in entries)


def _is_little_endian(codec: Mapping[str, Any]) -> bool:
    return codec["name"] == "bytes" and codec.get("configuration", {}) in ({}, {"endian": "little"})


def _data_type(dtype: DType) -> Any:
    if dtype.kind in "mM":
        unit, scale = np.datetime_data(dtype)
        return {"name": f"numpy.{dtype.type.__name__}", "configuration": {"unit": unit, "scale_factor": scale}}
    return "uint16" if is_bfloat16(dtype) else dtype.name  # zarr has no bfloat16 without a plug-in


def _fill_to_json(fill: Values) -> Any:
    if fill.dtype.kind == "c":
        return [_fill_to_json(fill.real), _fill_to_json(fill.imag)]
    if is_bfloat16(fill.dtype) or fill.dtype.kind in "mM":
        return fill.view(np.uint16 if is_bfloat16(fill.dtype) else np.int64).item()
    if fill.dtype.kind == "f" and not np.isfinite(fill):
        return "NaN" if np.isnan(fill) else "Infinity" if fill > 0 else "-Infinity"
    return fill.item()
