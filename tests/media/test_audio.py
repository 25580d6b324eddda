"""Audio reads as libsndfile reads it, whole and in parts."""

import io
import struct
from functools import partial

import av
import numpy as np
import pytest
import soundfile
import soxr

import chunkstore as cs
from chunkstore.kinds.media import audio_scanning
from chunkstore.kinds.media.audio_decoding import ogg_checksum
from tests.media.files import audio, ffmpeg_sound, samples_of, signal, sound

ID3 = b"ID3\x03\0\0\0\0\x01\x00" + bytes(128)
ID3V1 = b"TAG" + b"a title".ljust(125)


def unfinished(size):
    """A WAV file from a recorder that never wrote its sizes."""
    data = sound("WAV")
    return data[:4] + struct.pack("<I", size) + data[8:40] + struct.pack("<I", size) + data[44:]


def recorded_from_a_stream(data):
    """An Ogg file whose first pages of sound are missing, so that it starts at a later time."""
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    kept = [page[:18] + struct.pack("<I", n) + page[22:] for n, page in enumerate(pages[:2] + pages[4:])]
    return b"".join(page[:22] + ogg_checksum(page) + page[26:] for page in kept)


EXACT = {
    "wav": partial(sound, "WAV"),
    "wav of 8 bits": partial(sound, "WAV", "PCM_U8", 8000),
    "wav of 24 bits and 6 channels": partial(sound, "WAVEX", "PCM_24", 8000, 6),
    "wav of floats": partial(sound, "WAV", "FLOAT", 44100, 2, 1),
    "wav in mu-law": partial(sound, "WAV", "ULAW", 8000),
    "wav in ADPCM": partial(sound, "WAV", "IMA_ADPCM", 8000),
    "wav in GSM": partial(sound, "WAV", "GSM610", 8000),
    "rf64": partial(sound, "RF64"),
    "flac": partial(sound, "FLAC"),
    "flac of 24 bits": partial(sound, "FLAC", "PCM_24", 44100, 2, 1),
    "flac of 8 bits": partial(sound, "FLAC", "PCM_S8", 8000, 3),
    "flac by FFmpeg": partial(ffmpeg_sound, "flac", "flac", 22050),
}
LOSSY = {
    "mp3": partial(sound, "MP3", None, 44100, 2),
    "mp3 at 16 kHz": partial(sound, "MP3"),
    "mp3 with a tag": partial(ffmpeg_sound, "mp3", "libmp3lame"),
    "mp3 in tiny frames": partial(ffmpeg_sound, "mp3", "libmp3lame", 24000, 8000, 4),
    "vorbis": partial(sound, "OGG", "VORBIS", 44100, 2, 3),
    "vorbis of one page": partial(sound, "OGG", "VORBIS", 16000, 1, 0.1),
    "vorbis from a stream": lambda: recorded_from_a_stream(sound("OGG", "VORBIS", 44100, 2, 3)),
    "opus": partial(sound, "OGG", "OPUS", 48000, 1, 5),
    "opus for speech": partial(sound, "OGG", "OPUS", 16000, 1, 5, compression_level=0.95),
}


def check_parts(ds, tolerance, count=8):
    whole = ds["x", 0]
    rng, length = np.random.default_rng(0), len(whole)
    assert ds.source.lengths("x", np.arange(1)).tolist() == [length]
    for start in [0, length - 700, length - 1, *rng.integers(length, size=count).tolist()]:
        np.testing.assert_allclose(ds["x", 0, start : start + 700], whole[start : start + 700], rtol=0, atol=tolerance)
    np.testing.assert_allclose(ds["x", 0, 5::997], whole[5::997], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", EXACT | LOSSY)
def test_a_file_is_stored_untouched_and_any_part_equals_that_of_the_whole(name, capfd):
    data, tolerance = (EXACT | LOSSY)[name](), 0 if name in EXACT else 1e-4
    expected, rate = samples_of(data), soundfile.info(io.BytesIO(data)).samplerate
    capfd.readouterr()
    ds = audio([data], expected.shape[1], rate=rate)
    assert (ds["x"].encoded[0], ds["x", 0].dtype) == (data, np.float32)
    assert ds.fields["x"].handler.probe(data) == (expected.shape, rate)
    np.testing.assert_allclose(ds["x", 0], expected, rtol=0, atol=tolerance)
    check_parts(ds, tolerance)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["flac of 24 bits", "mp3", "vorbis"])
def test_a_long_file_has_a_short_seek_table(name, monkeypatch):
    monkeypatch.setattr(audio_scanning, "_MOST_MARKS", 4)
    data = (EXACT | LOSSY)[name]()
    assert len(audio_scanning.scan_sound(data).offsets) <= 5
    check_parts(audio([data], 2, rate=44100), 1e-4, 6)


