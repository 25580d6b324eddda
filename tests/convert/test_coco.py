import gzip
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image, ImageOps

import chunkstore as cs
from chunkstore import Field, FormatError
from chunkstore.importers.base import Request
from chunkstore.importers.files import find_files
from chunkstore.importers.media import coco as importer
from chunkstore.storage.urls import storage_at
from tests.convert.media import plain, shades, turned

BOXES = [[[1, 2, 4, 6], [0.5, 0, 12, 8]], [], [[2, 2, 3, 3]]]


def annotations(**changes):
    return {
        "info": {"year": 2017},
        "images": [
            {"id": 9, "file_name": "a.jpg", "width": 12, "height": 8},
            {"id": 3, "file_name": "b.jpg", "width": 12, "height": 8},
            {"id": 5, "file_name": "more\\c.jpg"},
        ],
        "annotations": [
            {"id": 1, "image_id": 9, "category_id": 90, "bbox": [1, 2, 3, 4], "area": 12, "segmentation": []},
            {"id": 2, "image_id": 5, "category_id": 17, "bbox": [2, 2, 1, 1], "iscrowd": 0},
            {"id": 3, "image_id": 9, "category_id": 1, "bbox": [0.5, 0, 11.5, 8], "iscrowd": 1},
        ],
        "categories": [{"id": n, "name": name} for n, name in [(17, "cat"), (90, "dog"), (1, "person"), (44, "eel")]],
    } | changes


@pytest.fixture
def coco(saved):
    def coco(file="annotations/instances_val2017.json", folder="val2017", **changes):
        for name, shade in {"a": 10, "b": 20, "more/c": 30}.items():
            saved(f"coco/{folder}/{name}.jpg", plain(shade))
        return saved(f"coco/{file}", json.dumps(annotations(**changes)))

    return coco


def test_each_image_is_a_row_with_corners_and_numbered_classes(coco, convert):
    result = convert(coco(), format="coco")
    dataset = result.dataset
    assert (result.names, result.warnings) == (["image", "boxes", "labels", "iscrowd", "image_id", "path"], [])
    assert (shades(result), result["boxes"], result["labels"]) == ([10, 20, 30], BOXES, [[3, 0], [], [1]])
    assert (dataset[1]["boxes"].shape, dataset[1]["boxes"].dtype) == ((0, 4), np.float32)
    assert (result["iscrowd"], result["image_id"]) == ([[False, True], [], [False]], [9, 3, 5])
    assert dataset["labels"].classes == ["person", "cat", "eel", "dog"]
    assert [category["id"] for category in dataset["labels"].attrs["categories"]] == [1, 17, 44, 90]
    assert (dataset.attrs["info"], dataset["image"].encoded[0]) == ({"year": 2017}, plain(10))


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/train.json", "images/train"),
        ("_annotations.coco.json", ""),
        ("labels.json", "data"),
        ("result.json", "images"),
    ],
)
def test_the_images_are_found_where_tools_put_them(coco, tmp_path, convert, file, folder):
    for source in (coco(file, folder), tmp_path / "coco"):
        result = convert(source, exact=True)
        assert (shades(result), result["boxes"], result.warnings) == ([10, 20, 30], BOXES, [])


def test_images_elsewhere_are_named_by_an_option_or_a_list(coco, saved, tmp_path, convert):
    file, folder = coco(folder="far/away"), tmp_path / "coco/far/away"
    with pytest.raises(FormatError, match=r"Cannot find.*'a\.jpg'.*images"):
        convert(file, format="coco")
    assert shades(convert(file, format="coco", images=folder)) == [10, 20, 30]
    assert shades(convert([file, folder], format="coco")) == shades(convert(tmp_path / "coco", format="coco"))
    coco(folder="far/too")
    with pytest.raises(FormatError, match=r"any of .*far/away.*far/too"):
        convert(tmp_path / "coco", format="coco")


def test_by_default_the_file_is_json_and_the_folder_is_images(coco, saved, tmp_path, convert):
    for source, name in ((coco(), "annotations"), (tmp_path / "coco", "label")):
        result = convert(source)
        assert name in result.names
        assert result.warned("format='coco'", "exact=True")
    row = json.dumps({"images": [{"file_name": "a.jpg"}], "annotations": []})
    assert len(convert(saved("chat.json", f"{row}\n{row}\n"), exact=True).dataset) == 2


