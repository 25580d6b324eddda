"""COCO annotations and their images: a row for each image, with its boxes and their classes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.columns.batches import Row
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import TEXT, Batch, Contents, Part, Request, listed
from chunkstore.importers.files import File
from chunkstore.importers.media.coco_annotations import CocoFile, CocoImage, looks_like_coco
from chunkstore.importers.media.coco_images import Turn, image_root, key_of
from chunkstore.importers.media.file_readers import SKIP_DAMAGED, Entry, Loaded, in_batches, load, skipped_note
from chunkstore.importers.media.folder_labels import paths_of
from chunkstore.importers.media.image_plan import ImageTarget
from chunkstore.importers.media.images import ImageReader, codec_for
from chunkstore.importers.media.shrinking import BOXES_OF
from chunkstore.importers.registry import ending_of
from chunkstore.importers.tabular.table_files import source_doubts
from chunkstore.kinds.field import Field
from chunkstore.storage.urls import Url
from chunkstore.support.arguments import flag
from chunkstore.support.warn import warn

_MOST_LOOKED_AT = 16
_LIKELY = re.compile(r"(?i)coco|annotation|instances")
_FRAMES = (None, "upright", "stored")


class _Annotated(NamedTuple):
    """An image, and what is drawn on it."""

    entry: Entry
    image: CocoImage
    corners: Values
    labels: Values
    crowds: Values


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    return files if any(map(looks_like_coco, _candidates(files)[:_MOST_LOOKED_AT])) else None


def _candidates(files: Sequence[File]) -> list[File]:
    """The JSON files, with the likeliest first."""
    return sorted((file for file in files if ending_of(file) == "json"), key=lambda file: not _LIKELY.search(file.key))


def open_source(
    found: Sequence[File],
    request: Request,
    *,
    images: Url | None = None,
    boxes_on: str | None = None,
    encoding: str = "utf-8",
    skip_damaged: bool = False,
) -> Contents:
    if boxes_on not in _FRAMES:
        raise ValueError(f"boxes_on must be 'upright' or 'stored', not {boxes_on!r}.")
    skip_damaged = flag("skip_damaged", skip_damaged)
    cocos = _annotation_files(found, encoding, request)
    categories = {name: category for coco in reversed(cocos) for name, category in coco.categories.items()}
    classes = list(dict.fromkeys(name for coco in cocos for name in coco.categories))
    rows, skipped = _annotated_images(cocos, classes, found, images, request, skip_damaged)
    notes = [note for coco in cocos for note in coco.notes] + _doubts(cocos, rows, found)

    codec = codec_for(row.entry.path for row in rows)
    has_numbers = all(isinstance(row.image.id, int) and abs(row.image.id) < 2**63 for row in rows)
    reader = _CocoReader(ImageReader(ImageTarget(codec), request), boxes_on, has_numbers)
    if skip_damaged:
        pairs = zip(rows, load([row.entry for row in rows], _read_or_nothing), strict=True)
        is_damaged = [reader.is_damaged(row, file.data) for row, file in pairs]
        skipped += [row.entry.path for row, damaged in zip(rows, is_damaged, strict=True) if damaged]
        rows = [row for row, damaged in zip(rows, is_damaged, strict=True) if not damaged]
    notes += skipped_note("or missing images", skipped) + reader.images.survey([row.entry for row in rows], _read)

    fields = reader.images.fields | {
        "boxes": Field((None, 4), "float32"),
        "labels": Field((None,), "int64", classes=classes),
        "iscrowd": Field((None,), bool),
        "image_id": Field((), "int64") if has_numbers else TEXT,
        "path": TEXT,
    }
    step = reader.images.files_in_a_part
    runs = [rows[at : at + step] for at in range(0, len(rows), step)]
    return Contents(
        fields,
        [Part(partial(reader.batches, run), len(run)) for run in runs],
        notes,
        cocos[0].attrs | ({"skipped": skipped} if skipped else {}),
        {"boxes": {BOXES_OF: "image"}} | _category_attrs(classes, categories, request),
        images=reader.images.image_names,
    )


def _annotation_files(found: Sequence[File], encoding: str, request: Request) -> list[CocoFile]:
    """Those that were named, or else those in the folder that have boxes."""
    candidates = [file for file in found if ending_of(file) == "json"] or [file for file in found if file.is_named][:1]
    files = (
        [file for file in candidates if file.is_named] or list(filter(looks_like_coco, candidates)) or candidates[:1]
    )
    if not files:
        raise FormatError(f"No .json file of COCO annotations is at {found[0].storage.url()}. Name that file.")
    cocos = [CocoFile.read(file, encoding, request.limits) for file in files]
    kept = [coco for coco in cocos if not coco.lacks_boxes]
    if not kept or any(coco.lacks_boxes and coco.file.is_named for coco in cocos):
        raise FormatError(
            f"No annotation in {next(coco.file.url for coco in cocos if coco.lacks_boxes)} has a 'bbox', and only "
            "boxes are read. Name a file of instances, or pass format='json' to store this one as it is."
        )
    return kept


def _annotated_images(
    cocos: Sequence[CocoFile],
    classes: list[str],
    found: Sequence[File],
    folder: Url | None,
    request: Request,
    skip_damaged: bool,
) -> tuple[list[_Annotated], list[str]]:
    """The images in the files' order, and the names of those that are skipped since they lie outside their folder."""
    rows, skipped, places = [], [], {name: place for place, name in enumerate(classes)}
    sources: dict[str, CocoFile] = {}
    for coco in cocos:
        root = image_root(coco, found, folder, request.storage_options)
        labels = np.array([places[name] for name in coco.categories], np.int64)[coco.labels]
        order = np.argsort(coco.owners, kind="stable")
        edges = np.searchsorted(coco.owners[order], np.arange(len(coco.images) + 1))
        for place, image in enumerate(coco.images):
            if (key := key_of(image.file_name)) is None:
                if not skip_damaged:
                    raise FormatError(
                        f"The file_name {image.file_name!r} in {coco.file.url} leaves the folder of the images, so it "
                        f"is not opened. Write it as a path inside that folder. Or: {SKIP_DAMAGED}"
                    )
                skipped.append(image.file_name)
                continue
            file, own = root.file(key), order[edges[place] : edges[place + 1]]
            if (other := sources.setdefault(file.url, coco)) is not coco:
                raise FormatError(f"{other.file.url} and {coco.file.url} both annotate {file.url}. Name one of them.")
            rows.append(_Annotated(Entry(file, key), image, coco.corners[own], labels[own], coco.crowds[own]))
    if len(cocos) > 1 and rows:  # whose folders may hold the same names
        paths = paths_of([row.entry.file for row in rows])
        rows = [row._replace(entry=Entry(row.entry.file, path)) for row, path in zip(rows, paths, strict=True)]
    return rows, skipped


