"""How many cores are this process's to use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from chunkstore.support.threads import usable_cores

# How torchrun, Accelerate and DeepSpeed, then Open MPI, MPICH and Slurm, say how many ranks this machine runs.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores_for_this_rank() -> int:
    """The cores that this process may run on, within its container's quota, shared among the machine's ranks.

    A rank that its launcher has bound to some of the launcher's cores has its share already.
    """
    own = shared = usable_cores()
    with suppress(AttributeError, OSError):
        shared = max(own, len(os.sched_getaffinity(os.getppid())))
    with suppress(OSError, ValueError):  # the quota is "max" where there is none
        quota, period = map(int, _QUOTA.read_text().split())
        shared = min(shared, math.ceil(quota / period))
    return max(1, min(own, shared // _local_ranks()))


def _local_ranks() -> int:
    for name in _LOCAL_RANKS:
        count = os.environ.get(name, "").partition("(")[0].partition(",")[0].strip()  # Slurm writes "8(x2),4"
        if count.isdecimal() and int(count):
            return int(count)
    return 1
