"""Code that the PyTorch, TensorFlow and JAX adapters share. It needs no framework."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.columns.batches import Batch, rows_of
from chunkstore.loading.options import LoaderOptions, check_rank
from chunkstore.support.arguments import buffer_bytes
from chunkstore.tables.source import Source
from chunkstore.views.derived import WithIndex
from chunkstore.views.mapped import call_on_row

#: Gives the rank and the world size of a framework's process group, or None if there is none.
ProcessGroup = Callable[[], tuple[int, int] | None]

_ROW_NUMBER = "\0row"
_KEYWORDS = [field.name for field in dataclasses.fields(LoaderOptions) if field.name not in ("batch_size", "even")]
_MOST_ROWS_A_STEP = 32
_MOST_BYTES_A_STEP = 16 << 20


def find_ranks(options: LoaderOptions, group: ProcessGroup | None = None) -> tuple[int, int]:
    """The rank and the world size: from the options, or else the process group, or else RANK and WORLD_SIZE."""
    rank, world_size = options.rank, options.world_size
    if world_size == 1 or (rank is not None and world_size is not None):
        return check_rank(rank or 0, world_size)
    found_rank, found_size = (group and group()) or (_from_environment("RANK"), _from_environment("WORLD_SIZE"))
    if world_size is not None and found_size not in (None, world_size):
        raise ValueError(f"world_size is {world_size}, but this job has {found_size} processes. Pass rank too.")
    world_size = world_size or found_size
    if world_size is None:  # RANK alone is a common name, and need not be about training
        return check_rank(rank or 0, 1)
    rank = found_rank if rank is None else rank
    if rank is None and world_size > 1:
        name = "WORLD_SIZE" if options.world_size is None else "world_size"
        raise ValueError(
            f"{name} is {world_size}, but this process has no rank. Start the process group before iterating, "
            "set RANK, or pass rank. To read every row in this process, pass world_size=1."
        )
    return check_rank(rank or 0, world_size)


def _from_environment(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not (text.isascii() and text.removeprefix("-").isdigit()):
        raise ValueError(f"The environment variable {name} must be a whole number, not {text!r:.60}.")
    return int(text) if text else None


def adapter_options(source: Source, batch_size: int | None, keywords: Mapping[str, Any]) -> LoaderOptions:
    """Options from a user's keywords. With no `batch_size`, rows are read in small steps, equal on all ranks."""
    if unknown := [name for name in keywords if name not in _KEYWORDS]:
        raise TypeError(f"There is no loader option {unknown[0]!r}. The options are {', '.join(_KEYWORDS)}.")
    if "buffer" in keywords:
        keywords = {**keywords, "buffer": buffer_bytes(keywords["buffer"])}
    if batch_size is not None:
        return LoaderOptions(batch_size=batch_size, **keywords)
    options = LoaderOptions(batch_size=1, even=True, **keywords)
    for name in ("pad", "bucket_by"):
        if getattr(options, name) is not None:
            raise ValueError(f"{name} works on batches, so it needs a batch_size.")
    # these options count steps, and with no batch_size a step is a row
    if options.start or options.drop_last or source.holds_steps:
        return options
    fitting = int(_MOST_BYTES_A_STEP / max(source.gathered_bytes, 1))
    return dataclasses.replace(options, batch_size=max(1, min(_MOST_ROWS_A_STEP, fitting)))


class RowTransform:
    """A user's `transform`. Load `source`, whose batches carry the row numbers that its errors need."""

    def __init__(self, source: Source, transform: Callable[[Any], Any]) -> None:
        if not callable(transform):
            hint = " For batches of that size, pass batch_size=." if isinstance(transform, int) else ""
            raise TypeError(f"transform must be a function of one row, not {transform!r:.80}.{hint}")
        self.source: Source = WithIndex(source, _ROW_NUMBER)
        self._transform = transform

    @staticmethod
    def numbers(batch: Batch) -> list[int]:
        numbers: list[int] = batch[_ROW_NUMBER].tolist()
        return numbers

    def __call__(self, batch: Batch) -> Iterator[Any]:
        """The result for each row of a batch of `source`, worked out when it is asked for."""
        rows = rows_of({name: column for name, column in batch.items() if name != _ROW_NUMBER})
        return (call_on_row(self._transform, n, row) for n, row in zip(self.numbers(batch), rows, strict=True))


class Arrangement:
    """The `as_tuple` option: a name gives that component, a list of names a dict, and a tuple a tuple of such parts.

    None leaves items as they are. `known`, if given, are the names that items will have.
    """

    def __init__(self, as_tuple: Any, known: Sequence[str] | None = None) -> None:
        self._parts = tuple(as_tuple) if isinstance(as_tuple, list) else as_tuple
        #: The components that it uses, each once; None if it keeps all.
        self.names = None if as_tuple is None else list(dict.fromkeys(_names_in(self._parts)))
        if known is not None:
            self._check(known)

    def __call__(self, item: Any) -> Any:
        if self.names is None:
            return item
        if not isinstance(item, Mapping):
            raise TypeError(f"as_tuple picks from a dict, but the transform returned a {type(item).__name__}.")
        try:
            return _arranged(self._parts, item)
        except KeyError:
            self._check(list(item))
            raise

    def _check(self, known: Sequence[str]) -> None:
        if missing := [name for name in self.names or () if name not in known]:
            raise KeyError(f"as_tuple names {missing[0]!r}, but the components are {list(known)}.") from None


def _names_in(part: Any) -> list[str]:
    if isinstance(part, str):
        return [part]
    if part and isinstance(part, tuple):
        return [name for inner in part for name in _names_in(inner)]
    if part and isinstance(part, list) and all(isinstance(name, str) for name in part):
        return part
    raise TypeError(f'as_tuple takes names and lists of names, such as (["age", "fare"], "label"), not {part!r:.80}.')


def _arranged(part: Any, item: Mapping[str, Any]) -> Any:
    if isinstance(part, str):
        return item[part]
    if isinstance(part, list):
        return {name: item[name] for name in part}
    return tuple([_arranged(inner, item) for inner in part])


def times_as_counts(values: Any) -> Any:
    """A datetime64 or timedelta64 array or scalar as int64 counts of its own unit. Any other comes back as it is."""
    return values.view(np.int64) if values.dtype.kind in "Mm" else values
