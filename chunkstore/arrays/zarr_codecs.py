"""The codecs in another writer's Zarr metadata: which may be used, and why one cannot."""

import inspect
from collections.abc import Iterator
from typing import Any

from chunkstore.arrays.documents import Document
from chunkstore.errors import FormatError

#: Codecs that store other values than they are given.
LOSSY = frozenset(
    {"astype", "bitround", "cast_value", "categorize", "fixedscaleoffset", "quantize", "scale_offset", "zfpy"}
)
# Codecs that only turn bytes into values. Any other may be a plug-in that runs code, as "pickle" does.
_SAFE = LOSSY | frozenset(
    """adler32 base64 blosc bytes bz2 crc32 crc32c delta endian fletcher32 gzip jenkins_lookup3 json2 lz4 lzma packbits
    pcodec sharding_indexed shuffle transpose vlen-bytes vlen-utf8 zlib zstd""".split()  # noqa: SIM905
)
_CODEC_LISTS = ("codecs", "index_codecs")


def in_long_form(document: Document) -> Document:
    """The metadata with each bare name, which Zarr 3.1 allows for an extension, as an object."""
    expanded = dict(document)
    for key, value in document.items():
        if key in _CODEC_LISTS and isinstance(value, list):
            expanded[key] = [in_long_form(item) if isinstance(item, dict) else {"name": item} for item in value]
        elif key == "chunk_key_encoding" and isinstance(value, str):
            expanded[key] = {"name": value}
        elif key == "configuration" and isinstance(value, dict):
            expanded[key] = in_long_form(value)
    return expanded


def codec_names(document: Document) -> set[str]:
    return {name.removeprefix("numcodecs.") for name, _ in _codecs_of(document)}


def check_codecs(document: Document, url: str) -> None:
    """Refuse a codec that may run code. zarr finds a missing or misspelt numcodecs one only when it reads a chunk."""
    from numcodecs.registry import codec_registry

    for name, settings in _codecs_of(document):
        bare = name.removeprefix("numcodecs.")
        if bare not in _SAFE:
            raise FormatError(
                f"The array at {url} uses the codec {name!r}, which is not a standard one, and decoding it might run "
                "code. If you trust the data, open it with zarr and that codec's plug-in, and give it to from_arrays."
            )
        if bare in ("pcodec", "zfpy") and bare not in codec_registry:
            raise ImportError(f'The array at {url} needs the codec {bare}. Run: pip install "numcodecs[{bare}]"')
        known = inspect.signature(codec_registry[bare]).parameters if bare != name and bare in codec_registry else None
        if known is not None and (unknown := sorted(settings.keys() - {"id", *known})):
            raise FormatError(
                f"The array at {url} gives its codec {name!r} the setting {unknown[0]!r}, which it lacks."
            )


def _codecs_of(document: Document) -> Iterator[tuple[str, Document]]:
    """The name and settings of every codec, however deeply sharding nests them."""
    for key in (*_CODEC_LISTS, "filters", "compressor"):
        value: Any = document.get(key)
        for codec in value if isinstance(value, list) else [value] if value else []:
            entry = codec if isinstance(codec, dict) else {"name": codec}
            settings = entry["configuration"] if isinstance(entry.get("configuration"), dict) else {}
            names = [owner[key] for owner, key in ((entry, "name"), (entry, "id"), (settings, "id")) if key in owner]
            yield from ((str(name), settings) for name in names)
            yield from _codecs_of(settings)
