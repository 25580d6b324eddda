"""Changes that only a draft can make safely: removing rows, and going back to an earlier version."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.shards.shard_file import ShardFile, overlaid, overlaid_chunks
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.errors import ConflictError
from chunkstore.storage.base import Bytes, VersionMismatchError
from chunkstore.support.threads import run_all
from chunkstore.tables.history.files import history_of
from chunkstore.tables.history.layers import layers_of
from chunkstore.tables.history.staging import StagingWriter
from chunkstore.tables.info import Info
from chunkstore.tables.table import Table
from chunkstore.writing.history.draft import Draft

_SHARDS_AT_ONCE = 4


def remove_rows(draft: Draft, rows: Ints, keep_order: bool) -> Info:
    """Stage the removal of rows, given as distinct and rising numbers. Return the info to commit."""
    length, table = draft.info.length, Table(draft.catalog, draft.info)
    left = length - len(rows)
    for name, array, _ in draft.row_arrays():
        with table.component(name).explained(length, draft.fence):
            for targets, sources in (_moves_up if keep_order else _moves_into_gaps)(rows, left, array.shard[0]):
                key = slice(targets[0], targets[-1] + 1) if keep_order else targets
                selection = Selection(key, (length, *array.row_shape))
                array.assign(selection, selection.to_block(array.read_rows(Wanted(sources))), draft.fence)
    return draft.shrink(left).moved_from(int(rows[0]))


def _moves_up(rows: Ints, left: int, step: int) -> Iterator[tuple[Ints, Ints]]:
    """The destinations and sources of the rows that move up, a shard at a time.

    None is overwritten before it is read.
    """
    staying_before = rows - np.arange(len(rows))
    for start in range(int(rows[0]) // step * step, left, step):
        if len(targets := np.arange(max(start, rows[0]), min(start + step, left))):
            yield targets, targets + staying_before.searchsorted(targets, "right")


def _moves_into_gaps(rows: Ints, left: int, step: int) -> Iterator[tuple[Ints, Ints]]:
    gaps, last = rows[rows < left], np.setdiff1d(np.arange(left, left + len(rows)), rows, assume_unique=True)
    for start, stop in pairwise(bounds_of_equal(gaps // step).tolist()) if len(gaps) else ():
        yield gaps[start:stop], last[start:stop]


def restore(draft: Draft, old: Table) -> Info:
    """Stage what differs in `old`, which is pinned. Returns the info to commit."""
    was, now = old.info, draft.info
    draft.info = now.without([name for name, identity in now.ids.items() if was.ids.get(name) != identity])
    if draft.info.paths and was.length < now.length:
        draft.info = draft.shrink(was.length)
    elif was.id != now.id or was.length < now.length:  # readers must treat its rows as different ones
        draft.info = draft.info.shrunk(min(was.length, now.length))
    if was.id != now.id:
        draft.info = draft.info.moved_from(now.rows_kept_since(was.id))
    draft.info = draft.info.replace(needs=was.needs, constants=was.constants)
    values, tasks = was.values | draft.info.values, []  # values only grow, so those of `old` are all still there
    for name, array, writer in list(draft.row_arrays()):
        source = old.catalog.component(was, name).arrays[writer.owner.part]
        for shard in array.shards(0, was.length):
            grows = now.length < min(was.length, (shard[0] + 1) * array.shard[0])
            tasks.append(partial(_explained, old, name, partial(_put_back, draft, source, writer, shard, was, grows)))
    for name in [name for name in was.paths if name not in draft.info.paths]:
        sources = old.catalog.component(was, name).arrays
        for part, array in draft.include_copy(name, old.catalog.layout(was, name)).arrays.items():
            for shard in array.shards(0, count := was.count(name, part)):
                tasks.append(partial(_explained, old, name, partial(_copy, draft, sources[part], array, shard, count)))
    run_all(tasks, _SHARDS_AT_ONCE)
    described = history_of(was, old.folder).components
    draft.describe({name: {key: one[key] for key in ("attrs", "classes")} for name, one in described.items()})
    paths, ids = ({name: found[name] for name in was.paths} for found in (draft.info.paths, draft.info.ids))
    return draft.info.replace(paths=paths, ids=ids, rows=was.rows, values=values, block=was.block, attrs=was.attrs)


def _explained(old: Table, name: str, task: Callable[[], None]) -> None:
    with old.component(name).explained(len(old), old.check_current):
        try:
            task()
        except (VersionMismatchError, FileNotFoundError):
            raise ConflictError(f"Another writer changed {old.folder.url} during restore(). Try again.") from None


def _put_back(draft: Draft, source: ChunkedArray, writer: StagingWriter, shard: Shape, was: Info, grows: bool) -> None:
    """Stage the chunks of one shard as `source` had them. Only those kept for it, or already staged, can differ."""
    storage, files, current = draft.lease.folder.storage, layers_of(source, shard), writer.files(shard, draft.fence)
    end = writer.entries_before(shard, was.length)
    suspects = {entry for file in (*files[1:], *current[1:]) for entry in file.entries if entry < end}
    wanted, found = overlaid_chunks(storage, files, suspects), overlaid_chunks(storage, current, suspects)
    differing = {entry: stored for entry, stored in wanted.items() if not np.array_equal(stored, found[entry])}
    if differing or grows:
        writer.stage(shard, partial(_as_change, differing), draft.fence, was.length)


def _copy(draft: Draft, source: ChunkedArray, target: ChunkedArray, shard: Shape, rows: int) -> None:
    writer = target.writer
    assert isinstance(writer, StagingWriter)
    files = layers_of(source, shard)
    entries = np.flatnonzero(overlaid(files)[0][: writer.entries_before(shard, rows), 1] > 0).tolist()
    chunks = overlaid_chunks(draft.lease.folder.storage, files, entries)
    writer.stage(shard, partial(_as_change, chunks), draft.fence, rows)


def _as_change(chunks: dict[int, Values], files: list[ShardFile]) -> dict[int, list[Bytes]]:
    return {entry: [stored] for entry, stored in chunks.items()}
