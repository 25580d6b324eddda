import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from chunkstore import Field, FormatError
from chunkstore.importers.media.images import ImageReader
from tests.convert.media import plain, shades

TABLE = "file_name,caption,score\nc.jpg,third,3\na.jpg,première,1\nb.jpg,second,2\n"


@pytest.fixture
def folder(saved, tmp_path):
    for name, shade in {"a": 10, "b": 20, "c": 30}.items():
        saved(f"set/{name}.jpg", plain(shade))
    return tmp_path / "set"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("how", [{"exact": True}, {"format": "imagefolder"}, {"format": "images", "exact": True}])
def test_a_table_is_joined_on_file_name(folder, saved, convert, how):
    saved("set/metadata.csv", TABLE)
    result = convert(folder, **how)
    assert (result.names, result.warnings) == (["image", "path", "caption", "score"], [])
    assert (shades(result), result["caption"], result["score"]) == (
        [10, 20, 30],
        ["première", "second", "third"],
        [1, 2, 3],
    )


@pytest.mark.parametrize("how", [{}, {"format": "images"}])
def test_by_default_the_folder_gives_its_images_alone_and_the_better_way_is_named(folder, saved, convert, how):
    before = convert(folder).everything
    saved("set/metadata.csv", TABLE)
    result = convert(folder, **how)
    assert result.everything == before
    assert result.warned("format='imagefolder'", "exact=True")
    assert convert(folder, exact=True, metadata=False).everything == before
    assert convert(folder, format="csv", exact=True).names == ["file_name", "caption", "score"]


def test_json_lines_keep_nested_values_lists_and_nulls(folder, saved, convert, monkeypatch):
    records = [
        {"file_name": "b.jpg", "objects": {"bbox": [[1, 2, 3, 4]]}, "tokens": [4, 5], "ok": None, "tags": ["x"]},
        {"file_name": "a.jpg", "objects": None, "tokens": [], "ok": True, "tags": []},
    ]
    saved("set/metadata.jsonl", lines(*records))
    monkeypatch.setattr(ImageReader, "files_in_a_part", 2)
    with ThreadPoolExecutor(2) as pool:
        result = convert(folder, exact=True, executor=pool)
    for name in ("objects", "tokens", "ok", "tags"):
        assert result[name] == [records[1][name], records[0][name], None]
    assert result.warned("no row", "'c.jpg'")


def test_a_table_as_windows_and_macos_save_it_gives_the_same_rows(saved, tmp_path, convert):
    saved("set/in/cafe\u0301.jpg", plain(10))
    saved("set/in/007.jpg", plain(20))
    saved("set/Metadata.CSV", "\ufeffFile Name;weight\r\n.\\in\\caf\u00e9.jpg;1,5\r\n;\r\nin/007.jpg ;2,25\r\n")
    result = convert(tmp_path / "set", exact=True)
    assert (shades(result), result["weight"], result.names) == ([20, 10], [2.25, 1.5], ["image", "path", "weight"])


def test_the_options_of_the_table_reach_its_reader(folder, saved, convert):
    saved("set/notes.tsv", TABLE.replace(",", "\t").encode("cp1252"))
    with pytest.raises(FormatError, match=r"notes\.tsv.*encoding"):
        convert(folder, format="imagefolder", metadata="notes.tsv")
    assert convert(folder, format="imagefolder", metadata="notes.tsv", encoding="cp1252")["caption"][0] == "première"
    with pytest.raises(TypeError, match=r"no option 'colour'.*delimiter"):
        convert(folder, format="imagefolder", metadata="notes.tsv", colour=1)
    with pytest.raises(TypeError, match="no option 'delimiter'"):
        convert(folder, format="imagefolder", delimiter=";")
    with pytest.raises(FormatError, match=r"No metadata\.csv"):
        convert(folder, format="imagefolder", metadata=True)


def test_missing_repeated_and_extra_names_are_each_named(folder, saved, convert):
    outside = saved("secret.jpg", plain(99))
    saved("set/metadata.csv", f"file_name,n\nb.jpg,1\ngone.jpg,2\nb.jpg,3\n../secret.jpg,4\n{outside},5\n,6\na.jpg,7\n")
    result = convert(folder, exact=True)
    assert (shades(result), result["n"]) == ([10, 20, 20, 30], [7, 1, 3, None])
    assert result.warned("left out", "'gone.jpg'", "'../secret.jpg'", str(outside), "''")
    assert result.warned("several rows", "'b.jpg'")
    assert result.warned("no row", "'c.jpg'")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("image,n\na.jpg,1\n", "no column 'file_name'.*'image', 'n'.*metadata=False"),
        ("file_name,n\nphotos/a.jpg,1\n", "'photos/a.jpg'.*'a.jpg'"),
        ("file_name,n\n", "no rows"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused(folder, saved, convert, table, words):
    saved("set/metadata.csv", table)
    with pytest.raises(FormatError, match=words):
        convert(folder, exact=True)


def test_two_kinds_of_table_need_a_choice(folder, saved, convert):
    saved("set/metadata.csv", TABLE)
    saved("set/metadata.jsonl", lines({"file_name": "a.jpg"}))
    with pytest.raises(FormatError, match="both CSV and JSON Lines"):
        convert(folder, exact=True)
    result = convert(folder, exact=True, metadata="metadata.csv")
    assert result["score"] == [1, 2, 3]
    assert result.warned("left out", "metadata.jsonl")


def test_each_split_has_its_own_table_and_its_own_class_folders(saved, tmp_path, convert):
    for shade, name in enumerate(["test/cat/0", "train/cat/0", "train/dog/0"]):
        saved(f"set/data/{name}.png", plain(shade, "PNG"))
    saved("set/data/train/metadata.csv", "file_name,n\ndog/0.png,2\ncat/0.png,1\n")
    saved("set/data/test/metadata.csv", "file_name,n,note\ncat/0.png,0.5,held out\n")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    for source in (tmp_path / "set", archive, [tmp_path / "set/data/test", tmp_path / "set/data/train"]):
        result = convert(source, exact=True)
        assert (shades(result), result["n"], result["note"]) == ([0, 1, 2], [0.5, 1, 2], ["held out", None, None])
        assert (result["split"], result.dataset["split"].classes) == ([0, 1, 1], ["test", "train"])
        assert (result["label"], result.dataset["label"].classes) == ([0, 0, 1], ["cat", "dog"])
        assert len(result.warnings) == result.warned("train/metadata.csv lacks the columns 'note'")


def test_columns_take_fields_and_select_and_never_replace_the_files(folder, saved, convert):
    saved("set/metadata.csv", "file_name,label,path,image\na.jpg,dog,x,1\nb.jpg,cat,y,2\n")
    label = Field((), "uint8", classes=["cat", "dog"], nullable=True)
    result = convert(folder, exact=True, fields={"label": label})
    assert (result["label"], result["path_2"], result["image_2"]) == ([1, 0, None], ["x", "y", None], [1, 2, None])
    assert result["path"] == ["a.jpg", "b.jpg", "c.jpg"]
    assert result.warned("'path'", "'path_2'")
    assert convert(folder, exact=True, select="label").names == ["label"]
    assert convert(folder, exact=True, select="image").names == ["image"]


def test_a_skipped_file_takes_its_row_with_it(folder, saved, convert):
    saved("set/metadata.csv", TABLE)
    saved("set/b.jpg", plain(20)[:-20])
    result = convert(folder, exact=True, skip_damaged=True)
    assert (shades(result), result["score"], result.dataset.attrs["skipped"]) == ([10, 30], [1, 3], ["b.jpg"])
    assert len(result.warnings) == 1
