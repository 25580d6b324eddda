"""A dataset's components as of one commit."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from chunkstore.kinds.field import Field
from chunkstore.tables import design
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.companions import without_companions
from chunkstore.tables.component import Component
from chunkstore.tables.history.viewpoints import Pinned
from chunkstore.tables.info import Info


class Snapshot:
    """What views and loaders may ask about the datasets beneath them. `Table` adds the reading of rows."""

    def __init__(self, catalog: Catalog, info: Info) -> None:
        self.catalog, self.info, self.folder = catalog, info, catalog.folder

    @property
    def names(self) -> list[str]:
        return list(self._names)

    @cached_property
    def _names(self) -> list[str]:
        return without_companions(self.info.paths, self.info.needs)

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return {name: component.field for name, component in self.components().items()}

    def components(self, names: Sequence[str] | None = None) -> dict[str, Component]:
        check_names(self._names, names or ())
        return self.catalog.components(self.info, self.names if names is None else names)

    def component(self, name: str) -> Component:
        if name not in self.info.paths:
            check_names(self._names, [name])
        return self.catalog.component(self.info, name)

    def shape_of(self, name: str) -> tuple[int | None, ...]:
        return self.component(name).shape(self.info.rows[name])

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        if self.catalog.is_foreign:
            lengths = {name: next(iter(self.shape_of(name)), None) for name in self.names}
            if len(set(lengths.values())) > 1 or None in lengths.values():
                raise ValueError(
                    f"The components of {self.folder.url} differ in length, so it has no rows as a whole: {lengths}. "
                    "Read them by name, or select() some of one length."
                )
        return self.info.length

    @cached_property
    def _widths(self) -> list[tuple[float, int | None]]:
        rows, values = self.info.rows, self.info.values
        stored = self.catalog.components(self.info)
        return [component.width(rows[name], values.get(name, 0)) for name, component in stored.items()]

    @property
    def row_bytes(self) -> float:
        return sum(size for size, _ in self._widths)

    def share_of(self, names: Collection[str]) -> float:
        """How much of the stored bytes those components hold. Names that are not here count for nothing."""
        stored = zip(self.catalog.components(self.info), self._widths, strict=True)
        return sum(size for name, (size, _) in stored if name in names) / max(self.row_bytes, 1)

    @property
    def ideal_block_rows(self) -> int:
        return design.block_for(self._widths)

    @property
    def block_rows(self) -> int:
        return self.info.block or self.ideal_block_rows

    @property
    def pinned_version(self) -> int | None:
        is_pinned = isinstance(self.catalog.viewpoint, Pinned)
        return self.info.history.version if is_pinned and self.info.history else None

    def check_current(self) -> None:
        """Raise ConflictError if the dataset has been shrunk or overwritten since this commit, or it has expired."""
        if viewpoint := self.catalog.viewpoint:
            viewpoint.check(self.folder)
        elif not self.catalog.is_foreign and self.folder.current().id != self.info.id:
            raise self.folder.changed()


def check_names(known: Sequence[str], names: Sequence[str]) -> None:
    allowed = set(known)
    for name in names:
        if not isinstance(name, str) or name not in allowed:
            raise KeyError(f"There is no component {name!r:.80}. The components are {known}.")
