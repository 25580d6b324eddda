"""Named NumPy arrays in files, as HDF5 and npz hold them. Arrays of one name in several files are joined."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from chunkstore.arrays.dtypes import STR
from chunkstore.errors import FormatError
from chunkstore.importers.base import (
    BINARY,
    PART_BYTES,
    Batch,
    Contents,
    Part,
    Request,
    WrongGuessError,
    distinct_names,
    listed,
    rows_in_a_batch,
)
from chunkstore.importers.named_arrays.array_conventions import convention_notes
from chunkstore.importers.named_arrays.array_files import ArrayFile, FieldOf, Member, members_of, numpy_field
from chunkstore.importers.named_arrays.array_joins import (
    check_same_names,
    is_class_list,
    joined_attributes,
    joined_members,
)
from chunkstore.importers.tabular.jsontext import json_note

_FIRST_VARYING_ROWS = 16
_MOST_VALUES_IN_ATTRS = 4096
_MOST_CLASSES = 100_000
_LARGEST_BATCH = 128 << 20


def is_needed(name: str, request: Request) -> bool:
    """Whether an importer should describe this array.

    Lists of classes always count, since joined files must agree on them.
    """
    return request.may_want(name) or is_class_list(name)


def source_of(
    files: Sequence[ArrayFile], request: Request, notes: list[str], field_of: FieldOf = numpy_field
) -> Contents:
    check_same_names(files, [list(filter(request.may_want, file.arrays)) for file in files])
    held = [
        {
            name: list(members_of(name, stored.dtype, stored.shape[1:], field_of, notes))
            for name, stored in file.arrays.items()
            if request.may_want(name)
        }
        for file in files
    ]
    if not any(held[0].values()):
        selected = f" among {listed(request.select)}" if request.select else ""
        raise FormatError(" ".join([f"{files[0].url} holds no array with rows to convert{selected}.", *notes]))
    arrays = _of_one_length(files, [name for name in held[0] if held[0][name]], request, notes)
    named = [_named([member for name in arrays for member in own[name]], request, notes) for own in held]
    check_same_names(files, named)
    request.limits.check_columns(len(named[0]), files[0].url)
    for file, members in zip(files, named, strict=True):
        _check_readable(file, members, request)
    for name in named[0]:
        joined = joined_members(files, [members[name] for members in named], request.fields.get(name))
        if request.thorough and joined[0].field.dtype == STR and not all(map(_is_utf8, files, joined)):
            notes.append(f"The text of {name!r} is not UTF-8, so it is stored as bytes.")
            joined = [replace(member, field=BINARY) for member in joined]
        for members, member in zip(named, joined, strict=True):
            is_text = member.field.dtype == STR and name not in request.fields
            members[name] = replace(member, as_lists=request.exact and member.as_json and is_text)
    kept = list(dict.fromkeys(member.array for member in named[0].values()))
    attributes = joined_attributes(files, kept, notes)
    parts = [part for file, members in zip(files, named, strict=True) if members for part in _parts(file, members)]
    fields = {name: member.stored_as for name, member in named[0].items()}
    texts = [name for name, one in named[0].items() if one.as_json and not one.as_lists and name not in request.fields]
    if texts and request.exact:
        notes.append(f"Each row of {listed(texts)} is stored as JSON text, with any bytes in base64.")
    else:
        notes += json_note(texts)
    notes += convention_notes(kept, attributes)
    return Contents(fields, parts, notes, *attributes.split(fields))


def _named(members: list[Member], request: Request, notes: list[str]) -> dict[str, Member]:
    names = distinct_names([member.name for member in members], notes)
    return {name: member for name, member in zip(names, members, strict=True) if request.wants(name)}


def _check_readable(file: ArrayFile, members: dict[str, Member], request: Request) -> None:
    arrays = {member.array: file.arrays[member.array] for member in members.values()}
    for name, stored in arrays.items():
        if stored.fault:
            raise FormatError(
                f"Cannot read {name!r} in {file.url}: {stored.fault}. Restore that, or leave {name!r} out with select."
            )
    size = sum(stored.row_bytes for stored in arrays.values() if stored.shape[0])
    largest = sorted(arrays, key=lambda name: -arrays[name].row_bytes)
    way_out = "Rows lie along the first axis: save it with smaller ones, leave it out with select"
    request.limits.check_row(size, f"A row of {listed(largest, 3)} in {file.url}", way_out)


def _of_one_length(files: Sequence[ArrayFile], names: list[str], request: Request, notes: list[str]) -> list[str]:
    """Keep the arrays whose length is that of most of the bytes. Small arrays of other lengths go in attrs."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for name in names:
        groups.setdefault(tuple(file.arrays[name].shape[0] for file in files), []).append(name)
    sizes = {name: sum(math.prod(file.arrays[name].shape) for file in files) for name in names}
    lengths = max(
        groups, key=lambda key: sum(sizes[name] * files[0].arrays[name].dtype.itemsize for name in groups[key])
    )
    kept = groups.pop(lengths)
    others = [name for group in groups.values() for name in group]
    described = "; ".join(f"{listed(group, len(group))} with {sum(key)} rows" for key, group in groups.items())
    cause = f"A dataset has one length, here the {sum(lengths)} rows of {listed(kept, 3)}, and cannot hold {described}."
    if any(name in (request.select or ()) for name in others):
        raise FormatError(f"{cause} Convert them separately.")
    saved = {name for file, rows in zip(files, lengths, strict=True) for name in _keep_small(file, others, rows, files)}
    if others:
        names = [name for name in others if name in saved]
        in_attrs = f" The values of {listed(names, 3)} are kept in attrs." if names else ""
        notes.append(f"{cause} Convert those by themselves, with select.{in_attrs}")
    return kept


