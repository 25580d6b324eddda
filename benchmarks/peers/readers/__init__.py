"""One module for each peer, with two functions:

- `write(folder, x, label)` stores the two arrays under `folder`, which does not exist yet. A peer that reads another's
  files has none.
- `read(data, workers)` opens them, and returns an iterable. Each pass over it is one shuffled epoch of batches, which
  are dicts of the tensors `x` and `label`.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import MIB
from benchmarks.workloads import Workload

Batch = dict[str, Any]

NAMES = ("x", "label")
#: What chunkstore's default `buffer` holds.
BUFFER_BYTES = 256 * MIB


@dataclass(frozen=True)
class Data:
    """A peer's copy of a workload."""

    url: str  # a folder, or s3://bucket/prefix
    rows: int
    workload: Workload
    cache: Path  # for downloads; it does not exist yet

    @property
    def is_remote(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def endpoint(self) -> str:
        return os.environ["AWS_ENDPOINT_URL"]
