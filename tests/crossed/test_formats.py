"""Awkward files, read from servers and archives, converted into S3 with compression, and loaded on several ranks."""

import csv
import gzip
import io
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import chunkstore as cs
from tests.convert.results import Result, assert_holds_records
from tests.convert.test_images import upright_rgb
from tests.convert.test_tfrecord import example, framed
from tests.crossed.model import flat, on_ranks, plain
from tests.crossed.places import FORK
from tests.crossed.scale import SCALE, heavy, if_scaled
from tests.records.files import avro_bytes, record_schema
from tests.servers.proxy import every

ROUTES = ["s3", if_scaled("zip on http"), if_scaled("s3 through faults on an executor")]


@pytest.fixture(params=ROUTES)
def convert(request, tmp_path, publish, s3_url, bucket):
    """Convert a dict of files' bytes into S3. A failure must leave nothing there."""
    route, folders = request.param, []
    if "faults" in route:
        request.getfixturevalue("s3_proxy").fault = every(10, [500, 503, "short"])  # a fork would hold a reset back

    def convert(files, **options):
        folders.append(folder := tmp_path / f"source-{len(folders)}")
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        source, name = publish(folder, "s3" if route.startswith("s3") else route), f"new-{len(folders)}"
        pool = ProcessPoolExecutor(2, FORK) if "executor" in route else nullcontext()
        with pool as executor, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", cs.ChunkstoreWarning)
            try:
                cs.convert(source, f"{s3_url}/{name}", executor=executor, **{"compress": "lz4"} | options)
            except (cs.ChunkstoreError, ValueError):
                assert bucket.keys(name) == []
                raise
        return Result(cs.open(f"{s3_url}/{name}"), [str(warning.message) for warning in caught])

    return convert


def loaded(result, name):
    """A column in stored order, as two ranks load it shuffled."""
    view = result.dataset.with_index("place").select("place", name)
    batches = flat(on_ranks(view, 2, 5000, buffer="64MiB"))
    values = flat(batch[name].tolist() for batch in batches)
    return [values[at] for at in np.argsort(np.concatenate([batch["place"] for batch in batches]))]


@heavy
def test_untidy_csv_files_give_the_rows_of_clean_ones(convert):
    rows = [(n, n + 0.25 if n % 50 else None, f"größe; {n}", f"{n % 1000:03}") for n in range(1000 * SCALE)]

    def text(part, delimiter=",", decimal=".", missing="", title="", gap=False):
        writer = csv.writer(file := io.StringIO(), delimiter=delimiter)
        writer.writerow(["id", "mass", "name", "code"])
        for n, mass, *rest in part:
            writer.writerow([n, missing if mass is None else str(mass).replace(".", decimal), *rest])
            writer.writerows([[], [""] * 4] if gap and n % 9 == 0 else [])
        return title + file.getvalue()

    with_points = {
        "0.csv": text(rows[0::3]).encode("utf-8-sig"),
        "1.csv.gz": gzip.compress(text(rows[1::3], missing="NA", gap=True).encode("utf-16")),
        "2.csv": text(rows[2::3], ";", title="Survey of birds\n\n").encode("latin-1"),
    }
    with_commas = {
        "0.csv": text(rows[0::3], ";", ",").encode("latin-1"),
        "1.csv": text(rows[1::3], ";", ",", "NA", "Survey\n", gap=True).encode("utf-16"),
        "2.csv": text(rows[2::3], ";", ",", gap=True).encode("utf-8-sig"),
    }
    for result in map(convert, (with_points, with_commas)):
        for name, column in zip(result.names, zip(*flat(rows[n::3] for n in range(3)), strict=True), strict=True):
            assert [None if value != value else value for value in loaded(result, name)] == list(column)


@heavy
def test_a_csv_column_that_changes_in_its_last_row_gets_a_type_that_holds_it_all(convert):
    count = 100_000 * SCALE
    lines = "".join(f"{n},{n},{n % 1000}\n" for n in range(count))
    result = convert({"a.csv.gz": gzip.compress(f"a,b,c\n{lines}1.5,n/k,007\n".encode(), 1)})
    assert result["a"] == [*range(count), 1.5]
    assert loaded(result, "b") == [*map(str, range(count)), "n/k"]
    assert result["c"] == [*(str(n % 1000) for n in range(count)), "007"]


