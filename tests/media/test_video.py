"""Video reads as FFmpeg decodes it from the start, whole and in parts."""

from functools import partial

import numpy as np
import pytest

import chunkstore as cs
from tests.media.files import frames_of, movie, pictures, remuxed, video, with_sound

B_FRAMES = "bframes=3:b-adapt=0:scenecut=0"
OPEN_GOP = B_FRAMES + ":open-gop=1"
HEVC = "log-level=none:pools=none:frame-threads=1:bframes=3:b-adapt=0:scenecut=0:open-gop=1"

MOVIES = {
    "B-frames": partial(movie, x264_params=B_FRAMES),
    "open GOPs": partial(movie, x264_params=OPEN_GOP),
    "open GOPs in MKV": partial(movie, "matroska", x264_params=OPEN_GOP),
    "an uneven rate": partial(movie, uneven=True, x264_params=B_FRAMES),
    "an uneven rate in MKV": partial(movie, "matroska", uneven=True, x264_params=B_FRAMES),
    "a late start": partial(movie, start=7130, x264_params=B_FRAMES),
    "a late start in MKV": partial(movie, "matroska", start=7130, x264_params=B_FRAMES),
    "an edit list that hides frames": partial(movie, start=-200, x264_params=B_FRAMES),
    "a start inside an open GOP": lambda: remuxed(movie(x264_params=OPEN_GOP), "matroska", 9),
    "a start between key frames": lambda: remuxed(movie(x264_params=B_FRAMES), "matroska", 3),
    "times in stored order": lambda: remuxed(movie(x264_params=B_FRAMES), "mp4", 0, lambda p: (p.dts + 9000,) * 2),
    "no whole key frames": partial(movie, size=(64, 96), x264_params="intra-refresh=1:bframes=0:ref=1:scenecut=0"),
    "interlacing": partial(movie, x264_params=B_FRAMES + ":interlaced=1"),
    "fragments": partial(movie, mux=(("movflags", "frag_keyframe+empty_moov"),), x264_params=B_FRAMES),
    "a live recording": partial(movie, "webm", "libvpx", mux=(("live", "1"),)),
    "HEVC with open GOPs": partial(movie, codec="libx265", size=(128, 256), preset="ultrafast", x265_params=HEVC),
    "VP8 with hidden frames": partial(movie, "webm", "libvpx", **{"auto-alt-ref": "1", "lag-in-frames": "8"}),
    "VP9": partial(movie, "webm", "libvpx-vp9", size=(33, 47), uneven=True, deadline="realtime"),
    "VP9 in BT.709": partial(movie, "webm", "libvpx-vp9", colorspace="bt709", color_range="pc", deadline="realtime"),
    "sound in MP4": lambda: with_sound(movie(x264_params=B_FRAMES), "mp4"),
    "sound in MKV": lambda: with_sound(movie(x264_params=B_FRAMES), "matroska"),
    "a camera's own data at the end": lambda: movie(x264_params=B_FRAMES) + b"Image_UTC_Data1700000000",
    "MPEG-2 with open GOPs": partial(movie, "matroska", "mpeg2video", bf="2"),
    "MPEG-4": partial(movie, codec="mpeg4", bf="2"),
    "MJPEG in MOV": partial(movie, "mov", "mjpeg", 15),
    "ProRes in MKV": partial(movie, "matroska", "prores", 15),
}


@pytest.mark.parametrize("name", MOVIES)
def test_a_file_is_stored_untouched_and_any_part_equals_that_of_the_whole(name, capfd):
    data = MOVIES[name]()
    expected = frames_of(data)
    capfd.readouterr()
    ds = video([data])
    assert ds["x"].encoded[0] == data
    assert ds.source.lengths("x", np.arange(1)).tolist() == [len(expected)]
    np.testing.assert_array_equal(ds["x", 0], expected, strict=True)
    for key in [
        *range(0, len(expected), 2),
        9,
        11,
        -1,
        slice(7, 27),
        slice(1, None, 3),
        slice(2, None, 17),
        slice(None, 5, -4),
    ]:
        np.testing.assert_array_equal(ds["x", 0, key], expected[key], err_msg=str(key))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["B-frames", "open GOPs", "an uneven rate in MKV", "HEVC with open GOPs", "VP9"])
def test_decoding_starts_at_the_last_key_frame(name):
    kind, data = cs.Field((None, None, None, 3), "video").handler, MOVIES[name]()
    ((start, stop),) = kind.excerpt(None, kind.table_of(data), range(38, 40)).ranges
    assert stop - start < len(data) / 3


@pytest.mark.slow
def test_av1_reads_in_parts(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "0")
    data = movie("mp4", "libsvtav1", 30, size=(64, 64), preset="12")
    ds, expected = video([data]), frames_of(data)
    for start in range(0, 30, 5):
        np.testing.assert_array_equal(ds["x", 0, start : start + 4], expected[start : start + 4])


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("turn", [(90, False), (180, False), (270, False), (0, True), (90, True)])
def test_frames_are_upright(container, turn):
    data = movie(container, count=3, turn=turn)
    expected = np.rot90(frames_of(data), turn[0] // 90, (1, 2))[:, :, :: -1 if turn[1] else 1]
    ds = video([data], expected.shape[1:3])
    np.testing.assert_array_equal(ds["x", 0], expected)
    np.testing.assert_array_equal(ds.clips("x", 3)[0]["x"], expected)
    assert ds.clips("x", 2, size=(8, 6))[0]["x"].shape == (2, 8, 6, 3)


@pytest.mark.parametrize("shape", [(5, 32, 48), (1, 1, 1), (3, 7, 5), (0, 4, 4)])
def test_an_array_comes_back_unchanged(shape):
    frames = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)[:, ::-1]
    ds = video([frames, frames], shape[1:])
    np.testing.assert_array_equal(ds["x", 0], frames, strict=True)
    np.testing.assert_array_equal(ds["x", 0, 1:], frames[1:], strict=True)
    assert ds["x"].encoded[0] == ds["x"].encoded[1]


def test_a_row_is_indexed_as_an_array_is():
    frames = pictures(9)
    ds = video([frames])
    keys = [(-1,), (np.int64(2), 3, 4, 0), (slice(5, 5),), (3, slice(None), [0, 2]), ([4, 1],), (..., 0), (None, 2)]
    for key in keys:
        np.testing.assert_array_equal(ds["x", 0, *key], frames[key], strict=True)
    with pytest.raises(IndexError, match="length 9"):
        ds["x", 0, 9]


def test_what_does_not_suit_the_field_is_refused():
    with pytest.raises(ValueError, match=r"Row 0 of 'x' has shape \(40, 32, 48, 3\)"):
        video([movie()], (48, 32))
    with pytest.raises(ValueError, match=r"0\.5"):
        video([np.full((1, 2, 2, 3), 0.5)])
    with pytest.raises(ValueError, match=r"height, width, 3"):
        cs.Field((None, 4, 4), "video")
