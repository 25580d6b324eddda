"""Feature keys, such as `guests[gender='female'].name`: paths into a record, followed for a whole batch at once."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chunkstore.arrays.runs import expand
from chunkstore_tensorflow.avro.schema import Type

TEXT_KINDS = ("string", "bytes", "enum", "fixed")

_NAME = r"[^\W\d]\w*"
_OPERAND = rf"'[^']*'|@?{_NAME}(?:\.{_NAME})*"
_STEP = re.compile(
    rf"\.(?P<field>{_NAME})|:(?P<branch>{_NAME})|\[(?P<all>\*)\]|\[(?P<index>[0-9]+)\]|\['(?P<entry>[^']*)'\]"
    rf"|\[(?P<left>{_OPERAND})=(?P<right>{_OPERAND})\]"
)


class Found(NamedTuple):
    """What a key reaches in a batch of `records`.

    `values` has None for a null or absent one. `places` has, for each value, its record's number and its position
    in each array that was opened on the way; `shape` is the least that holds them all.
    """

    records: list[Any]
    values: list[Any]
    places: NDArray[np.int64]
    shape: tuple[int, ...]

    def present(self) -> "Found":
        """Without the values that are None."""
        kept = [value is not None for value in self.values]
        if all(kept):
            return self
        return self._replace(values=list(itertools.compress(self.values, kept)), places=self.places[kept])


class Key:
    """A path, checked against the schema. Arrays at its end are opened, with or without a `[*]`.

    `kind` is the Avro type of its values, and `rank` how many axes they have within a record. A path that is
    malformed, or that does not lead to single values, raises ValueError.
    """

    def __init__(self, text: str, root: Type) -> None:
        self._root = self._type = root
        self._steps: list[Callable[[Found], Found]] = []
        self.rank = 0
        path, at = text if text.startswith(("[", ":")) else f".{text}", 0
        while at < len(path):
            if not (step := _STEP.match(path, at)):
                raise ValueError(
                    f"cannot read the key from {path[at:].lstrip('.')!r} on. "
                    "Its parts are .field, [*], [3], ['map key'], [field='text'] and :branch"
                )
            self._add(step)
            at = step.end()
        while self._kind() == "array":
            self._open()
        self.kind = self._kind()
        if self.kind in ("record", "map"):
            raise ValueError(f"the key ends at a {self.kind}. Go on to one of its values")
        if self.kind == "enum":
            self._each(str.encode)

    def find(self, records: list[Any]) -> Found:
        found = Found(records, records, np.arange(len(records), dtype=np.int64)[:, None], (len(records),))
        for step in self._steps:
            found = step(found)
        return found

    def _add(self, step: re.Match[str]) -> None:
        if name := step["field"]:
            self._enter("record", step[0], name)
            self._each(lambda record: record[name])
        elif step["branch"]:
            self._choose(step["branch"])
        elif step["index"]:
            index = int(step["index"])
            self._enter("array", step[0])
            self._each(lambda items: items[index] if index < len(items) else None)
        elif (entry := step["entry"]) is not None:
            self._enter("map", step[0])
            self._each(lambda entries: entries.get(entry))
        elif step["all"]:
            self._open()
        else:
            self._filter(step[0], step["left"], step["right"])

    def _kind(self) -> str:
        """The kind of the present type, past a union that only allows for null."""
        if self._type.kind == "union":
            if len(self._type.parts) > 1:
                raise ValueError(
                    f"the key meets a union. Choose a branch: {', '.join(':' + b for b in self._type.parts)}"
                )
            self._type = next(iter(self._type.parts.values()), Type("null"))
        return self._type.kind

    def _enter(self, kind: str, step: str, part: str = "item") -> None:
        if self._kind() != kind:
            raise ValueError(f"{step!r} needs the Avro type {kind}, but meets {self._type.kind}")
        if part not in self._type.parts:
            raise ValueError(f"the record has no field {part!r}. It has: {', '.join(self._type.parts)}")
        self._type = self._type.parts[part]

    def _choose(self, label: str) -> None:
        branches = self._type.parts if self._type.kind == "union" else {self._type.kind: self._type}
        if label not in branches:
            raise ValueError(f"there is no branch {label!r}. There are: {', '.join(branches)}")
        if len(branches) > 1:
            self._each(lambda wrapper: wrapper.get(label))
        self._type = branches[label]

    def _each(self, change: Callable[[Any], Any]) -> None:
        self._steps.append(
            lambda found: found._replace(values=[None if value is None else change(value) for value in found.values])
        )

    def _open(self) -> None:
        self._enter("array", "[*]")
        self._steps.append(_open_arrays)
        self.rank += 1

    def _filter(self, step: str, left: str, right: str) -> None:
        array = self._type
        self._enter("array", step)
        sides = self._operand(left), self._operand(right)

        def keep_equal(found: Found) -> Found:
            kept = []
            for row, items in zip(found.places[:, 0].tolist(), found.values, strict=True):
                items = items or []
                lefts, rights = (side(items, found.records[row]) for side in sides)
                kept.append([item for item, a, b in zip(items, lefts, rights, strict=True) if a is not None and a == b])
            return found._replace(values=kept)

        self._steps.append(keep_equal)
        self._type = array
        self._open()

    def _operand(self, text: str) -> Callable[[list[Any], Any], list[Any]]:
        """One side of a filter, as its value for each item: a constant, a field of the record (`@`) or of the item."""
        if text.startswith("'"):
            return lambda items, record: [text[1:-1].encode()] * len(items)
        key = Key(text.removeprefix("@"), self._root if text.startswith("@") else self._type)
        if key.rank or key.kind not in TEXT_KINDS:
            raise ValueError(f"a filter compares single texts, and {text!r} is not one")
        if text.startswith("@"):
            return lambda items, record: key.find([record]).values * len(items)
        return lambda items, record: key.find(items).values


def _open_arrays(found: Found) -> Found:
    """Replace each array by its items, along a new axis. A null array has none."""
    arrays = [items or () for items in found.values]
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    positions = expand(np.zeros_like(lengths), lengths)
    places = np.column_stack([np.repeat(found.places, lengths, axis=0), positions])
    values = list(itertools.chain.from_iterable(arrays))
    return Found(found.records, values, places, (*found.shape, int(lengths.max(initial=0))))
