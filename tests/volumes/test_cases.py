"""Pairing scans and masks by their names, in the layouts of public datasets."""

import pytest

import chunkstore as cs
from chunkstore.importers.science.volume_cases import cases_of

#: For each layout, the files of each case by their component.
LAYOUTS = {
    "decathlon": {
        "train/la_003": {"image": "imagesTr/la_003", "mask": "labelsTr/la_003"},
        "train/la_004": {"image": "imagesTr/la_004", "mask": "labelsTr/la_004"},
        "test/la_001": {"image": "imagesTs/la_001"},
    },
    "nnU-Net with one channel": {
        "train/a_01": {"image": "imagesTr/a_01_0000", "mask": "labelsTr/a_01"},
        "test/a_02": {"image": "imagesTs/a_02_0000"},
    },
    "nnU-Net with two": {
        f"train/a_{n}": {"mask": f"labelsTr/a_{n}"} | {f"image_000{c}": f"imagesTr/a_{n}_000{c}" for c in (0, 1)}
        for n in (1, 2)
    },
    "case numbers that look like channels": {
        f"train/amos_000{n}": {"image": f"imagesTr/amos_000{n}", "mask": f"labelsTr/amos_000{n}"} for n in (0, 1)
    },
    "a folder for each case": {
        case: {"t1": f"{case}/{case}_t1", "flair": f"{case}/{case}_flair", "mask": f"{case}/{case}_seg"}
        for case in ("BraTS_001", "BraTS_002")
    },
    "one such folder": {"B-1": {"t1c": "B-1-t1c", "t2w": "B-1-t2w", "mask": "B-1-seg"}},
    "the same names in each folder": {
        "case_0": {"image": "case_0/imaging", "mask": "case_0/segmentation"},
        "case_1": {"image": "case_1/imaging"},
    },
    "a mask for each organ": {
        case: {"image": f"{case}/ct"} | {f"mask_{one}": f"{case}/segmentations/{one}" for one in ("liver", "rib_10")}
        for case in ("s01", "s02")
    },
    "BIDS": {
        case: {"t1w": f"{case}/anat/{case}_T1w", "bold": f"{case}/func/{case}_bold"} for case in ("sub-01", "sub-02")
    },
    "unrelated names in each folder": {
        f"p{n}": {"image": f"p{n}/ct_{n}07", "mask": f"p{n}/seg_final_{n}"} for n in (1, 2)
    },
    "masks named by who drew them": {
        case: {"t1": f"{case}/t1", "t2": f"{case}/t2", "mask": f"{case}/seg_{by}"}
        for case, by in {"p1": "first", "p2": "second"}.items()
    },
    "words before": {str(n): {"image": f"volume-{n}", "mask": f"segmentation-{n}"} for n in (1, 10)},
    "words with no separator": {f"000{n}": {"image": f"img/img000{n}", "mask": f"label/label000{n}"} for n in (1, 2)},
    "words after": {"a_1": {"image": "a_1", "mask": "a_1_gt"}, "a_1_2": {"image": "a_1_2"}},
    "two kinds of mask": {"a": {"image": "a", "seg": "a_seg", "mask": "a_mask"}},
    "a word in every path": {"1": {"image": "seg_1", "mask": "seg_1_mask"}},
    "splits": {
        f"{split}/{name}": {"image": f"{split}/images/{name}", "mask": f"{split}/masks/{name}"}
        for split in ("train", "test")
        for name in ("left", "right")
    },
    "classes": {f"{group}/{n}": {"image": f"{group}/scan{n}"} for group in ("AD", "CN") for n in (1, 2)},
    "several series in a file": {f"a#{n}": {"image": f"a#{n}", "mask": f"a_mask#{n}"} for n in (0, 1)},
    "only masks": {name: {"image": f"labels/{name}"} for name in "ab"},
    "one pair": {"image": {"image": "image", "mask": "mask"}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_are_paired_as_people_lay_them_out(layout):
    paths = sorted(path for case in LAYOUTS[layout].values() for path in case.values())
    found = {case: {name: paths[one.place] for name, one in files.items()} for case, files in cases_of(paths).items()}
    assert found == LAYOUTS[layout]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["images/a", "labels/a", "labels/b"], "No scan was found for the masks 'labels/b'"),
        (["p01", "p02", "mask"], "No scan was found for the masks 'mask'"),
        (["a", "a", "a_mask"], "'a', 'a', 'a_mask' seem to be of one case"),
    ],
)
def test_files_that_cannot_be_paired_are_named(paths, message):
    with pytest.raises(cs.FormatError, match=f"{message}.*pair=False"):
        cases_of(paths)
