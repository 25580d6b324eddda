"""The base of datasets and views: deriving views and saving, beside indexing and feeding."""

import copy
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkstore.api.array import VIEW_IS_READ_ONLY
from chunkstore.api.exporting import Exporting
from chunkstore.api.saving import save
from chunkstore.errors import ReadOnlyError
from chunkstore.kinds.field import Field
from chunkstore.storage.urls import Url
from chunkstore.support.arguments import flag, whole_number
from chunkstore.support.progress import Progress
from chunkstore.tables.source import Source
from chunkstore.views.choosing import names_under, rows_kept, rows_taken
from chunkstore.views.derived import Select, Take, WithIndex
from chunkstore.views.flattened import Flatten
from chunkstore.views.folds import fold_of_rows
from chunkstore.views.join import Join
from chunkstore.views.keyed_split import rows_by_key
from chunkstore.views.mapped import Map, RandomMap
from chunkstore.views.patches import Patches
from chunkstore.views.resized import Resized
from chunkstore.views.sampled import Sample
from chunkstore.views.sorting import sorted_rows
from chunkstore.views.splits import rows_of_splits
from chunkstore.views.unique import unique_rows
from chunkstore.views.windows import Windows, warn_if_split_leaks

if TYPE_CHECKING:
    from chunkstore.api.dataset import Dataset


_WRITES = ("append", "extend", "resize", "writer", "buffered", "add", "drop")
# What users of other libraries try first.
_INSTEAD = {
    "shuffle": "Pass shuffle=True to loader() or to_pytorch() and its siblings.",
    "batch": "Use loader(batch_size), or pass batch_size to to_pytorch() and its siblings.",
    "repeat": "Pass epochs to loader() or to_pytorch() and its siblings.",
    "close": "No file stays open, and a write is stored when it returns.",
} | dict.fromkeys(_WRITES, "A view is read-only. Write to its dataset, or save() it as a new one.")


class Rows(Exporting):
    """A dataset or a view."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"A {type(self).__name__} has no {name}(). {_INSTEAD[name]}")
            return object.__getattribute__(self, name)  # Python's own error, or that of a property that failed

    def select(self, *names: str) -> "View":
        """Some components. The others are never read. `"meta"` takes every `meta.*`."""
        chosen: Sequence[Any] = names[0] if len(names) == 1 and isinstance(names[0], list | tuple) else names
        if not len(chosen) or not all(isinstance(name, str) for name in chosen):
            raise TypeError(f"select() takes names of components, out of {self.keys()}. To pick rows, use take().")
        chosen = names_under(self.source, chosen)
        return View(Select(self._selectable(chosen), chosen))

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
        key: str | Sequence[str] | None = None,
    ) -> dict[str, "View"]:
        """Disjoint views, each in stored order, that cover every row.

        Each value of `stratify` is divided by the fractions. Rows with one value of `group` stay together. With
        `key`, a row's part depends only on its value there and on `seed`, whatever other rows come and go.
        """
        source, shuffle, seed = self.source, flag("shuffle", shuffle), whole_number("seed", seed)
        splits: Mapping[str, Any]
        if key is None:
            splits = rows_of_splits(source, fractions, shuffle, seed, stratify, group)
            scattered = shuffle and group is None
        elif shuffle and stratify is None and group is None:
            splits, scattered = rows_by_key(source, fractions, key, seed)
        else:
            raise ValueError(
                "key excludes stratify, group and shuffle=False, which make a row's part depend on other rows. "
                "Rows with one key stay together, so to keep groups whole, pass the group as the key."
            )
        if scattered:
            warn_if_split_leaks(source)
        return {name: View(Take(source, rows, pinned=True, scattered=scattered)) for name, rows in splits.items()}

    def folds(
        self, k: int, *, seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[tuple["View", "View"]]:
        """`k` (train, test) pairs in stored order, with each row in one test view. The options are those of `split`."""
        source, k = self.source, whole_number("k", k, 2)
        fold_of = fold_of_rows(source, k, whole_number("seed", seed), stratify, group)
        if scattered := group is None:
            warn_if_split_leaks(source)

        def view(mask: Any) -> View:
            return View(Take(source, np.flatnonzero(mask), pinned=True, scattered=scattered))

        return [(view(fold_of != fold), view(fold_of == fold)) for fold in range(k)]

    def sort(self, by: str | Sequence[str], *, descending: bool | Sequence[bool] = False) -> "View":
        """The rows in a stable order, worked out now. NaN and then nulls come last, in either direction."""
        source = self.source
        return View(Take(source, sorted_rows(source, by, descending), pinned=True))

    def unique(self, on: str | Sequence[str]) -> "View":
        """The first row with each value of those components, of any kind, worked out now. Nulls are one value."""
        source = self.source
        return View(Take(source, unique_rows(source, on), pinned=True))

    def join(self, other: "Rows", on: str | Sequence[str]) -> "View":
        """These rows, with the components of the row of `other` that has the same key, or nulls if none has.

        Keys are matched now. A key that `other` repeats is an error, as is any other name that both have.
        """
        return View(Join(self.source, source_of(other), on))

    def sample(
        self, weights: Any = None, *, balance: str | None = None, rows: int | None = None, seed: int = 0
    ) -> "View":
        """`rows` draws, new in each epoch, by `weights` (an array or a component) or evenly over `balance`'s classes.

        They stand in stored order, so load them with `shuffle=True`. With neither option, all rows are as likely.
        """
        return View(Sample(self.source, weights, balance, rows, seed))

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

    def save(
        self,
        url: Url,
        *,
        compress: Any = None,
        compresslevel: float | None = None,
        shuffle: bool = False,
        seed: int = 0,
        overwrite: bool = False,
        history: bool = False,
        progress: Progress = None,
        storage_options: Mapping[str, Any] | None = None,
        executor: Any = None,
    ) -> "Dataset":
        """Write these rows as a new dataset, in bounded memory. A failure leaves nothing behind.

        Components keep their compression unless `compress` (one codec, or a dict by name) says otherwise. With
        an `executor` (any concurrent.futures.Executor, or a Dask client), its workers read, transform and write.
        """
        from chunkstore.api.dataset import dataset_of  # a Dataset is a subclass of this

        options = compress, compresslevel, shuffle, seed, overwrite, history, progress, storage_options, executor
        return dataset_of(save(self.source, url, *options))

    def _repr_html_(self) -> str:
        """What a notebook shows. Imported here, to keep `import chunkstore` quick."""
        from chunkstore.api.summary.overview import Overview
        from chunkstore.api.summary.page import fragment

        return str(fragment(Overview.of(self.source)))


class View(Rows):
    """Rows that are derived from a dataset as they are read. Nothing is copied, and nothing can be written."""

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise TypeError("A View is not built by hand. Call select(), take() or another method of a dataset.")
        self._source = source

    @property
    def source(self) -> Source:
        return self._source

    @property
    def attrs(self) -> Mapping[str, Any]:
        """A read-only copy of the dataset's. Of joined datasets, it has what none of them contradicts."""
        return MappingProxyType(copy.deepcopy(self._source.attrs_of(None)))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ReadOnlyError(VIEW_IS_READ_ONLY)

    def __repr__(self) -> str:
        return f"<View {self._summary()}>"


def source_of(data: Rows) -> Source:
    """For the adapters and packing, which users may call with anything."""
    if not isinstance(data, Rows):
        raise TypeError(f"Expected a chunkstore Dataset or View, such as chunkstore.open() gives, not {data!r:.80}.")
    return data.source
