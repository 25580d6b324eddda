"""Compression of chunks, described as Zarr v3 describes it."""

import bz2
import importlib
import lzma
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.storage.base import Bytes

IMAGE_CODECS = ("jpeg", "png")
_LEVELS = {"lz4": (1, 9), "zstd": (1, 22), "gzip": (1, 9), "zlib": (1, 9)}
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_BLOSC_SIZES = struct.Struct("<4xI4xI")
_STANDARD = ("blosc", "zstd", "gzip")
#: The numcodecs compressors that zarr reads with no plug-in.
COMPRESSORS = (*_STANDARD, "zlib", "bz2", "lzma", "lz4")


def check_compress(compress: Any) -> Any:
    """Return `compress` if a Field can take it."""
    names = (*_LEVELS, *IMAGE_CODECS)
    if compress is None or (isinstance(compress, str) and compress in names):
        return compress
    if not isinstance(compress, type) and getattr(compress, "codec_id", None) in COMPRESSORS:
        return compress
    raise ValueError(
        f"Cannot compress with {compress!r}. Choose None, {', '.join(map(repr, names))}, or an instance of one of "
        f"the numcodecs compressors {', '.join(COMPRESSORS)}."
    )


def numcodecs_codec(config: Mapping[str, Any]) -> Any:
    """The numcodecs compressor with this configuration. Any other codec is refused, since one may run code."""
    if config.get("id") not in COMPRESSORS:
        raise FormatError(f"The codec {config.get('id')!r} is not one of {', '.join(COMPRESSORS)}.")
    import numcodecs  # slow to import, and uncompressed data does without it

    # Blosc's own thread pool is global, takes a lock and does not survive a fork. zarr turns it off too.
    numcodecs.blosc.use_threads = False
    return numcodecs.get_codec(dict(config))


@dataclass(frozen=True)
class Compressor:
    """A numcodecs compressor, whose output is never trusted to be of the right size."""

    config: Mapping[str, Any]

    @classmethod
    def chosen(cls, compress: Any, level: float, itemsize: int) -> "Compressor | None":
        """The compressor for a Field's `compress` and `compresslevel`."""
        if compress is None or compress in IMAGE_CODECS:
            return None
        config: dict[str, Any]
        if isinstance(compress, str):
            low, high = _LEVELS[compress]
            own_level = round(low + level * (high - low))
            if compress != "lz4":
                return cls({"id": compress, "level": own_level})
            config = {"id": "blosc", "cname": "lz4", "clevel": own_level, "shuffle": -2, "blocksize": 0}
        else:
            config = compress.get_config()
        if config["id"] == "blosc":
            automatic = {-1: 1 if itemsize > 1 else 2, -2: int(itemsize > 1)}
            config |= {"shuffle": automatic.get(config["shuffle"], config["shuffle"]), "typesize": itemsize}
        return cls(config)

    @classmethod
    def from_zarr(cls, codec: Mapping[str, Any]) -> "Compressor | None":
        """The compressor for an entry of a Zarr v3 `codecs` list, or None if it is some other codec."""
        name, config = codec["name"].removeprefix("numcodecs."), dict(codec.get("configuration", {}))
        if config.get("shuffle") in _SHUFFLES:
            config["shuffle"] = _SHUFFLES.index(config["shuffle"])
        return cls(config | {"id": name}) if name in COMPRESSORS else None

    def to_zarr(self) -> dict[str, Any]:
        config = dict(self.config)
        name = config.pop("id")
        if name == "blosc":
            config["shuffle"] = _SHUFFLES[config["shuffle"]]
        if name == "zstd":
            config.setdefault("checksum", False)
        return {"name": name if name in _STANDARD else f"numcodecs.{name}", "configuration": config}

    @cached_property
    def codec(self) -> Any:
        return numcodecs_codec(self.config)

    def encode(self, raw: Values) -> Bytes:
        encoded: bytes = self.codec.encode(raw)
        return encoded

    @cached_property
    def _decompress(self) -> Any:
        """Blosc's own function skips checks that hold the GIL as long as a chunk takes."""
        decode = self.codec.decode
        return importlib.import_module("numcodecs.blosc").decompress if self.config["id"] == "blosc" else decode

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressor, (self.config,)

    def decoder(self, size: int, trailer: int) -> Callable[[Values, Values], None]:
        """The function that fills `size` bytes from encoded ones, of which the last `trailer` are something else.

        It raises a ValueError if they hold more or fewer.
        """

        def decode(data: Values, out: Values) -> None:
            self._decode_into(data.data[: len(data) - trailer], out.data)

        def decode_blosc(data: Values, out: Values) -> None:
            """Each Python step here holds the GIL, so a sound frame takes few. Any other is left to `decode`."""
            try:
                if sizes_of(data.data) == (size, len(data) - trailer):
                    decompress(data, out)
                    return
            except (RuntimeError, struct.error):
                pass
            decode(data, out)

        decompress, sizes_of = self._decompress, _BLOSC_SIZES.unpack_from
        return decode_blosc if self.config["id"] == "blosc" else decode

    def _decode_into(self, data: memoryview, out: memoryview) -> None:
        name = self.config["id"]
        try:
            if name in ("blosc", "lz4", "zstd"):
                size = _declared_size(name, data)
                if size in (len(out), None):
                    self._decompress(data, out)
                    return
            else:
                raw = self._stream(name).decompress(data, len(out) + 1)
                size = len(raw)
                if size == len(out):
                    out[:] = raw
                    return
        except (RuntimeError, OSError, EOFError, IndexError, struct.error, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"a chunk does not decompress ({error})") from error
        raise ValueError(f"a chunk does not decompress to the {len(out)} bytes that it should hold")

    def _stream(self, name: str) -> Any:
        if name == "bz2":
            return bz2.BZ2Decompressor()
        if name == "lzma":
            return lzma.LZMADecompressor(
                self.codec.format, filters=self.codec.filters if self.codec.format == 3 else None
            )
        return zlib.decompressobj(31 if name == "gzip" else 15)


def _declared_size(name: str, data: memoryview) -> int | None:
    """The decoded size in a frame's header. numcodecs checks a Zstandard frame that declares none."""
    if name == "blosc":  # Blosc reads as far as its header says, so that must be right too
        decoded, stored = _BLOSC_SIZES.unpack_from(data)
        return int(decoded) if 16 <= stored <= len(data) else -1
    head = bytes(data[:18])
    if name == "lz4":
        return int.from_bytes(head[:4], "little")
    flags = head[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    at = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(head[at : at + width], "little") + 256 * (width == 2) if width else None
