"""Named NumPy arrays in files, as HDF5 and npz hold them. Arrays of one name in several files are joined."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from chunkstore.arrays.dtypes import storable_dtype
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.errors import FormatError
from chunkstore.importers.attributes import Attributes
from chunkstore.importers.base import (
    BINARY,
    PART_BYTES,
    TEXT,
    Batch,
    Part,
    Request,
    Source,
    WrongGuessError,
    distinct_names,
    listed,
    rows_in_a_batch,
)
from chunkstore.importers.jsontext import json_note, to_json
from chunkstore.kinds.field import Field

_FIRST_VARYING_ROWS = 16
_MOST_VALUES_IN_ATTRS = 4096
_LARGEST_BATCH = 128 << 20


class Stored(NamedTuple):
    """An array with at least one axis, which is best read in multiples of `step` rows."""

    shape: Shape
    dtype: DType
    step: int = 1


@dataclass(frozen=True)
class ArrayFile:
    url: str
    arrays: dict[str, Stored]
    #: Gives a function from an array's name to something that can be sliced by rows.
    open: Callable[[], AbstractContextManager[Callable[[str], Any]]]
    #: Whether reading can start at any row at no cost.
    seeks: bool = True


@dataclass(frozen=True)
class Member:
    """What one component holds: an array, or one member of its records."""

    array: str
    path: tuple[str, ...]
    field: Field
    as_json: bool = False

    def column(self, values: Values) -> Any:
        for key in self.path:
            values = values[key]
        if self.field.kind == "fixed":
            return values
        if self.field.kind == "ragged":
            return list(values)
        try:
            items = _decoded(values.tolist()) if self.field.kind == "str" else values.tolist()
        except UnicodeDecodeError as error:
            raise WrongGuessError(self.array) from error
        return list(map(to_json, items)) if self.as_json else items


def _decoded(items: Any) -> Any:
    return (
        list(map(_decoded, items)) if isinstance(items, list) else items.decode() if isinstance(items, bytes) else items
    )


def numpy_field(dtype: DType) -> Field | None:
    """The field for one item of this type, or None if there is none."""
    with suppress(ValueError):
        return BINARY if dtype.kind == "V" and dtype.name.startswith("void") else Field((), storable_dtype(dtype))
    return None


def members_of(
    array: str,
    dtype: DType,
    shape: Shape,
    field_of: Callable[[DType], Field | None],
    notes: list[str],
    path: tuple[str, ...] = (),
) -> Iterator[Member]:
    """The components of an array whose rows have this type and shape."""
    dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.names:
        for name in dtype.names:
            yield from members_of(array, dtype[name], shape, field_of, notes, (*path, name))
    elif (item := field_of(dtype)) is None:
        kind = "references or other objects" if dtype.hasobject else f"the type {dtype}"
        notes.append(f"{'.'.join((array, *path))!r} is left out: a dataset cannot hold {kind}.")
    elif item.kind == "fixed":
        yield Member(array, path, item.replace(shape=shape))
    else:
        yield Member(array, path, item, as_json=bool(shape))


def source_of(
    files: Sequence[ArrayFile],
    request: Request,
    notes: list[str],
    attributes: Attributes,
    field_of: Callable[[DType], Field | None] = numpy_field,
) -> Source:
    _check_alike(files)
    held = {
        name: list(members_of(name, stored.dtype, stored.shape[1:], field_of, notes))
        for name, stored in files[0].arrays.items()
        if request.may_want(name)
    }
    if not any(held.values()):
        selected = f" among {listed(request.select)}" if request.select else ""
        raise FormatError(" ".join([f"{files[0].url} holds no array with rows to convert{selected}.", *notes]))
    arrays = _of_one_length(files, [name for name in held if held[name]], request, notes, attributes)
    found = [member for name in arrays for member in held[name]]
    names = distinct_names([".".join((member.array, *member.path)) for member in found], notes)
    members = {name: member for name, member in zip(names, found, strict=True) if request.wants(name)}
    for name, member in members.items():
        if request.thorough and member.field.kind == "str" and not _is_utf8(files, member):
            notes.append(f"The text of {name!r} is not UTF-8, so it is stored as bytes.")
            members[name] = replace(member, field=BINARY)
    parts = [part for file in files if members for part in _parts(file, members)]
    fields = {name: TEXT if member.as_json else member.field for name, member in members.items()}
    notes += json_note([name for name in members if members[name].as_json and name not in request.fields])
    return Source(fields, parts, notes, *attributes.split(fields))


def _of_one_length(
    files: Sequence[ArrayFile], names: list[str], request: Request, notes: list[str], attributes: Attributes
) -> list[str]:
    """A dataset has one number of rows: that of most of the bytes. Small arrays of other lengths go in attrs."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for name in names:
        groups.setdefault(tuple(file.arrays[name].shape[0] for file in files), []).append(name)
    sizes = {name: sum(math.prod(file.arrays[name].shape) for file in files) for name in names}
    lengths = max(
        groups, key=lambda key: sum(sizes[name] * files[0].arrays[name].dtype.itemsize for name in groups[key])
    )
    kept = groups.pop(lengths)
    if not groups:
        return kept
    others = [name for group in groups.values() for name in group]
    described = "; ".join(f"{listed(group, len(group))} with {sum(key)} rows" for key, group in groups.items())
    cause = f"A dataset has one length, here the {sum(lengths)} rows of {listed(kept, 3)}, and cannot hold {described}."
    if any(name in (request.select or ()) for name in others):
        raise FormatError(f"{cause} Convert them separately.")
    with files[0].open() as array_called:
        small = [name for name in others if sizes[name] <= _MOST_VALUES_IN_ATTRS and len(files) == 1]
        rows = {name: slice(0, files[0].arrays[name].shape[0]) for name in small}
        saved = [
            name for name in small if attributes.keep("", name, partial(array_called(name).__getitem__, rows[name]))
        ]
    in_attrs = f" The values of {listed(saved, 3)} are kept in attrs." if saved else ""
    notes.append(f"{cause} Convert those by themselves, with select.{in_attrs}")
    return kept


