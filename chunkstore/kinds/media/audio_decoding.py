"""The seek table of a sound file, and decoding a stretch of the file by it.

WAV and Ogg are decoded by libsndfile, and FLAC and MP3 by FFmpeg. libsndfile cannot start in the middle of those two
without the rest of the file, and its MP3 decoder prints to the terminal.
"""

import io
import itertools
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.kinds.media.ffmpeg import ffmpeg_errors, packet_of
from chunkstore.kinds.media.mp3 import frames_in
from chunkstore.kinds.timed import Excerpt, Runs, SeekTable, damaged
from chunkstore.support.extras import require

#: libsndfile's names for samples that are stored one by one, and their sizes.
SAMPLE_BYTES = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8, "ULAW": 1, "ALAW": 1}
_RUN_VALUES = 1 << 18
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Sound(msgspec.Struct):
    """`codec` is "flac", "mp3", "vorbis", "opus", a key of `SAMPLE_BYTES`, or "wav" for any other kind of WAV."""

    codec: str
    rate: int
    channels: int
    length: int
    #: What a FLAC decoder starts from.
    stream_info: bytes = b""
    #: How many of the file's first bytes the decoder must see, wherever it starts.
    head: int = 0


class SoundTable(SeekTable):
    """The file at *marks*, the last of which is its end: their byte `offsets`, and the numbers of their `samples`."""

    sound: Sound
    offsets: list[int]
    samples: list[int]
    #: How many marks early decoding must start, for the decoder to settle.
    lead: int = 0


@cache
def library(name: str) -> Any:
    return require(name, "audio")


@contextmanager
def sound_file(data: bytes | memoryview, **raw: Any) -> Iterator[Any]:
    soundfile = library("soundfile")
    try:
        with soundfile.SoundFile(io.BytesIO(data), **raw) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise damaged(f'libsndfile reports "{error.error_string.rstrip(".")}"') from None


def samples_between(table: SoundTable, start: int, stop: int) -> Excerpt:
    """How to read those samples, at the file's own rate and with its own channels."""
    sound = table.sound
    if sound.codec in SAMPLE_BYTES:
        offsets = [table.offsets[0] + at * SAMPLE_BYTES[sound.codec] * sound.channels for at in (start, stop)]
        samples = [start, stop]
    else:
        first = max(0, bisect_right(table.samples, start) - 1 - table.lead)
        marks = slice(first, bisect_left(table.samples, stop) + 1)
        offsets, samples = table.offsets[marks], table.samples[marks]
    ranges = [(0, sound.head)] * bool(sound.head) + [(offsets[0], offsets[-1])]
    return Excerpt(ranges, partial(_trimmed, sound, offsets, samples, start, stop))


def _trimmed(sound: Sound, offsets: list[int], samples: list[int], start: int, stop: int, data: memoryview) -> Runs:
    decode = _by_ffmpeg if sound.codec in ("flac", "mp3") else _by_libsndfile
    reached = start
    for at, run in decode(sound, offsets, samples, data):
        if at <= reached and len(wanted := run[reached - at : stop - at]):
            yield reached - start, wanted
            reached += len(wanted)
    if reached < stop:
        raise damaged(f"sample {reached:,} of its {sound.length:,} is missing")


def _by_ffmpeg(sound: Sound, offsets: list[int], samples: list[int], data: memoryview) -> Runs:
    """Many frames go in one packet, since a trip through Python for each would cost as much as decoding it."""
    step = max(1, _RUN_VALUES * len(offsets) // max(1, (samples[-1] - samples[0]) * sound.channels))
    cuts = [at - offsets[0] for at in (*offsets[:-1:step], offsets[-1])]
    at = samples[0]
    for run in ffmpeg_runs(sound, (data[start:stop] for start, stop in itertools.pairwise(cuts))):
        yield at, run
        at += len(run)
    if at != samples[-1]:
        raise damaged(f"some samples after number {max(samples[0], 0):,} are missing")


def ffmpeg_runs(sound: Sound, parts: Iterable[bytes | memoryview]) -> Iterator[Values]:
    """Decode FLAC or MP3 from parts that each hold whole frames."""
    av = library("av")
    with ffmpeg_errors(av):
        if sound.codec == "flac":
            # Only the sizes of blocks, the rate, the channels and the bits matter to it.
            idle = _idle_flac_decoders(sound.stream_info[:4], int.from_bytes(sound.stream_info[10:14]) >> 4)
            try:
                decoder = idle.pop()
            except IndexError:
                decoder = _decoder("flac", sound.stream_info, "crccheck+explode")
        else:  # whose checksums are optional, and written wrongly by some encoders
            idle, decoder = [], _decoder("mp3float", None, "0")
            parts = (b"".join(part[one.start : one.stop] for one in frames_in(bytes(part), 0)) for part in parts)
        for part in parts:
            if frames := decoder.decode(packet_of(av, part)):
                yield _joined(sound, frames)
        idle.append(decoder)


@lru_cache(16)
def _idle_flac_decoders(block_sizes: bytes, layout: int) -> list[Any]:
    """They keep nothing from frame to frame, and making one takes a tenth of the time of a short clip."""
    return []


def _decoder(name: str, extradata: bytes | None, checks: str) -> Any:
    decoder = library("av").CodecContext.create(name, "r")
    decoder.thread_count, decoder.extradata, decoder.options = 1, extradata, {"err_detect": checks}
    return decoder


def _joined(sound: Sound, frames: list[Any]) -> Values:
    """FLAC gives interleaved integers that fill the high bits of their type, and MP3 a plane for each channel."""
    if any(frame.sample_rate != sound.rate or frame.layout.nb_channels != sound.channels for frame in frames):
        raise ValueError("its rate or its channels change partway. Encode it again with one of each")
    width = frames[0].format.bytes

    def plane(number: int, channels: int) -> bytes:
        return b"".join([memoryview(frame.planes[number])[: frame.samples * channels * width] for frame in frames])

    if sound.codec == "mp3":
        return np.stack([np.frombuffer(plane(number, 1), np.float32) for number in range(sound.channels)], axis=1)
    samples = np.frombuffer(plane(0, sound.channels), f"i{width}").astype(np.float32)
    samples *= 2.0 ** (1 - 8 * width)
    return samples.reshape(-1, sound.channels)


def _by_libsndfile(sound: Sound, offsets: list[int], samples: list[int], data: memoryview) -> Runs:
    raw = {"format": "RAW", "subtype": sound.codec, "samplerate": sound.rate, "channels": sound.channels}
    options = raw | {"endian": "LITTLE"} if sound.codec in SAMPLE_BYTES else {}
    with sound_file(_without_pre_skip(data) if sound.codec == "opus" else data, **options) as file:
        # Ogg pages say only where they end, and the first packet after a gap gives no sound.
        at, count = samples[-1] - file.frames, max(1, _RUN_VALUES // sound.channels)
        while at < samples[-1] and len(run := file.read(min(count, samples[-1] - at), "float32", always_2d=True)):
            yield at, run
            at += len(run)


def _without_pre_skip(opus: memoryview) -> bytes:
    """libsndfile takes the samples to skip off the start of a whole stream, but off the end of any later part."""
    body = 27 + opus[26]
    page = bytearray(opus[: body + sum(opus[27:body])])
    page[body + 10 : body + 12] = bytes(2)
    page[22:26] = ogg_checksum(bytes(page))
    return bytes(page) + opus[len(page) :]


def ogg_checksum(page: bytes) -> bytes:
    """What bytes 22 to 25 of a page should be. Ogg's CRC is zlib's, with the bits in the other order."""
    crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_REVERSED_BITS)
