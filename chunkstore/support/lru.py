"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from chunkstore.support.threads import Lock

V = TypeVar("V")


class LruCache(Generic[V]):
    """Keeps the most recently used values whose costs sum to at most `capacity`. Safe for many threads."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._cost = 0
        self._lock = Lock()

    def get(self, key: Hashable) -> V | None:
        """Look up a key with no lock, which would cost more than the lookup. Each of the two steps is atomic."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: V, cost: int = 1) -> None:
        with self._lock:
            self.discard(key)
            self._entries[key] = value, cost
            self._cost += cost
            while self._cost > self._capacity:
                self._cost -= self._entries.popitem(last=False)[1][1]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._cost -= self._entries.pop(key, (None, 0))[1]

    def discard_if(self, is_stale: Callable[[Any], bool]) -> None:
        with self._lock:
            keys = list(dict.keys(self._entries))  # the plain dict's keys, which `get` does not reorder
        for key in filter(is_stale, keys):
            self.discard(key)
