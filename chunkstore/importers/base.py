"""The interface between `convert` and an importer: the request, and the contents that it returns."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chunkstore.columns.batches import Batch as Batch
from chunkstore.importers.limits import Limits
from chunkstore.kinds.field import Field
from chunkstore.tables.constants import Constant

BATCH_BYTES = 8 << 20
PART_BYTES = 256 << 20
TEXT = Field((), str)
BINARY = Field((), bytes)
FLAG = Field((), bool)


class WrongGuessError(Exception):
    """A later row does not fit the fields that were guessed from the first ones. Ask again, with `thorough`."""


@dataclass(frozen=True)
class Request:
    """What the user asked for.

    An importer may use `fields` and `select` to read less; both are applied afterwards anyway.
    """

    fields: Mapping[str, Field] = field(default_factory=dict)
    select: Sequence[str] | None = None
    #: Whether to read everything before choosing the fields, so that no part raises WrongGuessError.
    thorough: bool = False
    #: Whether to keep the source as it is (nulls, nested values, classes, every bit of an image), not as plain arrays.
    exact: bool = False
    limits: Limits = field(default_factory=Limits)
    #: For a format whose files name others, which may lie in another folder.
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def wants(self, name: str) -> bool:
        """Whether `select` names this component, or a record or a group that holds it."""
        return self.select is None or any(is_within(name, chosen) for chosen in self.select)

    def keeps(self, name: str) -> bool:
        """Whether this component is wanted, or is the mask of one that is."""
        return any(self.wants(name.removesuffix(end)) for end in ("_valid", "_row_valid"))

    def may_want(self, name: str) -> bool:
        """Whether this component, record or group is wanted, or something inside it."""
        return self.wants(name) or any(is_within(chosen, name) for chosen in self.select or ())


@dataclass(frozen=True)
class Part:
    """A run of rows that can be read alone, in any process: `read()` yields its batches in order."""

    read: Callable[[], Iterator[Batch]]
    rows: int | None = None


@dataclass(frozen=True)
class Contents:
    """Data in another format: its fields, and its rows as picklable parts, in order."""

    fields: dict[str, Field]
    parts: list[Part]
    #: Warnings for the user. They are given only once every part has been read with no WrongGuessError.
    notes: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    component_attrs: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Whether its rows come from datasets, and so were checked against these fields when they were written.
    is_stored: bool = False
    #: Components that hold images, which their Fields do not show where they are stored decoded.
    images: frozenset[str] = frozenset()
    constants: dict[str, Constant] = field(default_factory=dict)

    @property
    def rows(self) -> int | None:
        counts = [part.rows for part in self.parts if part.rows is not None]
        return sum(counts) if len(counts) == len(self.parts) else None


def is_within(name: str, chosen: str) -> bool:
    return name == chosen or name.startswith((f"{chosen}.", f"{chosen}/"))


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, or the first of `name_2`, `name_3`, ... that is free."""
    number, candidate = 1, name
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def distinct_names(names: Sequence[str], notes: list[str]) -> list[str]:
    """The names, with each repeat numbered and noted, and an empty one called after its place."""
    taken, seen, distinct = set(names), set(), []
    for place, name in enumerate(names, 1):
        if not name:
            name = unused_name(f"column_{place}", taken)
        elif name in seen:
            repeated, name = name, unused_name(name, taken)
            notes.append(f"The name {repeated!r} is used more than once, so a later use is stored as {name!r}.")
        taken.add(name)
        seen.add(name)
        distinct.append(name)
    return distinct


def listed(names: Iterable[object], most: int = 40) -> str:
    """Names for a message, quoted so that control characters stay text."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def rows_in_a_batch(row_bytes: float) -> int:
    return max(1, int(BATCH_BYTES / max(row_bytes, 8)))


def null_note(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [
        f"Missing values in {listed(names, len(names))} are stored as zero or empty. A bool component beside each, "
        f"such as {names[0] + '_valid'!r}, is False there. Pass exact=True (--exact) to keep them as nulls."
    ]
