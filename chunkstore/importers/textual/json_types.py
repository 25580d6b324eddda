"""The Arrow type that holds all the JSON values seen so far."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from chunkstore.importers.base import Request
from chunkstore.importers.tabular.arrow_arrays import pa, pc
from chunkstore.importers.tabular.arrow_layout import ColumnPath, Trait
from chunkstore.importers.tabular.objects import AS_JSON, columns_of

_MOST_MEMBERS = 256  # an inner object with more keys is a map
_MOST_LEVELS = 16
_NULL = type(None)


@dataclass(frozen=True)
class Keeping:
    """Rules for which values are stored as JSON, although columns could hold them."""

    #: Whether inner objects, and lists with nulls, are stored as JSON.
    exact: bool
    #: The components that are always stored as JSON.
    whole: frozenset[str]
    #: The components that the user named. An object that contains one is split into columns.
    named: frozenset[str]

    @classmethod
    def of(cls, request: Request, combined: str | None) -> "Keeping":
        whole = {name for name, given in request.fields.items() if given.dtype == object and not given.options}
        whole |= {combined} if combined else set()
        return cls(request.exact, frozenset(whole), frozenset([*request.fields, *(request.select or ())]))

    def opens(self, name: str) -> bool:
        return not self.exact or (name not in self.named and any(one.startswith(f"{name}.") for one in self.named))


@dataclass
class Seen:
    """What has been seen at one path in the records, which decides the type of its column."""

    keeping: Keeping
    name: str = ""
    level: int = 0
    types: Counter[type] = field(default_factory=Counter)
    least: int = 0
    most: int = 0
    members: dict[str, "Seen"] = field(default_factory=dict)
    is_map: bool = False
    items: "Seen | None" = None

    @property
    def count(self) -> int:
        return self.types.total() - self.types[_NULL]

    @property
    def width(self) -> int:
        """How many columns the values become."""
        is_record = self.types.keys() <= {dict, _NULL}
        return (is_record and sum(member.width for member in self.members.values())) or 1

    def add(self, values: list[Any]) -> None:
        found = Counter(map(type, values))
        self.types += found

        def all_of(kind: type) -> list[Any]:
            return values if len(found) == 1 else [value for value in values if type(value) is kind]

        if int in found:
            self.least, self.most = min(self.least, min(all_of(int))), max(self.most, max(all_of(int)))
        if list in found and self.level < _MOST_LEVELS:
            self.items = self.items or Seen(self.keeping, level=_MOST_LEVELS)
            self.items.add(list(itertools.chain.from_iterable(all_of(list))))
        if dict in found and self.level < _MOST_LEVELS and not self.is_map:
            self._add_objects(all_of(dict))

    def add_array(self, array: Any) -> None:
        """Add values that Arrow has parsed as `arrow_type()`."""
        kind = next((kind for kind in self.types if kind is not _NULL), _NULL)
        self.types += Counter({_NULL: array.null_count}) + Counter({kind: len(array) - array.null_count})
        if pa.types.is_integer(array.type):
            least, most = (bound.as_py() or 0 for bound in pc.min_max(array).values())
            self.least, self.most = min(self.least, least), max(self.most, most)
        elif pa.types.is_struct(array.type):
            for member, column in zip(self.members.values(), array.flatten(), strict=True):
                member.add_array(column)
        elif self.items:
            self.items.add_array(array.flatten())

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        if self.level and len(keys.keys() | self.members.keys()) > _MOST_MEMBERS:
            self.is_map, self.members = True, {}
            return
        for key, column in zip(keys, _present_values(objects, keys), strict=True):
            if key not in self.members:
                name = f"{self.name}.{key}" if self.level else key
                is_map = name in self.keeping.whole or not self.keeping.opens(name)
                self.members[key] = Seen(self.keeping, name, self.level + 1, is_map=is_map)
            self.members[key].add(column)

    def arrow_type(self) -> Any:
        if self.name in self.keeping.whole:
            return AS_JSON
        types = set(self.types) - {_NULL}
        if types == {dict} and self.members:
            return pa.struct([(key, member.arrow_type()) for key, member in self.members.items()])
        if types == {list} and self.items:
            item = self.items.arrow_type()
            is_nested = item in (AS_JSON, pa.string()) or (self.keeping.exact and self.items.types[_NULL])
            return AS_JSON if is_nested else pa.list_(item)
        if types == {int} and self.least >= -(2**63) and self.most < (2**63 if self.least < 0 else 2**64):
            return pa.int64() if self.most < 2**63 else pa.uint64()
        if float in types and types <= {int, float} and max(-self.least, self.most) <= 2**53:
            return pa.float64()
        return pa.string() if types == {str} else pa.bool_() if types == {bool} else AS_JSON if types else pa.null()

    def traits(self, path: ColumnPath, rows: int) -> Iterator[tuple[ColumnPath, Trait]]:
        if self.count < rows:
            yield path, Trait.NULL_ROWS
        if self.items and self.items.types[_NULL]:
            yield path, Trait.NULL_ITEMS
        for key, member in self.members.items():
            yield from member.traits((*path, key), rows)


def _present_values(objects: list[dict[str, Any]], keys: dict[str, None]) -> Iterable[list[Any]]:
    """Collect each key's values, in time that does not depend on how many keys an object lacks."""
    if len(keys) * len(objects) <= 2 * sum(map(len, objects)):
        return columns_of(objects, keys)
    columns = defaultdict(list)
    for key, value in itertools.chain.from_iterable(map(dict.items, objects)):
        columns[key].append(value)
    return columns.values()
