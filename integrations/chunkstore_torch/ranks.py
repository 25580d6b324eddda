"""Which share of the rows this process reads."""

from typing import Any

import torch.distributed
from torch.utils.data import get_worker_info

from chunkstore.loading.adapting import find_ranks
from chunkstore.loading.options import LoaderOptions
from chunkstore_torch.hugging_face import accelerate_deals_the_rows, ranks_with_one_batch


class Ranks:
    """Looks up the rank and the world size at each call.

    A worker has no process group, so its copy carries the answer.
    """

    def __init__(self, options: LoaderOptions, told: tuple[int, int] | None = None) -> None:
        self._options, self._told = options, told

    def __call__(self) -> tuple[int, int]:
        return find_ranks(self._options, self._group)

    def __reduce__(self) -> tuple[Any, ...]:
        is_given = self._options.rank is not None and self._options.world_size is not None
        return Ranks, (self._options, None if is_given else self._group())

    def _group(self) -> tuple[int, int] | None:
        if accelerate_deals_the_rows():
            return 0, 1
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            together = ranks_with_one_batch()
            return torch.distributed.get_rank() // together, torch.distributed.get_world_size() // together
        return self._told if get_worker_info() else None
