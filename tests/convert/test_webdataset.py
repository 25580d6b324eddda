import gzip
import io
import json
import os
import pickle
import tarfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import chunkstore as cs
from chunkstore import Field, FormatError
from chunkstore.importers import files
from chunkstore.importers.base import Request
from chunkstore.importers.files import find_files
from chunkstore.importers.media import webdataset
from chunkstore.storage.remote import RemoteStorage
from chunkstore.storage.urls import storage_at
from tests.convert.media import photo, plain, saved_as, shades, tar


def entry(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def numbered(numbers):
    return {f"{n}.{end}": data for n in numbers for end, data in (("png", plain(n, "PNG")), ("cls", str(n)))}


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    """So that a few samples are enough for something to come late."""
    monkeypatch.setattr(webdataset, "_FIRST_SAMPLES", 2)


@pytest.mark.slow  # the package imports torch
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_shards_from_the_packages_writer_hold_what_its_reader_gives(tmp_path, convert):
    wds, random = pytest.importorskip("webdataset"), np.random.default_rng(0)
    with wds.ShardWriter(f"{tmp_path}/set-%03d.tar.gz", maxcount=7, verbose=0) as writer:
        for n in range(20):
            sample = {
                "__key__": f"v1.0/{'long' * 40}/é{n}",
                "jpg": photo(8 + n, 16),
                "seg.png": photo(4, 4 + n),
                "cls": n - 3,
                "json": {"n": [n, None], "big": 2**70},
                "npy": random.normal(size=(1 + n // 10, 3)),
                "txt.gz": "zipped",
                "bin": bytes([n, 0]),
            }
            writer.write(sample | ({"txt": f" naïve {n}\n"} if n % 9 else {}))
    pattern = f"{tmp_path}/set-{{000..002}}.tar.gz"
    result = convert(pattern)
    expected = list(wds.WebDataset(pattern, shardshuffle=False).decode("rgb8"))
    assert (len(result.dataset), result.warnings) == (len(expected), [])
    for row, sample in zip(result.dataset, expected, strict=True):
        assert row.keys() == {"txt", *sample} - {"__url__", "__local_path__"}
        for name, value in row.items():
            np.testing.assert_equal(value, sample.get(name))


def test_each_extension_is_a_component_of_its_own_type(saved, convert):
    members = {
        "./a/1.JPG": plain(10),
        "./a/1.cls": "7\n",
        "./a/1.txt": "\ufeffé\n",
        "./a/1.json": '{\n "x": [1, NaN, 18446744073709551617]}',
        "./a/1.left.npy": npy(np.arange(6, dtype=">i2").reshape(2, 3).T),
        "./a/1.json.gz": gzip.compress(b"[1]"),
        "./a/1.bin": b"\0\xff",
    }
    result = convert(saved("a.tar", tar(members)))
    row = result.dataset[0]
    assert (result.names, result.warnings) == (
        ["__key__", "jpg", "cls", "txt", "json", "left.npy", "json.gz", "bin"],
        [],
    )
    assert [row[name] for name in ("__key__", "cls", "txt", "json.gz", "bin")] == ["./a/1", 7, "é\n", [1], b"\0\xff"]
    assert json.dumps(row["json"]) == '{"x": [1, NaN, 18446744073709551617]}'
    assert (row["left.npy"].tolist(), row["left.npy"].dtype) == ([[0, 3], [1, 4], [2, 5]], np.int16)
    assert result.dataset["jpg"].encoded[0] == plain(10)


@pytest.mark.parametrize("ending", ["tar", "tar.gz", "tgz", "tar.bz2", "tar.xz", "tar.zst"])
def test_shards_may_be_compressed(saved, convert, ending):
    data = tar(
        numbered(range(3)), {"tar.gz": "w:gz", "tgz": "w:gz", "tar.bz2": "w:bz2", "tar.xz": "w:xz"}.get(ending, "w")
    )
    data = pa.compress(data, "zstd", asbytes=True) if ending == "tar.zst" else data
    assert convert(saved(f"a.{ending}", data))["cls"] == [0, 1, 2]
    with pytest.raises(FormatError, match=rf"cut\.{ending}.*(cut short|damaged)"):
        convert(saved(f"cut.{ending}", data[: min(len(data) - 30, 3000)]))


def test_braces_globs_and_folders_name_shards(saved, tmp_path, convert):
    for n in (8, 9, 10):
        saved(f"set/a-{n:02}.tar", tar(numbered([n])))
    for source in ("set", "set/*.tar", "set/a-{08..10}.tar", "set/a-{0{8..9},10}.tar", "set/a-{0,1}*.tar"):
        assert convert(f"{tmp_path}/{source}")["cls"] == [8, 9, 10]
    assert convert(f"{tmp_path}/set/a-{{10..08}}.tar")["cls"] == [10, 9, 8]
    with pytest.raises(FileNotFoundError, match=r"a-11\.tar"):
        convert(f"{tmp_path}/set/a-{{10..999999999999}}.tar")
    saved("{a,b}/c.csv", "x,y\n1,2\n")
    assert convert(f"{tmp_path}/{{a,b}}/*.csv")["x"] == [1]


def test_shards_beside_a_json_file_need_format_or_exact(saved, tmp_path, convert):
    saved("set/0.tar", tar(numbered([5])))
    saved("set/0_stats.json", '{"count": 1}')
    result = convert(tmp_path / "set")
    assert result["count"] == [1]
    assert result.warned("format='webdataset'")
    for how in ({"exact": True}, {"format": "webdataset"}):
        result = convert(tmp_path / "set", **how)
        assert result["cls"] == [5]
        assert result.warned("left out", "0_stats.json")


def test_what_comes_late_or_is_lacking_widens_the_fields(saved, convert):
    members = {
        f"{n}.{end}": data for n in range(3) for end, data in [("png", plain(n, "PNG")), ("cls", "1"), ("id", "1")]
    }
    members |= {"3.cls": "cat", "3.txt": "late", "3.json": "null", "4.json": "1", "4.id": "2"}
    members = sorted(
        [*members.items(), *((f"{n}.npy", npy(np.ones(1 + n // 3, "u1" if n < 3 else "f4"))) for n in range(4))]
    )
    shard = saved("a.tar", tar(members))
    result = convert(shard)
    assert (shades(result, "png"), result["id"]) == ([0, 1, 2, None, None], [1, 1, 1, None, 2])
    assert (result["cls"], result["txt"]) == (["1", "1", "1", "cat", None], [None, None, None, "late", None])
    assert (result["json"], result["npy"]) == ([None, None, None, None, 1], [[1], [1], [1], [1, 1], None])
    assert result.dataset.fields["npy"] == Field((None,), "float32", nullable=True)
    assert result.warned("'cls'", "text")
    assert convert(shard, select="txt")["txt"] == result["txt"]


def test_fields_name_classes_keep_bytes_and_read_masks(saved, convert):
    mask = Image.fromarray(np.array([[0, 1, 2]], np.uint8), "P")
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    shard = saved(
        "a.tar", tar({"0.cls": "dog", "0.mask.png": saved_as(mask), "0.txt": b"\xe9", "0.img": plain(9, "PNG")})
    )
    with pytest.raises(FormatError, match=r"'0\.txt' in .*a\.tar.*UTF-8.*bytes"):
        convert(shard)
    fields = {
        "cls": Field((), "uint8", classes=["cat", "dog"]),
        "txt": Field((), bytes),
        "img": Field((None, None, 3), "uint8", compress="png"),
    }
    result = convert(shard, fields=fields, exact=True)
    assert (result["cls"], result["txt"], result["mask.png"], shades(result, "img")) == (
        [1],
        [b"\xe9"],
        [[[0, 1, 2]]],
        [9],
    )
    assert result["mask.png.palette"][0][1] == [128, 0, 0, 255]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(saved, tmp_path, convert):
    trap = Trap(str(tmp_path / "sprung"))
    result = convert(saved("a.tar", tar({"0.pyd": pickle.dumps(trap), "0.pth": pickle.dumps(trap)})))
    assert result["pyd"] == result["pth"] == [pickle.dumps(trap)]
    assert result.warned("'pyd'", "pickle")
    with pytest.raises(FormatError, match=r"'0\.npy'.*Python objects"):
        convert(saved("b.tar", tar({"0.npy": npy(np.array([trap]))})), skip_damaged=True)
    assert not (tmp_path / "sprung").exists()


def test_names_are_only_text_and_links_are_named_and_not_followed(saved, tmp_path):
    secret = saved("secret.txt", "secret")
    members = [
        entry("folder", tarfile.DIRTYPE),
        ("../../up.txt", "a"),
        ("._up.txt", "macOS"),
        (f"{tmp_path}/absolute.txt", "b"),
        ("caf\udce9.txt", "c"),
        ("dots...", "d"),
        entry("soft.txt", tarfile.SYMTYPE, str(secret)),
        entry("hard.txt", tarfile.LNKTYPE, "../../up.txt"),
        entry("pipe.txt", tarfile.FIFOTYPE),
        ("README", "e"),
        ("__meta__/x.txt", "f"),
    ]
    shard = saved("in/deep/a.tar", tar(members, format=tarfile.GNU_FORMAT))
    with pytest.warns(cs.ChunkstoreWarning) as caught:
        dataset = cs.convert(shard, tmp_path / "out")
    assert dataset["__key__"][:].tolist() == ["../../up", f"{tmp_path}/absolute", "caf\\xe9", "dots"]
    assert (dataset["txt"][:].tolist(), dataset[".."][3]) == (["a", "b", "c", None], b"d")
    said = " ".join(str(warning.message) for warning in caught)
    assert all(name in said for name in ("soft.txt", "hard.txt", "pipe.txt", "README", "__meta__"))
    outside = {path for path in tmp_path.rglob("*") if path.is_file() and tmp_path / "out" not in path.parents}
    assert outside == {secret, shard}


def test_a_sample_whose_files_lie_apart_is_named(saved, convert):
    result = convert(saved("a.tar", tar({"a.txt": "x", "b.txt": "y", "a.cls": "1", "b.cls": "2"})))
    assert result["cls"] == [None, None, 1, 2]
    assert result.warned("'a', 'b'", "--sort=name")


def test_a_shard_cut_anywhere_is_named_or_keeps_its_whole_samples(saved, convert):
    whole = tar(numbered(range(4)))  # a sample takes four blocks of 512 bytes
    first = saved("first.tar", tar(numbered([9])))
    for size in (0, 100, 512, 2048, 2048 + 512, 4096 + 530, 4096 + 1024, 8192, 8192 + 100):
        shards = [first, saved("cut.tar", whole[:size])]
        with pytest.raises(FormatError, match=r"cut\.tar.*cut short.*skip_damaged"):
            convert(shards)
        result = convert(shards, skip_damaged=True)
        assert result["cls"] == [9, *range(min(max(size - 512, 0) // 2048, 3))]
        assert result.dataset.attrs["skipped"] == ["cut.tar"]


def test_a_garbled_header_a_failed_checksum_and_joined_archives_are_damage(saved, convert):
    whole, zipped = tar(numbered(range(4))), tar(numbered(range(4)), "w:gz")
    first = saved("first.tar", tar(numbered([9])))
    garbled, blanked = (whole[:4096] + block + whole[4608:] for block in (b"x" * 512, bytes(512)))
    for data in (garbled, blanked, whole + whole, zipped[:-8] + bytes(4) + zipped[-4:]):
        shards = [first, saved("bad.tar", data)]
        with pytest.raises(FormatError, match=r"bad\.tar.*damaged.*'[13]\.cls'"):
            convert(shards)
        assert convert(shards, skip_damaged=True)["cls"] == [9]


@pytest.mark.parametrize(
    "bad",
    [
        [("1.png", plain(1, "PNG")[:-30])],
        [("1.png", b"")],
        [("1.json", "{")],
        [("1.json.gz", "{}")],
        [("1.npy", npy(np.arange(9))[:-1])],
        [("1.cls", "1"), ("1.cls", "2")],
    ],
)
def test_a_damaged_member_is_named_or_its_sample_is_skipped(saved, convert, bad):
    shard = saved("a.tar", tar([*numbered([0]).items(), *bad, *numbered([2]).items()]))
    with pytest.raises(FormatError, match=rf"'{bad[0][0]}' in .*a\.tar.*skip_damaged"):
        convert(shard)
    result = convert(shard, skip_damaged=True)
    assert (result["cls"], result.dataset.attrs["skipped"]) == ([0, 2], [f"a.tar/{bad[0][0]}"])
    assert (result.names, result.dataset.fields["cls"].nullable) == (["__key__", "png", "cls"], False)


def test_the_limits_hold(saved, convert):
    members = {"0.bin": bytes(5000), "0.json": "[[[[1]]]]", "0.txt.gz": gzip.compress(bytes(900)), "0.cls": "1"}
    shard = saved("a.tar.gz", tar(members, "w:gz"))
    for option, value in {"max_row_bytes": 4000, "max_depth": 3, "max_record_bytes": 800, "max_columns": 3}.items():
        with pytest.raises(FormatError, match=option):
            convert(shard, **{option: value})
    assert convert(shard, select="cls", max_row_bytes=4000, max_depth=3, max_record_bytes=800)["cls"] == [1]


def test_braces_name_shards_on_a_web_server(saved, http_url, convert):
    for n in range(2):
        saved(f"a-{n}.tar.gz", tar(numbered([n]), "w:gz"))
    assert convert(f"{http_url}/a-{{0..1}}.tar.gz?token=x")["cls"] == [0, 1]


def test_a_storage_that_fails_is_never_taken_for_a_damaged_shard(s3_url, convert, monkeypatch):
    storage_at(s3_url).put("a.tar", tar(numbered(range(4))))
    assert convert(f"{s3_url}/a.tar")["cls"] == [0, 1, 2, 3]
    get = RemoteStorage.get

    def failing(self, key, start=0, *args, **options):
        if start > 4096:
            raise OSError("The server refused a request")
        return get(self, key, start, *args, **options)

    monkeypatch.setattr(files, "_REMOTE_BUFFER", 1024)
    monkeypatch.setattr(RemoteStorage, "get", failing)
    with pytest.raises(FormatError, match="The server refused"):
        convert(f"{s3_url}/a.tar", skip_damaged=True)


def test_a_shard_is_streamed(saved):
    shard = saved("a.tar", tar((f"{n}.bin", bytes(1 << 19)) for n in range(128)))
    (part,) = webdataset.open_source(find_files(shard), Request()).parts
    tracemalloc.start()
    try:
        assert sum(len(batch["bin"]) for batch in part.read()) == 128
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_other_processes_each_read_a_shard(saved, tmp_path):
    for n in range(3):
        saved(f"set/{n}.tar", tar(numbered([2 * n, 2 * n + 1]) | ({"5.txt": "late"} if n == 2 else {})))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        dataset = cs.convert(tmp_path / "set", tmp_path / "out", executor=pool, max_side=6)
    assert [(row["cls"], row["png"].shape) for row in dataset] == [(n, (4, 6, 3)) for n in range(6)]
    assert dataset["txt"][4:].tolist() == [None, "late"]