def test_splits_in_folders_of_their_own_are_joined_and_classes_are_matched_by_name(coco, tmp_path, convert):
    coco("test/_annotations.coco.json", "test")
    categories = [{"id": 1, "name": "dog"}, {"id": 17, "name": "ant"}, {"id": 90, "name": "cat"}]
    coco("train/_annotations.coco.json", "train", categories=categories)
    result = convert(tmp_path / "coco", format="coco")
    names = [[result.dataset["labels"].classes[n] for n in row] for row in result["labels"]]
    assert names == [["dog", "person"], [], ["cat"], ["cat", "dog"], [], ["ant"]]
    assert result["path"][::3] == ["test/a.jpg", "train/a.jpg"]
    assert result.warned("'test', 'train'")
    coco("train/keypoints.json", "train")
    with pytest.raises(FormatError, match="both annotate"):
        convert(tmp_path / "coco", format="coco")


def test_given_classes_renumber_the_labels(coco, convert):
    labels = Field((None,), "uint8", classes=["dog", "cat", "person", "ant"])
    result = convert(coco(), format="coco", fields={"labels": labels})
    assert result["labels"] == [[0, 2], [], [1]]
    assert [one and one["id"] for one in result.dataset["labels"].attrs["categories"]] == [90, 17, 1, None]


def test_whatever_is_left_out_is_named(coco, saved, tmp_path, convert):
    box = {"image_id": 9, "category_id": 1, "bbox": [0, 0, 4, 4]}
    others = [box | {"segmentation": [[0, 0, 4, 4, 0, 4]], "area": 8}, box | {"id": 71, "image_id": 8}, {"id": 72}]
    images = [image | {"license": 4} for image in annotations()["images"]]
    coco(annotations=others, images=images, videos=[])
    saved("coco/val2017/unlisted.jpg", plain(0))
    captions = coco("annotations/captions_val2017.json", annotations=[{"image_id": 9, "caption": "A dog"}])
    result = convert(tmp_path / "coco", format="coco")
    assert result["boxes"] == [[[0, 0, 4, 4]], [], []]
    for words in (("'area', 'segmentation'", "'license'", "'videos'"), ("image_id", "71"), ("bbox", "72")):
        assert result.warned(*words)
    assert result.warned("unlisted.jpg", "captions_val2017.json")
    with pytest.raises(FormatError, match=r"captions_val2017\.json has a 'bbox'"):
        convert(captions, format="coco")


def test_a_file_with_no_annotations_text_ids_or_a_byte_order_mark_converts(coco, saved, convert):
    coco()
    content = {"images": [{"id": "é", "file_name": "a.jpg"}], "categories": []}
    text = json.dumps(content, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    for name, data in (("a.json", text.encode("utf-8-sig")), ("a.json.gz", gzip.compress(text.encode()))):
        result = convert(saved(f"coco/val2017/{name}", data), exact=True)
        assert (result["image_id"], result["boxes"]) == (["é"], [[]])
    file = saved("coco/val2017/b.json", text.encode("cp1252"))
    with pytest.raises(FormatError, match="encoding"):
        convert(file, format="coco")
    assert convert(file, format="coco", encoding="cp1252")["image_id"] == ["é"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bbox": [1, 2, -3, 4]}, r"annotation 7 has the 'bbox' \[1, 2, -3, 4\]"),
        ({"bbox": [1, 2, 3]}, "annotation 7 has the 'bbox'"),
        ({"bbox": [1, 2, 3, 1e39]}, "annotation 7 has the 'bbox'"),
        ({"bbox": [1, 2, 3, float("nan")]}, "malformed"),
        ({"category_id": 2}, "'category_id' 2 of annotation 7"),
        ({"iscrowd": "yes"}, "'iscrowd' of annotation 7"),
    ],
)
def test_a_bad_annotation_is_named(coco, convert, change, words):
    file = coco(annotations=[{"id": 7, "image_id": 9, "category_id": 1, "bbox": [1, 2, 3, 4]} | change])
    with pytest.raises(FormatError, match=rf"instances_val2017\.json.*{words}"):
        convert(file, format="coco")


def test_numbers_may_be_written_as_floats_or_as_text(coco, convert):
    images = [{"id": 9.0, "file_name": "a.jpg", "width": "12", "height": 8.0}]
    boxes = [{"image_id": "9", "category_id": 17.0, "bbox": ["1", "2.5", 3, 4], "iscrowd": "0"}]
    result = convert(coco(images=images, annotations=boxes), format="coco")
    assert (result["image_id"], result["boxes"], result["labels"]) == ([9], [[[1, 2.5, 4, 6.5]]], [[1]])
    assert (result["iscrowd"], result.warnings) == ([[False]], [])


