"""One COCO annotation file: its images, its categories and its boxes."""

import codecs
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from chunkstore.arrays.types import Ints, Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import distinct_names, listed
from chunkstore.importers.compressed import decompressed
from chunkstore.importers.files import File
from chunkstore.importers.limits import Limits
from chunkstore.importers.textual.json_nesting import Nesting

_HEAD = 1 << 20
_SIGNS = (rb'"images"\s*:\s*\[\s*\{', rb'"file_name"'), (rb'"annotations"\s*:\s*\[\s*\{', rb'"image_id"')
_IMAGE_KEYS = {"id", "file_name", "width", "height"}
_ANNOTATION_KEYS = {"id", "image_id", "category_id", "bbox", "iscrowd"}
_LISTS = ("images", "annotations", "categories")
_ATTRS = ("info", "licenses")
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_PARSING_ERRORS = (ValueError, RecursionError, msgspec.MsgspecError)


class CocoImage(NamedTuple):
    id: int | str
    file_name: str
    #: The height and width that the file gives for it, if it does.
    size: tuple[int, int] | None


def looks_like_coco(file: File) -> bool:
    """From its first megabyte: whether it is one JSON object that lists images and their annotations."""
    with suppress(OSError, ImportError, *_PARSING_ERRORS), decompressed(file, "JSON") as stream:
        head = stream.read(_HEAD).removeprefix(codecs.BOM_UTF8).lstrip()
        if not head.startswith(b"{") or not any(all(re.search(sign, head) for sign in pair) for pair in _SIGNS):
            return False
        if not Nesting().add(head).has_ended:
            return True
        keys = msgspec.json.decode(head, type=dict[str, msgspec.Raw]).keys()
        return "images" in keys and bool(keys & {"annotations", "categories"})
    return False


