"""Chunks as other writers compress them, and the settings of codecs."""

import json

import numcodecs
import numpy as np
import pytest
import zarr

import chunkstore as cs

VALUES = np.r_[np.arange(300), np.zeros(100_000)].astype("<i4")
RAW = VALUES.tobytes()
STREAMS = [numcodecs.GZip(), numcodecs.Zstd(checksum=True), numcodecs.Zstd(), numcodecs.BZ2(), numcodecs.LZMA(preset=0)]
SKIPPABLE_FRAME = b"\x53\x2a\x4d\x18\3\0\0\0abc"


@pytest.fixture
def read(tmp_path):
    """Read an array whose one chunk has these bytes."""

    def read(codec, stored):
        zarr.create_array(tmp_path, data=VALUES, chunks=VALUES.shape, compressors=codec, zarr_format=2, overwrite=True)
        (tmp_path / "0").write_bytes(stored)
        return cs.open(tmp_path)["data"][:]

    return read


def unsized_frame(raw):
    """As a streaming Zstandard writer makes it: with no size in its header."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(raw) << 3 | 1).to_bytes(3, "little") + raw


@pytest.mark.parametrize("codec", STREAMS, ids=repr)
def test_a_chunk_of_several_streams_reads_whole_and_must_be_of_its_size(codec, read):
    first, middle, rest = (bytes(codec.encode(part)) for part in (RAW[:999], RAW[999:1000], RAW[1000:]))
    assert bytes(codec.decode(first + middle + rest)) == RAW
    np.testing.assert_array_equal(read(codec, first + middle + rest), VALUES)
    for stored in (first + rest, first + middle + rest + middle, bytes(codec.encode(RAW)) + middle):
        with pytest.raises(cs.CorruptionError):
            read(codec, stored)


def test_zstd_frames_may_be_skippable_or_declare_no_size(read):
    codec = numcodecs.Zstd()
    for stored in (
        SKIPPABLE_FRAME + codec.encode(RAW) + SKIPPABLE_FRAME,
        unsized_frame(RAW[:50]) + codec.encode(RAW[50:]),
        codec.encode(RAW[:-50]) + unsized_frame(RAW[-50:]),
    ):
        np.testing.assert_array_equal(read(codec, stored), VALUES)
    for stored in (SKIPPABLE_FRAME, codec.encode(RAW[:-51]) + unsized_frame(RAW[-50:])):
        with pytest.raises(cs.CorruptionError):
            read(codec, stored)


@pytest.mark.parametrize("codec", [*STREAMS, numcodecs.Zlib(), numcodecs.LZ4(), numcodecs.Blosc()], ids=repr)
def test_a_chunk_that_has_lost_its_trailer_is_damage(codec, read):
    for cut in (1, 4, 8):
        with pytest.raises(cs.CorruptionError):
            read(codec, bytes(codec.encode(RAW))[:-cut])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [('"level"', '"levle"'), ('"endian"', '"endain"'), ('"index_location"', '"index_locaton"'), ('"separator"', '"s"')],
)
def test_a_misspelt_codec_key_in_a_dataset_is_a_format_error(right, wrong, tmp_path):
    cs.from_arrays(tmp_path, {"x": VALUES}, compress="zstd")
    metadata = tmp_path / "x/zarr.json"
    metadata.write_text(metadata.read_text().replace(right, wrong))
    with pytest.raises(cs.FormatError, match=r"x/zarr\.json"):
        cs.open(tmp_path)["x"][:]


def test_a_misspelt_key_in_a_fields_own_compressor_is_a_format_error(tmp_path):
    cs.from_arrays(tmp_path, {"x": VALUES}, compress=numcodecs.BZ2())
    document = json.loads((tmp_path / "x/zarr.json").read_text())
    document["attributes"]["chunkstore"]["compress"]["levle"] = 1
    (tmp_path / "x/zarr.json").write_text(json.dumps(document))
    with pytest.raises(cs.FormatError, match=r"x/zarr\.json.*levle"):
        cs.open(tmp_path)["x"][:]
