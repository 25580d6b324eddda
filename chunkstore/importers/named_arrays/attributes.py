"""The attributes of a file and of the things in it, as plain JSON data."""

import json
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.importers.tabular.jsontext import to_json

_MOST_CHARACTERS = 2 << 20  # every opening of the dataset reads them


class Attributes:
    """Gathers attributes by the path of their owner, and adds to `notes` those that cannot be kept."""

    def __init__(self, notes: list[str]) -> None:
        self._by_path: dict[str, dict[str, Any]] = {}
        self._notes = notes
        self._size = 0

    def keep(self, path: str, name: str, read: Callable[[], Any]) -> bool:
        """Keep what `read` gives, and return whether that was possible. The root's path is empty."""
        called = f"The attribute {name!r}" + (f" of {path!r}" if path else "")
        try:
            value = _as_json_data(read())
        except (TypeError, OSError) as error:
            self._notes.append(f"{called} is left out: {error}.")
            return False
        known, size = self._by_path.setdefault(path, {}), len(to_json(value))
        if name in known:
            if known[name] != value:
                self._notes.append(f"{called} has several values, of which only the first is kept.")
        elif self._size + size > _MOST_CHARACTERS:
            self._notes.append(f"{called} is left out: it is too large.")
        else:
            known[name], self._size = value, self._size + size
        return name in known

    def get(self, path: str, name: str) -> Any:
        return self._by_path.get(path, {}).get(name)

    def of(self, path: str) -> dict[str, Any]:
        return self._by_path.get(path, {})

    def items(self) -> Iterator[tuple[tuple[str, str], Any]]:
        """Each owner's path and attribute's name, with its value."""
        return (((path, name), known[name]) for path, known in self._by_path.items() for name in known)

    def split(self, components: Container[str]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """The dataset's attrs and each component's. Those of anything else are the dataset's, as `path@name`."""
        own = {path: known for path, known in self._by_path.items() if path in components}
        others = [(path, known) for path, known in self._by_path.items() if path not in own]
        return {f"{path}@{name}" if path else name: known[name] for path, known in others for name in known}, own


def _as_json_data(value: Any) -> Any:
    """Byte strings become text where they are UTF-8, and so do NaN and infinity, which JSON lacks."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "SO":
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_as_json_data, value))
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    with suppress(UnicodeDecodeError):
        value = value.decode() if isinstance(value, bytes) else value
    return json.loads(to_json(value), parse_constant=str)
