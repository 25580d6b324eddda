"""Views that change values as they are read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from chunkstore.api.rows import Deriving, ViewT
from chunkstore.kinds.field import Field
from chunkstore.views.mapped import Map, RandomMap
from chunkstore.views.resized import Resized


class Transforming(Deriving[ViewT]):
    """The calls that give one new row for each row."""

    def map(
        self, fn: Callable[[Any], Any], *, batched: bool = False, fields: Mapping[str, Field] | None = None
    ) -> ViewT:
        """Replace each row by the dict `fn(row)`, when it is read. `fn` may run in several threads at once.

        Shapes and types are learnt from a few rows; `fields` declares any that cannot be. A batched `fn` takes and
        returns columns, must keep the number of rows, and may be given any rows together.
        """
        return self._view(Map(self.source, fn, batched, fields))

    def random_map(self, fn: Callable[[Any, Any], Any], *, fields: Mapping[str, Field] | None = None) -> ViewT:
        """As `map`, with `fn(row, rng)`. The Generator depends only on the seed, the epoch and the row's number."""
        return self._view(RandomMap(self.source, fn, False, fields))

    def resize_images(self, name: str, size: Sequence[int], *, crop: str | None = None) -> ViewT:
        """Bring images to one (height, width) as they are read. `crop` may be "center" or "random_resized"."""
        return self._view(Resized(self.source, name, size, crop))
