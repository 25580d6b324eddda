"""The items of a component's rows as one long stream."""

from collections.abc import Sequence

import numpy as np

from chunkstore.arrays.runs import bounds_of_equal, expand, offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.design import VALUES_CHUNK_BYTES, rows_in
from chunkstore.tables.source import Source, Stage
from chunkstore.views.cutting.pieces import changed_length, item_field, read_pieces, sequence_lengths
from chunkstore.views.derived import digest
from chunkstore.views.regrouped import Regrouped, StageOf

_FETCHED_WHOLE = 1 << 20


class Flatten(Regrouped):
    """Each item is a row. `offsets` says where each of the parent's rows starts, and then where the last one ends."""

    def __init__(self, parent: Source, name: str) -> None:
        super().__init__(parent)
        self.name, self._fields = name, {name: item_field(parent, name)}
        lengths = [sequence_lengths(parent, name, rows) for rows in parent.parts()]
        self.offsets = offsets_of(np.concatenate([np.zeros(0, np.int64), *lengths]))
        self._fingerprints: dict[int, str] = {}

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def block_span(self, block_rows: int) -> int:
        return rows_in(VALUES_CHUNK_BYTES, self.row_bytes)

    def fingerprint(self, rows: int) -> str:
        if rows not in self._fingerprints:
            reach = int(self.offsets.searchsorted(rows))
            below = self.parent.fingerprint(reach)
            self._fingerprints[rows] = digest("flatten", self.name, self.row_bytes, below, self.offsets[:reach])
        return self._fingerprints[rows]

    def computes(self, names: Sequence[str]) -> bool:
        return False  # a map underneath has run by the end of `stage`, once for each of its rows

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        if not names:
            return StageOf(lambda picks: {})
        bounds = bounds_of_equal(rows - np.arange(len(rows)))
        starts, counts = rows[bounds[:-1]], np.diff(bounds)
        if reading.note:
            return self.note_runs(starts, counts, reading)
        items = self.read_runs(starts, counts, reading)
        return StageOf(lambda picks: {self.name: items.take(picks, axis=0)})

    def read_runs(self, starts: Ints, counts: Ints, reading: ReadOptions) -> Values:
        """Runs of items, none empty, end to end."""
        rows, cuts, lengths = self._pieces(starts, counts)
        pieces = read_pieces(self.parent, self.name, rows, reading, cuts)
        if (changed := pieces.lengths != lengths).any():
            raise changed_length(self.name, int(rows[changed.argmax()]))
        return pieces.items

    def note_runs(self, starts: Ints, counts: Ints, reading: ReadOptions) -> Stage:
        """In a dry run, record the rows under those runs, except long rows of which little is wanted."""
        rows, (_, wanted), lengths = self._pieces(starts, counts)
        is_worth = (2 * wanted >= lengths) | (lengths * self.row_bytes <= _FETCHED_WHOLE)
        return self.parent.stage(rows[is_worth], [self.name], reading)

    def _pieces(self, starts: Ints, counts: Ints) -> tuple[Ints, tuple[Ints, Ints], Ints]:
        """Cut runs where the parent's rows end: those rows, the starts and counts in them, and their lengths."""
        firsts = self.offsets.searchsorted(starts, "right") - 1
        met = self.offsets.searchsorted(starts + counts) - firsts
        rows = expand(firsts, met)
        low, high = self.offsets[rows], self.offsets[rows + 1]
        begins = np.maximum(starts.repeat(met), low)
        return rows, (begins - low, np.minimum((starts + counts).repeat(met), high) - begins), high - low
