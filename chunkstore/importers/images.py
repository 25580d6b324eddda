"""A folder of images, perhaps filed in a folder for each class. Where they can be, they are stored untouched."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.columns.nulls import with_nulls
from chunkstore.errors import FormatError
from chunkstore.importers.base import (
    BATCH_BYTES,
    FLAG,
    TEXT,
    Batch,
    Contents,
    Part,
    Request,
    WrongGuessError,
    listed,
    null_note,
)
from chunkstore.importers.files import File
from chunkstore.importers.image_plan import ImagePlan, PageForm, forms_in
from chunkstore.kinds.field import Field
from chunkstore.kinds.image_headers import ImageHeader, header_of
from chunkstore.kinds.image_pages import pages_of
from chunkstore.kinds.image_rows import ImageFit, Loss
from chunkstore.kinds.images import check_encoded
from chunkstore.support.arguments import flag
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.support.warn import warn

_IMAGES_IN_A_PART = 4096
_SAMPLE = 16
_UNLABELLED = -1
_SPLIT = re.compile(
    r"(?i)([a-z]+[-_ ])?(train(ing|val)?|test(ing)?|val(id|idation)?|eval|dev)[-_ ]?(set|data|images)?\d*"
)
_ROLE = re.compile(r"(?i)(jpeg)?(images?|imgs?)|masks?|labels?|annotations?")


class _Image(NamedTuple):
    file: File
    path: str
    label: int


def open_source(files: Sequence[File], request: Request, *, skip_damaged: bool = False) -> Contents:
    paths = _paths(files)
    folders = _class_folders([file.key for file in files], paths)
    classes, attrs = sorted(set(folders) - {""}), {}
    notes = (_notes_on_depth(files) or _notes_on_names(classes)) if request.wants("label") else []
    labels = {name: label for label, name in enumerate(classes)}
    images = [
        _Image(f, path, labels.get(name, _UNLABELLED)) for f, path, name in zip(files, paths, folders, strict=True)
    ]
    if flag("skip_damaged", skip_damaged):
        damaged = {image for image, data in _contents(images) if _is_damaged(data, request)}
        if skipped := [image.path for image in images if image in damaged]:
            notes.append(f"These damaged images are left out, and listed in attrs['skipped']: {listed(skipped)}.")
            images, attrs["skipped"] = [image for image in images if image not in damaged], skipped
    codec = "png" if all(path.lower().endswith(".png") for path in paths) else "jpeg"
    reader = _ImageReader.after_survey(images, codec, request, notes)
    fields = reader.plan.fields
    if classes:
        has_gaps, given = "" in folders, request.fields.get("label")
        is_nullable = given.nullable if given else has_gaps and request.exact
        fields["label"] = Field((), "int64", classes=classes, nullable=is_nullable)
        if (has_gaps and not is_nullable) or "label_valid" in request.fields:
            fields["label_valid"] = FLAG
            notes += null_note(["label"] if has_gaps and not is_nullable else [])
        reader.masks_labels = is_nullable
    fields["path"] = TEXT
    runs = [images[at : at + _IMAGES_IN_A_PART] for at in range(0, len(images), _IMAGES_IN_A_PART)]
    parts = [Part(partial(reader.batches, run), None if reader.plan.has_pages else len(run)) for run in runs]
    return Contents(fields, parts, notes, attrs)


@dataclass
class _ImageReader:
    """Each loss is named once: in the notes if the survey met it, and otherwise by whichever process does."""

    request: Request
    codec: str
    forms: set[PageForm]
    plan: ImagePlan
    named: set[Loss] = field(default_factory=set)
    masks_labels: bool = False

    @classmethod
    def after_survey(cls, images: Sequence[_Image], codec: str, request: Request, notes: list[str]) -> "_ImageReader":
        """Look at some files, with one of each ending among them, or at all if a guess from those has failed."""
        by_ending = {image.path.rpartition(".")[2].lower(): image for image in images}
        sample = list(dict.fromkeys([*images[:: -(-len(images) // _SAMPLE) or 1], *list(by_ending.values())[:_SAMPLE]]))
        forms: set[PageForm] = set()
        for _, data, header in _headers(images if request.thorough else sample) if request.exact else ():
            forms |= forms_in(data, header)
        reader = cls(request, codec, forms, ImagePlan.of(forms, codec, request))
        for image, data, header in _headers(sample):
            with suppress(ValueError):
                notes += reader._new_losses(image, ImageFit(data, header, reader.plan.image, reader.plan.exact))
        if reader.plan.has_palettes and request.wants("image"):
            notes.append(
                "The images have palettes, so they are stored as places in those, such as class numbers, beside the "
                'component \'palette\'. For their colours, give the Field((None, None, 3), "uint8", compress="png").'
            )
        return reader

    def _new_losses(self, image: _Image, fit: ImageFit) -> list[str]:
        given = self.request.fields.get("image")
        if not self.request.wants("image") or (given and given != self.plan.image):
            return []
        new = [loss for loss in self.plan.losses(fit) if loss not in self.named]
        self.named.update(new)
        return [loss.told_of(f"The image {image.path!r}, and perhaps others,", not self.plan.exact) for loss in new]

    def _rows(self, image: _Image, data: bytes) -> Iterator[dict[str, Any]]:
        plan = self.plan
        try:
            fit = ImageFit.of(data, plan.image, plan.exact)
            forms = self.forms | forms_in(data, fit.header) if plan.exact else self.forms
            if forms != self.forms and ImagePlan.of(forms, self.codec, self.request) != plan:
                raise WrongGuessError(image.file.url)
            if not plan.image.handler.is_media:
                sizes = [page.nbytes for page in fit.header.pages]
                size = sum(sizes) if fit.is_stack else max(sizes)
                self.request.limits.check_row(size, image.file.url, "Leave the file out")
            for row in plan.rows(fit):
                yield row | {"label": image.label, "path": image.path}
            for note in self._new_losses(image, fit):
                warn(note)
        except FormatError:
            raise
        except ValueError as error:
            way_out = " Pass skip_damaged=True to leave out such files." if _is_damaged(data, self.request) else ""
            raise FormatError(f"Cannot read {image.file.url}: {error}.{way_out}") from None

    def batches(self, images: Sequence[_Image]) -> Iterator[Batch]:
        rows, size = [], 0
        for row in (row for image, data in _contents(images) for row in self._rows(image, data)):
            rows.append(row)
            size += len(row["image"]) if isinstance(row["image"], bytes) else row["image"].nbytes
            if size >= BATCH_BYTES:
                yield self._batch_of(rows)
                rows, size = [], 0
        if rows:
            yield self._batch_of(rows)

    def _batch_of(self, rows: list[dict[str, Any]]) -> Batch:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        labels, pages = (np.array(columns[name], np.int64) for name in ("label", "page"))
        valid, labels = labels != _UNLABELLED, labels.clip(0)
        masked = with_nulls(labels, valid) if self.masks_labels else labels
        return {**columns, "label": masked, "label_valid": valid, "page": pages}


def _paths(files: Sequence[File]) -> list[str]:
    """From the folder that was named or, with several, from the one that holds them all."""
    roots = {id(file.storage): file.storage for file in files}
    urls = {identity: storage.url().rstrip("/") + "/" for identity, storage in roots.items()}
    shared = min(urls.values(), key=len)
    while not all(url.startswith(shared) for url in urls.values()):
        shared = shared[: shared.rfind("/", 0, -1) + 1]
    paths = (urls[id(file.storage)][len(shared) :] + file.key for file in files)
    return [path.encode(errors="surrogateescape").decode(errors="backslashreplace") for path in paths]


def _class_folders(keys: Sequence[str], paths: Sequence[str]) -> list[str]:
    """The first folder below the one named. Where there is none, the named ones may be the classes themselves."""
    if any("/" in key for key in keys):
        return [
            path.split("/")[-1 - key.count("/")] if "/" in key else "" for key, path in zip(keys, paths, strict=True)
        ]
    return [path.split("/")[-2] if "/" in path else "" for path in paths]


def _notes_on_depth(files: Sequence[File]) -> list[str]:
    pairs = {tuple(file.key.split("/", 2)[:2]) for file in files if file.key.count("/") > 1}
    outer, inner = (Counter(pair[level] for pair in pairs) for level in (0, 1))
    if len(inner) < 2 or (len(outer) > 1 and max(inner.values()) < 2):
        return []
    return [
        f"The classes are the outer folders, {listed(sorted(outer), 5)}. If those inside them are meant, such as "
        f"{listed(sorted(inner), 2)}, convert each outer folder by itself."
    ]


def _notes_on_names(classes: Sequence[str]) -> list[str]:
    """One such name among many may well be a class, as "train" is."""
    for pattern, meaning in ((_SPLIT, "the splits of a dataset"), (_ROLE, "the parts of each sample")):
        found = list(filter(pattern.fullmatch, classes))
        if len(found) > 1 or (found and len(classes) == 1):
            return [
                f"The folders {listed(found, 5)} are taken as classes, but look like {meaning}. If they are, convert "
                "each folder by itself."
            ]
    return []


def _contents(images: Sequence[_Image]) -> Iterator[tuple[_Image, bytes]]:
    """Remote files are fetched many at once: as many as their sizes so far allow."""
    at, count = 0, 1
    while at < len(images):
        group = images[at : at + count]
        reads: list[Callable[[], bytes]] = [image.file.read for image in group]
        contents = run_all(reads, REMOTE_THREADS if group[0].file.storage.remote else 1)
        at, count = at + count, max(1, min(4 * count, 128, 8 * BATCH_BYTES // max(1, *map(len, contents))))
        yield from zip(group, contents, strict=True)


def _headers(images: Sequence[_Image]) -> Iterator[tuple[_Image, bytes, ImageHeader]]:
    """Of those that have one. The others are named when they are converted."""
    for image, data in _contents(images):
        with suppress(ValueError):
            yield image, data, header_of(data)


def _is_damaged(data: bytes, request: Request) -> bool:
    """Whether the file cannot be read, in all its pages and its own type where those are wanted."""
    given = request.fields.get("image")
    try:
        header = header_of(data)
        if max(page.nbytes for page in header.pages) > request.limits.max_row_bytes:
            return False  # which is refused by name, when it is converted
        is_deep = not header.pages[0].is_plain and (request.exact or (given and given.dtype != np.uint8))
        if is_deep or (request.exact and len(header.pages) > 1):
            for _ in pages_of(data, header):
                pass
        else:
            check_encoded(data)
    except ValueError:
        return True
    return request.exact and header.lacks_pages
