"""Sound and video files as encoders write them, and what the libraries themselves read from them."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import soundfile

import chunkstore as cs


def signal(length, channels=1, rate=16000, seed=0):
    """A rising tone in noise, so that no stretch looks like another."""
    times = np.arange(length) / rate
    tone = 0.3 * np.sin(2 * np.pi * (200 + 50 * times) * times)
    return (tone[:, None] + 0.05 * np.random.default_rng(seed).standard_normal((length, channels))).astype("float32")


@cache
def sound(form, subtype=None, rate=16000, channels=1, seconds=2.0, seed=0, **options):
    samples = signal(int(rate * seconds) + 17, channels, rate, seed)
    with soundfile.SoundFile(file := io.BytesIO(), "w", rate, channels, subtype, format=form, **options) as out:
        for start in range(0, len(samples), 16384):
            out.write(samples[start : start + 16384])
    return file.getvalue()


@cache
def ffmpeg_sound(container, codec, rate=44100, bit_rate=64000, seconds=2.0, **options):
    with av.open(file := io.BytesIO(), "w", container, options) as out:
        stream = out.add_stream(codec, rate, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(signal(int(rate * seconds), 1, rate).T.copy(), "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def samples_of(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def pictures(count, height=32, width=48, seed=0):
    """A texture that drifts, so that encoders use motion, and every frame differs."""
    texture = np.random.default_rng(seed).integers(0, 256, (height // 4 + 1, width // 4 + count, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    return np.stack([texture[:height, at : at + width] for at in range(count)])


@cache
def movie(
    container="mp4",
    codec="libx264",
    count=40,
    *,
    size=(32, 48),
    start=0,
    uneven=False,
    turn=None,
    noise=False,
    mux=(),
    **options,
):
    """`turn` is degrees counterclockwise and whether to mirror. `mux` has the container's options."""
    steps = np.random.default_rng(1).choice([10, 40, 130], count) if uneven else np.full(count, 40)
    settings = {name.replace("_params", "-params"): value for name, value in options.items()}
    with av.open(file := io.BytesIO(), "w", container, dict(mux)) as out:
        stream = out.add_stream(codec, 25, {"g": "12", "threads": "1"} | settings)
        stream.height, stream.width = size
        stream.pix_fmt = {"mjpeg": "yuvj420p", "prores": "yuv422p10le", "svq1": "yuv410p"}.get(codec, "yuv420p")
        if codec != "mpeg2video":  # which knows only the usual frame rates
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        frames = (
            np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8) if noise else pictures(count, *size)
        )
        for pixels, time in zip(frames, (start + steps.cumsum() - steps[0]).tolist(), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return file.getvalue()


def remuxed(data, container, skip=0, retime=None):
    """The same packets but for the first `skip`, as a tool that cuts without encoding leaves them."""
    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", container) as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for packet in [one for one in source.demux(video=0) if one.size][skip:]:
            if retime:
                packet.pts, packet.dts = retime(packet)
            packet.stream = stream
            out.mux(packet)
    return file.getvalue()


def with_sound(data, container):
    """A video with a track of sound before its own, whose packets lie between its frames."""
    with (
        av.open(io.BytesIO(data)) as film,
        av.open(io.BytesIO(ffmpeg_sound("mp4", "aac"))) as noise,
        av.open(file := io.BytesIO(), "w", container) as out,
    ):
        streams = [out.add_stream_from_template(source.streams[0]) for source in (noise, film)]
        for source, stream in zip((noise, film), streams, strict=True):
            for packet in [one for one in source.demux() if one.size]:
                packet.stream = stream
                out.mux(packet)
    return file.getvalue()


def frames_of(data):
    with av.open(io.BytesIO(data)) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def audio(rows, channels=1, place=None, **options):
    field = cs.Field((None, channels), "audio", **options)
    return cs.from_arrays(place or cs.MemoryStorage(), {"x": rows, "n": np.arange(len(rows))}, fields={"x": field})


def video(rows, size=(None, None), place=None, **options):
    field = cs.Field((None, *size, 3), "video", **options)
    return cs.from_arrays(place or cs.MemoryStorage(), {"x": rows, "n": np.arange(len(rows))}, fields={"x": field})
