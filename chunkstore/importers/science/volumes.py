"""What the importers of volumes share: a row for each case, with its scans, its masks and where they lie in space."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import BATCH_BYTES, PART_BYTES, TEXT, Batch, Contents, Part, Request, listed, unused_name
from chunkstore.importers.files import File
from chunkstore.importers.media.folder_labels import FileFacts, paths_of, splits_and_labels
from chunkstore.importers.science.volume_cases import cases_of
from chunkstore.importers.science.volume_geometry import SPACE, Geometry, geometry_facts
from chunkstore.kinds.field import Field, inferred_field
from chunkstore.kinds.numbers import common_shape
from chunkstore.support.arguments import flag
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.tables.design import shard_of_tiles

# By the number of axes in space. Tiles that lie side by side along the last axis are read as one range of bytes, so
# it costs no requests to keep that axis short.
_TILES = {0: (), 1: (16384,), 2: (128, 128), 3: (32, 32, 16)}
_CHANNELS_IN_A_TILE = 4
_RESERVED = ("case", "path", "label", "split", "affine", "spacing", "origin", "unit", "time_step", "time_unit")


@dataclass(frozen=True)
class Volume:
    """One array, as its header describes it. `axes` has a letter for each axis, with x, y and z for those in space."""

    url: str
    shape: Shape
    dtype: DType
    axes: str
    read: Callable[[], Values]
    geometry: Geometry
    #: Masks that are stored with it, by their names.
    masks: Mapping[str, "Volume"] = field(default_factory=dict)
    is_mask: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def extents(self) -> dict[str, int]:
        """The lengths of its axes in space. One of length 1 is as good as none."""
        return {axis: n for axis, n in zip(self.axes, self.shape, strict=True) if axis in SPACE and n != 1}


#: A case's volumes by their component, scans first.
Case: TypeAlias = dict[str, Volume]


@dataclass(frozen=True)
class FoundVolume:
    """`path` is that of its file, and `name` that without its ending, which is how it is paired."""

    file: File
    path: str
    name: str
    volume: Volume


def volumes_in(
    files: Sequence[File], ending: re.Pattern[str], describe: Callable[[File], Mapping[str, Volume]]
) -> tuple[list[FoundVolume], list[File]]:
    """The volumes in the files that have that ending, and the files that hold none.

    `describe` gives those of one file, by what tells them apart. Files that were named themselves need no ending.
    """
    chosen = [file for file in files if file.is_named or ending.search(file.name)] or list(files)
    described = run_all([partial(describe, file) for file in chosen], REMOTE_THREADS if files[0].storage.remote else 1)
    found = []
    for file, path, volumes in zip(chosen, paths_of(chosen), described, strict=True):
        path = path.rstrip("/") or file.url.rstrip("/").rpartition("/")[2]
        stem = ending.sub("", path, count=1)
        for own, volume in volumes.items():
            name = f"{stem}#{own.replace('/', '#')}" if len(volumes) > 1 else stem
            found.append(FoundVolume(file, path, name, volume))
    if not found:
        raise FormatError(f"{files[0].url} holds no volume. Convert it without format.")
    used = {id(one.file) for one in found}
    return found, [file for file in files if id(file) not in used]


def contents_of(found: Sequence[FoundVolume], others: Sequence[File], request: Request, pair: bool) -> Contents:
    """All is checked here, from the headers. `others` are the files that hold no volume."""
    notes = [f"Files that hold no volume are left out: {listed((one.key for one in others), 10)}."] if others else []
    cases, leads = _cases(found, flag("pair", pair))
    names = list(dict.fromkeys(name for case in cases.values() for name in case))
    request.limits.check_columns(len(names), "The folder", "Pass pair=False")
    kept = [{name: one for name, one in case.items() if request.wants(name)} for case in cases.values()]
    for case in kept:
        _check(case, request)
    fields, axes = {}, {}
    for name in filter(request.wants, names):
        volumes = [case.get(name) for case in kept]
        axes[name] = _common_axes(name, [one for one in volumes if one], notes)
        fields[name] = _field(name, volumes, axes[name])
        if lacking := [case for case, one in zip(cases, volumes, strict=True) if not one]:
            notes.append(f"{name!r} is null in the cases that have no file for it: {listed(lacking, 10)}.")
    facts = _geometry(list(cases.values()), names, request) | _origins(list(cases), leads, request)
    parts = [
        Part(partial(_batches, kept[rows], axes, fields, _cut(facts.columns, rows)), rows.stop - rows.start)
        for rows in _runs(kept, PART_BYTES)
    ]
    attrs = {name: {"axes": list(own)} for name, own in axes.items()}
    return Contents(fields | facts.fields, parts, notes + facts.notes, component_attrs=attrs)


def _cases(found: Sequence[FoundVolume], pair: bool) -> tuple[dict[str, Case], list[FoundVolume]]:
    """The cases by their names, and the first scan of each."""
    if pair:
        grouped = {
            case: [(name, found[place], is_mask) for name, (place, is_mask) in members.items()]
            for case, members in cases_of([one.name for one in found]).items()
        }
    else:
        grouped = {}
        for one in found:
            grouped[unused_name(one.name, grouped)] = [("image", one, False)]
    cases: dict[str, Case] = {}
    for name, members in grouped.items():
        case = cases[name] = {}
        inner = [(own, mask, True) for _, one, _ in members for own, mask in one.volume.masks.items()]
        for component, volume, is_mask in [*((own, one.volume, role) for own, one, role in members), *inner]:
            case[unused_name(component, [*case, *_RESERVED])] = replace(volume, is_mask=is_mask, masks={})
    return cases, [members[0][1] for members in grouped.values()]


def _check(case: Case, request: Request) -> None:
    scans = [one for one in case.values() if not one.is_mask]
    for name, volume in case.items():
        request.limits.check_row(volume.nbytes, volume.url, "Leave it out")
        if volume.is_mask and scans and all(volume.extents != scan.extents for scan in scans):
            raise FormatError(
                f"The mask {volume.url} has the shape {volume.shape}, but its scan {scans[0].url} has "
                f"{scans[0].shape}. Resample the mask onto the scan's grid, or leave out {name!r} with select."
            )


def _common_axes(name: str, volumes: Sequence[Volume], notes: list[str]) -> str:
    """Files leave out axes of length 1, such as that of a single channel."""
    fullest = max(volumes, key=lambda one: len(one.axes))
    for one in volumes:
        if [axis for axis in fullest.axes if axis in one.axes] != list(one.axes):
            raise FormatError(
                f"{one.url} has the axes {one.axes}, but {fullest.url} has {fullest.axes}, so they cannot both be rows "
                f"of {name!r}. Convert them separately."
            )
    if fewer := [one.url for one in volumes if one.axes != fullest.axes]:
        notes.append(f"{name!r} has the axes {fullest.axes}. Those that {listed(fewer, 5)} lack have length 1.")
    return fullest.axes


def _shape_along(volume: Volume, axes: str) -> Shape:
    return tuple(volume.shape[volume.axes.index(axis)] if axis in volume.axes else 1 for axis in axes)


def _field(name: str, volumes: Sequence[Volume | None], axes: str) -> Field:
    """Axes on which files differ vary, and so do those in space if a case has no such file."""
    present = [one for one in volumes if one]
    has_nulls = len(present) < len(volumes)
    shape = common_shape(_shape_along(one, axes) for one in present)
    shape = [None if has_nulls and axis in SPACE else n for axis, n in zip(axes, shape, strict=True)]
    plain = inferred_field(name, shape, np.result_type(*{one.dtype for one in present}).newbyteorder("="))
    in_space = iter(_TILES[sum(axis in SPACE for axis in axes)])
    sizes = [next(in_space) if axis in SPACE else 1 if axis == axes[0] == "t" else _CHANNELS_IN_A_TILE for axis in axes]
    tile = tuple(min(size, n or size) for size, n in zip(sizes, shape, strict=True))
    shards = None if plain.varies else shard_of_tiles(plain, tile)
    return plain.replace(compress="lz4", chunks=(1, *tile), shards=shards, nullable=has_nulls)


def _geometry(cases: Sequence[Case], names: Sequence[str], request: Request) -> FileFacts:
    """That of each case's first scan. Another component has its own as well, if that is not the same."""
    leads = [next(iter(case.values())) for case in cases]
    facts = geometry_facts([lead.geometry for lead in leads], "")
    for name in filter(request.wants, names):
        own = [case.get(name, lead) for case, lead in zip(cases, leads, strict=True)]
        if moved := [one for one, lead in zip(own, leads, strict=True) if one.geometry.contradicts(lead.geometry)]:
            more = geometry_facts([one.geometry for one in own], f"{name}_")
            facts |= more
            facts.notes.append(
                f"{listed((one.url for one in moved), 5)} do not lie where the first scan of their case does. They are "
                f"not resampled, and their own places are in {listed(more.fields)}."
            )
    return facts


