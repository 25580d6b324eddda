"""Feeding a dataset or a view to NumPy or to a framework."""

from typing import Any

from chunkstore.api.indexing import Indexing
from chunkstore.kinds.field import NULLS
from chunkstore.loading.filling import Filling
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import LoaderOptions
from chunkstore.support.arguments import buffer_bytes
from chunkstore.support.extras import require


class Feeding(Indexing):
    """The loader, and the adapters on it, which are imported when they are first used."""

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        epochs: int | None = 1,
        epoch: int = 0,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        buffer: int | str = "256MiB",
        threads: int | None = None,
        pad: Any = None,
        bucket_by: str | None = None,
    ) -> Loader:
        """Batches as dicts of NumPy arrays, read by threads. Each pass over the loader is the next epoch.

        Args:
            batch_size: The rows in a batch, for each rank.
            shuffle: Take the rows in a new random order in each epoch.
            seed: Fixes that order, and the draws of random views.
            drop_last: Leave out an epoch's last step if it is short.
            epochs: The epochs in one pass. None is endless.
            epoch: The epoch with which the first pass begins.
            start: How many steps the first pass skips, without reading them.
            rank: This process's number in distributed training, from 0.
            world_size: The number of such processes. Each gets its own share of every step.
            buffer: The memory for the rows being shuffled, in bytes or as text such as `"1GiB"`. It does not count
                rows.
            threads: The threads that read, decode and transform. The default is this rank's share of the cores.
            pad: A value with which to pad ragged components, or a dict of values by name. Each padded component gains
                `<name>_length`.
            bucket_by: A component whose rows vary in length. Rows of like length then share a batch.

        Raises:
            TypeError: An option has the wrong type.
            ValueError: An option is out of range, `world_size` comes without `rank`, or the rows of `bucket_by` do not
                vary.
            KeyError: `bucket_by` is not a component.
            CorruptionError: While iterating: a stored file is missing or damaged.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(5)})
            >>> [batch["x"].tolist() for batch in ds.loader(2)]
            [[0, 1], [2, 3], [4]]
        """
        options = LoaderOptions(
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            epochs=epochs,
            epoch=epoch,
            start=start,
            rank=rank,
            world_size=world_size,
            buffer=buffer_bytes(buffer),
            threads=threads,
            pad=pad,
            bucket_by=bucket_by,
        )
        source = self.source
        if any(NULLS in table.info.needs for table in source.tables()):
            Filling(source.fields)  # so that a clash of names is raised here, not by the first step
        return Loader(source, options)

    def to_pytorch(
        self,
        transform: Any = None,
        *,
        batch_size: int | None = None,
        device: Any = None,
        as_tuple: Any = None,
        resident: bool = False,
        **options: Any,
    ) -> Any:
        """Feed these rows to PyTorch. Each pass over the result is a new epoch.

        Args:
            transform: A function of one row, a dict of NumPy values, whose results make up the batches.
            batch_size: Rows in a batch, for each rank. Without it, single rows are given.
            device: Where to put the tensors, such as `"cuda"`. Copies to a GPU overlap the training step.
            as_tuple: Names that make each batch a tuple, such as `("image", "label")`. A list of names gives a dict.
            resident: Copy all rows to `device` once, and gather each batch there. They must be numbers of a fixed
                shape that are the same in every epoch.
            **options: Those of `loader`, such as `shuffle`, `seed` and `drop_last`.

        Returns:
            A `chunkstore_torch.TorchDataset`, which is an `IterableDataset`.

        Raises:
            ValueError: If `resident` is set and a component, a random view or a `transform` rules it out.
            MemoryError: Before the first batch, if resident rows do not fit on the device.
            RuntimeError: Before the first batch, if the device does not exist.

        Examples:
            >>> ds = cs.from_arrays("numbers", {"n": np.arange(5)})
            >>> [batch["n"] for batch in ds.to_pytorch(batch_size=3, device="cpu", resident=True)]
            [tensor([0, 1, 2]), tensor([3, 4])]
        """
        adapter = require("chunkstore_torch", "torch").to_pytorch
        return adapter(
            self, transform, batch_size=batch_size, device=device, as_tuple=as_tuple, resident=resident, **options
        )

    def to_tensorflow(
        self, transform: Any = None, *, batch_size: int | None = None, as_tuple: Any = None, **options: Any
    ) -> Any:
        """A `tf.data.Dataset` of batches, with static shapes. Each iterator over it is the next epoch.

        Args:
            transform: A function of one row, a dict of NumPy values. It may return arrays or tensors, alone or in dicts
                and tuples. It is tried on a few rows now, to learn their shapes and types.
            batch_size: The rows in a batch, for each rank or replica. Without it, the dataset yields single rows.
            as_tuple: The names to yield as a tuple, such as `("image", "label")`. A list inside it gives a dict.
            **options: Those of `loader`, and `input_context`, a `tf.distribute.InputContext`.

        Raises:
            ImportError: The extra `tensorflow` is not installed.
            TypeError: An option is unknown or has the wrong type.
            ValueError: An option is out of range, or `input_context` is combined with `rank` or `world_size`.
            KeyError: `as_tuple` names something that a batch lacks.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(4)})
            >>> [batch["x"].numpy().tolist() for batch in ds.to_tensorflow(batch_size=2)]
            [[0, 1], [2, 3]]
        """
        adapter = require("chunkstore_tensorflow", "tensorflow").to_tensorflow
        return adapter(self, transform, batch_size=batch_size, as_tuple=as_tuple, **options)

    def to_jax(
        self,
        transform: Any = None,
        *,
        batch_size: int | None = None,
        sharding: Any = None,
        as_tuple: Any = None,
        resident: bool = False,
        **options: Any,
    ) -> Any:
        """Feed these rows to JAX, as device arrays that are placed one step ahead. Each pass is a new epoch.

        Args:
            transform: A function of one row, a dict of NumPy values, whose results make up the batches.
            batch_size: Rows in a batch, for each process. Without it, single rows are given.
            sharding: A `Sharding` or a `Device`, or a dict or tuple of them in the form of a batch.
            as_tuple: Names that make each batch a tuple, such as `("image", "label")`. A list of names gives a dict.
            resident: Copy all rows to a device once, and gather each batch there. They must be numbers of a fixed
                shape that are the same in every epoch.
            **options: Those of `loader`, such as `shuffle`, `seed` and `drop_last`.

        Returns:
            A `chunkstore_jax.DeviceLoader`.

        Raises:
            ValueError: If `resident` is set and a component, a random view or a `transform` rules it out.
            MemoryError: Before the first batch, if resident rows do not fit on the device.

        Examples:
            >>> ds = cs.from_arrays("numbers", {"n": np.arange(5)})
            >>> [batch["n"].tolist() for batch in ds.to_jax(batch_size=3, resident=True)]
            [[0, 1, 2], [3, 4]]
        """
        adapter = require("chunkstore_jax", "jax").to_jax
        return adapter(
            self, transform, batch_size=batch_size, sharding=sharding, as_tuple=as_tuple, resident=resident, **options
        )