def _keep_small(file: ArrayFile, names: list[str], rows: int, files: Sequence[ArrayFile]) -> list[str]:
    """Put in the file's attributes those of the arrays that are small, and its lists of classes if files are joined."""
    most = dict.fromkeys(names, _MOST_VALUES_IN_ATTRS) | {
        name: _MOST_CLASSES
        for name, stored in file.arrays.items()
        if len(files) > 1 and is_class_list(name) and (name in names or stored.shape[0] != rows)
    }
    small = [name for name in most if math.prod(file.arrays[name].shape) <= most[name] and not file.arrays[name].fault]
    if not small:
        return []
    with file.open() as array_called:
        reads = {name: partial(_whole, array_called, name, file.arrays[name].shape[0]) for name in small}
        return [name for name, read in reads.items() if file.attributes.keep("", name, read)]


def _whole(array_called: Any, name: str, rows: int) -> Any:
    return array_called(name)[0:rows]


def _is_utf8(file: ArrayFile, member: Member) -> bool:
    try:
        for part in _parts(file, {"": member}):
            for _ in part.read():
                pass
    except WrongGuessError:
        return False
    return True


def _parts(file: ArrayFile, members: dict[str, Member]) -> Iterator[Part]:
    arrays = [file.arrays[name] for name in {member.array for member in members.values()}]
    sizes = [stored.row_bytes for stored in arrays]
    rows, batch_rows = arrays[0].shape[0], rows_in_a_batch(sum(sizes))
    step = max(zip(sizes, arrays, strict=True), key=lambda pair: pair[0])[1].step
    batch_rows = max(batch_rows // step * step, min(step, _LARGEST_BATCH // max(sum(sizes), 1)), 1)
    part_rows = batch_rows * max(PART_BYTES // max(batch_rows * sum(sizes), 1), 1) if file.seeks else max(rows, 1)
    for start in range(0, rows, part_rows):
        stop = min(start + part_rows, rows)
        yield Part(partial(_batches, file.open, members, start, stop, batch_rows), stop - start)


def _batches(opened: Any, members: dict[str, Member], start: int, stop: int, most_rows: int) -> Iterator[Batch]:
    """Where items vary in size, each batch's length follows from the size of the one before."""
    varying = [name for name, member in members.items() if not member.field.handler.is_fixed]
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
