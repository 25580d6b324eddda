"""What Accelerate and the Trainer know and do not tell a loader that is not their own."""

import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from torch.utils.data import IterableDataset

_DEALERS = ("DataLoaderDispatcher.", "IterableDatasetShard.")
#: The axes of a device mesh along which ranks work on the same batch: tensor and context parallelism.
_AXES_OF_ONE_BATCH = ("tp", "cp")


def accelerate_deals_the_rows() -> bool:
    """Whether the caller is one of Accelerate's wrappers, which expect all rows and divide them among the ranks.

    They do not tell the dataset, and a share of a share would silently leave most rows out.
    """
    return any(frame.f_code.co_qualname.startswith(_DEALERS) for frame in _callers_in("accelerate.data_loader"))


def ranks_with_one_batch() -> int:
    """How many neighbouring ranks hold one model between them, by Accelerate's device mesh."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return 1
    state = module.AcceleratorState()
    meshes = (getattr(state, name, None) for name in ("ds_device_mesh", "device_mesh"))
    mesh = next((mesh for mesh in meshes if mesh is not None), None)
    sizes = {} if mesh is None else dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    return math.prod(sizes.get(axis, 1) for axis in _AXES_OF_ONE_BATCH)


def batches_to_skip() -> int | None:
    """The count that Accelerate's `skip_first_batches` was given, if it is the caller."""
    frames = _callers_in("accelerate.data_loader")
    return next((f.f_locals["num_batches"] for f in frames if f.f_code.co_name == "skip_first_batches"), None)


def trainers_epoch() -> int | None:
    """The epoch that the Trainer is in, if it is the caller. On resuming, it sets that only on the rebuilt loader."""
    epochs = (frame.f_locals.get("epoch") for frame in _callers_in("transformers.trainer"))
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def _callers_in(module: str) -> Iterator[FrameType]:
    frame = inspect.currentframe() if module in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back


def _as_it_is(batch: Any) -> Any:
    return batch


#: The settings with which a plain DataLoader hands on its dataset's items untouched.
HANDING_ON: dict[str, Any] = {
    "batch_size": None,
    "collate_fn": _as_it_is,
    "drop_last": False,
    "multiprocessing_context": None,
    "num_workers": 0,
    "persistent_workers": False,
    "pin_memory": False,
    "prefetch_factor": None,
    "timeout": 0,
}


class AfterSkipping(IterableDataset[Any]):
    """A loader's batches, with None for the first `count`, which Accelerate throws away and `skip` leaves unread."""

    def __init__(self, loader: Iterable[Any], count: int, skip: Callable[[int], None]) -> None:
        self._loader, self._count, self._skip = loader, count, skip

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        self._skip(self._count)
        yield from itertools.repeat(None, self._count)
        yield from self._loader
