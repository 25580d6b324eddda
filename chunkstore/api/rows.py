"""What datasets and views share: reading, deriving views, feeding and saving."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from chunkstore.api.array import ViewArray
from chunkstore.arrays.types import DType
from chunkstore.errors import ReadOnlyError
from chunkstore.loading.loader import Loader
from chunkstore.loading.options import Options
from chunkstore.storage.urls import Url
from chunkstore.support.arguments import byte_size, whole_number
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress
from chunkstore.tables.batches import Row, rows_of
from chunkstore.tables.field import Field
from chunkstore.tables.row_index import split_key
from chunkstore.tables.source import Source
from chunkstore.views.choosing import rows_kept, rows_of_splits, rows_taken
from chunkstore.views.derived import Select, Take, WithIndex
from chunkstore.views.flattened import Flatten
from chunkstore.views.mapped import Map, RandomMap
from chunkstore.views.patches import Patches
from chunkstore.views.resized import Resized
from chunkstore.views.windows import Windows, warn_if_split_leaks

if TYPE_CHECKING:
    from chunkstore.api.dataset import Dataset

T = TypeVar("T")


class Rows(ABC):
    """Named components with the same rows."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """These rows as they are now, in the form that loaders and integrations work on."""

    def _array(self, name: str) -> ViewArray:
        return ViewArray(self.source, name)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self.source.fields)

    @property
    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        return self._each(lambda array: array.shape)

    @property
    def dtype(self) -> dict[str, DType]:
        return self._each(lambda array: array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The longest leading tuple that all components' shapes share."""
        return shared_prefix(list(self.shapes.values()))

    def _each(self, get: Callable[[Any], T]) -> dict[str, T]:
        return {name: get(self._array(name)) for name in self.source.fields}

    def keys(self) -> list[str]:
        return self.source.names

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self._array(name)) for name in self.keys()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.keys()

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Row]:
        return self.source.iterate()

    def __getitem__(self, key: Any) -> Any:
        """`["x"]` is an array, `["x", i]` indexes it, and `[i]` indexes every component into a dict."""
        name, index = self._split(key)
        if name is not None:
            return self._array(name) if index is None else self._array(name)[index]
        source = self.source
        if self._computes_rows() and len(index) == 1 and np.ndim(index[0]) <= 1 and index[0] is not None:
            rows, is_single, _ = split_key(index, len(source), 1)  # one call of a map serves all components
            batch = source.read(rows)
            return next(rows_of(batch)) if is_single else batch
        return {name: source.index(name, index) for name in source.names}

    def __getitems__(self, rows: Sequence[int]) -> list[Row]:
        """Several rows in one read, which is how PyTorch's DataLoader asks a map-style dataset for a batch."""
        source = self.source
        return list(rows_of(source.read(split_key((rows,), len(source), 1).rows)))

    def _computes_rows(self) -> bool:
        return True

    def _split(self, key: Any) -> tuple[str | None, Any]:
        """The component that a key names, if any, and the rest of it."""
        if isinstance(key, str):
            return key, None
        if isinstance(key, tuple | list) and key and isinstance(key[0], str):
            if any(isinstance(item, str) for item in key[1:]):
                raise IndexError(f"An index names one component, not {key!r}. For several, use select().")
            return key[0], tuple(key[1:]) or None
        index = key if isinstance(key, tuple) else (key,)
        used = sum(
            np.ndim(i) if getattr(i, "dtype", None) == np.bool_ else i is not None and i is not ... for i in index
        )
        if (used > 1 or not self._computes_rows()) and used > len(self.shape):
            raise IndexError(
                f"Too many indices: {used} were given, but the components share only the shape {self.shape}. "
                f"Their shapes are {self.shapes}; index one by name."
            )
        return None, index

    def select(self, *names: str) -> "View":
        """Some components. The others are never read."""
        chosen: Sequence[Any] = names[0] if len(names) == 1 and isinstance(names[0], list | tuple) else names
        if not len(chosen) or not all(isinstance(name, str) for name in chosen):
            raise TypeError(f"select() takes names of components, out of {self.keys()}. To pick rows, use take().")
        return View(Select(self._selectable(chosen), list(dict.fromkeys(chosen))))

    def _selectable(self, names: Sequence[str]) -> Source:
        return self.source

    def take(self, rows: Any) -> "View":
        """Some rows, by slice, indices or mask. A number means the first so many, or all if there are fewer."""
        source = self.source
        return View(Take(source, rows_taken(rows, len(source))))

    def with_index(self, name: str = "index") -> "View":
        """Add each row's number here, which later views keep, so that results can be written back."""
        return View(WithIndex(self.source, name))

    def filter(
        self, fn: Callable[[Any], Any], *, on: str | Sequence[str] | None = None, batched: bool = False
    ) -> "View":
        """The rows where `fn(row)` holds, worked out now, reading only the components in `on`."""
        source = self.source
        return View(Take(source, rows_kept(source, fn, on, batched), pinned=True))

    def split(
        self,
        fractions: Mapping[str, float],
        *,
        shuffle: bool = True,
        seed: int = 0,
        stratify: str | None = None,
        group: str | None = None,
    ) -> dict[str, "View"]:
        """Disjoint views, each in stored order, that cover every row.

        Each value of `stratify` is divided by the fractions. Rows with one value of `group` stay together.
        """
        source = self.source
        splits = rows_of_splits(source, fractions, shuffle, whole_number("seed", seed), stratify, group)
        if scattered := bool(shuffle) and group is None:
            warn_if_split_leaks(source)
        return {name: View(Take(source, rows, pinned=True, scattered=scattered)) for name, rows in splits.items()}

    def map(
        self, fn: Callable[[Any], Any], *, batched: bool = False, fields: Mapping[str, Field] | None = None
    ) -> "View":
        """Replace each row by the dict `fn(row)`, when it is read. `fn` may run in several threads at once.

        Shapes and types are learnt from a few rows; `fields` declares any that cannot be. A batched `fn` takes and
        returns columns, must keep the number of rows, and may be given any rows together.
        """
        return View(Map(self.source, fn, batched, fields))

    def random_map(self, fn: Callable[[Any, Any], Any], *, fields: Mapping[str, Field] | None = None) -> "View":
        """As `map`, with `fn(row, rng)`. The Generator depends only on the seed, the epoch and the row's number."""
        return View(RandomMap(self.source, fn, False, fields))

    def resize_images(self, name: str, size: Sequence[int], *, crop: str | None = None) -> "View":
        """Bring images to one (height, width) as they are read. `crop` may be "center" or "random_resized"."""
        return View(Resized(self.source, name, size, crop))

    def patches(self, names: str | Sequence[str], shape: Any, *, per_row: int = 1) -> "View":
        """`per_row` random crops of each row, new in each epoch, with one corner for all the named components.

        `shape` is for the first axes, or after `...` the last; the others, and any that is None, stay whole. Of large
        stored rows, only the chunks under a patch are read.
        """
        return View(Patches(self.source, names, shape, per_row))

    def flatten(self, name: str) -> "View":
        """The items of one component's rows as one long stream, an item a row. Only their lengths are read now."""
        return View(Flatten(self.source, name))

    def windows(self, size: int, stride: int = 1) -> "View":
        """Rows of `size` consecutive rows, starting at every `stride`th. A last window that is short is left out."""
        return View(Windows(self.source, size, stride))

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
        """Batches as dicts of NumPy arrays. docs/loading.md explains the options and the promises."""
        options = Options(
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            epochs=epochs,
            epoch=epoch,
            start=start,
            rank=rank,
            world_size=world_size,
            buffer=byte_size("buffer", buffer),
            threads=threads,
            pad=pad,
            bucket_by=bucket_by,
        )
        return Loader(self.source, options)

    def to_pytorch(
        self,
        transform: Any = None,
        *,
        batch_size: int | None = None,
        device: Any = None,
        as_tuple: Any = None,
        **options: Any,
    ) -> Any:
        """A `torch.utils.data.IterableDataset` of batches, or with no `batch_size` of rows."""
        require("torch", "torch")
        adapter = require("chunkstore_torch", "torch").to_pytorch
        return adapter(self, transform, batch_size=batch_size, device=device, as_tuple=as_tuple, **options)

    def to_tensorflow(
        self, transform: Any = None, *, batch_size: int | None = None, as_tuple: Any = None, **options: Any
    ) -> Any:
        """A `tf.data.Dataset` of batches, or with no `batch_size` of rows."""
        require("tensorflow", "tensorflow")
        adapter = require("chunkstore_tensorflow", "tensorflow").to_tensorflow
        return adapter(self, transform, batch_size=batch_size, as_tuple=as_tuple, **options)

    def to_jax(
        self,
        transform: Any = None,
        *,
        batch_size: int | None = None,
        sharding: Any = None,
        as_tuple: Any = None,
        **options: Any,
    ) -> Any:
        """An iterable of device arrays, placed by `sharding` one step ahead."""
        require("jax", "jax")
        adapter = require("chunkstore_jax", "jax").to_jax
        return adapter(self, transform, batch_size=batch_size, sharding=sharding, as_tuple=as_tuple, **options)

    def save(
        self,
        url: Url,
        *,
        compress: Any = None,
        compresslevel: float | None = None,
        shuffle: bool = False,
        seed: int = 0,
        overwrite: bool = False,
        progress: Progress = None,
        storage_options: Mapping[str, Any] | None = None,
        executor: Any = None,
    ) -> "Dataset":
        """Write these rows as a new dataset, in bounded memory. A failure leaves nothing behind.

        Components keep their compression unless `compress` (one codec, or a dict by name) says otherwise. With
        an `executor` (any concurrent.futures.Executor, or a Dask client), its workers read, transform and write.
        """
        from chunkstore.api.saving import save  # which needs Dataset, a subclass of this

        return save(
            self.source, url, compress, compresslevel, shuffle, seed, overwrite, progress, storage_options, executor
        )

    def _repr_html_(self) -> str:
        """What a notebook shows. Imported here, to keep `import chunkstore` quick."""
        from chunkstore.api.summary.overview import Overview
        from chunkstore.api.summary.page import fragment

        return str(fragment(Overview.of(self.source)))

    def _summary(self) -> str:
        return ", ".join(repr(array)[1:-1].partition(" ")[2] for _, array in self.items())


class View(Rows):
    """Rows that are derived from a dataset as they are read. Nothing is copied, and nothing can be written."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def source(self) -> Source:
        return self._source

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ReadOnlyError("A view is read-only. Assign to the dataset, at the rows that with_index() gives.")

    def __repr__(self) -> str:
        return f"<View {self._summary()}>"


def shared_prefix(tuples: Sequence[tuple[int | None, ...]]) -> tuple[int, ...]:
    columns = itertools.takewhile(
        lambda sizes: len(set(sizes)) == 1 and sizes[0] is not None, zip(*tuples, strict=False)
    )
    return tuple(sizes[0] for sizes in columns)
