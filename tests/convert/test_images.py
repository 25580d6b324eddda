import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from chunkstore import Field, FormatError


def encoded(shade, format="JPEG"):
    file = io.BytesIO()
    Image.new("RGB", (12, 8), (shade, shade, shade)).save(file, format)
    return file.getvalue()


def upright_rgb(path):
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGBA").convert("RGB"))


@pytest.fixture
def photos(saved, tmp_path):
    for name, shade in {"dog/b.jpg": 30, "cat/A.JPG": 10, "cat/more/c.jpeg": 20}.items():
        saved(f"photos/{name}", encoded(shade))
    return tmp_path / "photos"


def test_real_images_keep_their_bytes_and_read_upright_as_rgb(shared_data, convert):
    for folder in sorted((shared_data / "images").iterdir()):
        paths, result = sorted(folder.rglob("*.*")), convert(folder)
        assert result["path"] == [str(path.relative_to(folder)) for path in paths]
        images = result.dataset["image"]
        assert all(images.encoded[row] == path.read_bytes() for row, path in enumerate(paths))
        for row in range(0, len(paths), 16 if folder.name == "grocery" else 1):
            np.testing.assert_array_equal(images[row], upright_rgb(paths[row]))
        if folder.name == "grocery":
            classes = result.dataset["label"].classes
            assert classes == sorted(path.name for path in folder.iterdir())
            assert [classes[label] for label in result["label"]] == [path.parent.name for path in paths]
        else:
            assert result.names == ["image", "path"]


def test_clutter_is_ignored_and_other_files_are_named(photos, saved, convert):
    for name in (".DS_Store", "cat/._A.JPG", "cat/Thumbs.db", ".ipynb_checkpoints/a.jpg"):
        saved(f"photos/{name}", b"\0\5\x16\7")
    saved("photos/dog/png.jpg", encoded(40, "PNG"))
    result = convert(photos)
    assert (result["label"], result.warnings) == ([0, 0, 1, 1], [])
    assert [int(row["image"][0, 0, 0]) for row in result.dataset] == [10, 20, 30, 40]
    saved("photos/labels.csv", "a,b\n")
    assert convert(photos).warned("'labels.csv'")


def test_a_damaged_image_is_named_or_skipped_and_listed(photos, saved, convert):
    saved("photos/cat/cut.jpg", encoded(50)[:-10])
    with pytest.raises(FormatError, match=r"cat/cut\.jpg.*skip_damaged"):
        convert(photos)
    with pytest.raises(TypeError, match="skip_damaged must be True or False"):
        convert(photos, skip_damaged="no")
    result = convert(photos, skip_damaged=True)
    assert (result["label"], result.dataset.attrs["skipped"]) == ([0, 0, 1], ["cat/cut.jpg"])
    assert result.warned("cat/cut.jpg")


def test_fields_give_a_test_folder_the_classes_of_the_training_one(photos, convert):
    label = Field((), "uint8", classes=["ant", "dog", "cat"])
    assert convert(photos, fields={"label": label})["label"] == [2, 2, 1]
    with pytest.raises(ValueError, match="'cat'"):
        convert(photos, fields={"label": Field((), "uint8", classes=["dog"])})


def test_a_glob_a_list_and_an_archive_find_the_classes(photos, convert):
    archive = shutil.make_archive(photos, "zip", photos.parent, "photos")
    for source in (f"{photos}/*/**/*.[jJ]*", archive):
        assert convert(source).everything == convert(photos).everything
    assert convert([photos / "dog" / "b.jpg", photos / "cat" / "A.JPG"])["label"] == [1, 0]


def test_an_image_beside_the_class_folders_has_no_label(photos, saved, convert):
    saved("photos/stray.jpg", encoded(0))
    result = convert(photos)
    assert result["label_valid"] == [True, True, True, False]
    assert result.warned("'label'")
    result = convert(photos, exact=True)
    assert (result.names, result["label"], result.warnings) == (["image", "label", "path"], [0, 0, 1, None], [])


def test_folders_of_splits_are_not_silently_taken_for_classes(saved, tmp_path, convert):
    for name in ("train/cat", "train/dog", "test/cat", "test/dog"):
        saved(f"{name}/a.jpg", encoded(0))
    assert convert(tmp_path).warned("'train'", "'cat'")


def test_images_can_be_stored_as_pixels_or_encoded_again(photos, convert):
    pixels = convert(photos)["image"]
    raw = convert(photos, fields={"image": Field((8, 12, 3), "uint8", compress="lz4")})
    again = convert(photos, compress="png")
    assert raw["image"] == again["image"] == pixels
    assert again.dataset["image"].encoded[0].startswith(b"\x89PNG")
