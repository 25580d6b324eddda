"""The kernel in NumPy, which defines what native.c does and stands in where that was not built.

Arrays are contiguous. Each line of `extents` is (start, stop, address): those rows lie end to end at that address.
The lines rise and do not overlap. Each function returns SOUND, or the place of the first item that it could not do.
"""

import google_crc32c
import numpy as np

from chunkstore.kernel.memory import Ints, Values, memory_at

SOUND = -1
_RESIDUE = 0x48674BC7  # the crc32c of any bytes that end with their own
# fancy indexing has no `out`, so it works in pieces that are copied out while still in the CPU cache
_CACHED_BYTES = 256 << 10
_LONG_COPY = 16 << 10  # from this size on, a Python step for a copy costs less than copying twice
_LONG_RUN = 32  # from this many rows on, a Python step for a run costs less than an address for each row


def check(data: Values, spans: Ints, size: int, has_checksum: bool) -> int:
    """Check that each (offset, length) lies inside `data`, has `size` unless that is -1, and ends with its crc32c."""
    for place, (offset, length) in enumerate(spans.tolist()):
        if offset < 0 or not 0 <= length <= len(data) - offset or 0 <= size != length:
            return place
        if has_checksum and google_crc32c.value(data[offset : offset + length]) != _RESIDUE:
            return place
    return SOUND


def gather_rows(extents: Ints, row_bytes: int, rows: Ints, picks: Ints | None, out: Values) -> int:
    """Copy `rows[picks]`, or with no picks all `rows`, to `out`."""
    if row_bytes <= 0 or len(rows if picks is None else picks) * row_bytes > out.nbytes:
        raise ValueError("The rows do not fit their memory.")
    if picks is not None:
        is_known = picks.view(np.uint64) < len(rows)
        rows = np.where(is_known, rows.take(picks, mode="clip") if len(rows) else -1, -1)
    lines, is_held = _lines_of(extents, rows)
    if not is_held.all():
        return int(is_held.argmin())
    if len(rows):
        _copy_rows(_addresses(extents, row_bytes, lines, rows), row_bytes, _bytes_of(out))
    return SOUND


def gather_runs(extents: Ints, row_bytes: int, runs: Ints, padding: Values | None, out: Values) -> int:
    """Copy each run (start, count, target) to row `target` of `out`.

    `padding` is a line of equal rows. A run with fewer rows is filled up to that length with them.
    """
    if row_bytes <= 0:
        raise ValueError("The rows do not fit their memory.")
    starts, counts, targets = runs.T
    memory, width = _bytes_of(out), 0 if padding is None else padding.nbytes // row_bytes
    firsts, is_held = _lines_of(extents, starts)
    lasts, ends_inside = _lines_of(extents, starts + counts - 1)
    if len(extents):
        gaps = np.append(0, np.cumsum(extents[1:, 0] != extents[:-1, 1]))
        is_held &= ends_inside & (gaps[firsts] == gaps[lasts])
    fits = (counts >= 0) & (targets >= 0) & (np.maximum(counts, width) <= len(memory) // row_bytes - targets)
    if not (is_sound := fits & (is_held | (counts == 0))).all():
        return int(is_sound.argmin())
    if padding is not None and width:
        _overlapping(memory, width * row_bytes)[targets * row_bytes] = _bytes_of(padding).view(f"V{width * row_bytes}")
    if counts.any():
        _copy_runs(extents, row_bytes, runs[counts > 0], firsts[counts > 0], lasts[counts > 0], memory)
    return SOUND


def _copy_runs(extents: Ints, row_bytes: int, runs: Ints, firsts: Ints, lasts: Ints, out: Values) -> None:
    """Each run begins in the extent `firsts` and ends in `lasts`."""
    which, lines = _expanded(firsts, lasts - firsts + 1)
    starts, counts, targets = runs[which].T
    lows, highs = np.maximum(starts, extents[lines, 0]), np.minimum(starts + counts, extents[lines, 1])
    addresses, places = _addresses(extents, row_bytes, lines, lows), (targets + lows - starts) * row_bytes
    low, sizes = int(addresses.min()), (highs - lows) * row_bytes
    span = int((addresses + sizes).max()) - low
    if (highs - lows).mean() < _LONG_RUN and row_bytes * span < 2**63 and row_bytes < _LONG_COPY:
        which, steps = _expanded(np.zeros_like(lows), highs - lows)
        steps *= row_bytes
        rows = memory_at(low, span - row_bytes + 1, item_bytes=row_bytes)[(addresses - low)[which] + steps]
        _overlapping(out, row_bytes)[places[which] + steps] = rows.view(f"V{row_bytes}")
        return
    source, target = memory_at(low, span).data, out.data
    for offset, place, size in zip((addresses - low).tolist(), places.tolist(), sizes.tolist(), strict=True):
        target[place : place + size] = source[offset : offset + size]


def _copy_rows(addresses: Ints, size: int, out: Values) -> None:
    low = int(addresses.min())
    offsets, span = addresses - low, int(addresses.max()) - low + 1
    if size >= _LONG_COPY or span * size >= 2**63:  # NumPy's limit on the nominal size of an array
        memory = memory_at(low, span + size - 1)
        for place, offset in enumerate(offsets.tolist()):
            out[place * size : (place + 1) * size] = memory[offset : offset + size]
        return
    rows, step = memory_at(low, span, item_bytes=size), _CACHED_BYTES // size
    for at in range(0, len(offsets), step):
        copied = rows[offsets[at : at + step]].view(np.uint8)
        out[at * size : at * size + len(copied)] = copied


def _lines_of(extents: Ints, rows: Ints) -> tuple[Ints, Values]:
    """Find each row's extent, and whether that extent really holds the row."""
    if not len(extents):
        return np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    starts, stops = extents[:, 0].copy(), extents[:, 1].copy()
    lines = stops[:-1].searchsorted(rows, "right")
    return lines, (starts.take(lines) <= rows) & (rows < stops.take(lines))


def _addresses(extents: Ints, row_bytes: int, lines: Ints, rows: Ints) -> Ints:
    addresses: Ints = (extents[:, 2] - extents[:, 0] * row_bytes).take(lines) + rows * row_bytes
    return addresses


def _expanded(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Expand runs: for every number in every run, the index of its run and the number itself."""
    which = np.arange(len(counts)).repeat(counts)
    return which, (starts + counts - counts.cumsum())[which] + np.arange(len(which))


def _bytes_of(values: Values) -> Values:
    return values.reshape(-1).view(np.uint8)


def _overlapping(memory: Values, size: int) -> Values:
    """Items of `size` bytes, one starting at each byte of `memory`."""
    return np.ndarray(max(0, len(memory) - size + 1), f"V{size}", memory, strides=(1,))
