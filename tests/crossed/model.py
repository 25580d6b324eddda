"""Rows with every kind of component, each worked out from its number, and views whose rows are known."""

import functools

import numpy as np

import chunkstore as cs
from tests.crossed.scale import SCALE

ROWS = 1001 * SCALE
#: Several windows at any scale.
SHUFFLED = {"shuffle": True, "seed": 5, "buffer": "2MiB"}

FIELDS = {
    "id": cs.Field((), "int64"),
    "x": cs.Field((300,), "float32", chunks=(16, 300), shards=(256, 300)),
    "grid": cs.Field((4, 3), "int16", compress="zstd"),
    "tokens": cs.Field((None,), "int32"),
    "frames": cs.Field((None, 2), "float64", compress="lz4"),
    "text": cs.Field((), str, compress="gzip"),
    "blob": cs.Field((), bytes),
    "image": cs.Field((None, 6, 3), "uint8", compress="png"),
    "bag": cs.Field((5, 8), "int64", sparse=True),
}


def row(n):
    bag = np.zeros((5, 8), np.int64)
    bag[n % 5, : n % 4] = n
    return {
        "id": np.int64(n),
        "x": np.arange(n, n + 300, dtype=np.float32),
        "grid": (np.arange(n, n + 12) % 30_000).astype(np.int16).reshape(4, 3),
        "tokens": np.arange(n, n + 37 * n % 700, dtype=np.int32),
        "frames": n + np.arange(n % 4 * 2).reshape(-1, 2) / 8,
        "text": f"naïve 👩‍🔬 {n}" * (n % 3),
        "blob": b"%d\0\0" % n * (n % 2),
        "image": (n + np.arange((4 + n % 3) * 18)).astype(np.uint8).reshape(-1, 6, 3),
        "bag": bag,
    }


def columns(numbers, names=FIELDS):
    rows = list(map(row, numbers))
    return {name: [one[name] for one in rows] for name in names}


def write(url, numbers, names=FIELDS, **options):
    return cs.from_arrays(url, columns(numbers, names), fields={name: FIELDS[name] for name in names}, **options)


def plain(value):
    """One row's value in a form that == compares by shape, type and value."""
    if isinstance(value, str | bytes):
        return value
    array = np.asarray(value.to_dense() if hasattr(value, "to_dense") else value)
    return array.shape, array.dtype, array.tobytes()


@functools.cache
def plain_row(n):
    return {name: plain(value) for name, value in row(n).items()}


def plain_column(batch, name):
    column = batch[name]
    if f"{name}_length" in batch:
        lengths = batch[f"{name}_length"].tolist()
        column = [values[:length] for values, length in zip(np.asarray(column), lengths, strict=True)]
    elif getattr(column, "is_nested", False):
        column = np.split(column.values().numpy(), column.offsets()[1:-1].tolist())
    return list(map(plain, np.asarray(column.to_dense()) if hasattr(column, "to_dense") else column))


def checked(batch):
    """The numbers of a batch's rows, from NumPy or PyTorch, once every value is found to be that of its row."""
    numbers = batch["id"].tolist()
    for name in FIELDS.keys() & batch.keys():
        found = plain_column(batch, name)
        wrong = [n for n, value in zip(numbers, found, strict=True) if value != plain_row(n)[name]]
        assert not wrong, f"{name!r} is wrong in the rows {wrong[:10]}"
    return numbers


def steps(batches):
    return list(map(checked, batches))


def flat(lists):
    return [item for items in lists for item in items]


def on_ranks(rows, world_size, batch_size=25, epoch=0, **options):
    """A loader for each rank."""
    options = SHUFFLED | options
    loaders = [rows.loader(batch_size, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in loaders:
        loader.set_epoch(epoch)
    return loaders


def together(ranks):
    """The rows of each step over all ranks, which must take equally many."""
    return [sorted(flat(step)) for step in zip(*ranks, strict=True)]


def epoch_of(rows, world_size=3, **options):
    """The sorted numbers of all that the ranks load."""
    return sorted(flat(together(map(steps, on_ranks(rows, world_size, **options)))))


def unchanged(row):
    return row


def _is_kept(batch):
    return batch["id"] % 7 != 3


def chain(ds):
    """Joined, filtered, split and mapped. Its rows are `chained`, in another order."""
    half = len(ds) // 2
    joined = cs.concat([ds.take(slice(None, half - 1, -1)), ds.take(half)]).filter(_is_kept, on="id", batched=True)
    return cs.concat(joined.split({"train": 0.9, "test": 0.1}).values()).map(unchanged, batched=True)


def chained(numbers=range(ROWS)):
    return [n for n in numbers if n % 7 != 3]


def mixed(ds):
    """A mix that uses up each of its parts once an epoch."""
    third = len(ds) // 3
    return cs.mix([ds.take(third), ds.take(slice(third, None))], [third, len(ds) - third])


class NoGoodError(Exception):
    pass


def failing(row):
    if row["id"] == 17 * SCALE:
        raise NoGoodError("no good")
    return row
