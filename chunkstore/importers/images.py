"""A folder of images, perhaps filed in a folder for each class. Their bytes are stored untouched."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkstore.errors import FormatError
from chunkstore.importers.base import BATCH_BYTES, FLAG, TEXT, Batch, Part, Request, Source, listed, null_note
from chunkstore.importers.files import File
from chunkstore.kinds.field import Field
from chunkstore.kinds.images import check_encoded
from chunkstore.support.arguments import flag
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.tables.packed import CheckedImage

_IMAGES_IN_A_PART = 4096
_UNLABELLED = -1


class _Image(NamedTuple):
    file: File
    path: str
    label: int


def open_source(files: Sequence[File], request: Request, *, skip_damaged: bool = False) -> Source:
    paths = _paths(files)
    folders = _class_folders([file.key for file in files], paths)
    classes, notes, attrs = sorted(set(folders) - {""}), _notes_on_depth(files), {}
    labels = {name: label for label, name in enumerate(classes)}
    images = [
        _Image(f, path, labels.get(name, _UNLABELLED)) for f, path, name in zip(files, paths, folders, strict=True)
    ]
    if flag("skip_damaged", skip_damaged):
        damaged = {image for image, data in _contents(images) if _fault(data)}
        if skipped := [image.path for image in images if image in damaged]:
            notes.append(f"These damaged images are left out, and listed in attrs['skipped']: {listed(skipped)}.")
            images, attrs["skipped"] = [image for image in images if image not in damaged], skipped
    codec = "png" if all(path.lower().endswith(".png") for path in paths) else "jpeg"
    fields = {"image": Field((None, None, 3), "uint8", compress=codec)}
    if classes:
        fields["label"] = Field((), "int64", classes=classes)
        if "" in folders or "label_valid" in request.fields:
            fields["label_valid"] = FLAG
            notes += null_note(["label"] if "" in folders else [])
    fields["path"] = TEXT
    runs = [images[at : at + _IMAGES_IN_A_PART] for at in range(0, len(images), _IMAGES_IN_A_PART)]
    return Source(fields, [Part(partial(_batches, run), len(run)) for run in runs], notes, attrs)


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


def _contents(images: Sequence[_Image]) -> Iterator[tuple[_Image, bytes]]:
    """Remote files are fetched many at once: as many as their sizes so far allow."""
    at, count = 0, 1
    while at < len(images):
        group = images[at : at + count]
        reads: list[Callable[[], bytes]] = [image.file.read for image in group]
        contents = run_all(reads, REMOTE_THREADS if group[0].file.storage.remote else 1)
        at, count = at + count, max(1, min(4 * count, 128, 8 * BATCH_BYTES // max(1, *map(len, contents))))
        yield from zip(group, contents, strict=True)


def _fault(data: bytes) -> ValueError | None:
    try:
        check_encoded(data)
    except ValueError as error:
        return error
    return None


def _batches(images: Sequence[_Image]) -> Iterator[Batch]:
    start, contents, size = 0, [], 0
    for stop, (image, data) in enumerate(_contents(images), 1):
        if fault := _fault(data):
            raise FormatError(f"Cannot read {image.file.url}: {fault}. Pass skip_damaged=True to leave out such files.")
        contents.append(CheckedImage(data))
        size += len(data)
        if size >= BATCH_BYTES or stop == len(images):
            labels = np.array([image.label for image in images[start:stop]], np.int64)
            yield {
                "image": contents,
                "label": labels.clip(0),
                "label_valid": labels != _UNLABELLED,
                "path": [image.path for image in images[start:stop]],
            }
            start, contents, size = stop, [], 0