def _check_alike(files: Sequence[ArrayFile]) -> None:
    def described(file: ArrayFile) -> set[str]:
        kinds = {name: (numpy_field(stored.dtype), stored) for name, stored in file.arrays.items()}
        return {f"{name}: {stored.shape[1:]} {(field or stored).dtype}" for name, (field, stored) in kinds.items()}

    for file in files[1:]:
        if differing := described(file) ^ described(files[0]):
            raise FormatError(
                f"Cannot join the rows of {file.url} to those of {files[0].url}: only one of them has arrays with rows "
                f"like {listed(sorted(differing), 6)}. Convert them separately."
            )


def _is_utf8(files: Sequence[ArrayFile], member: Member) -> bool:
    try:
        for part in (part for file in files for part in _parts(file, {"": member})):
            for _ in part.read():
                pass
    except WrongGuessError:
        return False
    return True


def _parts(file: ArrayFile, members: dict[str, Member]) -> Iterator[Part]:
    arrays = [file.arrays[name] for name in {member.array for member in members.values()}]
    sizes = [math.prod(stored.shape[1:]) * stored.dtype.itemsize for stored in arrays]
    rows, batch_rows = arrays[0].shape[0], rows_in_a_batch(sum(sizes))
    step = max(zip(sizes, arrays, strict=True), key=lambda pair: pair[0])[1].step
    batch_rows = max(batch_rows // step * step, min(step, _LARGEST_BATCH // max(sum(sizes), 1)), 1)
    part_rows = batch_rows * max(PART_BYTES // max(batch_rows * sum(sizes), 1), 1) if file.seeks else max(rows, 1)
    for start in range(0, rows, part_rows):
        stop = min(start + part_rows, rows)
        yield Part(partial(_batches, file.open, members, start, stop, batch_rows), stop - start)


def _batches(opened: Any, members: dict[str, Member], start: int, stop: int, most_rows: int) -> Iterator[Batch]:
    """Where items vary in size, each batch's length follows from the size of the one before."""
    varying = [name for name, member in members.items() if member.field.kind != "fixed"]
    rows = min(most_rows, _FIRST_VARYING_ROWS) if varying else most_rows
    with opened() as array_called:
        arrays = {member.array: array_called(member.array) for member in members.values()}
        while start < stop:
            end = min(start + rows, stop)
            values = {name: array[start:end] for name, array in arrays.items()}
            batch = {name: member.column(values[member.array]) for name, member in members.items()}
            if varying:
                size = sum(getattr(item, "nbytes", len(item)) + 64 for name in varying for item in batch[name])
                rows = min(most_rows, 4 * rows, rows_in_a_batch(size / (end - start)))
            start = end
            yield batch
