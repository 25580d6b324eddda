"""Sources one after another."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import has_mask, with_nulls
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import flags_for
from chunkstore.kinds.numbers import common_shape
from chunkstore.tables import cf
from chunkstore.tables.blocks import Blocks, JoinedBlocks, by_part
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.row_index import one_row
from chunkstore.tables.snapshot import Snapshot
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.tables.xarray_metadata import common_metadata
from chunkstore.views.derived import Select, Take, digest
from chunkstore.views.joined_stage import joined_stage
from chunkstore.views.meanings import (
    common_constants,
    common_meaning,
    stored_constants,
    uncontradicted_constants,
    warn_of_other_coordinates,
)


class Concat(Source):
    """Components must agree in name, type, number of axes and classes. An axis on which they differ varies.

    With `splices`, a part that is itself a Concat stands for its own parts, so that joining in a loop does not nest.
    """

    def __init__(self, parts: Sequence[Source], splices: bool = False) -> None:
        if not parts:
            raise ValueError("There must be at least one dataset to join.")
        self._parts, self._splices, self._length = list(parts), splices, sum(map(len, parts))
        names = parts[0].names
        for number, part in enumerate(parts):
            if odd := set(part.names) ^ set(names):
                raise ValueError(
                    f"The component {min(odd)!r} is in only one of datasets 0 and {number}, which have "
                    f"{names} and {part.names}. Use select() to give them the same ones."
                )
        self._meanings = {
            name: common_meaning(name, [_meaning_of(part, name) for part in parts], [one.fields[name] for one in parts])
            for name in names
        }
        self._fields = {name: _common_field(name, [part.fields[name] for part in parts]) for name in names}
        self._stored_constants = common_constants([_constants_of(part) for part in parts])
        # A Concat has compared its own parts already, so its first stands for all.
        leads = [part._lead if isinstance(part, Concat) else part for part in parts]
        self._lead: Source = leads[0]
        warn_of_other_coordinates(leads)

    @cached_property
    def sources(self) -> list[Source]:
        """The parts, flattened on first use so that concatenating in a loop does not copy the list each time."""
        found, waiting = [], self._parts[::-1]
        while waiting:
            part = waiting.pop()
            if self._splices and type(part) is Concat:
                waiting += part._parts[::-1]
            else:
                found.append(part)
        return found

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(np.array([len(part) for part in self.sources]))

    def __getstate__(self) -> dict[str, Any]:
        # flattened, or pickle would recurse once for each concat in a loop
        return vars(self) | {"_parts": self.sources}

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    def __len__(self) -> int:
        return self._length

    def tables(self) -> list[Snapshot]:
        return list(self._tables)

    @cached_property
    def _tables(self) -> list[Snapshot]:
        return [table for part in self.sources for table in part.tables()]

    @cached_property
    def row_bytes(self) -> float:
        return sum(part.row_bytes * len(part) for part in self.sources) / max(len(self), 1)

    @cached_property
    def gathered_bytes(self) -> float:
        return sum(part.gathered_bytes * len(part) for part in self.sources) / max(len(self), 1)

    @property
    def holds_steps(self) -> bool:
        return all(part.holds_steps for part in self.sources)

    def block_span(self, block_rows: int) -> int:
        return min(part.block_span(block_rows) for part in self.sources)

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return JoinedBlocks([part.blocks(block_rows) for part in self.sources])

    def fingerprint(self, rows: int) -> str:
        counts = np.diff(np.minimum(self.offsets, rows)).tolist()
        return digest("concat", [(part.fingerprint(n), n) for part, n in zip(self.sources, counts, strict=True) if n])

    def computes(self, names: Sequence[str]) -> bool:
        return any(part.computes(names) for part in self.sources)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        parts = [part.at(seed, epoch, same_rows) for part in self.sources]
        if all(new is old for new, old in zip(parts, self.sources, strict=True)):
            return self
        view = copy.copy(self)
        view._parts = view.sources = parts
        return view

    def attrs_of(self, name: str | None) -> Document:
        attrs = _uncontradicted([part.attrs_of(name) for part in self.sources])
        # The parts agree on how raw numbers are decoded, though they may spell it differently.
        meaning = self._meanings[name] if name and cf.is_raw(self._meanings[name]) else {}
        return attrs | {key: meaning[key] for key in cf.MEANING if key in meaning}

    def constants(self) -> dict[str, Constant]:
        """Of other writers', only the coordinates of axes have been compared before, since that reads them."""
        return self.fitting(uncontradicted_constants([part.constants() for part in self.sources]))

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        return super().dims_of(name) if self._fields[name].dims else self.sources[0].dims_of(name)

    def lengths(self, name: str, rows: Ints) -> Ints:
        lengths = np.empty(len(rows), np.int64)
        for part, places, own in by_part(self.offsets, rows):
            lengths[places] = self.sources[part].lengths(name, own)
        return lengths

    def index(self, name: str, key: object) -> object:
        if found := one_row(key, len(self)):
            ((part, _, own),) = by_part(self.offsets, found.rows)
            if self.sources[part].fields[name].handler is self._fields[name].handler:
                return self.sources[part].index(name, (int(own[0]), *found.inside))
        return super().index(name, key)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        """Views that pick from one source are staged together, so that many cost no more than one."""
        lots: dict[int, tuple[Source, list[Ints], list[Ints]]] = {}
        for origin, places, own in self._picked(rows) if len(rows) else [(self.sources[0], rows, rows)]:
            _, all_places, all_own = lots.setdefault(id(origin), (origin, [], []))
            all_places.append(places)
            all_own.append(own)
        ragged = [name for name in names if self._fields[name].varies and name not in reading.encoded]
        stages = [origin.stage(np.concatenate(own), names, reading) for origin, _, own in lots.values()]
        stage = joined_stage(stages, [np.concatenate(places) for _, places, _ in lots.values()], ragged)
        nullable = {name: self._fields[name] for name in names if self._fields[name].nullable}
        return _FlaggedStage(stage, nullable) if nullable else stage

    def _picked(self, rows: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
        """For each part: the source beneath any `take`, the positions in `rows` that it serves, and its rows."""
        for part, places, own in by_part(self.offsets, rows):
            origin = self.sources[part]
            while isinstance(origin, Take | Select):
                origin, own = origin.parent, origin.parent_rows(own) if isinstance(origin, Take) else own
            yield origin, places, own


def _common_field(name: str, fields: list[Field]) -> Field:
    def described(field: Field) -> str:
        shape = field.shape if field.sparse else f"{len(field.shape)} axes"
        classes = f" with the classes {field.classes!r:.200}" if field.classes else ""
        options = f" with {field.options!r:.200}" if field.options else ""
        return f"{'sparse ' * field.sparse}{field.type_name}{options} of {shape}{classes}"

    first = fields[0]
    for number, field in enumerate(fields):
        if field is first:
            continue
        if described(field) != described(first) or (field.classes, field.options) != (first.classes, first.options):
            raise ValueError(
                f"The component {name!r} is {described(first)} in dataset 0, but {described(field)} in dataset "
                f"{number}. Make them agree with map(), or leave it out with select()."
            )
        for axis, (ours, theirs) in enumerate(zip(first.shape, field.shape, strict=True)):
            if ours != theirs and not (
                first.varies or field.varies or (field.handler.is_media and first.handler.is_media)
            ):
                raise ValueError(
                    f"The component {name!r} has rows of shape {first.shape} in dataset 0, but {field.shape} in "
                    f"dataset {number} (axis {axis}). Make them agree with map(), or leave it out with select()."
                )
    shape = common_shape(field.shape for field in fields)
    # Encoded rows can be passed on only where all are files that decode alike.
    decode_alike = len({field.handler.decoding(field) if field.handler.is_media else None for field in fields}) == 1
    try:
        return (first if decode_alike or first.has_image_codec else first.decoded()).replace(
            shape=shape,
            compress=first.compress if decode_alike else None,
            nullable=any(field.nullable for field in fields),
            null_axes=max(field.null_axes for field in fields),
            dims=next((field.dims for field in fields if field.dims), None),
            metadata=common_metadata(field.metadata for field in fields),
            **({"chunks": None, "shards": None, "fill": None} if None in shape and not first.tile else {}),
        )
    except ValueError as error:
        raise ValueError(f"Cannot join the components {name!r}: {error} Make them agree with map().") from None


def _meaning_of(source: Source, name: str) -> Document:
    """A Concat has worked it out already, which keeps joining in a loop quick."""
    return source._meanings[name] if isinstance(source, Concat) else source.attrs_of(name)


def _constants_of(source: Source) -> dict[str, Constant]:
    return source._stored_constants if isinstance(source, Concat) else stored_constants(source)


def _uncontradicted(documents: list[Document]) -> Document:
    merged = {key: value for document in documents[::-1] for key, value in document.items()}
    return {key: value for key, value in merged.items() if all(one.get(key, value) == value for one in documents)}


class _FlaggedStage(Stage):
    """Gives nullable components in one form, also for rows from a dataset in which they are not nullable."""

    def __init__(self, inner: Stage, fields: Mapping[str, Field]) -> None:
        self._inner, self._fields = inner, fields

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        batch = self._inner.gather(picks, allocate)
        for name, field in self._fields.items():
            if not has_mask(batch[name]):
                batch[name] = with_nulls(batch[name], flags_for(field, batch[name]), field.fill)
        return batch