def _doubts(cocos: Sequence[CocoFile], rows: Sequence[_Annotated], found: Sequence[File]) -> list[str]:
    notes = list(source_doubts([coco.file for coco in cocos if not coco.file.is_named]))
    counts = Counter(row.entry.path for row in rows)
    if repeated := [path for path, count in counts.items() if count > 1]:
        notes.append(f"Some images are listed more than once, and have a row for each time: {listed(repeated, 10)}.")
    used = {coco.file.url for coco in cocos} | {row.entry.file.url for row in rows}
    if others := [file.key for file in found if file.url not in used]:
        notes.append(f"Files that the annotations of boxes do not list are left out: {listed(others, 10)}.")
    return notes


def _category_attrs(classes: list[str], categories: dict[str, Any], request: Request) -> dict[str, dict[str, Any]]:
    """Each class's entry in the file, with the id that an evaluation needs. A given Field may order them otherwise."""
    given = request.fields.get("labels")
    return {"labels": {"categories": [categories.get(name) for name in (given and given.classes) or classes]}}


def _read(file: File) -> bytes:
    try:
        return file.read()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise FormatError(f"The annotations name {file.url}, but there is no such file. {SKIP_DAMAGED}") from None


def _read_or_nothing(file: File) -> bytes:
    try:
        return _read(file)
    except FormatError:
        return b""


@dataclass
class _CocoReader:
    images: ImageReader
    boxes_on: str | None
    has_numbers: bool
    _has_warned: bool = field(default=False, init=False)

    def is_damaged(self, row: _Annotated, data: bytes) -> bool:
        return self.images.is_damaged(data) or not _has_size(row, Turn.of(data, self.images.request.exact))

    def batches(self, rows: Sequence[_Annotated]) -> Iterator[Batch]:
        files = load([row.entry for row in rows], _read)
        for run in in_batches(map(self._row, rows, files)):
            yield self.images.columns(run) | {
                **{name: Ragged.from_rows(row[name] for row in run) for name in ("boxes", "labels", "iscrowd")},
                "image_id": np.array([row["image_id"] for row in run], np.int64 if self.has_numbers else object),
                "path": [row["path"] for row in run],
            }

    def _row(self, row: _Annotated, file: Loaded) -> Row:
        (image,) = self.images.rows(file)
        return image | {
            "boxes": self._upright_boxes(row, file).astype(np.float32),
            "labels": row.labels,
            "iscrowd": row.crowds,
            "image_id": row.image.id if self.has_numbers else str(row.image.id),
            "path": file.path,
        }

    def _upright_boxes(self, row: _Annotated, file: Loaded) -> Values:
        """Some tools draw on an image as EXIF turns it, and others on its stored pixels. Its size may tell which."""
        turn, size = Turn.of(file.data, self.images.request.exact), row.image.size
        if size and not _has_size(row, turn):
            raise FormatError(
                f"{file.url} is {turn.upright[1]} wide and {turn.upright[0]} high, but its annotations say {size[1]} "
                f"and {size[0]}, so its boxes may not fit it. Use the image that was annotated. Or: {SKIP_DAMAGED}"
            )
        if turn.orientation == 1 or not len(row.corners):
            return row.corners
        is_told = size is not None and turn.upright != turn.stored
        if not (self.boxes_on or is_told or self._has_warned):
            self._has_warned = True
            warn(
                f"The image {file.path!r}, and perhaps others, is turned by its EXIF orientation, and its size does "
                "not tell which way up its boxes were drawn. They are taken to be on the upright image. To choose, "
                "pass boxes_on='upright' or boxes_on='stored'."
            )
        is_stored = self.boxes_on == "stored" if self.boxes_on else is_told and size == turn.stored
        return turn.applied_to(row.corners) if is_stored else row.corners


def _has_size(row: _Annotated, turn: Turn) -> bool:
    return row.image.size in (None, turn.stored, turn.upright)
