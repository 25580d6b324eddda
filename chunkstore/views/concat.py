"""Sources one after another."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from chunkstore.arrays.dtypes import dtype_name
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch, join_columns
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.tables.blocks import Blocks, JoinedBlocks, by_part
from chunkstore.tables.inference import common_shape
from chunkstore.tables.row_index import one_row
from chunkstore.tables.source import BlockRows, Reading, Source, Stage
from chunkstore.tables.table import Table
from chunkstore.views.derived import digest


class Concat(Source):
    """Components must agree in name, type, number of axes and classes. An axis on which they differ varies."""

    def __init__(self, parts: Sequence[Source]) -> None:
        if not parts:
            raise ValueError("There must be at least one dataset to join.")
        self.sources = list(parts)
        self.offsets = offsets_of(np.array([len(part) for part in parts]))
        for number, part in enumerate(parts):
            if odd := set(part.names) ^ set(parts[0].names):
                raise ValueError(
                    f"The component {min(odd)!r} is in only one of datasets 0 and {number}, which have "
                    f"{parts[0].names} and {part.names}. Use select() to give them the same ones."
                )
        self._fields = {name: _common_field(name, [part.fields[name] for part in parts]) for name in parts[0].names}

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def tables(self) -> list[Table]:
        return [table for part in self.sources for table in part.tables()]

    @property
    def row_bytes(self) -> float:
        return sum(part.row_bytes * len(part) for part in self.sources) / max(len(self), 1)

    @property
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
        view.sources = parts
        return view

    def lengths(self, name: str, rows: Ints) -> Ints:
        lengths = np.empty(len(rows), np.int64)
        for part, places, own in by_part(self.offsets, rows):
            lengths[places] = self.sources[part].lengths(name, own)
        return lengths

    def index(self, name: str, key: object) -> object:
        if found := one_row(key, len(self)):
            ((part, _, own),) = by_part(self.offsets, found.rows)
            if self.sources[part].fields[name].kind == self._fields[name].kind:
                return self.sources[part].index(name, (int(own[0]), *found.inside))
        return super().index(name, key)

    def stage(self, rows: Ints, names: Sequence[str], reading: Reading) -> Stage:
        groups = list(by_part(self.offsets, rows)) or [(0, rows, rows)]
        stages = [self.sources[part].stage(own, names, reading) for part, _, own in groups]
        grouped = np.empty(len(rows), np.int64)
        grouped[np.concatenate([places for _, places, _ in groups])] = np.arange(len(rows))
        ragged = [name for name in names if self._fields[name].varies and name not in reading.encoded]
        return _ConcatStage(stages, offsets_of(np.array([len(own) for _, _, own in groups])), grouped, ragged)


class _ConcatStage(Stage):
    """`grouped` gives each staged row's place among the rows of all the stages, end to end."""

    def __init__(self, stages: list[Stage], offsets: Ints, grouped: Ints, ragged: list[str]) -> None:
        self._stages, self._offsets, self._grouped, self._ragged = stages, offsets, grouped, ragged

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        groups = list(by_part(self._offsets, self._grouped[picks])) or [(0, picks, picks)]
        batches = [self._stages[part].gather(own, None if groups[1:] else allocate) for part, _, own in groups]
        for batch in batches:
            for name in self._ragged:
                if isinstance(batch[name], np.ndarray):
                    batch[name] = Ragged.from_array(batch[name])
        if len(batches) == 1:
            return batches[0]
        order = np.empty(len(picks), np.int64)
        order[np.concatenate([places for _, places, _ in groups])] = np.arange(len(picks))
        joined = {}
        for name, first in batches[0].items():
            if isinstance(first, np.ndarray) and first.dtype != object:
                joined[name] = (allocate or np.empty)((len(picks), *first.shape[1:]), first.dtype)
                for (_, places, _), batch in zip(groups, batches, strict=True):
                    joined[name][places] = batch[name]
            else:
                joined[name] = join_columns([batch[name] for batch in batches])[order]
        return joined


def _common_field(name: str, fields: list[Field]) -> Field:
    def described(field: Field) -> str:
        shape = field.shape if field.sparse else f"{len(field.shape)} axes"
        classes = f" with the classes {field.classes!r:.200}" if field.classes else ""
        return f"{'sparse ' * field.sparse}{dtype_name(field.dtype)} of {shape}{classes}"

    first = fields[0]
    for number, field in enumerate(fields):
        if described(field) != described(first) or field.classes != first.classes:
            raise ValueError(
                f"The component {name!r} is {described(first)} in dataset 0, but {described(field)} in dataset "
                f"{number}. Make them agree with map(), or leave it out with select()."
            )
        for axis, (ours, theirs) in enumerate(zip(first.shape, field.shape, strict=True)):
            if ours != theirs and not (first.varies or field.varies or field.kind == first.kind == "image"):
                raise ValueError(
                    f"The component {name!r} has rows of shape {first.shape} in dataset 0, but {field.shape} in "
                    f"dataset {number} (axis {axis}). Make them agree with map(), or leave it out with select()."
                )
    shape = common_shape(field.shape for field in fields)
    # Encoded rows can be passed on only where all are images that decode alike.
    mixes_images = len({field.shape[2:] if field.kind == "image" else None for field in fields}) > 1
    changes = {"chunks": None, "shards": None, "fill": None} if None in shape else {}
    return first.replace(shape=shape, compress=None if mixes_images else first.compress, **changes)
