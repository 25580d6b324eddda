"""Attributes that are stored as soon as they are changed."""

import copy
from collections.abc import Iterator, MutableMapping
from typing import Any

from chunkstore.arrays.documents import Document
from chunkstore.writing.store import Store


class Attrs(MutableMapping[str, Any]):
    """The JSON attributes of a dataset, or of one component. Values are copies: assign one back to change it."""

    def __init__(self, store: Store, name: str | None = None) -> None:
        self._store, self._name = store, name

    @property
    def _stored(self) -> Document:
        table = self._store.table
        return table.info.attrs if self._name is None else table.component(self._name).attrs

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._stored[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        self._store.change_attrs(lambda attrs: attrs.pop(key), self._name)

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Change several in one commit."""
        changes = dict(other, **more)
        self._store.change_attrs(lambda attrs: attrs.update(changes), self._name)

    def __repr__(self) -> str:
        return repr(self._stored)
