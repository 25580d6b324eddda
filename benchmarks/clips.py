"""Clips of audio and video.

Rates are of shuffled PyTorch batches, medians of three passes with default settings and a warm page cache. The
`DataLoader` seeks in the same files, and is given its best of no workers and one for each core. It knows each file's
length and frame rate beforehand. For sound it calls soundfile's `seek` and `read`. For video it has PyAV seek to the
key frame before the clip and decode from there on one thread, and converts only the clip's frames, with one converter.

The FLAC files are 64 of 30 seconds: tones in noise, in 16 bits. Each gives 32 clips of one second, in batches of 32.
The H.264 files are 16 of 300 frames at 340x256: a camera that moves over a photograph, with grain, in x264's default
settings but for the distance between key frames. Each gives 4 clips of 16 frames, in batches of 4.

The large video repeats two seconds of 1280x720 until it has 1 GiB. Its bytes are counted at a local HTTP server, from
opening the dataset to the first clip, with no cache. Memory is the rise in anonymous memory, in a process of its own,
while clips of that video are loaded from the server at 224x224.
"""

import io
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import soundfile

import chunkstore as cs
from benchmarks.harness import GIB, MIB, Figure, added_memory, drain, in_fresh_process, median_seconds, per_second
from benchmarks.workloads import photographs
from chunkstore.kinds.timed import ProbedFile
from chunkstore.support.threads import usable_cores
from tests.servers.proxy import Proxy
from tests.servers.web import serve_folder

SOUNDS, SECONDS, CLIPS_OF_A_SOUND = 64, 30, 32
VIDEOS, FRAMES, CLIPS_OF_A_VIDEO, CLIP_FRAMES, FRAME_RATE = 16, 300, 4, 16, 30
LARGE_BYTES, LARGE_CLIPS, BUFFER = GIB, 128, 256 * MIB


