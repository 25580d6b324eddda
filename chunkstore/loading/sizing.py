"""How many threads read a plan, and how far they go ahead. None of it changes the order."""

from collections.abc import Sequence
from typing import NamedTuple

from chunkstore.loading.plan import Plan
from chunkstore.support.cores import cores_for_this_rank

_MOST_COPYING, _MOST_COMPUTING = 16, 64  # more threads that only copy find no memory bandwidth left
_GROUP_BYTES = 8 << 20
_LEAST_GROUP_ROW_BYTES = 256  # short rows gain nothing from more than some 30,000 in a group


class Sizing(NamedTuple):
    threads: int
    #: How many batches are gathered together.
    group_batches: int
    #: How many groups may be made before they are asked for.
    ahead: int
    #: How many more fit in the half of the buffer that a second window would take.
    spare: int
    #: Whether rows are decoded or transformed. Each batch is then gathered alone, and grouped only if it is quick.
    computes: bool = False

    @classmethod
    def of(cls, plan: Plan, workers: int, most_batches: int, encoded: Sequence[str]) -> "Sizing":
        source, options = plan.source, plan.options
        computes = source.computes([name for name in source.names if name not in encoded])
        threads = options.threads or max(
            1, min(cores_for_this_rank(), _MOST_COMPUTING if computes else _MOST_COPYING) // workers
        )
        step_bytes = workers * max(source.gathered_bytes, _LEAST_GROUP_ROW_BYTES) * options.batch_size
        fitting = int(min(_GROUP_BYTES, options.buffer / 4 / max(4, threads + 2)) / step_bytes)
        batches = max(1, min(most_batches, fitting))
        if computes:
            return cls(threads, batches, threads + 2, 0, True)
        # Large batches that only need copying are made barely ahead, so that their memory stays in the cache.
        return cls(threads, batches, threads + 1 + bool(fitting), int(options.buffer / 2 / (batches * step_bytes)))
