import glob
import os
import pickle

import pytest

from chunkstore.errors import ConflictError
from chunkstore.importers.files import find_files
from chunkstore.storage.urls import storage_at

KEYS = ["a.csv", "b.csv", "c[1].csv", "x/d.csv", "x/e.txt", "x/y/f.csv", "z/g.csv"]
CLUTTER = [".DS_Store", "x/._d.csv", "x/Thumbs.db", ".git/h.csv", "__MACOSX/x/d.csv"]


@pytest.fixture
def folder(tmp_path):
    for key in KEYS + CLUTTER:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_text(key)
    return tmp_path


@pytest.fixture
def bucket(tmp_path):
    url = f"memory://{tmp_path.name}"
    for key in KEYS + CLUTTER:
        storage_at(url).put(key, key.encode())
    return url


def contents(locations):
    return [file.read().decode() for file in find_files(locations)]


@pytest.mark.parametrize("pattern", ["*.csv", "?.csv", "[ab].csv", "[xz]/*.csv", "[xz]/**/*.csv", "*/y/f.csv"])
def test_a_glob_matches_what_pythons_does_on_any_storage(folder, bucket, pattern):
    expected = sorted(glob.glob(pattern, root_dir=folder, recursive=True))
    assert contents(folder / pattern) == contents(f"{bucket}/{pattern}") == expected


def test_a_folder_gives_its_files_sorted_and_without_clutter(folder, bucket):
    assert contents(folder) == contents(f"{folder}/") == contents(bucket) == contents(storage_at(bucket)) == KEYS


def test_a_list_keeps_its_order_and_a_name_that_exists_is_no_glob(folder, monkeypatch):
    monkeypatch.chdir(folder / "x")
    assert contents(["../c[1].csv", "d.csv", "../a.csv", "._d.csv"]) == ["c[1].csv", "x/d.csv", "a.csv", "x/._d.csv"]


def test_links_to_folders_are_followed_but_not_in_a_circle(folder):
    os.symlink(folder / "z", folder / "x" / "link")
    os.symlink(folder / "x", folder / "x" / "y" / "up")
    assert [file.key for file in find_files(folder / "x")] == ["d.csv", "e.txt", "link/g.csv", "y/f.csv"]


@pytest.mark.parametrize("name", ["absent.csv", "*.absent", "absent/*.csv"])
def test_a_name_that_gives_no_file_is_an_error_that_shows_it(folder, name):
    with pytest.raises(FileNotFoundError, match="absent"):
        find_files(folder / name)


def test_a_file_on_other_storage_can_seek_and_never_mixes_two_versions(bucket):
    (file,) = find_files(f"{bucket}/a.csv")
    with file.open(buffer_size=2) as stream:
        assert (stream.seek(-3, os.SEEK_END), stream.read(), stream.seek(0), stream.read(1)) == (2, b"csv", 0, b"a")
        file.storage.put(file.key, b"other")
        with pytest.raises(ConflictError, match=r"a\.csv"):
            stream.read()


def test_a_file_can_be_sent_to_another_process(folder):
    assert pickle.loads(pickle.dumps(find_files(folder)[0])).read() == b"a.csv"
