"""Audio and video among the library's other features."""

import base64
import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import chunkstore as cs
from chunkstore.kinds.audio import AudioKind
from chunkstore.kinds.video import VideoKind
from tests.kinds.nullable import plain
from tests.media.files import audio, frames_of, movie, pictures, samples_of, signal, sound, video

FIELDS = {
    "audio": cs.Field((None, 1), "audio", rate=8000, nullable=True),
    "video": cs.Field((None, 32, 48, 3), "video", nullable=True),
}
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "audio_classification.py"


def columns():
    return {
        "audio": [sound("FLAC", None, 8000, 1, 0.1), None, signal(40), sound("MP3", None, 16000, 1, 0.2)],
        "video": [movie(count=5), pictures(2), None, movie("webm", "libvpx", 3)],
    }


@pytest.fixture
def ds(tmp_path):
    return cs.from_arrays(tmp_path / "ds", columns(), fields=FIELDS)


def clips_in(ds, name):
    return [None if clip is None else clip.tobytes() for clip in ds.clips(name, 2)[name]]


def check_same(ds, other):
    assert ds.fields == other.fields
    for name in FIELDS:
        assert ds[name].encoded[:].tolist() == other[name].encoded[:].tolist()
        assert clips_in(ds, name) == clips_in(other, name)


def test_lengths_buckets_copies_and_summaries_decode_no_whole_row(ds, tmp_path, monkeypatch):
    for kind in (AudioKind, VideoKind):
        for method in ("decode_row", "check_decodes"):
            monkeypatch.setattr(kind, method, lambda *_: pytest.fail("A whole row was decoded."))
    assert json.loads((tmp_path / "ds/info.json").read_text())["needs"] == ["audio", "lengths", "nulls", "video"]
    assert [ds.source.lengths(name, np.arange(4)).tolist() for name in FIELDS] == [[817, 0, 40, 1609], [5, 2, 0, 3]]
    check_same(ds.save(tmp_path / "copy"), ds)
    with ThreadPoolExecutor(2) as pool:
        check_same(ds.save(tmp_path / "shared", executor=pool), ds)
    ds.extend(ds.take([3, 0]))
    check_same(ds.take([4, 5]), ds.take([3, 0]))
    assert "(817, 1) audio" in ds._repr_html_().replace("×", ",").replace(" ,", ",")


def test_batches_are_bucketed_and_padded():
    lengths = np.random.default_rng(0).permutation(np.arange(10, 330, 10))
    ds = audio([signal(n, seed=n) for n in lengths])
    for batch in ds.loader(4, shuffle=True, bucket_by="x", pad=0):
        assert batch["x_length"].tolist() == lengths[batch["n"]].tolist()
        assert np.ptp(batch["x_length"]) == 30
        for row, n in zip(batch["x"], batch["x_length"], strict=True):
            assert (row[:n] == signal(n, seed=n)).all() and not row[n:].any()
    (batch,) = video([pictures(3), movie(count=5)], (32, 48)).loader(2, pad=7)
    assert (batch["x_length"].tolist(), np.unique(batch["x"][0, 3:]).tolist()) == ([3, 5], [7])