@heavy
@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_nulls_in_a_late_file_keep_large_integers_exact(convert, format):
    count = 6000 * SCALE
    values = [*range(2**53 + 1, 2**53 + 2 * count), None]
    rows = [{"n": n, "many": [n, 2**53 + 1][: (n or 0) % 3 or 1]} for n in values]

    def encoded(part):
        if format == "avro":
            schema = record_schema(n=["null", "long"], many={"type": "array", "items": ["long", "null"]})
            return avro_bytes(schema, part, codec="deflate")
        pq.write_table(pa.Table.from_pylist(part), file := io.BytesIO(), row_group_size=5000)
        return file.getvalue()

    result = convert({f"a.{format}": encoded(rows[:count]), f"b.{format}": encoded(rows[count:])})
    assert loaded(result, "n") == [*values[:-1], 0]
    assert loaded(result, "n_valid") == [n is not None for n in values]
    assert loaded(result, "many") == [[n or 0 for n in row["many"]] for row in rows]
    assert loaded(result, "many_valid") == [[n is not None for n in row["many"]] for row in rows]


def test_avro_unions_in_both_orders_and_defaults_hold_what_fastavro_reads(convert):
    numbers = {"type": "array", "items": "int"}
    kinds = {"n": "long", "text": "string", "items": numbers}
    rows = [{"n": n or None, "text": str(n % 7 or "") or None, "items": [n] * (n % 4) or None} for n in range(300)]
    files = {
        f"{file:03}.avro": avro_bytes(
            record_schema(**{name: ["null", kind][:: (-1) ** file] for name, kind in kinds.items()}), rows
        )
        for file in range(2 * SCALE)
    }
    schema = record_schema(**{name: ["null", kind] for name, kind in kinds.items()}, added=numbers)
    schema["fields"][-1]["default"] = [4, 5]
    wanted = flat(fastavro.reader(io.BytesIO(data), schema) for data in files.values())
    assert_holds_records(convert(files, reader_schema=schema), wanted)


@heavy
def test_gzip_tfrecords_with_late_gaps_and_lengths_become_ragged(convert):
    count = 2000 * SCALE
    rows = [{"n": [n], "grows": [n], "gone": [n / 2]} for n in range(count)] + [{"n": [-1], "grows": [1, 2**53 + 1]}]
    payloads = [example(**row) for row in rows]
    result = convert({"part-0": gzip.compress(framed(*payloads[:9])), "part-1": gzip.compress(framed(*payloads[9:]))})
    assert loaded(result, "n") == [*range(count), -1]
    assert all(loaded(result, name) == [row.get(name, []) for row in rows] for name in ("grows", "gone"))


@pytest.mark.parametrize("format", ["tfrecord", "avro"])
def test_a_file_cut_short_among_others_is_named_with_its_record(convert, format):
    count = 1000 * SCALE
    if format == "avro":
        whole = avro_bytes(record_schema(n="long"), [{"n": n} for n in range(count)], sync_interval=1)
    else:
        whole = framed(*(example(n=[n]) for n in range(count)))
    with pytest.raises(cs.CorruptionError, match=rf"record {count - 1} .*b\.{format}"):
        convert({f"a.{format}": whole, f"b.{format}": whole[:-18], f"c.{format}": whole})


def picture(n, mode="RGB", format="JPEG", orientation=1):
    pixels = np.random.default_rng(n).integers(0, 256, (8 + n % 3, 12, 4), np.uint8)
    image = Image.fromarray(pixels[..., 0].astype(np.uint16) << 8) if mode == "I;16" else Image.fromarray(pixels)
    exif = Image.Exif()
    exif[0x0112] = orientation
    (image if mode in ("I;16", "RGBA") else image.convert("RGB").convert(mode)).save(
        file := io.BytesIO(), format, exif=exif
    )
    return file.getvalue()


KINDS = [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("I;16", "PNG"), ("L", "PNG")]


