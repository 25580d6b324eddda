"""Clips equal slices of their rows, and keep the loader's promises."""

import json
import shutil

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.kinds.audio import AudioKind
from chunkstore.kinds.video import VideoKind
from chunkstore.tables.component import ReadOptions
from tests.media.files import audio, frames_of, movie, pictures, samples_of, signal, sound, video
from tests.sequences.promises import check_loading_promises, steps_of
from tests.servers.proxy import Proxy

OPEN_GOP = "bframes=3:b-adapt=0:scenecut=0:open-gop=1"


def ramps(lengths):
    """Sounds in which each sample tells its row and its place."""
    return [(row * 1e5 + np.arange(n, dtype="float32"))[:, None] for row, n in enumerate(lengths)]


def starts_of(view, **options):
    return np.concatenate([batch["x"][:, 0, 0] % 1e5 for batch in view.loader(8, **options)]).astype(int).tolist()


def check_ramps(batch, length, step=1):
    first = batch["x"][:, 0, 0]
    assert (first // 1e5).tolist() == batch["n"].tolist()
    np.testing.assert_array_equal(batch["x"][..., 0], first[:, None] + step * np.arange(length))


def start_of(clip, whole, step=1, tolerance=0):
    """The one place at which a clip lies in its row."""
    near = np.abs(whole.astype(float) - clip[0]).reshape(len(whole), -1).max(axis=1) <= tolerance
    parts = {at: whole[at::step][: len(clip)] for at in np.flatnonzero(near).tolist()}
    (start,) = [at for at, part in parts.items() if part.shape == clip.shape and np.allclose(part, clip, 0, tolerance)]
    return start


@pytest.fixture
def no_whole_rows(monkeypatch):
    for kind in (AudioKind, VideoKind):
        monkeypatch.setattr(kind, "decode_row", lambda *_: pytest.fail("A whole row was decoded."))


@pytest.mark.parametrize(("form", "rate"), [("FLAC", 16000), ("MP3", 16000), ("OGG", 16000), ("FLAC", 44100)])
def test_clips_of_sound_equal_slices_of_the_whole(form, rate):
    ds = audio([sound(form, None, rate, 2, 3)], 2)
    whole, clips = ds["x", 0], ds.clips("x", 900, per_row=8, step=2)
    assert clips.fields["x"] == cs.Field((900, 2), "float32")
    assert len({start_of(clip, whole, 2, 1e-4) for clip in clips["x"]}) == 8


@pytest.mark.parametrize("step", [1, 3])
def test_clips_of_video_equal_slices_and_start_wherever_they_fit(step, no_whole_rows):
    data = movie(count=30, uneven=True, x264_params=OPEN_GOP)
    whole, clips = frames_of(data), video([data], (32, 48)).clips("x", 6, per_row=120, step=step)
    assert {start_of(clip, whole, step) for clip in clips[:]["x"]} == set(range(30 - 5 * step))


def test_frames_of_any_size_are_stretched_as_images_are():
    ds = video([pictures(3, 32, 48), pictures(3, 90, 20)])
    frames = cs.from_arrays(cs.MemoryStorage(), {"x": [*ds["x", 0], *ds["x", 1]]}).resize_images("x", (16, 24))[:]["x"]
    for view in (ds, ds.map(dict)):
        np.testing.assert_array_equal(view.clips("x", 3, size=(16, 24))[:]["x"], frames.reshape(2, 3, 16, 24, 3))
    with pytest.raises(ValueError, match=r"Pass size="):
        ds.clips("x", 3)


def test_starts_depend_on_the_seed_and_the_epoch_and_never_change():
    rows = ramps([5000, 300, 9000])
    ds, plain = audio(rows), cs.from_arrays(cs.MemoryStorage(), {"x": rows, "n": np.arange(3)})
    for view in (ds, plain, ds.map(dict)):
        check_ramps(view.clips("x", 50, per_row=2, step=3)[:], 50, 3)
        assert starts_of(view.clips("x", 100, per_row=2)) == [1992, 4462, 184, 77, 3651, 4429]
    clips = ds.clips("x", 100, per_row=2)
    loader = clips.loader(6)
    epochs = [next(iter(list(loader)))["x"].tobytes() for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert starts_of(clips, seed=1) != starts_of(clips)


@pytest.mark.parametrize("length", [3000, 70000], ids=["short rows", "long rows"])
def test_the_loading_promises_hold(length):
    rows = ramps([length + 100 * n for n in range(20)])
    check_loading_promises(audio(rows).clips("x", 64, per_row=5), buffer=120_000 if length == 3000 else 2_000_000)


def test_a_short_row_is_padded_or_refused_when_the_view_is_made(no_whole_rows):
    ds = audio(ramps([50, 7, 0, 50]))
    assert ds.clips("x", 5, step=3, pad=-1)[1:3]["x"][..., 0].tolist() == [[1e5, 1e5 + 3, 1e5 + 6, -1, -1], [-1] * 5]
    with pytest.raises(ValueError, match=r"Row 1 of 'x' has 7 samples.*spans 13.*pad=0"):
        ds.clips("x", 5, step=3)
    assert len(ds.take([0, 3]).clips("x", 50)) == 2
    rarely = ds.sample([1, 1e-9, 0, 1], rows=2)
    for view in (rarely, rarely.take(1), cs.concat([ds.take(1), rarely]), cs.mix([ds.take(1), ds], [1, 1], rows=2)):
        with pytest.raises(ValueError, match=r"Row 1 \(as numbered in .* has 7 samples"):
            view.clips("x", 13)
    clip = video([pictures(2)], (32, 48)).clips("x", 3, pad=(1, 2, 3))[0]["x"]
    assert (clip[:2] == pictures(2)).all() and (clip[2] == (1, 2, 3)).all()


def test_a_null_row_gives_null_clips():
    ds = audio([*ramps([50, 3]), None], nullable=True)
    ds["x", 1] = None  # its short file stays under the flag
    for view in (ds, ds.map(dict)):
        clips = view.clips("x", 10, per_row=2)
        assert [row is None for row in clips["x"]] == [False] * 2 + [True] * 4
        (batch,) = clips.loader(6)
        assert (batch["x_valid"].tolist(), batch["x"][2:].any()) == ([True] * 2 + [False] * 4, False)
    ds["x", 1] = np.zeros((0, 1))
    with pytest.raises(ValueError, match="Row 1 of 'x' has 0 samples"):
        ds.clips("x", 10)


def test_clips_seek_through_other_views(no_whole_rows):
    ds = audio(ramps([500, 600, 700]))
    names = cs.from_arrays(cs.MemoryStorage(), {"n": [2, 1, 0], "name": ["c", "b", "a"]})
    views = [
        ds.take([2, 0, 2]).with_index(),
        cs.concat([ds.take([1]), audio(ramps([400, 450]))]),
        cs.mix([ds, ds.take([1])], [1, 1]),
        ds.sample(rows=9),
        ds.join(names, "n"),
    ]
    for view in views:
        for batch in view.clips("x", 20, per_row=2).loader(4, shuffle=True):
            check_ramps(batch, 20)
    fields = {"x": cs.Field((None, 1), "audio"), "v": cs.Field((None, 32, 48, 3), "video")}
    both = cs.from_arrays(cs.MemoryStorage(), {"x": ramps([90]), "v": [pictures(5)], "n": [0]}, fields=fields)
    batch = both.clips("v", 2, per_row=3).clips("x", 20)[:]
    check_ramps(batch, 20)
    assert batch["v"].shape == (3, 2, 32, 48, 3)
    assert both.clips("v", 2).select("v")[:0]["v"].shape == (0, 2, 32, 48, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "n"}, "cut from audio, video"),
        ({"length": 0}, "length"),
        ({"step": 0}, "step"),
        ({"per_row": 1.5}, "per_row"),
        ({"size": (4, 4)}, "frames of a video"),
        ({"pad": [0, 0, 0]}, "one number"),
        ({"length": 2**31, "pad": 0}, "past the limit"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        audio(ramps([9])).clips(**{"name": "x", "length": 2} | arguments)


@pytest.mark.parametrize(
    "kind", ["mp4", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("flac", "matroska"))]
)
def test_a_remote_clip_fetches_a_small_part_of_its_file(kind, tmp_path, http_url):
    if kind == "flac":
        data, length = sound("FLAC", None, 44100, 2, 20), 4000
        local = audio([data], 2, tmp_path / "ds", rate=44100)
    else:
        data, length = movie(kind, "libx264", 300, size=(64, 96), qp="0", preset="ultrafast", noise=True), 4
        local = video([data], (64, 96), tmp_path / "ds")
    with Proxy(http_url) as proxy:
        clips = cs.open(f"{proxy.url}/ds", cache=tmp_path / "cache").clips("x", length)
        assert steps_of(clips.loader(1)) == steps_of(local.clips("x", length).loader(1))
        fetched = sum(request.fetched for request in proxy.take() if "/x/values/" in request.path)
        assert 0 < fetched < len(data) / 12


@pytest.mark.slow
def test_clips_that_need_most_of_their_file_are_not_all_held_at_once(tmp_path, http_url, monkeypatch):
    monkeypatch.setattr(VideoKind, "run_up", 2)
    data = movie(count=60, g="999", qp="0", preset="ultrafast", noise=True)
    video([data], (32, 48), tmp_path / "ds")
    with Proxy(http_url) as proxy:
        clips = cs.open(f"{proxy.url}/ds").clips("x", 2, per_row=12)
        stage = clips.source.stage(np.arange(12), ["x"], ReadOptions())
        staged = sum(request.fetched for request in proxy.take() if "/x/values/" in request.path)
        assert max(start_of(clip, frames_of(data)) for clip in stage.gather(np.arange(12))["x"]) > 45
    assert staged < len(data) * 0.6


def test_a_seek_table_that_is_another_files_is_not_trusted(tmp_path):
    """As after a crash between the two writes that replace a row."""
    first, second = sound("FLAC", seed=1), sound("FLAC", seed=2)
    ds = audio([first], place=tmp_path / "ds")
    shutil.copytree(tmp_path / "ds/x_seek/index", tmp_path / "index")
    ds["x", 0] = second
    shutil.copytree(tmp_path / "index", tmp_path / "ds/x_seek/index", dirs_exist_ok=True)
    ds = cs.open(tmp_path / "ds")
    group = zarr.open_group(tmp_path / "ds", mode="r")
    start, count = group["x_seek/index"][0]
    assert json.loads(group["x_seek/values"][start : start + count].tobytes())["size"] == len(first) != len(second)
    np.testing.assert_array_equal(ds["x", 0, 20000:20100], samples_of(second)[20000:20100])


def test_clips_are_saved_as_arrays():
    clips = audio([signal(900)]).clips("x", 100, per_row=3)
    np.testing.assert_array_equal(clips.save(cs.MemoryStorage())["x"][:], clips[:]["x"])
