"""A loader's options, checked when it is built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chunkstore.support.arguments import byte_size, flag, whole_number


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """docs/loading.md explains each. `even` is for adapters that yield rows: it gives all ranks equally many."""

    batch_size: int
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    epochs: int | None = 1
    epoch: int = 0
    start: int = 0
    rank: int | None = None
    world_size: int | None = None
    buffer: int = 256 << 20
    threads: int | None = None
    pad: Any = None
    bucket_by: str | None = None
    even: bool = False

    def __post_init__(self) -> None:
        least = {"batch_size": 1, "seed": 0, "epoch": 0, "start": 0, "epochs": 1, "world_size": 1, "threads": 1}
        for name, bound in least.items():
            value = getattr(self, name)
            if value is not None or name not in ("epochs", "world_size", "threads"):
                object.__setattr__(self, name, whole_number(name, value, bound))
        for name in ("shuffle", "drop_last"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        object.__setattr__(self, "buffer", byte_size("buffer", self.buffer))
        if isinstance(self.pad, Mapping):
            object.__setattr__(self, "pad", dict(self.pad))
        if self.rank is not None:
            object.__setattr__(self, "rank", whole_number("rank", self.rank))
            if self.world_size is not None:
                check_rank(self.rank, self.world_size)

    def one_process_ranks(self) -> tuple[int, int]:
        """The rank and the world size from the options alone, with no process group or environment."""
        if self.rank is None and (self.world_size or 1) > 1:
            raise ValueError(f"world_size is {self.world_size}, so this process needs a rank too.")
        return check_rank(self.rank or 0, self.world_size or 1)


def check_rank(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank is {rank}, but a world_size of {world_size} has only the ranks 0 to {world_size - 1}.")
    return rank, world_size