def test_an_mp3_of_varying_bit_rate_with_no_length_header_has_all_its_frames():
    data = sound("MP3", None, 44100, 2)[417:]
    with av.open(io.BytesIO(data)) as file:
        expected = np.concatenate([frame.to_ndarray().T for frame in file.decode()])
    ds = audio([data], 2, rate=44100)
    np.testing.assert_allclose(ds["x", 0], expected, rtol=0, atol=1e-6)
    check_parts(ds, 1e-4)


@pytest.mark.parametrize(
    ("form", "saved"),
    [
        ("MP3", lambda data: ID3 + bytes(50) + data + ID3V1),
        ("MP3", lambda data: data + b"APETAGEX" + struct.pack("<II", 2000, 40) + bytes(16) + b"x" * 40 + ID3V1),
        ("MP3", lambda data: data + bytes(300)),
        ("FLAC", lambda data: ID3 + data + ID3V1),
        ("FLAC", lambda data: data[:22] + bytes(4) + data[26:]),  # no length, as from a pipe
        ("WAV", lambda data: data + b"LIST\x04\0\0\0INFO"),
        ("WAV", lambda data: data[:36] + b"junk\x03\0\0\0abc\0" + data[36:]),
        ("WAV", lambda data: unfinished(0xFFFFFFFF)),
        ("WAV", lambda data: unfinished(0)),
    ],
)
def test_tags_and_unfinished_headers_change_nothing(form, saved):
    ds = audio([saved(sound(form)), sound(form)])
    np.testing.assert_array_equal(ds["x", 0], ds["x", 1])
    check_parts(ds, 1e-4, 3)


def test_mp3_files_that_were_joined_play_one_after_the_other():
    one = ffmpeg_sound("mp3", "libmp3lame", write_xing="0")
    ds = audio([one + ID3V1 + one, one], rate=44100)
    assert len(ds["x", 0]) == 2 * len(ds["x", 1])
    check_parts(ds, 1e-4)


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [("FLAC", 44100, 16000), ("WAV", 8000, 22050), ("MP3", 48000, 16000), ("WAV", 11127, 16000), ("WAV", 32000, 16000)],
)
def test_another_rate_is_resampled_and_parts_equal_the_whole(form, old, new):
    data = sound(form, None, old, 2, 3)
    ds = audio([data], 2, rate=new)
    np.testing.assert_allclose(ds["x", 0], soxr.resample(samples_of(data), old, new), rtol=0, atol=1e-5)
    check_parts(ds, 1e-4)


def test_channels_are_averaged_or_repeated_or_refused():
    mono, stereo = sound("FLAC"), sound("FLAC", channels=2)
    np.testing.assert_allclose(audio([stereo])["x", 0], samples_of(stereo).mean(axis=1, keepdims=True))
    np.testing.assert_array_equal(audio([mono], 2)["x", 0], samples_of(mono).repeat(2, axis=1))
    assert [row.shape[1] for row in audio([mono, stereo], None)["x"]] == [1, 2]
    with pytest.raises(ValueError, match=r"row 1 of 'x': it has 2 channels, and the Field has 3"):
        audio([mono, stereo], 3)


@pytest.mark.parametrize(
    "samples",
    [
        signal(5000, 2),
        samples_of(sound("FLAC", channels=2)),
        np.array([[np.nan, 1], [-np.inf, 1e30], [1e-40, -1]], "float32"),
        np.array([[1, -1]], "float32"),
        np.zeros((1, 2), "float32"),
        np.zeros((0, 2), "float32"),
        np.zeros((7, 12), "float32"),
        np.asfortranarray(signal(50, 3)).astype(">f4")[::-1],
    ],
)
def test_an_array_comes_back_unchanged(samples):
    ds = audio([samples, samples], samples.shape[1], rate=44100)
    np.testing.assert_array_equal(ds["x", 0], samples.astype("float32"), strict=True)
    np.testing.assert_array_equal(samples_of(ds["x"].encoded[1]), samples)


def test_a_flat_array_is_one_channel_and_integers_are_warned_of():
    assert audio([[0.5, 0.25]])["x", 0].tolist() == [[0.5], [0.25]]
    with pytest.warns(cs.ChunkstoreWarning, match="integers"):
        assert audio([np.array([300, -2], "int16")])["x", 0].tolist() == [[300], [-2]]
    with pytest.raises(ValueError, match=r"shape \(2, 9\)"):
        audio([np.zeros((2, 9))], 2)
    with pytest.raises(ValueError, match="read_bytes"):
        audio(["a.wav"])


@pytest.mark.parametrize(
    "options",
    [{"shape": (None,)}, {"shape": (None, 0)}, {"rate": 0}, {"rate": 16000.5}, {"rate": None}, {"compress": "jpeg"}],
)
def test_a_field_that_makes_no_sense_is_refused(options):
    with pytest.raises(ValueError, match=r"audio|rate"):
        cs.Field(**{"shape": (None, 1), "dtype": "audio"} | options)
