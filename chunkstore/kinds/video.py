"""The kind "video": upright RGB frames, stored as MP4, WebM or MKV files."""

import io
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from chunkstore.arrays.types import Shape, Values
from chunkstore.kinds.field import Field
from chunkstore.kinds.media.images import MAX_PIXELS
from chunkstore.kinds.media.video_decoding import VideoTable, frames_at, library
from chunkstore.kinds.media.video_scanning import check_video, scan_video
from chunkstore.kinds.numbers import checked_row
from chunkstore.kinds.timed import Excerpt, Probed, TimedKind, check_plain

_FRAMES_IN_A_SECOND = 25  # of an array, which has no times
_STRIP_FRAMES = 4


class VideoKind(TimedKind[VideoTable]):
    name = "video"
    dtype = np.dtype(np.uint8)
    unit, run_up, table_type = "frames", 128, VideoTable
    endings = (".mp4", ".m4v", ".mov", ".webm", ".mkv")

    def check(self, field: Field) -> None:
        check_plain(field, field.shape[3:] == (3,), 'Field((None, height, width, 3), "video")')

    def decoding(self, field: Field) -> Hashable:
        return ()

    def scan(self, data: bytes, seekable: bool) -> VideoTable:
        return scan_video(data, seekable)

    def described(self, table: VideoTable) -> Probed:
        track = table.track
        sides = (track.width, track.height) if track.turn[0] else (track.height, track.width)
        return Probed((len(table.frames), *sides, 3))

    def check_decodes(self, table: VideoTable, data: bytes) -> None:
        check_video(table, data)

    def shape_of(self, field: Field, table: VideoTable) -> Shape:
        return self.described(table).shape

    def excerpt(self, field: Field, table: VideoTable, items: range) -> Excerpt:
        return frames_at(table, items)

    def file_of(self, name: str, field: Field, value: Any, row: int) -> bytes:
        """FFV1 in MKV, which keeps every bit of RGB. Each frame is a key frame."""
        frames, av = checked_row(name, field, value, row), library("av")
        if not frames.size:
            return b""
        if frames.shape[1] * frames.shape[2] > MAX_PIXELS:
            raise ValueError(f"Row {row} of {name!r} has the shape {frames.shape}, past {MAX_PIXELS:,} pixels a frame.")
        with av.open(file := io.BytesIO(), "w", "matroska", container_options={"fflags": "+bitexact"}) as container:
            stream = container.add_stream("ffv1", _FRAMES_IN_A_SECOND, {"g": "1", "level": "1", "threads": "1"})
            stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "bgr0"
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
            container.mux(stream.encode())
        return file.getvalue()

    def sketch(self, read: Callable[[slice], Values], length: int, side: int) -> Values:
        """A few frames from evenly spaced times, side by side."""
        step = max(1, length // _STRIP_FRAMES)
        frames = read(slice(step // 2, step * _STRIP_FRAMES, step))
        stride = max(1, frames.shape[1] // side)
        return np.concatenate(list(frames[:, ::stride, ::stride]), axis=1)
