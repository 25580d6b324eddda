"""Checking that rows which are joined mean the same: their packing, their units and their constants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from chunkstore.arrays.documents import Document
from chunkstore.kinds.field import Field
from chunkstore.support.warn import warn
from chunkstore.tables import cf
from chunkstore.tables.constants import Constant, first_difference
from chunkstore.tables.source import Source
from chunkstore.tables.xarray_metadata import is_from_xarray


def common_meaning(name: str, attrs: Sequence[Document], fields: Sequence[Field]) -> Document:
    """The attributes that hold for a component's joined numbers. Numbers that differ in them are refused.

    Units that users set themselves follow no convention and may only be spelt differently, so they get a warning.
    Rows with no attributes at all, such as a map's, may or may not be packed alike, which only the user can tell.
    """
    common, *others = [one for one in attrs if one] or [{}]
    for other in others:
        if key := cf.first_conflict(common, other):
            fact = (
                f"{name!r} has the {key} {cf.shown(common, key)} in one dataset and {cf.shown(other, key)} in another"
            )
            if cf.is_raw(common) or cf.is_raw(other) or any(is_from_xarray(field.metadata) for field in fields):
                raise ValueError(
                    f"{fact}, so their numbers cannot be joined as they are. Call decode_cf() on each first, which "
                    "undoes packing, marks of missing values and units of time. Convert other units with map()."
                )
            warn(f"{fact}, and the values are joined as they are. Convert one with map().")
        common = other | common
    if not all(attrs) and (key := cf.first_conflict(common, {})):
        warn(
            f"{name!r} has the {key} {cf.shown(common, key)} in one dataset and no attributes in another, and that is "
            "taken to hold for both. If it does not, call decode_cf() on the first."
        )
    return common


def stored_constants(source: Source) -> dict[str, Constant]:
    """Those of a source's constants that are a dataset's own, whose digests mostly spare reading them."""
    has_some = any(table.info.constants and not table.catalog.is_foreign for table in source.tables())
    return {name: one for name, one in source.constants().items() if one.digest} if has_some else {}


def common_constants(many: Sequence[Mapping[str, Constant]]) -> dict[str, Constant]:
    """The constants of all, which must agree."""
    common: dict[str, Constant] = {}
    for constants in many:
        if name := first_difference(common, constants):
            raise ValueError(
                f"The constant {name!r} differs between the datasets, so one place in a row would mean different "
                f"things. Bring them to the same values first, or if that is meant, use without_constants({name!r})."
            )
        common |= {name: one for name, one in constants.items() if name not in common}
    return common


def warn_of_other_coordinates(sources: Sequence[Source]) -> None:
    """Compare the coordinates of other writers' axes, once for each store. It is no error, as in release 0.1."""
    by_store = {tuple(table.folder.url for table in source.tables()): source for source in sources}
    if len(by_store) < 2 or not any(table.catalog.is_foreign for one in by_store.values() for table in one.tables()):
        return
    known: dict[str, Constant] = {}
    for source in by_store.values():
        axes = {name: one for name, one in source.constants().items() if one.dims == (name,)}
        if name := first_difference(known, axes):
            warn(
                f"The coordinate {name!r} differs between the joined stores, so one place in a row means different "
                f"things. Bring them to the same values first, or if that is meant, use without_constants({name!r})."
            )
            return
        known |= {name: replace(one, read=one.read().copy) for name, one in axes.items() if name not in known}


def uncontradicted_constants(many: Sequence[Mapping[str, Constant]]) -> dict[str, Constant]:
    """The constants of all, less those that differ, which a warning names."""
    found = {name: [one[name] for one in many if name in one] for constants in many for name in constants}
    differing = [name for name, (first, *others) in found.items() if not all(map(first.equals, others))]
    if differing:
        warn(f"The coordinates {differing!r:.200} differ between the joined stores, and are left out.")
    return {name: each[0] for name, each in found.items() if name not in differing}