def _origins(cases: Sequence[str], leads: Sequence[FoundVolume], request: Request) -> FileFacts:
    """Folders that hold several cases are splits or classes."""
    files = [replace(lead.file, key=case) for case, lead in zip(cases, leads, strict=True)]
    are_classes = len({case.rpartition("/")[0] for case in cases}) < len(cases)
    texts = {"case": list(cases), "path": [lead.path for lead in leads]}
    folders = splits_and_labels(files, cases, replace(request, exact=True), labels=are_classes)
    return FileFacts(dict.fromkeys(texts, TEXT), texts) | folders


def _runs(cases: Sequence[Case], most_bytes: int) -> Iterator[slice]:
    start = size = 0
    for stop, case in enumerate(cases, 1):
        size += sum(one.nbytes for one in case.values())
        if size >= most_bytes or stop == len(cases):
            yield slice(start, stop)
            start, size = stop, 0


def _cut(columns: Batch, rows: slice) -> Batch:
    return {name: column[rows] for name, column in columns.items()}


def _batches(
    cases: Sequence[Case], axes: Mapping[str, str], fields: Mapping[str, Field], facts: Batch
) -> Iterator[Batch]:
    for rows in _runs(cases, BATCH_BYTES):
        yield _cut(facts, rows) | {
            name: _column([case.get(name) for case in cases[rows]], own, fields[name]) for name, own in axes.items()
        }


def _column(volumes: Sequence[Volume | None], axes: str, field: Field) -> Any:
    rows = [one.read().reshape(_shape_along(one, axes)) if one else None for one in volumes]
    if len(rows) > 1 or rows[0] is None:
        return rows
    # A list would be copied into one array, and a single row may be large.
    return Ragged.from_array(rows[0][None]) if field.varies else rows[0][None]
