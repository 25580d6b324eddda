"""The seek table of a video, and decoding some of its frames by that.

Frames are told by the number of their packet, never by their time, which may start anywhere and step unevenly.
"""

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from chunkstore.kinds.media.ffmpeg import LIMITS, demuxer, ffmpeg_errors, packet_of
from chunkstore.kinds.timed import Excerpt, Runs, SeekTable, damaged
from chunkstore.support.extras import require

#: The codecs that are read, and FFmpeg's decoder for each.
DECODERS = {name: name for name in ("h264", "hevc", "vp8", "vp9", "mpeg4", "mpeg2video", "mjpeg", "prores", "ffv1")}
DECODERS |= {"av1": "libdav1d"}


class Track(msgspec.Struct):
    """What a decoder must be told. The height and the width are as stored, before the frames are turned."""

    container: str
    codec: str
    height: int
    width: int
    extradata: bytes
    color_space: int
    color_range: int
    reorder_depth: int
    #: To set a frame upright: whether to swap its axes, and then whether to reverse its lines, and its columns.
    turn: tuple[bool, bool, bool]


class VideoTable(SeekTable):
    """Packets are numbered in stored order, and frames in the order shown."""

    track: Track
    #: The packet of each frame.
    frames: list[int]
    #: The packets at which decoding can start, and for each the first frame that it can then give.
    keys: list[int]
    key_frames: list[int]
    #: Where each packet lies in the file. Both are empty if the container does not hold them as the decoder needs.
    offsets: list[int]
    sizes: list[int]


class _PacketRun(NamedTuple):
    """Consecutive packets from a key frame on, and where each lies in the bytes of an excerpt."""

    first: int
    spans: list[tuple[int, int]]
    #: For each packet whose frame is wanted, its place in the result.
    places: dict[int, int]


@cache
def library(name: str) -> Any:
    return require(name, "video")


@contextmanager
def video_stream(data: bytes, container: str) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The first video that is no cover picture, and its packets."""
    av = library("av")
    with demuxer(av, data, container, DECODERS.values()) as file:
        streams = [one for one in file.streams.video if not one.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            raise ValueError("it has no video track")
        yield streams[0], (packet for packet in file.demux(streams[0]) if packet.size)


def decoded(track: Track, packets: Iterable[tuple[int, Any]], wanted: Container[int] | None = None) -> Iterator[Any]:
    """The frames of numbered packets, each with its packet's number as `pts`. Those not `wanted` may be missing."""
    av, is_h264 = library("av"), track.codec == "h264"
    with ffmpeg_errors(av):
        decoder = av.CodecContext.create(DECODERS[track.codec], "r")
        decoder.height, decoder.width, decoder.extradata = track.height, track.width, track.extradata or None
        decoder.colorspace, decoder.color_range = track.color_space, track.color_range
        decoder.reorder_depth, decoder.thread_count = track.reorder_depth, 1
        # H.264 marks each damaged frame instead. Told to stop at errors, it would stop at the start of any open GOP.
        decoder.options = LIMITS | ({} if is_h264 else {"err_detect": "crccheck+explode"})
        for number, packet in packets:
            packet.pts, packet.dts = number, None
            if is_h264 and wanted is not None:  # where alone a frame says for certain that no other is built on it
                decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
            yield from decoder.decode(packet)
        yield from decoder.decode(None)


def check_frame(track: Track, frame: Any) -> None:
    if frame.is_corrupt:
        raise damaged(f"the frame in packet {frame.pts:,} does not decode whole")
    if (frame.height, frame.width) != (track.height, track.width):
        raise ValueError(
            f"its frames change in size, from {track.height} x {track.width} to {frame.height} x {frame.width}. "
            "Encode it again at one size"
        )


def frames_at(table: VideoTable, numbers: range) -> Excerpt:
    """How to read those frames. Decoding goes on from one to the next, unless it can skip to a later key frame."""
    stretches: list[_PacketRun] = []
    ends: list[int] = []
    for place, number in enumerate(numbers):
        key, packet = table.keys[bisect_right(table.key_frames, number) - 1], table.frames[number]
        if not ends or (key > ends[-1] and table.offsets):
            stretches.append(_PacketRun(key, [], {}))
            ends.append(0)
        stretches[-1].places[packet], ends[-1] = place, max(ends[-1], packet + 1)
    if not table.offsets:
        return Excerpt([(0, table.size)], partial(_pixels, table.track, stretches))
    ranges, size = [], 0
    for stretch, end in zip(stretches, ends, strict=True):
        packets = list(zip(table.offsets[stretch.first : end], table.sizes[stretch.first : end], strict=True))
        start, stop = min(at for at, _ in packets), max(at + count for at, count in packets)
        stretch.spans.extend((size + at - start, size + at - start + count) for at, count in packets)
        ranges.append((start, stop))
        size += stop - start
    return Excerpt(ranges, partial(_pixels, table.track, stretches))


def _pixels(track: Track, stretches: list[_PacketRun], data: memoryview) -> Runs:
    av, (swaps, flips_lines, flips_columns) = library("av"), track.turn
    converter = av.video.reformatter.VideoReformatter()  # each frame would otherwise set up one of its own
    for stretch in stretches:
        left = dict(stretch.places)
        for frame in decoded(track, enumerate(_packets(track, stretch, data), stretch.first), stretch.places):
            if (place := left.pop(frame.pts, None)) is not None:
                check_frame(track, frame)
                with ffmpeg_errors(av):
                    pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                pixels = pixels.swapaxes(0, 1) if swaps else pixels
                yield place, pixels[None, :: -1 if flips_lines else 1, :: -1 if flips_columns else 1]
        if left:
            raise damaged(f"packet {min(left):,} gives no frame")


def _packets(track: Track, stretch: _PacketRun, data: memoryview) -> Iterator[Any]:
    if stretch.spans:
        yield from (packet_of(library("av"), data[start:stop]) for start, stop in stretch.spans)
        return
    with video_stream(bytes(data), track.container) as (_, packets):
        yield from (packet for _, packet in zip(range(max(stretch.places) + 1), packets, strict=False))
