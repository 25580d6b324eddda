"""Compression of chunks, described as Zarr v3 describes it."""

import bz2
import gzip
import importlib
import io
import lzma
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.storage.base import Bytes

IMAGE_CODECS = ("jpeg", "png")
_LEVELS = {"lz4": (1, 9), "zstd": (1, 22), "gzip": (1, 9), "zlib": (1, 9)}
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_GZIP_START = b"\x1f\x8b"
_BLOSC_SIZES = struct.Struct("<4xI4xI")
_SKIPPABLE_FRAME = 0x184D2A5  # the magic number of a Zstandard frame that holds no data, less its last four bits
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
    try:
        return numcodecs.get_codec(dict(config))
    except TypeError as error:
        raise ValueError(f"the codec {config['id']!r} does not take these settings ({error})") from None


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
        """The compressor for an entry of a Zarr v3 `codecs` list, or None if it is some other codec.

        A setting that the codec does not have is a ValueError.
        """
        name, config = codec["name"].removeprefix("numcodecs."), dict(codec.get("configuration", {}))
        if config.get("shuffle") in _SHUFFLES:
            config["shuffle"] = _SHUFFLES.index(config["shuffle"])
        if name not in COMPRESSORS:
            return None
        compressor = cls(config | {"id": name})
        numcodecs_codec(compressor.config)
        return compressor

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
        """The function that decompresses.

        For Blosc it skips numcodecs' checks, which hold the GIL as long as decoding takes.
        """
        decode = self.codec.decode
        return importlib.import_module("numcodecs.blosc").decompress if self.config["id"] == "blosc" else decode

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressor, (self.config,)

    def decoder(self, size: int, trailer: int) -> Callable[[Values, Values], None]:
        """Return a function that decodes exactly `size` bytes, ignoring the last `trailer` bytes of its input.

        The function raises a ValueError if the input decodes to another size.
        """

        def decode(data: Values, out: Values) -> None:
            self._decode_into(data.data[: len(data) - trailer], out.data)

        def decode_blosc(data: Values, out: Values) -> None:
            """The quick path for a well-formed frame, with few Python steps under the GIL.

            Others fall back to `decode`.
            """
            try:
                if sizes_of(frame := data.data) == (size, len(data) - trailer):
                    decompress(frame, out)  # numcodecs takes a memoryview here, and an array there, fastest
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
                if name == "zstd" and size not in (len(out), None):
                    size = _size_of_frames(data)
                if size in (len(out), None):
                    self._decompress(data, out)
                    return
            elif name == "gzip" and len(data) == len(out) and data[:2] != _GZIP_START:
                out[:] = data  # it was uploaded with Content-Encoding: gzip, which the storage has undone
                return
            elif len(raw := self._inflate(data, len(out) + 1)) == len(out):
                out[:] = raw
                return
        except (RuntimeError, OSError, EOFError, IndexError, struct.error, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"a chunk does not decompress ({error})") from error
        raise ValueError(f"a chunk does not decompress to the {len(out)} bytes that it should hold")

    def _inflate(self, data: memoryview, most: int) -> bytes:
        """Up to `most` bytes from one stream, or from several end to end."""
        name = self.config["id"]
        stream: Any
        file_of: Any
        if name == "lzma":
            form = {"format": self.codec.format, "filters": self.codec.filters if self.codec.format == 3 else None}
            stream, file_of = lzma.LZMADecompressor(**form), partial(lzma.open, **form)
        elif name == "bz2":
            stream, file_of = bz2.BZ2Decompressor(), bz2.open
        else:
            stream, file_of = (zlib.decompressobj(31), gzip.open) if name == "gzip" else (zlib.decompressobj(), None)
        raw: bytes = stream.decompress(data, most)
        if len(raw) < most and not stream.eof:  # the checksum is in the trailer, so nothing has been checked
            raise EOFError("it is cut short")
        if stream.unused_data and file_of:
            with file_of(io.BytesIO(data)) as file:
                raw = file.read(most)
        return raw


def _declared_size(name: str, data: memoryview) -> int | None:
    """The decoded size in a frame's header. numcodecs checks a Zstandard frame that declares none."""
    if name == "blosc":  # Blosc reads as far as its header says, so that must be right too
        decoded, stored = _BLOSC_SIZES.unpack_from(data)
        return int(decoded) if 16 <= stored <= len(data) else -1
    if name == "lz4":
        return int.from_bytes(data[:4], "little")
    return _frame_header(data)[0]


def _frame_header(data: memoryview) -> tuple[int | None, int]:
    """The decoded size that a Zstandard frame declares, if any, and the length of its header."""
    if int.from_bytes(data[:4], "little") >> 4 == _SKIPPABLE_FRAME:
        return 0, 8
    flags = data[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    at = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(data[at : at + width], "little") + 256 * (width == 2) if width else None, at + width


def _size_of_frames(data: memoryview) -> int | None:
    """The decoded size of several Zstandard frames, if all declare theirs. numcodecs would accept too few bytes."""
    total = 0
    while data:
        size, at = _frame_header(data)
        if size is None:
            return None
        if int.from_bytes(data[:4], "little") >> 4 == _SKIPPABLE_FRAME:
            at += int.from_bytes(data[4:8], "little")
        else:
            is_last = False
            while not is_last:
                block = data[at] | data[at + 1] << 8 | data[at + 2] << 16
                is_last, is_one_byte_repeated = bool(block & 1), block >> 1 & 3 == 1
                at += 3 + (1 if is_one_byte_repeated else block >> 3)
            at += 4 * (data[4] >> 2 & 1)  # a checksum
        total, data = total + size, data[at:]
    return total
