"""The images that COCO annotations name: where they are, and which way up their boxes were drawn."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import listed
from chunkstore.importers.files import File, folder_above, storage_for
from chunkstore.importers.media.coco_annotations import CocoFile
from chunkstore.kinds.media import images
from chunkstore.kinds.media.image_headers import header_of
from chunkstore.storage.base import Storage, join
from chunkstore.storage.urls import StorageOptions, Url

_PROBES = 8
_LEAVES = re.compile(r"/|\.\.?(/|$)|[A-Za-z]:|\w+:/|.*\0", re.DOTALL)
_MAY_BE_TURNED = re.compile(rb"eXIf|com\.adobe\.xmp|profile type exif")


class ImageRoot(NamedTuple):
    """The folder that a file's `file_name`s start from."""

    storage: Storage
    folder: str = ""

    def file(self, key: str) -> File:
        return File(self.storage, join(self.folder, key))


def key_of(file_name: str) -> str | None:
    """The name as a path below its folder, or None if it leads elsewhere: up, to another drive, or to a URL."""
    key = posixpath.normpath(file_name.replace("\\", "/"))
    return None if _LEAVES.match(key) else key


def image_root(coco: CocoFile, found: Sequence[File], given: Url | None, options: StorageOptions) -> ImageRoot:
    """The folder that was given, or else the one among the usual places that holds most of some of the images."""
    keys = [key for image in coco.images if (key := key_of(image.file_name))]
    probes = keys[:: -(-len(keys) // _PROBES) or 1]
    if given is not None or not probes:
        return ImageRoot(coco.file.storage if given is None else storage_for(given, options))
    # A folder that was named beside the annotations comes before any guess.
    holders = _holders(found, probes)
    named = [root for root in holders if root.storage is not coco.file.storage]
    for roots, is_ordered in ((named, False), (list(_usual_places(coco.file, options)), True), (holders, False)):
        counts = []
        for root in roots:
            counts.append(sum(_holds(root, key) for key in probes))
            if is_ordered and counts[-1] == len(probes):
                break
        best = [root for root, count in zip(roots, counts, strict=False) if count == max(counts) > 0]
        if len(best) > 1 and not is_ordered:
            raise FormatError(
                f"The images of {coco.file.url} may be those in any of {listed(root.file('').url for root in best)}. "
                "Pass the right folder as images."
            )
        if best:
            return best[0]
    raise FormatError(
        f"Cannot find the images of {coco.file.url}, such as {listed(probes, 2)}. Pass their folder as images."
    )


def _holds(root: ImageRoot, key: str) -> bool:
    with suppress(PermissionError, NotADirectoryError):  # a guess may lead where the user may not look
        return root.storage.exists(root.file(key).key)
    return False


def _holders(found: Sequence[File], keys: Sequence[str]) -> list[ImageRoot]:
    """The folders in which one of the files that were found has one of those paths."""
    endings = tuple(f"/{key}" for key in keys)
    matches = (file for file in found if f"/{file.key}".endswith(endings))
    roots = (
        ImageRoot(file.storage, file.key.removesuffix(key).rstrip("/"))
        for file in matches
        for key in keys
        if f"/{file.key}".endswith(f"/{key}")
    )
    return list({root.file("").url: root for root in roots}.values())


def _usual_places(file: File, options: StorageOptions) -> Iterator[ImageRoot]:
    """For annotations/instances_val2017.json, that includes val2017 beside annotations."""
    stem, folder = file.name.partition(".")[0], posixpath.dirname(file.key)
    splits = dict.fromkeys(name for name in (stem, stem.rpartition("_")[2]) if name)
    places = [*splits, *(f"images/{name}" for name in splits), "", "images", "data"]
    yield from (ImageRoot(file.storage, join(folder, place)) for place in places)
    if folder:
        yield from (ImageRoot(file.storage, join(posixpath.dirname(folder), place)) for place in places)
    elif file.is_named and (above := folder_above(file.storage, options)):
        yield from (ImageRoot(above, place) for place in places)


class Turn(NamedTuple):
    """How an image is set upright when it is read: its EXIF orientation, and its height and width as stored."""

    orientation: int
    stored: tuple[int, int]

    @classmethod
    def of(cls, data: bytes, exact: bool) -> "Turn":
        header, orientation = header_of(data), None
        if header.jpeg:
            orientation = (exact and header.ignored_turn) or header.jpeg.orientation
        elif not data.startswith(b"\x89PNG") or _MAY_BE_TURNED.search(data):  # Pillow decodes a PNG to find out
            with suppress(ValueError), images.as_damage():  # a TIFF of a type that Pillow lacks
                orientation = images.orientation_of(images.opened(data))
        page = header.pages[0]
        return cls(orientation if orientation in range(2, 9) and orientation else 1, (page.height, page.width))

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored

    def applied_to(self, corners: Values) -> Values:
        """Boxes on the stored pixels, as boxes on the upright ones."""
        x0, y0, x1, y1 = corners[:, [1, 0, 3, 2]].T if self.orientation > 4 else corners.T
        height, width = self.upright
        if self.orientation in (2, 3, 6, 7):
            x0, x1 = width - x1, width - x0
        if self.orientation in (3, 4, 7, 8):
            y0, y1 = height - y1, height - y0
        return np.stack([x0, y0, x1, y1], axis=1)
