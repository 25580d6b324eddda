"""A dataset's rows as of one commit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from chunkstore.arrays.chunks import ShardDamageError
from chunkstore.arrays.documents import Document
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Allocate, Ints, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.columns.batches import Batch
from chunkstore.errors import CorruptionError, FormatError
from chunkstore.tables.blocks import Blocks, EvenBlocks
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.companions import LENGTH, SEEK, VALID
from chunkstore.tables.component import Component, FixedComponent, Gather, ReadOptions
from chunkstore.tables.constants import Constant, constants_in, stored_bytes
from chunkstore.tables.excerpts import ChooseItems, StagedExcerpts, index_by_time, starts_with_time
from chunkstore.tables.masking import flags_at, masked_gather
from chunkstore.tables.row_index import masked_part, split_key
from chunkstore.tables.snapshot import Snapshot
from chunkstore.tables.source import BlockRows, NotReadError, Source, Stage
from chunkstore.tables.varying import VaryingComponent


class TableStage(Stage):
    def __init__(self, gathers: dict[str, Gather]) -> None:
        self.gathers = gathers

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return {name: gather(picks, allocate) for name, gather in self.gathers.items()}


class _NotedStage(Stage):
    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        raise NotReadError


class Table(Snapshot, Source):
    """Its length and components are fixed; unless it is pinned, its values are what is stored when they are read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.catalog, self.info)

    def _stored(self, names: Sequence[str]) -> dict[str, Component]:
        """Those components, after the null flags of any that have them."""
        components = self.components(names)
        flags = [name + VALID for name, component in components.items() if component.field.nullable]
        return self.catalog.components(self.info, flags) | components if flags else components

    def attrs_of(self, name: str | None) -> Document:
        if name is None:
            return self.info.attrs
        component = self.component(name)
        return component.attrs | component.implied_attrs

    def constants(self) -> dict[str, Constant]:
        if self.catalog.is_foreign:
            return {name: self._as_constant(name, entry["shape"]) for name, entry in self.info.constants.items()}
        return self.fitting(constants_in(self.folder, self.info, self.check_current))

    def _as_constant(self, name: str, shape: tuple[int, ...]) -> Constant:
        """Another writer's array, which need not be among this table's components."""
        info = self.info.replace(paths={name: name}, rows={name: shape[0] if shape else 0})
        alone = Table(self.catalog, info)
        component = alone.component(name)
        dims = tuple(map(str, component.dims or ()))
        return Constant(dims, shape, component.field.dtype, partial(alone._whole, name), alone.attrs_of(name))

    def _whole(self, name: str) -> Values:
        values = np.asarray(self.index(name, ...))
        return values.astype(object) if values.dtype.kind in "US" else values

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        return self.component(name).dims

    def aligned_with(self, names: Sequence[str]) -> "Table":
        """The table of the components that are as long as these."""
        if not self.catalog.is_foreign:
            return self
        self.check_names(names)
        lengths = {self.shape_of(name)[:1] for name in names}
        kept = [name for name in self.names if self.shape_of(name)[:1] in lengths]
        paths, rows = ({name: values[name] for name in kept} for values in (self.info.paths, self.info.rows))
        constants = {name: {"shape": self.shape_of(name)} for name in self._beside(names)} or self.info.constants
        return Table(self.catalog, self.info.replace(paths=paths, rows=rows, constants=constants))

    def _beside(self, names: Sequence[str]) -> list[str]:
        """Another writer's arrays that describe the axes inside the rows of these, such as latitudes."""
        dims = {name: self.dims_of(name) or () for name in self.names}
        chosen, groups = set(names), {name.rpartition("/")[0] for name in names}
        axes = {dim for name in names for dim in dims[name][1:] if dim}
        axes -= {dim for name in names for dim in dims[name][:1]}
        if not any(any(dims[name]) for name in names):
            return []
        others = [name for name in self.names if name not in chosen and name.rpartition("/")[0] in groups]
        found = {name for name in others if len(dims[name]) == len(self.shape_of(name)) and set(dims[name]) <= axes}
        bounds = {str(self.attrs_of(name).get("bounds")) for name in found}
        return [name for name in others if name in found or (name in bounds and dims[name] and all(dims[name]))]

    def tables(self) -> list[Snapshot]:
        return [self]

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return EvenBlocks(len(self), block_rows(self))

    def fingerprint(self, rows: int) -> str:
        return self.info.id

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        if reading.note:
            for component in self._stored(names).values() if self.folder.storage.cache else ():
                reading.note(component, rows)
            return _NotedStage()
        gathers, wanted = {}, Wanted(rows)
        for name, component in self._stored(names).items():
            try:
                gathers[name] = component.stage(wanted, reading)
            except ShardDamageError as damage:
                raise component.explain(damage, self.info.rows[name], self.check_current) from None
            if component.field.nullable:
                flags = gathers.pop(name + VALID)
                gathers[name] = masked_gather(component.field, flags, gathers[name], reading, name)
        self._check_still_there(rows)
        return TableStage(gathers)

    def lengths(self, name: str, rows: Ints) -> Ints:
        component = self.component(name)
        if not isinstance(component, VaryingComponent):
            return super().lengths(name, rows)
        valid = self.index(name + VALID, rows) if component.field.nullable else None
        if component.field.handler.keeps_lengths:
            lengths: Ints = self.index(name + LENGTH, rows)
        else:
            with component.explained(len(self), self.check_current):
                lengths = component.lengths(rows)
            self._check_still_there(rows)
        return lengths if valid is None else lengths * valid

    @contextmanager
    def reading_from(self, name: str, rows: Ints) -> Iterator[Component]:
        """A component to read those rows of directly, with damage and lost rows reported as `stage` reports them."""
        component = self.component(name)
        with component.explained(len(self), self.check_current):
            yield component
        self._check_still_there(rows)

    def excerpts(self, name: str, rows: Ints, choose: ChooseItems, reading: ReadOptions) -> StagedExcerpts:
        """Stage a stretch of each of those rows of audio or video. Null flags are not heeded."""
        files, seek_tables = self.component(name), self.component(name + SEEK)
        assert isinstance(files, VaryingComponent) and isinstance(seek_tables, VaryingComponent)
        explained = methodcaller("explained", len(self), self.check_current)
        try:
            return StagedExcerpts(files, seek_tables, rows, choose, reading, explained)
        finally:  # another row in the place of one may be too short for its stretch
            self._check_still_there(rows)

    def index(self, name: str, key: Any) -> Any:
        component = self.component(name)
        if not (field := component.field).nullable:
            return self._index_values(component, key)
        length, flags = self.info.rows[name], partial(self.index, name + VALID)
        if isinstance(component, FixedComponent):
            valid = flags_at(field, length, key, flags)
            if type(valid) is np.bool_:
                return self._index_values(component, key) if valid else None
            return masked_part(field, key, self._index_values(component, key), valid)
        found = split_key(key, length, max(1, len(field.shape))) if field.handler.reads_inside else None
        is_null = found and found.is_single and found.inside and not flags(found.rows)[0]
        return None if is_null else self._index_values(component, key)

    def _index_values(self, component: Component, key: Any) -> Any:
        """Index a component's values. Null flags are applied only where whole rows are staged."""
        name, length = component.name, self.info.rows[component.name]
        try:  # not the `explained` context manager, which would add a fifth to the time of reading one row
            if type(component) is FixedComponent:
                row = key[0] if type(key) is tuple and len(key) == 1 else key
                if type(row) in (int, np.int64) and 0 <= row < length:
                    result = component.arrays[""].read_row(int(row))
                    if self._rows_left() is None:
                        return result
                selection = Selection(key, component.shape(length))
                result = selection.to_result(component.array.read(selection))
                if self._rows_left() is not None:
                    self._check_still_there(selection.along(0))
                return result
            if isinstance(component, VaryingComponent) and component.field.handler.reads_inside:
                rows, is_single, inside = split_key(key, length, max(1, len(component.field.shape)))
                if is_single and inside and component.field.handler.is_timed:
                    if starts_with_time(inside):
                        return index_by_time(inside, partial(self.excerpts, name, rows, reading=ReadOptions()))
                elif is_single and inside:
                    try:
                        return component.read_inside(int(rows[0]), inside)
                    finally:  # if the dataset was replaced, that is the real cause of an index error
                        self._check_still_there(rows)
        except ShardDamageError as damage:
            raise component.explain(damage, length, self.check_current) from None
        return super().index(name, key)

    def problems(self) -> list[str]:
        """Read every chunk anew, and describe the damage found."""
        found = [] if self.catalog.is_foreign else self.folder.problems()
        for name, entry in () if self.catalog.is_foreign else self.info.constants.items():
            try:
                stored_bytes(self.folder.without_cache(), name, entry, bool(self.info.history))
            except CorruptionError as error:
                self.check_current()
                found.append(str(error))
        for name in self.info.paths:
            try:
                anew = Catalog(self.folder.without_cache(), viewpoint=self.catalog.viewpoint)
                catalog = self.catalog if self.catalog.is_foreign else anew
                component = catalog.components(self.info, [name])[name]
            except (CorruptionError, FormatError) as error:
                found.append(str(error))
            else:
                found += component.problems(self.info.rows[name], self.info.values.get(name, 0), self.check_current)
        return found

    def _rows_left(self) -> int | None:
        """How many of these rows are still stored, if a read has come upon a newer commit that shrank the dataset."""
        seen = viewpoint.info if (viewpoint := self.catalog.viewpoint) else self.folder.seen
        if seen and seen.id != self.info.id and seen.commit >= self.info.commit:
            return seen.rows_kept_since(self.info.id)
        return None

    def _check_still_there(self, rows: Ints) -> None:
        left = self._rows_left()
        if left is not None and len(rows) and rows.max() >= left:
            raise self.folder.changed()
