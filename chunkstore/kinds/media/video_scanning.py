"""Making the seek table of a video: which packet is which frame, and where decoding can start."""

import itertools
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from chunkstore.kinds.media.ffmpeg import LIMITS, packet_of
from chunkstore.kinds.media.images import MAX_PIXELS, check_pixels
from chunkstore.kinds.media.video_containers import container_of
from chunkstore.kinds.media.video_decoding import (
    DECODERS,
    Track,
    VideoTable,
    check_frame,
    decoded,
    library,
    video_stream,
)
from chunkstore.kinds.timed import cut_short, damaged

#: Codecs in which every packet is one frame. In VP8 and MPEG-4, some give none.
_FRAME_FOR_A_PACKET = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_WITHOUT_MOTION = ("mjpeg", "prores", "ffv1")
_BLOCK_HEADER_BYTES = 16  # Matroska gives the place of a block, whose frame comes a few bytes later
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders "unknown" and "progressive"
_INTRA = 1  # its picture type


class _Listed(NamedTuple):
    """A packet. It `is_hidden` if an edit list cuts it, and has no `offset` if it cannot be read without FFmpeg."""

    time: int | None
    offset: int | None
    size: int
    is_key: bool
    is_hidden: bool


def scan_video(data: bytes, seekable: bool) -> VideoTable:
    container = container_of(data)
    track, packets, is_progressive = _listed(data, container)
    is_direct = all(packet.offset is not None for packet in packets)
    offsets, sizes = [one.offset or 0 for one in packets if is_direct], [one.size for one in packets if is_direct]
    table = VideoTable(track, [], [0], [0], offsets, sizes, size=len(data))
    times = [packet.time or 0 for packet in packets]
    # Files whose times cannot be trusted to give the order of their frames are decoded to learn it.
    is_plain = (
        track.codec in _FRAME_FOR_A_PACKET
        and is_progressive
        and is_direct
        and len({packet.time for packet in packets} - {None}) == len(packets)
        and times[0] == min(times)
        and not (track.reorder_depth and times == sorted(times))
        and _can_start(table, data, packets, 0)
    )
    shown = sorted(range(len(packets)), key=times.__getitem__) if is_plain else _frames_decoded(table, data)
    table.frames = [number for number in shown if not packets[number].is_hidden]
    if not table.frames:
        raise ValueError("it has no frame that can be decoded")
    if seekable and is_direct:
        _add_keys(table, data, packets, shown)
    return table


def check_video(table: VideoTable, data: bytes) -> None:
    """Decode every frame, and see that they come as the table says."""
    wanted = set(table.frames)
    found = [number for number in _frames_decoded(table, data) if number in wanted]
    if len(found) < len(wanted):
        raise damaged(f"only {len(found):,} of its {len(wanted):,} frames can be decoded")
    if found != table.frames:
        raise damaged("the times of its frames contradict their order")


def _listed(data: bytes, container: str) -> tuple[Track, list[_Listed], bool]:
    with video_stream(data, container) as (stream, packets):
        context = stream.codec_context
        if (codec := context and context.codec.canonical_name) not in DECODERS:
            raise ValueError(f"its codec is {codec or 'unknown'}. Encode it as one of {', '.join(DECODERS)}")
        check_pixels(context.height, context.width)
        if not context.height:  # which is also how FFmpeg leaves a size that is past its limit
            raise ValueError(f"it is damaged, or its frames are past the limit of {MAX_PIXELS:,} pixels")
        settings: dict[str, Any] = {
            "extradata": context.extradata or b"",
            "color_space": context.colorspace,
            "color_range": context.color_range,
            "reorder_depth": context.reorder_depth,
        }
        context.options, context.thread_count = dict(LIMITS), 1
        listed: list[_Listed] = []
        frames: list[Any] = []
        is_progressive = context.field_order in _PROGRESSIVE
        for packet in packets:
            if packet.is_corrupt:
                raise cut_short(f"packet {len(listed):,} is not whole")
            if packet.has_sidedata("encryption_info"):
                raise ValueError("it is encrypted")
            if len(listed) > len(data):
                raise damaged("it lists more frames than it has bytes")
            listed.append(
                _Listed(packet.pts, _offset(data, packet), packet.size, packet.is_keyframe, packet.is_discard)
            )
            frames = frames or context.decode(packet)  # only FFmpeg's own decoder passes on the container's rotation
        if not (frames := frames or context.decode(None)):
            raise ValueError("it has no frame that can be decoded. Frames in other files that it names are never read")
        track = Track(container, codec, frames[0].height, frames[0].width, turn=_turn(frames[0]), **settings)
        return track, listed, is_progressive


def _offset(data: bytes, packet: Any) -> int | None:
    if packet.pos is None or packet.has_sidedata("new_extradata"):
        return None
    payload = bytes(packet)
    return next(
        (at for at in range(packet.pos, packet.pos + _BLOCK_HEADER_BYTES) if data.startswith(payload, at)), None
    )


def _turn(frame: Any) -> tuple[bool, bool, bool]:
    """The nearest quarter turn or mirror image to the frame's display matrix."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (False, d < 0, a < 0) if abs(a) >= abs(b) else (True, b < 0, c < 0)


def _frames_decoded(table: VideoTable, data: bytes) -> list[int]:
    numbers = []
    with video_stream(data, table.track.container) as (_, packets):
        for frame in decoded(table.track, enumerate(packets)):
            check_frame(table.track, frame)
            numbers.append(frame.pts)
    if len(set(numbers) - {None}) < len(numbers):
        raise ValueError("some of its packets hold several frames, so that it cannot be indexed. Encode it again")
    return numbers


def _add_keys(table: VideoTable, data: bytes, packets: list[_Listed], shown: list[int]) -> None:
    """A key frame serves the frames from itself on. In an open GOP, some that are stored after it come before it."""
    visible = [place for place, number in enumerate(shown) if not packets[number].is_hidden]
    earliest = list(itertools.accumulate(reversed(shown), min))[::-1]
    for place, number in enumerate(shown):
        if number > table.keys[-1] and earliest[place] == number and _can_start(table, data, packets, number):
            table.keys.append(number)
            table.key_frames.append(bisect_left(visible, place))


def _can_start(table: VideoTable, data: bytes, packets: list[_Listed], number: int) -> bool:
    """Containers also flag frames that are whole only after several more, so each key frame is tried alone."""
    if not packets[number].is_key or table.track.codec in _WITHOUT_MOTION:
        return packets[number].is_key
    start = table.offsets[number]
    try:
        frames = list(decoded(table.track, [(0, packet_of(library("av"), data[start : start + table.sizes[number]]))]))
    except ValueError:
        return False
    return len(frames) == 1 and frames[0].pict_type == _INTRA and not frames[0].is_corrupt
