"""Rows made of consecutive rows, and the warnings about splits that leak through them."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.arrays.runs import equal_runs, expand, offsets_of
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.support.warn import warn
from chunkstore.tables.blocks import Blocks, EvenBlocks
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.description import ROW
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.concat import Concat
from chunkstore.views.cutting.boxes import ReadsBoxes, boxes_across_rows, boxes_by_index, is_one_array, read_boxes
from chunkstore.views.cutting.flattened import Flatten
from chunkstore.views.cutting.patches import Patches
from chunkstore.views.derived import Derived, Select, Take, digest
from chunkstore.views.regrouped import Regrouped, StageOf

# Frozen, since they set the blocks and so the order.
_OWN_FOR_EACH_SHARED = 8
_MOST_BLOCK_BYTES = 32 << 20

_NARROW_BYTES = 1024
_CUT_ROW_BYTES = 8 << 10  # shorter rows are quicker to copy whole than to cut one by one
_SLAB_ROWS = 1 << 20
_MOST_STAGED_BYTES = 256 << 20


class Windows(Regrouped, ReadsBoxes):
    """Row `i` holds the parent's `size` rows `i * stride + j * step`. Rows after the last whole window are left out.

    To find the rows that windows share, rows are given *keys* that put those which are `step` apart side by side. Each
    window is then a run of keys. With a step of 1, a row's key is its number.
    """

    def __init__(self, parent: Source, size: int, stride: int, step: int = 1) -> None:
        super().__init__(parent)
        self.size, self.stride = whole_number("size", size, 1), whole_number("stride", stride, 1)
        self.step = whole_number("step", step, 1)
        self.span = (self.size - 1) * self.step + 1
        self._length = max(0, (len(parent) - self.span) // self.stride + 1)
        self._keys_in_a_lane = len(parent) // self.step + 2
        self._fields = {name: _stacked(name, parent.field_with_dims(name), self.size) for name in parent.names}
        self._block = self._windows_in_a_block()
        if self.size > 1 and any(isinstance(view, Take) and view.scattered for view in _same_rows(parent)):
            warn(
                "Windows over a shuffled split leak: they skip the rows of the other splits, which lie between their "
                "own. Use split(..., shuffle=False) or split(..., group=...), and then windows()."
            )
        if self.size > 1 and any(isinstance(view, Patches) for view in _same_rows(parent)):
            warn(
                "Windows over patches pair different places, since each patch has a corner of its own. For one place "
                "in consecutive rows, call windows() first, as in windows(2).patches(name, (..., 32, 32))."
            )

    def _windows_in_a_block(self) -> int:
        """The chunks at a block's end are read for the next block too, so a block is several times that long."""
        unit = self.parent.block_span(max(table.block_rows for table in self.tables()))
        if self.span <= self.stride and unit % self.stride == 0:
            return unit // self.stride
        shared = max(1, math.ceil((self.span - self.stride) / unit))
        most = 1 << rows_in(_MOST_BLOCK_BYTES, unit * self.parent.row_bytes).bit_length() - 1
        return math.ceil(unit * min(_OWN_FOR_EACH_SHARED * shared, most) / self.stride)

    def __len__(self) -> int:
        return self._length

    @property
    def row_bytes(self) -> float:
        own = min(self.span, self.stride)
        return self.parent.row_bytes * min(self.size, own + (self.span - own) / max(self._block, 1))

    @property
    def gathered_bytes(self) -> float:
        return self.parent.gathered_bytes * self.size

    def block_span(self, block_rows: int) -> int:
        return math.ceil(self.parent.block_span(block_rows) / self.stride)

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return EvenBlocks(len(self), self._block)

    def fingerprint(self, rows: int) -> str:
        reach = (rows - 1) * self.stride + self.span if rows else 0
        step = [self.step] if self.step > 1 else []
        return digest("windows", self.parent.fingerprint(reach), self.size, self.stride, self._block, *step)

    def read_boxes(self, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
        parent, firsts = self.parent, rows * self.stride + lows[:, 0] * self.step
        under = parent.parent if isinstance(parent, Select) else parent
        if self.step == 1 and is_one_array(under, name):
            return boxes_across_rows(under, name, np.column_stack([firsts, lows[:, 1:]]), size, reading)
        if parent.fields[name].row_bytes < _CUT_ROW_BYTES:
            return boxes_by_index(self, name, rows, lows, size, reading)
        # A box that is longer than the window repeats its last row there.
        wanted = firsts[:, None] + np.arange(size[0]).clip(max=self.size - 1) * self.step
        boxes = read_boxes(parent, name, wanted.reshape(-1), lows[:, 1:].repeat(size[0], axis=0), size[1:], reading)
        return boxes.reshape(len(rows), *size)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        starts, counts, places = self._runs(rows)
        parent = self.parent
        if reading.note:
            if (stream := self._stream) is not None:
                return stream.note_runs(starts, counts, reading)
            return parent.stage(self._rows_of(starts, counts), names, reading)
        if counts.sum() * parent.row_bytes > max(_MOST_STAGED_BYTES, 2 * len(rows) * self.row_bytes):
            # A thin sample of windows shares fewer rows than the buffer was sized for, and is read as it is needed.
            return StageOf(lambda picks: self._read_now(rows[picks], names, ReadOptions(typed=reading.typed)))
        return self._staged(starts, counts, places, names, reading)

    @property
    def _stream(self) -> Flatten | None:
        """The parent, if runs of keys can be read from it as they are."""
        return self.parent if isinstance(self.parent, Flatten) and self.step == 1 else None

    def _runs(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """What `_covering` gives for the keys of those windows."""
        along, lanes = np.divmod(rows * self.stride, self.step)
        return _covering(lanes * self._keys_in_a_lane + along, self.size)

    def _rows_of(self, starts: Ints, counts: Ints) -> Ints:
        """The parent's rows that have those runs of keys."""
        if self.step == 1:
            return expand(starts, counts)
        lanes, along = np.divmod(expand(starts, counts), self._keys_in_a_lane)
        return np.asarray(along * self.step + lanes)

    def _read_now(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Batch:
        return self._staged(*self._runs(rows), names, reading).gather(np.arange(len(rows)))

    def _staged(self, starts: Ints, counts: Ints, places: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        parent, size = self.parent, self.size
        computes = parent.computes(names)
        is_plain = all(self.fields[name].handler.is_fixed and not self.fields[name].nullable for name in names)
        if self._stream is not None or (is_plain and not computes and parent.gathered_bytes < _NARROW_BYTES):
            pools = self._pools(starts, counts, names, reading)
            return StageOf(lambda picks: {name: equal_runs(pool, places[picks], size) for name, pool in pools.items()})
        inner = parent.stage(self._rows_of(starts, counts), names, reading)

        def gather(picks: Ints) -> Batch:
            wanted = places[picks, None] + np.arange(size)
            if computes:  # once for each row, however many of these windows hold it
                distinct, inverse = np.unique(wanted, return_inverse=True)
                return {name: rows[inverse.reshape(wanted.shape)] for name, rows in inner.gather(distinct).items()}
            batch = inner.gather(wanted.reshape(-1))
            return {name: rows.reshape(*wanted.shape, *rows.shape[1:]) for name, rows in batch.items()}

        return StageOf(gather)

    def _pools(self, starts: Ints, counts: Ints, names: Sequence[str], reading: ReadOptions) -> dict[str, Values]:
        """The runs end to end, read a slab at a time: the numbers of narrow rows outweigh their values."""
        parent, offsets = self.parent, offsets_of(counts)
        if (stream := self._stream) is not None:
            return {name: stream.read_runs(starts, counts, reading) for name in names}
        total, fields = int(offsets[-1]), parent.fields
        pools = {name: reading.allocate((total, *fields[name].least_shape), fields[name].dtype) for name in names}
        step = min(_SLAB_ROWS, rows_in(_MOST_BLOCK_BYTES, parent.row_bytes))
        for at in range(0, total, step):
            edges = offsets.clip(at, at + step)
            rows = self._rows_of(starts + edges[:-1] - offsets[:-1], np.diff(edges))
            for name, column in parent.read(rows, names, reading).items():
                pools[name][at : at + step] = column
        return pools


def warn_if_split_leaks(source: Source) -> None:
    """Call this before dealing `source`'s rows out at random."""
    if any(isinstance(view, Windows) and view.stride < view.span for view in _same_rows(source)):
        warn(
            "A shuffled split of overlapping windows leaks: most rows end up in more than one split. "
            "Split first, with shuffle=False, and then take windows() of each part."
        )


def _same_rows(source: Source) -> Iterator[Source]:
    """This source and those beneath it, down to any in which a row is a different thing."""
    yield source
    if isinstance(source, Concat):
        for part in source.sources:
            yield from _same_rows(part)
    elif isinstance(source, Derived) and not isinstance(source, Regrouped):
        yield from _same_rows(source.parent)


def _covering(firsts: Ints, size: int) -> tuple[Ints, Ints, Ints]:
    """The starts and counts of runs that hold each window's rows once, and where each window begins in them."""
    rising = np.sort(firsts)
    is_first, is_last = np.ones((2, len(firsts)), bool)
    is_first[1:] = is_last[:-1] = np.diff(rising) > size
    starts = rising[is_first]
    counts = rising[is_last] + size - starts
    return starts, counts, firsts + (offsets_of(counts)[:-1] - starts)[starts.searchsorted(firsts, "right") - 1]


def _stacked(name: str, field: Field, size: int) -> Field:
    if field.varies or field.sparse:
        raise ValueError(
            f"windows() stacks rows of one shape, but {name!r} is {field}. Leave it out with select(), or for windows "
            f"of its items use flatten({name!r}) first."
        )
    null_axes = 1 + field.null_axes if field.nullable else 0
    unchunked = {"chunks": None, "shards": None, "fill": field.fill if field.nullable else None}
    return field.decoded().replace(
        shape=(size, *field.shape), dims=_stacked_dims(field), null_axes=null_axes, **unchunked
    )


def _stacked_dims(field: Field) -> tuple[str, ...] | None:
    """A window runs along what was the axis of rows, and takes over its name if it had one."""
    dims = field.dims
    if dims is None or (len(dims) > len(field.shape) and dims[0] != ROW):
        return dims
    own = dims[len(dims) - len(field.shape) :]
    return (next(name for n in itertools.count() if (name := "step" + "_" * n) not in own), *own)
