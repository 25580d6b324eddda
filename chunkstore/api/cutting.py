"""Views that cut rows into pieces, or gather them into longer ones."""

from collections.abc import Sequence
from typing import Any

from chunkstore.api.rows import Deriving, ViewT
from chunkstore.views.flattened import Flatten
from chunkstore.views.patches import Patches
from chunkstore.views.windows import Windows


class Cutting(Deriving[ViewT]):
    """The calls that change what a row is, and so how many there are."""

    def patches(self, names: str | Sequence[str], shape: Any, *, per_row: int = 1) -> ViewT:
        """`per_row` random crops of each row, new in each epoch, with one corner for all the named components.

        `shape` is for the first axes, or after `...` the last; the others, and any that is None, stay whole. Of large
        stored rows, only the chunks under a patch are read.
        """
        return self._view(Patches(self.source, names, shape, per_row))

    def flatten(self, name: str) -> ViewT:
        """The items of one component's rows as one long stream, an item a row. Only their lengths are read now."""
        return self._view(Flatten(self.source, name))

    def windows(self, size: int, stride: int = 1) -> ViewT:
        """Rows of `size` consecutive rows, starting at every `stride`th. A last window that is short is left out."""
        return self._view(Windows(self.source, size, stride))
