"""Telling a video's container, and whether all of it is there. FFmpeg reads a cut file as a shorter one."""

import re
import zlib

from chunkstore.kinds.timed import cut_short, damaged

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_LATER_BOXES = (b"moof", b"mfra", b"sidx", b"styp", b"meta", b"udta", b"uuid")
_EBML, _SEGMENT, _CLUSTER, _CRC = b"\x1aE\xdf\xa3", b"\x18S\x80g", b"\x1fC\xb6u", b"\xbf"
#: The one-byte and two-byte ids that may stand in a segment or a cluster. Longer ones are the segment's own parts.
_SHORT_IDS = (b"\xe7", b"\xa7", b"\xab", b"\xa3", b"\xa0", b"\xaf", b"\xec", _CRC, b"XT")
_OTHER_FORMATS = {
    "AVI": rb"RIFF....AVI ",
    "FLV": rb"FLV\x01",
    "a GIF": rb"GIF8[79]a",
    "Ogg": rb"OggS",
    "WMV": rb"0&\xb2u",
    "an MPEG stream": rb"\0\0\x01[\xba\xb3]|(G.{187}){3}",
    "a playlist": rb"#EXTM3U|ffconcat |.*<MPD",
}


def container_of(data: bytes) -> str:
    """FFmpeg's name for it."""
    if data.startswith(_EBML):
        _check_elements(data)
        return "matroska"
    if data.startswith(_FIRST_BOXES, 4):
        _check_boxes(data)
        return "mp4"
    for name, mark in _OTHER_FORMATS.items():
        if re.match(mark, data[:1024], re.DOTALL):
            raise ValueError(f"it is {name}, which is not read as video. Save it as MP4, WebM or MKV")
    raise ValueError("the bytes are not a video in any of MP4, WebM and MKV")


def _check_boxes(data: bytes) -> None:
    at, names = 0, []
    while re.fullmatch(rb"[ -~]{4}", name := data[at + 4 : at + 8]):
        size = int.from_bytes(data[at : at + 4]) or len(data) - at
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if at + max(size, 8) > len(data):
            if name not in _FIRST_BOXES + _LATER_BOXES:
                break
            raise cut_short(f"it has {len(data):,} of at least {at + size:,} bytes")
        if size < 8:
            raise damaged(f"the box at byte {at:,} has no size")
        names.append(name)
        at += size
    if b"moov" not in names:
        raise ValueError("it is cut short or damaged: it has no index (the box moov)")
    # Cameras put data of their own after a whole file. After a fragment, it can only be what is left of another.
    if b"mdat" not in names or names[-1] == b"moof" or (at < len(data) and b"moof" in names):
        raise ValueError(f"it is cut short or damaged: the frames that should follow byte {at:,} are missing")


def _check_elements(data: bytes) -> None:
    """Walk down to the blocks, since FFmpeg skips from a damaged one to the next cluster without a word."""
    at, end, parent_end = 0, len(data), 0
    while at < end:
        name, size, body = _element(data, at)
        if size is not None and body + size > len(data):
            raise cut_short(f"it has {len(data):,} of at least {body + size:,} bytes")
        if (len(name) < 4 and name not in _SHORT_IDS) or (size is None and name not in (_SEGMENT, _CLUSTER)):
            raise damaged(f"no element is at byte {at:,}")
        if name in (_SEGMENT, _CLUSTER):  # whose size a live recording does not know
            at, parent_end = body, 0 if size is None else body + size
            end = parent_end if name == _SEGMENT and parent_end else end
            continue
        at = body + (size or 0)
        is_checksum = name == _CRC and at < parent_end
        if is_checksum and zlib.crc32(memoryview(data)[at:parent_end]) != int.from_bytes(data[body:at], "little"):
            raise damaged(f"the part at byte {at:,} fails its checksum")


def _element(data: bytes, at: int) -> tuple[bytes, int | None, int]:
    """Its id, its size if that is known, and where its body starts. Leading zeros give each number's width."""
    sized = at + 9 - data[at].bit_length()
    width = 9 - data[sized].bit_length() if sized < len(data) else 1
    if sized - at > 4 or width > 8:
        raise damaged(f"no element is at byte {at:,}")
    if sized + width > len(data):
        raise cut_short("it ends inside an element")
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(data[sized : sized + width]) & unknown
    return data[at:sized], None if size == unknown else size, sized + width
