"""Working with Accelerate and the Trainer, which have no public way to tell a loader what they do with it.

All reliance on their insides is in this file: one private flag, and looks at who is calling. Callers are matched
against their public classes and functions, and whatever is not understood is an error rather than a guess.
`scripts/check-old-frameworks` tests the lowest versions that pyproject.toml declares.
"""

import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

#: The axes of a device mesh along which ranks work on the same batch: tensor and context parallelism.
_AXES_OF_ONE_BATCH = ("tp", "cp")
#: Accelerate's wrappers, and whether each divides the rows of its dataset among the ranks.
_DIVIDES = {
    "DataLoaderDispatcher": True,
    "IterableDatasetShard": True,
    "DataLoaderShard": False,
    "SkipDataLoader": False,
}


def accelerate_deals_the_rows() -> bool:
    """Whether the caller is one of Accelerate's wrappers that expect all rows, and divide them among the ranks.

    They do not tell the dataset, and a share of a share would silently leave most rows out.
    """
    selves = (frame.f_locals.get("self") for frame in _callers_in("accelerate"))
    return any(_divides(type(one)) for one in selves if isinstance(one, DataLoader | IterableDataset))


def _divides(wrapper: type) -> bool:
    from accelerate import data_loader

    for name, divides in _DIVIDES.items():
        if issubclass(wrapper, getattr(data_loader, name, ())):
            return divides
    raise _not_understood(
        "accelerate",
        f"its {wrapper.__name__} may or may not divide the rows among the ranks",
        "pass rank and world_size, or use chunkstore_torch.DataLoader",
    )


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


class LeftWholeByAccelerate:
    """For a DataLoader that divides rows and keeps its position by itself. It needs `set_epoch` and `_skip`."""

    # Accelerate's prepare() leaves such a loader whole, and its save_state() and load_state() keep the position.
    _is_accelerate_prepared = True
    use_stateful_dataloader = True

    def __getattribute__(self, name: str) -> Any:
        """Accelerate's `skip_first_batches`, with which the Trainer resumes, builds a new loader from these attributes.

        Built from single rows, that one would not pad, would not know the epoch, and would read all that it skips.
        """
        if name != "dataset" and name not in _HANDING_ON:
            return super().__getattribute__(name)
        if (count := _batches_to_skip()) is None:
            _check_not_rebuilt()
            return super().__getattribute__(name)
        if name in _HANDING_ON:
            return _HANDING_ON[name]
        if (epoch := _trainers_epoch()) is not None:
            self.set_epoch(epoch)
        return _AfterSkipping(self, count, self._skip)


def _check_not_rebuilt() -> None:
    if running := {frame.f_code for frame in _callers_in("accelerate")}:
        from accelerate import Accelerator, data_loader

        if {_code_of(Accelerator.prepare_data_loader), _code_of(data_loader.prepare_data_loader)} <= running:
            raise _not_understood(
                "accelerate",
                "prepare() is rebuilding a chunkstore_torch.DataLoader, which would lose its padding and its position",
                "leave the loader out of prepare(), and pass it to register_for_checkpointing()",
            )


def _batches_to_skip() -> int | None:
    """The count that Accelerate's `skip_first_batches` was given, if it is the caller."""
    for frame in _callers_in("accelerate"):
        if frame.f_code is _code_of(sys.modules["accelerate"].skip_first_batches):
            return int(frame.f_locals["num_batches"])
    return None


def _trainers_epoch() -> int | None:
    """The epoch that the Trainer is in, if it is the caller. On resuming, it sets that only on the rebuilt loader."""
    epochs = [frame.f_locals.get("epoch") for frame in _callers_in("transformers")]
    epoch = next((epoch for epoch in epochs if isinstance(epoch, int)), None)
    if epochs and epoch is None:
        raise _not_understood(
            "transformers",
            "the epoch in which its Trainer resumes cannot be found",
            "set ignore_data_skip=True, and restore the loader with load_state_dict()",
        )
    return epoch


def _callers_in(package: str) -> Iterator[FrameType]:
    frame = inspect.currentframe() if package in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            yield frame
        frame = frame.f_back


def _code_of(function: Any) -> Any:
    return inspect.unwrap(function).__code__


def _not_understood(package: str, cause: str, way_out: str) -> RuntimeError:
    version = sys.modules[package].__version__
    return RuntimeError(f"chunkstore does not know {package} {version}: {cause}. Upgrade chunkstore, or {way_out}.")


def _as_it_is(batch: Any) -> Any:
    return batch


#: The settings with which a plain DataLoader hands on its dataset's items untouched.
_HANDING_ON: dict[str, Any] = {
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


class _AfterSkipping(IterableDataset[Any]):
    """A loader's batches, with None for the first `count`, which Accelerate throws away and `skip` leaves unread."""

    def __init__(self, loader: Any, count: int, skip: Callable[[int], None]) -> None:
        self._loader, self._count, self._skip = loader, count, skip

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        self._skip(self._count)
        yield from itertools.repeat(None, self._count)
        yield from self._loader
