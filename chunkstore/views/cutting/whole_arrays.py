"""Patches of another writer's arrays, where the first axis is one of space and does not count rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from chunkstore.tables.source import Source
from chunkstore.views.cutting.crops import axes_given
from chunkstore.views.cutting.patches import Patches
from chunkstore.views.cutting.windows import Windows
from chunkstore.views.derived import Select


class WholeArrayPatches(Patches):
    """All of the parent's rows are one volume. Whatever is not cropped would come whole, so it is left out."""

    def __init__(self, parent: Source, names: Sequence[str], shape: Any, per_row: int, **options: Any) -> None:
        mask = [] if options["around"] in (None, *names) else [options["around"]]
        whole = Windows(Select(parent, [*names, *mask]), len(parent), len(parent))
        super().__init__(whole, names, shape, per_row, **options)

    @cached_property
    def _other_bytes(self) -> float:
        return 0


def patches_of(source: Source, names: str | Sequence[str], shape: Any, per_row: int, **options: Any) -> Source:
    """A shape with one axis more than a row has also cuts across the rows of another writer's arrays."""
    names = [names] if isinstance(names, str) else list(names)
    source.check_names(names)
    axes = len(axes_given(shape)[0])
    is_foreign = all(table.catalog.is_foreign for table in source.tables())
    if not (names and is_foreign and all(len(source.fields[name].shape) == axes - 1 for name in names) and len(source)):
        return Patches(source, names, shape, per_row, **options)
    corner = [] if options["corner"] is None else [options["corner"]]
    return Select(WholeArrayPatches(source, names, shape, per_row, **options), [*names, *corner])
