"""What the folders of some files say about them: their paths, their classes and their splits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from chunkstore.columns.nulls import with_nulls
from chunkstore.importers.base import FLAG, Batch, Request, listed, null_note
from chunkstore.importers.files import File
from chunkstore.importers.media.file_readers import as_text
from chunkstore.kinds.field import Field

_UNLABELLED = -1
_SPLIT = re.compile(
    r"(?i)([a-z]+[-_ ])?(train(ing|val)?|test(ing)?|val(id|idation)?|eval|dev)[-_ ]?(set|data|images)?\d*"
)
_ROLE = re.compile(r"(?i)(jpeg)?(images?|imgs?)|masks?|labels?|annotations?")


@dataclass
class FileFacts:
    """Components that have a row for each file, and are known without reading the files."""

    fields: dict[str, Field] = field(default_factory=dict)
    columns: Batch = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __or__(self, other: "FileFacts") -> "FileFacts":
        return FileFacts(self.fields | other.fields, self.columns | other.columns, self.notes + other.notes)


def paths_of(files: Sequence[File]) -> list[str]:
    """From the folder that was named or, with several, from the one that holds them all."""
    roots = {id(file.storage): file.storage for file in files}
    urls = {identity: storage.url().rstrip("/") + "/" for identity, storage in roots.items()}
    shared = min(urls.values(), key=len)
    while not all(url.startswith(shared) for url in urls.values()):
        shared = shared[: shared.rfind("/", 0, -1) + 1]
    return [as_text(urls[id(file.storage)][len(shared) :] + file.key) for file in files]


def labels_of(files: Sequence[File], paths: Sequence[str], request: Request) -> FileFacts:
    """The component `label`, if the files are in folders."""
    folders = _class_folders([file.key for file in files], paths)
    notes = _notes_on_depth(files) or _notes_on_names(sorted(set(folders) - {""}))
    return FileFacts(notes=notes if request.wants("label") else []) | _as_classes("label", folders, request)


def splits_and_labels(files: Sequence[File], paths: Sequence[str], request: Request, labels: bool) -> FileFacts:
    """For files with a metadata table: `split`, and `label` if it is wanted and they are in several class folders."""
    level = _split_level(paths)
    parts = [path.split("/")[:-1] for path in paths]
    facts = FileFacts() if level is None else _as_classes("split", [one[level] for one in parts], request)
    if level is None:
        folders = _class_folders([file.key for file in files], paths)
    else:
        folders = [one[level + 1] if len(one) > level + 1 else "" for one in parts]
    classes = sorted(set(folders) - {""})
    if labels and (len(classes) > 1 or "label" in request.fields):
        facts |= _as_classes("label", folders, request)
        facts.notes += _notes_on_names(classes) if request.wants("label") else []
    return facts


def _split_level(paths: Sequence[str]) -> int | None:
    """How deep the folders lie that are all named like splits, below any that all the files share."""
    folders = {tuple(path.split("/")[:-1]) for path in paths}
    for level in range(min(map(len, folders))):
        names = {folder[level] for folder in folders}
        if all(map(_SPLIT.fullmatch, names)):
            return level
        if len(names) > 1:
            break
    return None


def _as_classes(name: str, folders: Sequence[str], request: Request) -> FileFacts:
    """An empty name is a file that is in no such folder."""
    classes = sorted(set(folders) - {""})
    if not classes:
        return FileFacts()
    places = {folder: place for place, folder in enumerate(classes)}
    numbers = np.array([places.get(folder, _UNLABELLED) for folder in folders], np.int64)
    valid, numbers = numbers != _UNLABELLED, numbers.clip(0)
    has_gaps, given, mask = "" in folders, request.fields.get(name), f"{name}_valid"
    is_nullable = given.nullable if given else has_gaps and request.exact
    facts = FileFacts(
        {name: Field((), "int64", classes=classes, nullable=is_nullable)},
        {name: with_nulls(numbers, valid) if is_nullable else numbers},
    )
    if (has_gaps and not is_nullable) or mask in request.fields:
        facts |= FileFacts({mask: FLAG}, {mask: valid}, null_note([name] if has_gaps and not is_nullable else []))
    return facts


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
