import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import chunkstore as cs
from chunkstore import Field, FormatError
from chunkstore.importers.base import Request
from chunkstore.importers.files import find_files
from chunkstore.importers.media import audio, file_readers
from tests.convert.media import plain, tar
from tests.media.files import frames_of, movie, samples_of, sound


def short(form="WAV", **options):
    return sound(form, **{"seconds": 0.1, "rate": 8000} | options)


def test_a_folder_of_audio_gives_its_files_their_classes_and_their_paths(saved, tmp_path, convert):
    files = {
        "cat/A.WAV": short(),
        "cat/b.flac": short("FLAC", seed=1),
        "dog/c.mp3": short("MP3"),
        "dog/d.ogg": short("OGG"),
    }
    for name, data in (files | {".DS_Store": "", "cat/._b.flac": "", "README.md": "x"}).items():
        saved(f"in/{name}", data)
    result = convert(tmp_path / "in")
    dataset = result.dataset
    assert (result.names, dataset.fields["audio"]) == (["audio", "label", "path"], Field((None, 1), "audio", rate=8000))
    assert (result["label"], dataset["label"].classes, result["path"]) == ([0, 0, 1, 1], ["cat", "dog"], list(files))
    for row, data in enumerate(files.values()):
        assert dataset["audio"].encoded[row] == data
        np.testing.assert_allclose(dataset["audio", row], samples_of(data), atol=1e-4)
    assert result.warnings == ["Files that are not in the format audio are left out: 'README.md'."]


def test_a_folder_of_video_has_one_size_until_a_file_differs(saved, tmp_path, convert):
    files = {"run/a.mp4": movie(count=5), "walk/b.mkv": movie("matroska", count=3)}
    for name, data in files.items():
        saved(f"in/{name}", data)
    result = convert(tmp_path / "in")
    assert (result.names, result["label"], result.warnings) == (["video", "label", "path"], [0, 1], [])
    assert result.dataset.fields["video"] == Field((None, 32, 48, 3), "video")
    for row, data in enumerate(files.values()):
        np.testing.assert_array_equal(result.dataset["video", row], frames_of(data))
    saved("in/walk/c.mp4", movie(count=2, size=(16, 16)))
    assert convert(tmp_path / "in").dataset.fields["video"] == Field((None, None, None, 3), "video")
    with pytest.raises(FormatError, match=r"walk/c\.mp4.*\(16, 16, 3\)"):
        convert(tmp_path / "in", fields=result.dataset.fields)
    with pytest.raises(ValueError, match="max_side shrinks images"):
        convert(tmp_path / "in", max_side=8)


def test_a_late_file_of_another_rate_or_more_channels_is_named(saved, tmp_path, convert, monkeypatch):
    monkeypatch.setattr(file_readers, "_SAMPLE", 1)
    for name, data in {"a": short(), "b": short(rate=16000, channels=2), "c": short()}.items():
        saved(f"in/{name}.wav", data)
    result = convert(tmp_path / "in")
    assert result.dataset.fields["audio"] == Field((None, 2), "audio", rate=8000)
    assert result.warned("8000, 16000") and result.warned("one channel")
    np.testing.assert_array_equal(result.dataset["audio", 0], samples_of(short()).repeat(2, axis=1))
    assert convert(tmp_path / "in", rate=4000).dataset.fields["audio"].options == {"rate": 4000}
    result = convert(tmp_path / "in", fields={"audio": Field((None, 1), "audio", rate=16000)})
    assert ([row.shape for row in result.dataset["audio"][:]], result.warnings) == (
        [(1634, 1), (1617, 1), (1634, 1)],
        [],
    )
    saved("in/b2.wav", short(channels=3))
    assert convert(tmp_path / "in").dataset.fields["audio"].shape == (None, None)
    with pytest.raises(FormatError, match=r"b2\.wav.*3 channels"):
        convert(tmp_path / "in", fields={"audio": Field((None, 2), "audio")})


