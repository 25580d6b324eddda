"""A cut or damaged file is refused by name and in silence, and no file leads a decoder to another."""

import struct
from functools import partial

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.kinds import timed
from chunkstore.kinds.timed import ProbedFile
from tests.media.files import audio, ffmpeg_sound, movie, pictures, samples_of, signal, sound, video
from tests.servers.proxy import Proxy

FILES = {
    "wav": (audio, partial(sound, "WAV")),
    "flac": (audio, partial(sound, "FLAC")),
    "mp3": (audio, partial(sound, "MP3")),
    "vorbis": (audio, partial(sound, "OGG")),
    "opus": (audio, partial(sound, "OGG", "OPUS")),
    "mp4": (video, movie),
    "mp4 with its index first": (video, partial(movie, mux=(("movflags", "frag_keyframe+empty_moov+skip_trailer"),))),
    "mkv": (video, partial(movie, "matroska")),
    "webm": (video, partial(movie, "webm", "libvpx")),
    "a live webm": (video, partial(movie, "webm", "libvpx", mux=(("live", "1"),))),
}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_refused_even_if_it_is_not_decoded(name, capfd):
    store, make = FILES[name]
    data = make()
    for size in (1, 9, 30, 60, len(data) // 7, len(data) // 2 + 1, len(data) * 9 // 10 + 1, len(data) - 1):
        with pytest.raises(ValueError, match=r"row 1 of 'x': .*" + "cut short" * (size > 100)):
            store([data, ProbedFile(data[:size])])
    assert capfd.readouterr() == ("", "")


def test_a_cut_between_frames_or_pages_is_found():
    flac, ogg, mp3 = sound("FLAC"), sound("OGG"), ffmpeg_sound("mp3", "libmp3lame", 48000)
    for data in (flac[: flac.rindex(b"\xff\xf8\xc5\x08")], ogg[: ogg.rindex(b"OggS")], mp3[: -3 * 192]):
        with pytest.raises(ValueError, match="cut short"):
            audio([data])


@pytest.mark.parametrize("name", [name for name in FILES if name != "wav"])
def test_damage_in_the_middle_is_found_as_the_file_is_written(name, capfd):
    store, make = FILES[name]
    data = make()
    at = len(data) // 2
    with pytest.raises(ValueError, match=r"row 0 of 'x': .*(damaged|cut short)"):
        store([data[:at] + bytes(range(256)) * 4 + data[at + 1024 :]])
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_any_damage_gives_an_error_or_rows_of_the_promised_length(name, capfd):
    store, make = FILES[name]
    rng, kind = np.random.default_rng(0), store([make()]).fields["x"]
    for trial in range(25):
        data = bytearray(make())
        reach = [200, len(data)][trial % 2]
        for place in rng.integers(-reach, reach, 3).tolist():
            data[place] = rng.integers(256)
        try:
            length, _ = kind.handler.length_and_table("x", kind, bytes(data))
            assert len(kind.handler.decode_row("x", kind, bytes(data), 0)) == length
        except (ValueError, cs.CorruptionError) as error:
            assert "'x'" in str(error) or "channels" in str(error)
    assert capfd.readouterr() == ("", "")


def test_damage_that_was_stored_unchecked_names_its_row_when_it_is_read():
    data = bytearray(sound("FLAC"))
    data[len(data) // 2] ^= 1
    ds = audio([sound("FLAC"), ProbedFile(data)])
    for read in (lambda: ds["x", 1], lambda: list(ds.clips("x", 30000).loader(2))):
        with pytest.raises(cs.CorruptionError, match="Row 1 of 'x' cannot be decoded"):
            read()
        np.testing.assert_array_equal(ds["x", 0], samples_of(sound("FLAC")))  # the decoder is used again


@pytest.mark.parametrize(
    ("store", "make", "message"),
    [
        (audio, lambda: b"", "empty"),
        (audio, lambda: b"not a sound" * 500, "not sound in any of"),
        (audio, partial(sound, "AIFF"), "AIFF, which is not read"),
        (audio, partial(ffmpeg_sound, "mp4", "aac"), "M4A"),
        (audio, partial(ffmpeg_sound, "ogg", "flac"), "other than Vorbis"),
        (audio, partial(ffmpeg_sound, "wav", "libmp3lame"), "inside a WAV"),
        (audio, lambda: sound("OGG") + sound("OGG", seed=1), "several Ogg streams"),
        (audio, lambda: sound("MP3") + sound("MP3", None, 44100, 2), "change partway"),
        (video, partial(movie, "avi", "mpeg4", 3), "AVI, which is not read"),
        (video, partial(movie, "mov", "svq1", 3), "its codec is svq1"),
        (video, partial(ffmpeg_sound, "mp4", "aac"), "no video track"),
    ],
)
def test_what_is_not_read_is_named_for_what_it_is(store, make, message, capfd):
    with pytest.raises(ValueError, match=message):
        store([make()])
    assert capfd.readouterr() == ("", "")


def with_external_frames(data, path):
    """A MOV whose track says that its frames are in another file, as a QuickTime reference movie does."""
    name = b"volume" + str(path).replace("/", ":").encode()
    name += bytes(len(name) % 2)
    record = bytes(10) + b"\x06volume".ljust(28, b"\0") + bytes(12) + bytes(64) + bytes(16) + b"\0\1\0\1" + bytes(16)
    record += struct.pack(">hH", 2, len(name)) + name + struct.pack(">hH", -1, 0)
    entry, at = struct.pack(">I4sI", 12 + len(record), b"alis", 0) + record, data.rindex(b"dref") + 12
    changed = bytearray(data[:at] + entry + data[at + 12 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        place = data.rindex(box, 0, at) - 4
        struct.pack_into(">I", changed, place, int.from_bytes(data[place : place + 4]) + len(entry) - 12)
    return bytes(changed)


def test_nothing_that_a_file_names_is_opened(tmp_path, http_url, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mov").write_bytes(movie("mov"))
    with Proxy(http_url) as proxy:
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        texts = [playlist.format(place) for place in (f"{proxy.url}/other.mov", tmp_path / "other.mov")]
        for text in [*texts, "ffconcat version 1.0\nfile other.mov\n"]:
            for store in (audio, video):
                with pytest.raises(ValueError, match=r"playlist|not sound"):
                    store([text.encode()])
        assert proxy.take() == []
    with pytest.raises(ValueError, match="other files"):
        video([with_external_frames(movie("mov"), tmp_path / "other.mov")])


def test_a_row_past_the_limit_is_stored_and_read_in_parts(monkeypatch):
    sounds, videos = audio([signal(30000)]), video([pictures(30)], (32, 48))
    monkeypatch.setattr(timed, "MAX_DECODED_BYTES", 100_000)
    for ds in (sounds, videos):
        for key in ((0,), (0, slice(1, None))):
            with pytest.raises(ValueError, match=r"Row 0 of 'x' would decode to .* clips\(\)"):
                ds["x", *key]
        assert len(ds["x", 0, 5:15]) == len(ds.clips("x", 10)[0]["x"]) == 10


def test_a_small_file_that_claims_a_vast_size_is_refused_at_once():
    wav = sound("WAV")
    with pytest.raises(ValueError, match="limit for one read is 2 GiB"):
        audio([wav[:24] + struct.pack("<II", 1, 2) + wav[32:]], rate=96000)["x", 0]
    data = bytearray(movie("mov", "mjpeg", 1))
    for at in (data.index(b"\xff\xc0\0\x11") + 5, data.rindex(b"stsd") + 44):
        data[at : at + 4] = struct.pack(">HH", 15000, 15000)
    with pytest.raises(ValueError, match="80,000,000 pixels"):
        video([bytes(data)])