@pytest.mark.parametrize("history", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_rows_are_replaced_added_and_dropped_with_their_seek_tables(ds, history):
    if history:
        ds.keep_history()
    before, flac, mp4 = clips_in(ds, "video"), sound("FLAC", None, 8000), movie(count=30)
    version = ds.version
    with ds.buffered():
        ds["audio", 1], ds["video", 0], ds["audio", 0] = flac, mp4, None
        np.testing.assert_array_equal(ds["video", 0, 20:23], frames_of(mp4)[20:23])
    ds.append({"audio": None, "video": mp4})
    ds.resize(6)
    ds = cs.open(ds.url, "r+")
    np.testing.assert_array_equal(ds["audio", 1, 9000:9100], samples_of(flac)[9000:9100])
    np.testing.assert_array_equal(ds["video", 4, 20:23], frames_of(mp4)[20:23])
    assert (ds["audio", 0, :5], ds["video", 5, 0], ds.verify()) == (None, None, [])
    if history:
        assert clips_in(cs.open(ds.url, version=version), "video") == before
    ds.drop("video")
    ds.add("more", FIELDS["audio"])
    ds["more", 5] = flac
    assert (ds.keys(), ds.clips("more", 9)[5]["more"].shape) == (["audio", "more"], (9, 1))
    assert not [name for name in ds.source.info.paths if name.startswith("video")]


@pytest.mark.slow
def test_every_way_of_writing_keeps_the_files(ds, tmp_path):
    rows = [dict(zip(FIELDS, row, strict=True)) for row in zip(*columns().values(), strict=True)]
    check_same(cs.from_rows(cs.MemoryStorage(), rows, fields=FIELDS), ds)
    check_same(cs.from_arrays(cs.MemoryStorage(), {name: ds[name] for name in FIELDS}), ds)
    check_same(cs.convert(ds.url, cs.MemoryStorage()), ds)
    written = cs.create(cs.MemoryStorage(), FIELDS)
    with written.writer() as writer:
        for row in rows[:3]:
            writer.append(row)
    written.append(rows[3])
    check_same(written, ds)
    packed = ds.save(cs.MemoryStorage(), compress={"audio": "zstd", "video": "zstd"})
    assert packed["video"].encoded[0] == ds["video"].encoded[0]
    np.testing.assert_array_equal(packed["video", 0, 2:4], ds["video", 0][2:4])


def test_a_map_may_give_files_for_a_declared_field():
    files = [sound("FLAC", None, 8000, 1, 0.1), sound("WAV", None, 8000, 1, 0.2)]
    numbers = cs.from_arrays(cs.MemoryStorage(), {"n": [0, 1]})
    read = numbers.map(lambda row: {"x": files[row["n"]]}, fields={"x": FIELDS["audio"]})
    assert plain(read["x"][:]) == plain([samples_of(one) for one in files])


def test_rows_that_were_never_written_are_empty():
    ds = video([pictures(2)], (32, 48))
    ds.resize(2)
    assert (ds["x", 1].shape, ds["x", 1, :3].shape) == ((0, 32, 48, 3),) * 2
    assert (ds.clips("x", 2, pad=9)[1]["x"] == 9).all()


def test_rows_of_a_fixed_length_are_one_array():
    field = cs.Field((40, 1), "audio")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": np.stack([signal(40), signal(40, seed=1)])}, fields={"x": field})
    assert (ds["x"][:].shape, ds.clips("x", 8)[:]["x"].shape) == ((2, 40, 1), (2, 8, 1))
    np.testing.assert_array_equal(ds["x", 1, 3:9], signal(40, seed=1)[3:9])
    with pytest.raises(ValueError, match=r"shape \(32017, 1\)"):
        ds.append({"x": sound("WAV")})


def test_files_are_passed_on_only_where_they_would_read_the_same():
    stereo = sound("FLAC", None, 16000, 2, 0.1)
    averaged, both = audio([stereo]), audio([stereo], 2)
    joined = cs.concat([averaged, both]).save(cs.MemoryStorage())
    assert [row.shape[1] for row in joined["x"]] == [1, 2]
    with pytest.raises(ValueError, match="shape"):
        both.extend(averaged)


def test_an_export_holds_the_files(ds, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    ds.export(tmp_path / "out.parquet")
    table = parquet.read_table(tmp_path / "out.parquet")
    for name in FIELDS:
        assert [row and row["bytes"] for row in table[name].to_pylist()] == ds[name].encoded[:].tolist()
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    assert features == {"audio": {"_type": "Audio", "sampling_rate": 8000}, "video": {"_type": "Video"}}


def test_the_preview_draws_waveforms_and_strips_of_frames():
    def drawn(ds):
        found = re.findall(r'src="data:image/\w+;base64,([^"]+)"', ds._repr_html_())
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(one))).convert("RGB")).astype(int) for one in found]

    swell = signal(8000) * (np.arange(8000) >= 4000)[:, None]
    waveform, _ = drawn(audio([swell, None, np.zeros((0, 1)), signal(3)], nullable=True))
    ink = (waveform[..., 0] < 128).mean(axis=0)
    assert ink[: len(ink) // 2].max() < 0.05 < 0.4 < ink[len(ink) // 2 :].mean()
    greys = np.arange(0, 160, 10, dtype="uint8")[:, None, None, None] * np.ones((1, 32, 48, 3), "uint8")
    (strip,) = drawn(video([greys]))
    np.testing.assert_allclose(strip[16, 24::48, 0], [20, 60, 100, 140], atol=3)


@pytest.mark.parametrize(("kind", "module"), [("audio", "soundfile"), ("video", "av")])
def test_a_missing_library_names_its_extra(kind, module, monkeypatch):
    library = sys.modules[f"chunkstore.kinds.media.{kind}_decoding"].library
    store, data = (audio, sound("WAV")) if kind == "audio" else (video, movie())
    library.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"chunkstore\[{kind}\]"):
        store([data])


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["to_pytorch", "to_tensorflow", "to_jax"])
def test_the_adapters_give_padded_rows_and_clips(ds, adapter):
    for view, options in ((ds, {"pad": 0}), (ds.clips("audio", 30).clips("video", 2), {})):
        (expected,) = view.loader(4, **options)
        (batch,) = getattr(view, adapter)(batch_size=4, **options)
        assert batch.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(np.asarray(batch[name]), values)


@pytest.mark.slow
def test_worker_processes_give_the_same_clips(ds):
    import chunkstore_torch

    clips = ds.clips("audio", 30).clips("video", 2, per_row=2)
    batches = chunkstore_torch.DataLoader(clips, 2, num_workers=2)
    for batch, expected in zip(batches, clips.loader(2), strict=True):
        assert all((batch[name].numpy() == values).all() for name, values in expected.items())


@pytest.mark.slow
def test_the_example_learns_to_tell_the_sounds_apart():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.fullmatch(r"Accuracy on clips of held-out files: (.*)\n", done.stdout)[1]) > 0.9