@pytest.mark.parametrize("ending", ["wav", "flac", "mp4"])
def test_a_file_that_is_cut_empty_or_no_recording_is_named_or_skipped(saved, tmp_path, convert, capfd, ending):
    whole = movie(count=3) if ending == "mp4" else short(ending.upper())
    saved(f"in/a.{ending}", whole)
    for data in (whole[: len(whole) * 2 // 3], b"", b"<html>Not found</html>"):
        saved(f"in/b.{ending}", data)
        with pytest.raises(FormatError, match=rf"b\.{ending}.*skip_damaged"):
            convert(tmp_path / "in")
        result = convert(tmp_path / "in", skip_damaged=True)
        assert (result["path"], result.dataset.attrs["skipped"]) == ([f"a.{ending}"], [f"b.{ending}"])
    assert capfd.readouterr() == ("", "")


def test_audio_beside_a_table_needs_format_or_exact(saved, tmp_path, convert):
    for n in range(2):
        saved(f"in/clips/{n}.wav", short(seed=n))
    saved("in/metadata.csv", "file_name,text\nclips/1.wav,one\nclips/0.wav,zero\n")
    result = convert(tmp_path / "in")
    assert result.names == ["file_name", "text"]
    assert result.warned("format='audio'", "exact=True")
    for how in ({"exact": True}, {"format": "audio"}, {"format": "audiofolder"}):
        result = convert(tmp_path / "in", **how)
        assert (result.names, result["text"], result.warnings) == (["audio", "path", "text"], ["zero", "one"], [])


def test_a_few_recordings_do_not_take_over_a_folder_of_something_else(saved, tmp_path, convert):
    for name, data in {"a.jpg": plain(0), "b.jpg": plain(0), "c.mp4": "", "d.wav": "", "e.tar": ""}.items():
        saved(f"in/{name}", data)
    result = convert(tmp_path / "in", exact=True)
    assert (result.names, len(result.warnings)) == (["image", "path"], 1)


def test_shards_hold_audio_and_video(saved, convert):
    flac, mp4 = short("FLAC"), movie(count=3)
    shard = saved("a.tar", tar({"0.flac": flac, "0.mp4": mp4, "1.flac": flac, "2.flac": flac[:-50]}))
    with pytest.raises(FormatError, match=r"'2\.flac' in .*a\.tar"):
        convert(shard)
    dataset = convert(shard, skip_damaged=True).dataset
    np.testing.assert_array_equal(dataset["flac", 1], samples_of(flac))
    np.testing.assert_array_equal(dataset["mp4", 0], frames_of(mp4))
    assert (len(dataset), dataset["mp4", 1]) == (2, None)


def test_recordings_are_copied_decoded_or_taken_from_a_column_of_bytes(saved, parquet, tmp_path, convert):
    file, field = saved("a.wav", short()), Field((None, 1), "audio", rate=8000)
    cs.convert(file, tmp_path / "stored")
    for source, given in [
        (tmp_path / "stored", None),
        (tmp_path / "stored", Field((None, 1), "float32")),
        (file, Field((None, 1), "float32")),
        (parquet({"audio": [short()]}), field),
    ]:
        dataset = convert(source, fields=given and {"audio": given}).dataset
        assert dataset.fields["audio"] == (given or field)
        np.testing.assert_array_equal(dataset["audio", 0], samples_of(short()))
    assert convert(file, fields={"audio": Field((), bytes)})["audio"] == [short()]


def test_a_field_reads_records_of_bytes_and_a_path(parquet, tmp_path, convert):
    fields = {"audio": Field((None, 1), "audio", rate=8000, nullable=True)}
    rows = [{"bytes": short(), "path": "a.wav"}, None]
    result = convert(parquet({"audio": rows}), exact=True, fields=fields)
    assert (result["audio"], result["audio.path"]) == ([samples_of(short()).tolist(), None], ["a.wav", None])
    result.dataset.export(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"audio": rows}
    with pytest.raises(FormatError, match="a path and no bytes"):
        convert(parquet({"audio": [*rows, {"bytes": None, "path": "b.wav"}]}), exact=True, fields=fields)


def test_parts_can_be_sent_to_other_processes(saved):
    (part,) = pickle.loads(pickle.dumps(audio.open_source(find_files(saved("a.wav", short())), Request()).parts))
    assert next(part.read())["audio"].tolist() == [short()]