@heavy
def test_a_cluttered_folder_of_odd_images_loads_upright_as_rgb(convert):
    images = {
        f"{'ab'[n % 2]} é/{n:05}.{['jpg', 'JPG'][n // 2 % 2]}": picture(n, *KINDS[n % 7], orientation=1 + n % 8)
        for n in range(56 * SCALE)
    }
    clutter = dict.fromkeys([".DS_Store", "a é/._00000.jpg", "b é/Thumbs.db"], b"\0\5\x16\7")
    result = convert(images | clutter, compress=None)
    rows = flat(zip(*batch.values(), strict=True) for batch in flat(on_ranks(result.dataset.map(dict), 3)))
    assert (sorted(path for _, _, path in rows), result.warnings) == (sorted(images), [])
    for image, label, path in rows:
        assert (plain(image), "ab"[label]) == (plain(upright_rgb(io.BytesIO(images[path]))), path[0]), path


@heavy
def test_one_image_cut_short_among_many_is_named_or_skipped_and_listed(convert):
    count, whole = 30 * SCALE, picture(0)
    images = {f"{n % 10}/{n:06}.jpg": whole for n in range(count)} | {"9/cut.jpg": whole[:-20]}
    with pytest.raises(cs.FormatError, match=r"9/cut\.jpg.*skip_damaged"):
        convert(images, compress=None)
    result = convert(images, compress=None, skip_damaged=True)
    assert (loaded(result, "path"), result.dataset.attrs["skipped"]) == (sorted(images)[:-1], ["9/cut.jpg"])


@heavy
def test_one_image_cut_short_among_thousands_in_an_archive_is_found(tmp_path, s3_url):
    names, whole = sorted(f"{n % 10}/{n:06}.jpg" for n in range(2000 * SCALE)), picture(0)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in names:
            archive.writestr(name, whole[:-20] if name == names[-2] else whole)
    with pytest.raises(cs.FormatError, match=names[-2]):
        cs.convert(tmp_path / "a.zip", s3_url)
    with pytest.warns(cs.ChunkstoreWarning, match=names[-2]):
        ds = cs.convert(tmp_path / "a.zip", s3_url, skip_damaged=True)
    assert (ds.attrs["skipped"], ds["path", :].tolist()) == ([names.pop(-2)], names)


def test_hdf5_oddities_in_several_files_are_converted_or_named(convert):
    count = 500 * SCALE
    table = np.array([(n, [n, 0.5]) for n in range(count)], [("n", ">i8"), ("pair", "f4", 2)])
    runs, words = [list(range(n % 5)) for n in range(count)], ["é" * (n % 3) for n in range(count)]
    with h5py.File(data := io.BytesIO(), "w") as file:
        file.create_dataset("table", data=table, compression="gzip", chunks=(100,))
        file.create_dataset("runs", data=np.fromiter(map(np.int32, runs), h5py.vlen_dtype("i4")))
        file.create_dataset("g/words", data=words, dtype=h5py.string_dtype()).attrs["units"] = np.bytes_("µm".encode())
        file["nowhere"], file["elsewhere"] = h5py.SoftLink("/absent"), h5py.ExternalLink("absent.h5", "/x")
    result = convert(dict.fromkeys(["a.h5", "b.h5"], data.getvalue()))
    wanted = {"table.n": table["n"].tolist(), "table.pair": table["pair"].tolist(), "runs": runs, "g/words": words}
    assert {name: loaded(result, name) for name in result.names} == {name: 2 * rows for name, rows in wanted.items()}
    assert result.dataset["g/words"].attrs["units"] == "µm"
    assert result.warned("'nowhere'") and result.warned("'elsewhere'")


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@heavy
def test_python_objects_among_other_arrays_are_refused_without_unpickling(convert, tmp_path):
    objects = np.array([Marker(tmp_path / "unpickled")] * 10 * SCALE, object)
    files = {name: io.BytesIO() for name in ("good", "objects", "both")}
    np.save(files["good"], np.arange(len(objects)))
    np.save(files["objects"], objects)
    np.savez_compressed(files["both"], good=np.arange(len(objects)), objects=objects)
    parts = {f"part-{n:03}.npy": files["good"].getvalue() for n in range(2 * SCALE)}
    for given in (parts | {"part-999.npy": files["objects"].getvalue()}, {"a.npz": files["both"].getvalue()}):
        with pytest.raises(cs.FormatError, match="Python objects"):
            convert(given)
    assert not (tmp_path / "unpickled").exists()