@dataclass
class CocoFile:
    file: File
    images: list[CocoImage] = field(default_factory=list)
    #: By name, in the order of their ids, as the file gives them.
    categories: dict[str, dict[str, Any]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: For each box: the place of its image, its corners, the place of its category, and whether it is a crowd.
    owners: Ints = field(init=False)
    corners: Values = field(init=False)
    labels: Ints = field(init=False)
    crowds: Values = field(init=False)
    #: Whether it has annotations, and none of them is a box.
    lacks_boxes: bool = False

    @classmethod
    def read(cls, file: File, encoding: str, limits: Limits) -> "CocoFile":
        self, data = cls(file), _text_of(file, encoding, limits)
        try:
            # Each entry is parsed alone, since the polygons of a whole file would take many times its size.
            top = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            if "images" not in top:
                raise ValueError(f"it has no 'images', but {listed(top, 5)}")
            images, annotations, categories = (_entries(top.get(name)) for name in _LISTS)
            left_out = {"the file's": top.keys() - {*_LISTS, *_ATTRS}, "the images'": self._add_images(images)}
            left_out["the annotations'"] = self._add_boxes(annotations, self._add_categories(categories))
            self.attrs = {name: msgspec.json.decode(top[name]) for name in _ATTRS if name in top}
        except _PARSING_ERRORS as error:
            raise FormatError(f"Cannot read {file.url} as COCO annotations: {error}. Mend the file.") from None
        if named := [f"{whose} {listed(sorted(keys), 10)}" for whose, keys in left_out.items() if keys]:
            self.notes.append(
                f"Only boxes and their classes are read from {file.url}. Left out are {'; '.join(named)}."
            )
        return self

    def _add_images(self, entries: Iterator[dict[str, Any]]) -> set[str]:
        """Return the keys that are left out."""
        others = set()
        for entry in entries:
            name, height, width = entry.get("file_name"), _number(entry.get("height")), _number(entry.get("width"))
            if not _is_id(entry.get("id")) or not isinstance(name, str):
                raise ValueError(f"the image {entry!r:.120} needs an 'id' and a 'file_name'")
            size = (round(height), round(width)) if height > 0 and width > 0 else None
            self.images.append(CocoImage(entry["id"], name, size))
            others |= _filled(entry) - _IMAGE_KEYS
        _check_distinct("images", [image.id for image in self.images])
        return others

    def _add_categories(self, entries: Iterator[dict[str, Any]]) -> dict[str, int]:
        """Return the place of each id."""
        found = list(entries)
        if bad := [one for one in found if not _is_id(one.get("id")) or not _is_id(one.get("name"))]:
            raise ValueError(f"the category {bad[0]!r:.120} needs an 'id' and a 'name'")
        _check_distinct("categories", [one["id"] for one in found])
        found.sort(
            key=lambda one: (len(str(one["id"])), str(one["id"])) if isinstance(one["id"], str) else (0, one["id"])
        )
        names = distinct_names([str(one["name"]) or str(one["id"]) for one in found], self.notes)
        self.categories = dict(zip(names, found, strict=True))
        return {str(one["id"]): place for place, one in enumerate(found)}

    def _add_boxes(self, entries: Iterator[dict[str, Any]], labels: dict[str, int]) -> set[str]:
        """Return the keys that are left out."""
        places = {str(image.id): place for place, image in enumerate(self.images)}
        rows, others, boxless, orphans = [], set(), [], []
        for number, entry in enumerate(entries):
            name, box, crowd = entry.get("id", number), entry.get("bbox"), entry.get("iscrowd") or 0
            others |= _filled(entry) - _ANNOTATION_KEYS - {"area"}
            if not box:
                boxless.append(name)
            elif (owner := places.get(str(entry.get("image_id")))) is None:
                orphans.append(name)
            elif not (numbers := _box_of(box)):
                raise ValueError(f"the annotation {name!r} has the 'bbox' {box!r:.80}, not [x, y, width, height]")
            elif (label := labels.get(str(entry.get("category_id")))) is None:
                raise ValueError(f"the 'category_id' {entry.get('category_id')!r} of annotation {name!r} is not listed")
            elif crowd not in (0, 1, "0", "1"):
                raise ValueError(f"the 'iscrowd' of annotation {name!r} is {crowd!r:.80}, not 0 or 1")
            else:
                rows.append((owner, label, int(crowd), *numbers))
                if (area := _number(entry.get("area"))) and abs(area - numbers[2] * numbers[3]) > 1:
                    others.add("area")  # that of the outline, which the box does not give
        table = np.array(rows, float).reshape(-1, 7)
        self.owners, self.labels = table[:, 0].astype(np.int64), table[:, 1].astype(np.int64)
        self.crowds, self.corners = table[:, 2] > 0, np.hstack([table[:, 3:5], table[:, 3:5] + table[:, 5:]])
        self.lacks_boxes = bool(boxless) and not rows and not orphans
        for names, cause in ((boxless, "have no 'bbox'"), (orphans, "have an 'image_id' that is not listed")):
            if names:
                self.notes.append(f"Annotations in {self.file.url} that {cause} are left out: {listed(names, 5)}.")
        return others


def _text_of(file: File, encoding: str, limits: Limits) -> bytes:
    """As UTF-8, with no byte-order mark."""
    data = bytearray()
    with decompressed(file, "JSON") as stream:
        while piece := stream.read(_HEAD):
            data += piece
            limits.check_row(len(data), f"The start of {file.url}", "Split it")
    try:
        if codecs.lookup(encoding).name == "utf-8" and data.isascii():
            return bytes(data)
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except (LookupError, TypeError):
        raise ValueError(f"{encoding!r} is not an encoding. Try one such as 'utf-8' or 'cp1251'.") from None
    except UnicodeError as error:
        raise FormatError(
            f"Cannot read {file.url}: it is not {encoding} ({error}). Save it as UTF-8, or pass its encoding."
        ) from None


def _entries(raw: msgspec.Raw | None) -> Iterator[dict[str, Any]]:
    pieces = msgspec.json.decode(raw, type=list[msgspec.Raw] | None) if raw else None
    for entry in map(msgspec.json.Decoder(dict[str, Any]).decode, pieces or ()):
        for key in ("id", "image_id", "category_id"):  # pandas writes 7 as 7.0 where its column has a gap
            if type(value := entry.get(key)) is float and value.is_integer():
                entry[key] = int(value)
        yield entry


def _filled(entry: dict[str, Any]) -> set[str]:
    """The keys that hold something."""
    return {key for key, value in entry.items() if value}


def _is_id(value: Any) -> bool:
    return type(value) in (int, str)


def _number(value: Any) -> float:
    """NaN if it is none that float32 has room for. Converters from XML often leave numbers as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if abs(number) < _FLOAT32_MAX / 2 else math.nan


def _box_of(box: Any) -> list[float] | None:
    """x, y, width and height, if that is what it holds."""
    numbers = list(map(_number, box)) if isinstance(box, list) and len(box) == 4 else None
    return numbers if numbers and not math.isnan(sum(numbers)) and min(numbers[2:]) >= 0 else None


def _check_distinct(what: str, ids: list[Any]) -> None:
    if repeated := [one for one, count in Counter(map(str, ids)).items() if count > 1]:
        raise ValueError(f"several {what} have the same 'id': {listed(repeated, 5)}")
