"""Tables of kinds, importers and storages, to which other packages can add through entry points."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


class Registry(MutableMapping[str, T]):
    """The built-in entries, and one for each entry point of `group` with another name.

    An entry point is imported when its entry is first asked for, and `adopt(name, loaded)` makes the entry.
    """

    def __init__(self, group: str, adopt: Callable[[str, Any], T], built_in: Mapping[str, T] | None = None) -> None:
        self._group, self._adopt = group, adopt
        self._entries = dict(built_in or {})

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            point = _entry_points(self._group)[name]
            try:
                self._entries[name] = self._adopt(name, point.load())
            except Exception as error:
                raise ImportError(
                    f"The entry point {name} = {point.value} in {self._group} cannot be used: {error!r}. "
                    f"Mend or uninstall the package {point.dist.name if point.dist else point.module}."
                ) from error
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries or name in _entry_points(self._group)

    def __setitem__(self, name: str, entry: T) -> None:
        self._entries[name] = entry

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries | _entry_points(self._group))

    def __len__(self) -> int:
        return len(self._entries | _entry_points(self._group))

    @property
    def loaded(self) -> Mapping[str, T]:
        """The entries that can be had without looking through the installed packages."""
        return self._entries


@cache
def _entry_points(group: str) -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # slow to import, and most programs never get here

    return {point.name: point for point in sorted(entry_points(group=group), key=lambda point: point.name)}
