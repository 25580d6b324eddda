"""Joining the arrays of several files, where their numbers mean the same in each."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from chunkstore.arrays.types import DType
from chunkstore.errors import FormatError
from chunkstore.importers.base import is_within, listed
from chunkstore.importers.named_arrays.array_files import ArrayFile, Member
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.kinds.field import Field
from chunkstore.tables import cf
from chunkstore.tables.constants import Constant, first_difference

_CLASS_LIST = re.compile(r"(?i)(.*[/_])?(classes|categories|(class|label|target|category)_?(names|map|to_idx))")
#: Attributes that say what an array's numbers stand for, by the CF conventions or by common use.
_MEANING = re.compile(
    r"(?i)units?|calendar|scale_factor|add_offset|_fillvalue|missing_value|_unsigned|flag_(values|masks|meanings)"
    r"|enum|columns|(column|feature|channel)_?names|id2label|label2id"
)


def is_class_list(name: str) -> bool:
    """Whether an array or an attribute of this name would hold the names of classes."""
    return bool(_CLASS_LIST.fullmatch(name))


def cannot_join(file: ArrayFile, first: ArrayFile, cause: str, way_out: str = "Convert them separately") -> FormatError:
    return FormatError(f"Cannot join the rows of {file.url} to those of {first.url}: {cause}. {way_out}.")


def joined_members(files: Sequence[ArrayFile], members: Sequence[Member], given: Field | None) -> list[Member]:
    """Give a component's member in each file one Field that holds them all. Classes are matched by name."""
    first, dtype = members[0], members[0].field.dtype
    classes = list(dict.fromkeys(name for member in members for name in member.field.classes or ()))
    for file, member in zip(files, members, strict=True):
        if _form(member) != _form(first):
            cause = f"{member.name!r} is {_described(member)} in one, and {_described(first)} in the other"
            raise cannot_join(file, files[0], cause)
        dims = [one.arrays[member.array].dims for one in (file, files[0])]
        if all(dims) and dims[0] != dims[1]:
            raise cannot_join(
                file, files[0], f"{member.name!r} has the axes {dims[0]} in one, and {dims[1]} in the other"
            )
        wider = holding_both(dtype, member.field.dtype)
        if wider is None and not given:
            cause = f"{member.name!r} is {member.field.dtype} in one, and {dtype} before it, and no type holds both"
            raise cannot_join(file, files[0], cause, "Choose its type with fields, or convert them separately")
        dtype = dtype if wider is None else wider
    if classes and len(classes) - 1 > np.iinfo(dtype).max:
        dtype = np.dtype(np.int64)
    field = first.field.replace(dtype=dtype, classes=classes or None)
    numbers = {name: number for number, name in enumerate(classes)}
    return [
        replace(one, field=field, class_numbers=np.array([numbers[name] for name in one.field.classes]))
        if one.field.classes and one.field.classes != classes
        else replace(one, field=field)
        for one in members
    ]


def _form(member: Member) -> tuple[object, ...]:
    field = member.field
    return field.handler, field.shape, field.classes is None, member.as_json


def _described(member: Member) -> str:
    return "lists of text" if member.as_json else f"{member.field!r:.200}"


def holding_both(one: DType, other: DType) -> DType | None:
    """The type that holds every value of both, if there is one."""
    if one == other:
        return one
    if not {one.kind, other.kind} <= set("iufc"):
        return None
    wider = np.promote_types(one, other)
    rounds = wider.kind in "fc" and any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in (one, other))
    return None if rounds else wider


def joined_attributes(files: Sequence[ArrayFile], kept: Collection[str], notes: list[str]) -> Attributes:
    """The attributes of all the files. Those that give the kept arrays their meaning must agree."""
    joined = Attributes(notes)
    owners: dict[tuple[str, str], tuple[ArrayFile, object]] = {}
    for file in files:
        for path in kept:
            _check_packing(file, files[0], path)
        for (path, name), value in file.attributes.items():
            first, known = owners.setdefault((path, name), (file, value))
            if known != value and path in kept and name in cf.MEANING and first is files[0]:
                continue  # another spelling of what `_check_packing` has found to agree
            if known != value and _gives_meaning(path, name, kept):
                cause = f"{_called(path, name)} is {value!r:.200} in one, and {known!r:.200} in the other"
                raise cannot_join(file, first, cause)
            joined.keep(path, name, partial(file.attributes.get, path, name))
    for path, name in (key for key in owners if len(files) > 1 and _gives_meaning(key[0], key[1], kept)):
        if lacking := [file.url for file in files if file.attributes.get(path, name) is None]:
            notes.append(
                f"The {_called(path, name)[4:]} is kept for all rows, but is not in {listed(lacking, 3)}. If it does "
                "not hold there, convert those files separately."
            )
    return joined


def _check_packing(file: ArrayFile, first: ArrayFile, path: str) -> None:
    """An attribute that one file lacks counts too: its numbers are then not packed."""
    ours, theirs = file.attributes.of(path), first.attributes.of(path)
    if key := cf.first_conflict(ours, theirs):
        cause = f"{_called(path, key)} is {cf.shown(ours, key)} in one, and {cf.shown(theirs, key)} in the other"
        way_out = "Convert them separately, and concat() the results of decode_cf(), or of map() for other units"
        raise cannot_join(file, first, cause, f"{way_out}. NetCDF files are decoded and joined with exact=True")


def joined_constants(
    known: dict[str, Constant], more: dict[str, Constant], url: str, first_url: str
) -> dict[str, Constant]:
    """The constants of the files so far, and those of the next, at `url`. They must agree."""
    if name := first_difference(known, more):
        raise FormatError(
            f"Cannot join the rows of {url} to those of {first_url}: {name!r}, which does not lie along the rows, "
            "differs between them. Bring them to the same coordinates first, or convert them separately."
        )
    return known | {name: one for name, one in more.items() if name not in known}


def _called(path: str, name: str) -> str:
    return f"the attribute {name!r}" + (f" of {path!r}" if path else "")


def _gives_meaning(path: str, name: str, kept: Collection[str]) -> bool:
    if not (is_class_list(name) or _MEANING.fullmatch(name)):
        return False
    return not path or any(is_within(array, path) or is_within(path, array) for array in kept)


def check_same_names(files: Sequence[ArrayFile], names: Sequence[Collection[str]]) -> None:
    """Refuse files that do not all have the same arrays or members."""
    for file, own in zip(files, names, strict=True):
        if differing := sorted(set(own) ^ set(names[0])):
            way_out = "Name those that all have with select, or convert them separately"
            raise cannot_join(file, files[0], f"only one of them has {listed(differing, 6)}", way_out)