class SoundClips:
    def __init__(self, paths: list[Path], rate: int) -> None:
        self.paths, self.rate = paths, rate

    def __len__(self) -> int:
        return len(self.paths) * CLIPS_OF_A_SOUND

    def __getitem__(self, row: int) -> dict[str, Any]:
        with soundfile.SoundFile(self.paths[row // CLIPS_OF_A_SOUND]) as file:
            file.seek(np.random.randint((SECONDS - 1) * self.rate + 1))
            return {"clip": file.read(self.rate, "float32", always_2d=True), "label": row}


class VideoClips:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths) * CLIPS_OF_A_VIDEO

    def __getitem__(self, row: int) -> dict[str, Any]:
        start = np.random.randint(FRAMES - CLIP_FRAMES + 1)
        return {"clip": self.clip(self.paths[row // CLIPS_OF_A_VIDEO], start), "label": row}

    @staticmethod
    def clip(path: Path, start: int) -> Any:
        with av.open(path) as file:
            stream, converter = file.streams.video[0], av.video.reformatter.VideoReformatter()
            stream.thread_count = 1
            time = round(start / FRAME_RATE / stream.time_base)
            file.seek(time, stream=stream)
            frames = itertools.islice((frame for frame in file.decode(stream) if frame.pts >= time), CLIP_FRAMES)
            return np.stack([converter.reformat(frame, format="rgb24", threads=1).to_ndarray() for frame in frames])


def stored(folder: Path, paths: list[Path], field: cs.Field) -> cs.Dataset:
    columns = {"clip": [path.read_bytes() for path in paths], "label": np.arange(len(paths))}
    return cs.from_arrays(folder / "dataset", columns, fields={"clip": field}, overwrite=True)


def beside_a_data_loader(what: str, clips: cs.View, files: Any, batch_size: int) -> Figure:
    from torch.utils.data import DataLoader

    tensors = clips.to_pytorch(batch_size=batch_size, shuffle=True)
    alone = DataLoader(files, batch_size, shuffle=True)
    workers = DataLoader(files, batch_size, shuffle=True, num_workers=usable_cores(), persistent_workers=True)
    drain(workers)
    ours, *peers = median_seconds(lambda: drain(tensors), lambda: drain(alone), lambda: drain(workers), repeats=3)
    detail = f"{per_second(len(clips), ours, 'clips')} against {per_second(len(files), min(peers), 'clips')}"
    return Figure(
        f"{what}: rate over that of a `DataLoader` that seeks", min(peers) / ours, at_least=1.5, detail=detail
    )


def flac(folder: Path, rate: int, channels: int) -> Figure:
    rng, times = np.random.default_rng(0), np.arange(SECONDS * rate, dtype=np.float32) / rate
    paths = [folder / f"{number}.flac" for number in range(SOUNDS)]
    for path in paths:
        tones = (
            np.sin(times[:, None] * rng.uniform(600, 6000, channels).astype(np.float32)) * np.sin(3 * times)[:, None]
        )
        soundfile.write(path, 0.3 * tones + 0.005 * rng.standard_normal(tones.shape, np.float32), rate)
    dataset = stored(folder, paths, cs.Field((None, channels), "audio", rate=rate))
    assert np.array_equal(dataset["clip", 1, 5000:9000], soundfile.read(paths[1], 4000, 5000, always_2d=True)[0])
    what = f"FLAC at {rate / 1000:g} kHz, {'mono' if channels == 1 else 'stereo'}"
    return beside_a_data_loader(
        what, dataset.clips("clip", rate, per_row=CLIPS_OF_A_SOUND), SoundClips(paths, rate), 32
    )


def filmed(photograph: Any, size: tuple[int, int], count: int, options: dict[str, str]) -> bytes:
    rng, (height, width) = np.random.default_rng(0), size
    grain = rng.integers(6, size=(8, height, width, 3), dtype=np.uint8)
    scene = cv2.resize(photograph, (2 * width, 2 * height))
    with av.open(file := io.BytesIO(), "w", "mp4") as out:
        stream = out.add_stream("libx264", FRAME_RATE, options)
        stream.height, stream.width = size
        for at in range(count):
            camera = cv2.getRotationMatrix2D((width, height), 8 * np.sin(at / 40), 1 + 0.2 * np.sin(at / 55))
            camera[:, 2] -= width / 2 + width / 5 * np.sin(at / 30), height / 2
            pixels = cv2.add(cv2.warpAffine(scene, camera, (width, height)), grain[at % len(grain)])
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    return file.getvalue()


def h264(folder: Path, key_distance: int) -> Figure:
    films = [filmed(one, (256, 340), FRAMES, {"g": str(key_distance)}) for one in photographs()[:VIDEOS]]
    paths = [folder / f"{number}.mp4" for number in range(VIDEOS)]
    for path, film in zip(paths, itertools.cycle(films)):
        path.write_bytes(film)
    dataset = stored(folder, paths, cs.Field((None, 256, 340, 3), "video"))
    assert np.array_equal(dataset["clip", 0, 100 : 100 + CLIP_FRAMES], VideoClips.clip(paths[0], 100))
    clips = dataset.clips("clip", CLIP_FRAMES, per_row=CLIPS_OF_A_VIDEO)
    return beside_a_data_loader(f"H.264 with a key frame in {key_distance}", clips, VideoClips(paths), 4)


def repeated(film: bytes, container: str) -> bytes:
    with av.open(io.BytesIO(film)) as source, av.open(file := io.BytesIO(), "w", container) as out:
        stream, base = out.add_stream_from_template(source.streams.video[0]), source.streams.video[0].time_base
        packets = [(bytes(one), one.pts, one.dts, one.is_keyframe) for one in source.demux(video=0) if one.size]
        for turn in range(-(-LARGE_BYTES // len(film))):
            shift = round(turn * len(packets) / FRAME_RATE / base)
            for data, pts, dts, is_key in packets:
                packet = av.Packet(data)
                packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_key
                packet.stream, packet.time_base = stream, base
                out.mux(packet)
    return file.getvalue()


def loading_memory(url: str) -> float:
    clips = cs.open(url).clips("clip", CLIP_FRAMES, per_row=LARGE_CLIPS, size=(224, 224))
    clips[0]  # the libraries are loaded by then
    with added_memory() as growth:
        drain(clips.loader(4, shuffle=True, buffer=BUFFER))
    return growth.mib


def large_video(folder: Path) -> Iterator[Figure]:
    film = filmed(photographs()[0], (720, 1280), 2 * FRAME_RATE, {"preset": "veryfast", "b": "16M"})
    field = cs.Field((None, 720, 1280, 3), "video")
    with serve_folder(folder) as server:
        for name, container in (("MP4", "mp4"), ("MKV", "matroska")):
            data = ProbedFile(repeated(film, container))
            cs.from_arrays(folder / "large", {"clip": [data]}, fields={"clip": field}, overwrite=True)
            size = len(data)
            del data
            with Proxy(server) as proxy:
                drain(cs.open(f"{proxy.url}/large").clips("clip", CLIP_FRAMES).loader(1))
                requests = proxy.take()
            fetched = sum(request.fetched for request in requests)
            detail = f"{fetched / MIB:.1f} of {size / MIB:,.0f} MiB, in {len(requests)} requests"
            yield Figure(f"Share of a large {name} that one clip reads", 100 * fetched / size, "%", None, 5, detail)
        added = in_fresh_process(loading_memory, f"{server}/large")
    what = f"Memory that loading {LARGE_CLIPS} clips of it adds, with a `buffer` of {BUFFER // MIB} MiB"
    yield Figure(what, added, "MiB", at_most=1.5 * BUFFER / MIB)


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "clips"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield flac(folder, 16000, 1)
        yield flac(folder, 44100, 2)
        yield h264(folder, 250)
        yield h264(folder, 30)
        yield from large_video(folder)
    finally:
        shutil.rmtree(folder)
