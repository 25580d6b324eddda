"""The frames of an MP3 file. Its length and the place of a sample are known only by counting them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from chunkstore.kinds.timed import cut_short, damaged

_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
)
_RATES = (44100, 48000, 32000, 0)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # MPEG 1, 2 and 2.5, by their version bits
_LONGEST_FRAME = 1441
_DECODER_DELAY = 529
_ID3V1_BYTES = 128
_NOT_ZERO = re.compile(rb"[^\0]|\Z")


class Mp3Header(NamedTuple):
    size: int
    samples: int
    rate: int
    channels: int
    #: The bytes before the frame's sound: the header and the side information.
    overhead: int


class Mp3Frame(NamedTuple):
    start: int
    stop: int
    header: Mp3Header


class Mp3Summary(NamedTuple):
    """What an encoder says of the whole file, in a first frame that holds no sound."""

    frames: int | None
    size: int | None
    #: The decoded samples to drop at each end.
    before: int = 0
    after: int = 0


@lru_cache(1024)
def header_of(four: bytes) -> Mp3Header | None:
    """None unless those bytes start a frame of MPEG layer III."""
    if len(four) < 4 or four[0] != 0xFF or four[1] & 0xE6 != 0xE2 or (version := four[1] >> 3 & 3) == 1:
        return None
    is_first, channels = version == 3, 1 if four[3] >> 6 == 3 else 2
    kilobits, rate = _KILOBITS[is_first][four[2] >> 4], _RATES[four[2] >> 2 & 3] // _RATE_DIVISORS[version]
    if not kilobits or not rate:
        return None
    samples, side = (1152, (17, 32)) if is_first else (576, (9, 17))
    size = samples * 125 * kilobits // rate + (four[2] >> 1 & 1)
    return Mp3Header(size, samples, rate, channels, 4 + side[channels - 1])


def after_id3(data: bytes, at: int = 0) -> int:
    """Skip any ID3v2 tags, and the zeros that may follow them."""
    while data.startswith(b"ID3", at) and len(tag := data[at : at + 10]) == 10:
        at += (
            10 + sum(byte << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True)) + tag[5] // 16 % 2 * 10
        )
        if at > len(data):
            raise cut_short("it ends inside a tag")
        at = _after_zeros(data, at)
    return at


def first_frame(data: bytes, at: int) -> int | None:
    """A recording of a stream may start inside a frame. Other data may hold one header by chance, but not several."""
    for start in range(at, min(at + _LONGEST_FRAME, len(data))):
        place, count = start, 0
        while count < 4 and (header := header_of(data[place : place + 4])):
            place, count = place + header.size, count + 1
        if count == 4 or (count and start == at):
            return start
    return None


def frames_in(data: bytes, at: int) -> Iterator[Mp3Frame]:
    """Every frame from there on. Tags may lie between them, as where files were joined."""
    while at < len(data):
        if header := header_of(data[at : at + 4]):
            if at + header.size > len(data):
                raise cut_short("it ends inside a frame")
            yield Mp3Frame(at, at := at + header.size, header)
        elif data.startswith(b"TAG", at):
            at += _ID3V1_BYTES
        elif data.startswith(b"APETAGEX", at):  # whose size counts all but this header
            at += 32 + int.from_bytes(data[at + 12 : at + 16], "little")
        elif (after := after_id3(data, at)) > at:
            at = after
        elif data.startswith(b"LYRICSBEGIN", at) or data[_after_zeros(data, at) :][:3] in (b"", b"TAG"):
            return
        else:
            raise cut_short("it ends inside a frame") if len(data) - at < 4 else damaged(f"no frame is at byte {at:,}")


def summary_in(data: bytes, frame: Mp3Frame) -> Mp3Summary | None:
    """The Xing or VBRI header, if that frame is one."""
    body, at = data[frame.start : frame.stop], frame.header.overhead
    if body.startswith(b"VBRI", 36):
        return Mp3Summary(int.from_bytes(body[50:54]), int.from_bytes(body[46:50]))
    if not body.startswith((b"Xing", b"Info"), at):
        return None
    flags, at, parts = int.from_bytes(body[at + 4 : at + 8]), at + 8, []
    for bit, size in enumerate((4, 4, 100, 4)):  # the frames, the bytes, a table for seeking, and the quality
        has_part = flags >> bit & 1
        parts.append(int.from_bytes(body[at : at + size]) if has_part else None)
        at += size * has_part
    if not body.startswith((b"LAME", b"Lavf", b"Lavc"), at):
        return Mp3Summary(parts[0], parts[1])
    delay, padding = divmod(int.from_bytes(body[at + 21 : at + 24]), 1 << 12)
    return Mp3Summary(parts[0], parts[1], delay + _DECODER_DELAY, max(0, padding - _DECODER_DELAY))


def _after_zeros(data: bytes, at: int) -> int:
    found = _NOT_ZERO.search(data, at)
    return found.start() if found else len(data)
