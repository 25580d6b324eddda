"""Which share of the rows this process reads."""

import inspect
from typing import Any

import torch.distributed
from torch.utils.data import get_worker_info

from chunkstore.loading.adapting import find_ranks
from chunkstore.loading.options import Options

_ACCELERATE_DEALERS = ("DataLoaderDispatcher.", "IterableDatasetShard.")


class Ranks:
    """Asks each time it is called. A copy that is sent to a worker, which has no process group, carries the answer."""

    def __init__(self, options: Options, told: tuple[int, int] | None = None) -> None:
        self._options, self._told = options, told

    def __call__(self) -> tuple[int, int]:
        return find_ranks(self._options, self._group)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranks, (self._options, self._group())

    def _group(self) -> tuple[int, int] | None:
        if _accelerate_deals_the_rows():
            return 0, 1
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._told if get_worker_info() else None


def _accelerate_deals_the_rows() -> bool:
    """Whether the caller is one of Accelerate's wrappers, which expect all rows and divide them among the ranks.

    They do not tell the dataset, and a share of a share would silently leave most rows out.
    """
    frame = inspect.currentframe()
    while frame:
        is_theirs = frame.f_globals.get("__name__") == "accelerate.data_loader"
        if is_theirs and frame.f_code.co_qualname.startswith(_ACCELERATE_DEALERS):
            return True
        frame = frame.f_back
    return False