def test_a_bad_file_is_named(coco, saved, convert):
    twice = [{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}]
    for changes, words in (({"images": twice}, "same 'id'"), ({"images": [{"id": 1}]}, "'file_name'")):
        with pytest.raises(FormatError, match=words):
            convert(coco(**changes), format="coco")
    for text in (json.dumps(annotations())[:-20], "[]", '{"a": 1}', '{"images": [1]}'):
        with pytest.raises(FormatError, match=r"bad\.json as COCO"):
            convert(saved("bad.json", text), format="coco")
    with pytest.raises(FormatError, match="max_row_bytes"):
        convert(coco(), format="coco", max_row_bytes=100)


@pytest.mark.parametrize(
    "name", ["../secret.jpg", "more/../../secret.jpg", "..\\secret.jpg", "ABSOLUTE", "file://ABSOLUTE"]
)
def test_a_file_name_that_leaves_the_folder_is_never_opened(coco, saved, convert, name):
    name = name.replace("ABSOLUTE", str(saved("coco/secret.jpg", plain(99))))
    file = coco(images=[{"id": 3, "file_name": name}, {"id": 9, "file_name": "more/../a.jpg"}])
    with pytest.raises(FormatError, match=r"secret\.jpg.*leaves the folder"):
        convert(file, format="coco")
    result = convert(file, format="coco", skip_damaged=True)
    assert (shades(result), result["boxes"], result.dataset.attrs["skipped"]) == ([10], BOXES[:1], [name])


@pytest.mark.parametrize(
    ("data", "words"),
    [(None, "no such file"), (plain(0)[:-20], "not an image"), (plain(0, width=24), "24 wide.*say 12")],
)
def test_an_image_that_is_missing_damaged_or_of_another_size_is_named_or_skipped(coco, saved, convert, data, words):
    file, image = coco(), saved("coco/val2017/a.jpg", data or b"")
    if data is None:
        image.unlink()
    with pytest.raises(FormatError, match=rf"a\.jpg.*{words}.*skip_damaged"):
        convert(file, format="coco")
    result = convert(file, format="coco", skip_damaged=True)
    assert (shades(result), result["boxes"], result.dataset.attrs["skipped"]) == ([20, 30], BOXES[1:], ["a.jpg"])


def bright_box(pixels):
    rows, columns = np.nonzero(np.asarray(pixels)[..., 0] > 128)
    return [int(n) for n in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_fit_an_image_that_exif_turns_whichever_way_up_they_were_drawn(saved, convert, orientation, format):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[8:16, 8:32] = 255
    data = turned(stored, orientation, format)
    saved(f"a.{format}", data)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    for frame, pixels in (("stored", stored), ("upright", upright)):
        x0, y0, x1, y1 = bright_box(pixels)
        images = [{"id": 1, "file_name": f"a.{format}", "height": pixels.shape[0], "width": pixels.shape[1]}]
        boxes = [{"image_id": 1, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}]
        file = saved("a.json", json.dumps(annotations(images=images, annotations=boxes)))
        is_unclear = orientation in (2, 3, 4)
        result = convert(file, format="coco", max_side=32, boxes_on=frame if is_unclear else None)
        assert (result["boxes"], result.warnings) == ([[bright_box(result.dataset["image", 0])]], [])
    if is_unclear:
        result = convert(file, format="coco")
        assert result["boxes"] == [[bright_box(upright)]]
        assert result.warned(f"'a.{format}'", "boxes_on")


def test_a_converted_dataset_still_scales_its_boxes(coco, tmp_path, convert):
    cs.convert(coco(), tmp_path / "full", format="coco")
    result = convert(tmp_path / "full", max_side=6)
    assert result["boxes"] == [(np.array(row) / 2).tolist() for row in BOXES]
    assert (result.dataset["image", 0].shape, result.warnings) == ((4, 6, 3), [])


def test_annotations_and_images_are_read_from_a_bucket(coco, tmp_path, s3_url, s3_options, convert):
    coco()
    for path in filter(lambda path: path.is_file(), (tmp_path / "coco").rglob("*")):
        storage_at(s3_url).put(str(path.relative_to(tmp_path)), path.read_bytes())
    for source in ("coco", "coco/annotations/instances_val2017.json"):
        result = convert(f"{s3_url}/{source}", format="coco", source_storage_options=s3_options)
        assert (shades(result), result["boxes"], result.warnings) == ([10, 20, 30], BOXES, [])


def test_parts_can_be_sent_to_other_processes(coco):
    (part,) = pickle.loads(pickle.dumps(importer.open_source(find_files(coco()), Request()).parts))
    assert next(part.read())["boxes"].tolist() == BOXES
