"""PyAV, held to the bytes that it is given."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from chunkstore.kinds.media.images import MAX_PIXELS
from chunkstore.kinds.timed import damaged

#: Decoders take no frame that is larger than an image may be.
LIMITS = {"max_pixels": str(MAX_PIXELS)}


@contextmanager
def ffmpeg_errors(av: Any) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise damaged(f'FFmpeg reports "{error.strerror}"') from None


@contextmanager
def demuxer(av: Any, data: bytes, container: str, decoders: Iterable[str]) -> Iterator[Any]:
    """Open a file as that container, and as no other.

    Left to guess, FFmpeg would also take playlists and concat scripts, and open what they name. With no protocol
    allowed, it cannot follow an MP4's references to other files either.
    """
    with (
        ffmpeg_errors(av),
        av.open(
            io.BytesIO(data),
            format=container,
            container_options={"protocol_whitelist": "none"},
            options={"codec_whitelist": ",".join(decoders), "threads": "1", **LIMITS},
            metadata_errors="replace",
        ) as opened,
    ):
        yield opened


def packet_of(av: Any, data: bytes | memoryview) -> Any:
    """A copy in FFmpeg's own memory, which has the padding that its decoders read into."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet
