"""Views that choose, order or match rows and components."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.api.rows import Deriving, Rows, ViewT, source_of
from chunkstore.support.arguments import flag, whole_number
from chunkstore.tables.source import Source
from chunkstore.views.choosing import names_under, rows_kept, rows_taken
from chunkstore.views.curating.folds import fold_of_rows
from chunkstore.views.curating.join import Join
from chunkstore.views.curating.keyed_split import rows_by_key
from chunkstore.views.curating.sorting import sorted_rows
from chunkstore.views.curating.splits import rows_of_splits
from chunkstore.views.curating.unique import unique_rows
from chunkstore.views.cutting.windows import warn_if_split_leaks
from chunkstore.views.derived import Select, Take, WithIndex, WithoutConstants
from chunkstore.views.sampling.sampled import Sample


class Choosing(Deriving[ViewT]):
    """The calls that decide which rows and components a view has. None changes a value."""

    def select(self, *names: str) -> ViewT:
        """A view of some components. The others are never read.

        Args:
            *names: Names of components, or one list of them. `"meta"` takes every component called `meta.*`.

        Raises:
            KeyError: A name is not that of a component.
            TypeError: There are no names, or one is not text.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2], "y": [3, 4], "z": [5, 6]})
            >>> ds.select("z", "x").keys()
            ['z', 'x']
        """
        chosen: Sequence[Any] = names[0] if len(names) == 1 and isinstance(names[0], list | tuple) else names
        if not len(chosen) or not all(isinstance(name, str) for name in chosen):
            raise TypeError(f"select() takes names of components, out of {self.keys()}. To pick rows, use take().")
        chosen = names_under(self.source, chosen)
        return self._view(Select(self._selectable(chosen), chosen))

    def without_constants(self, *names: str) -> ViewT:
        """Leave out constants, so that datasets can be joined in which they differ on purpose, such as two regions.

        Args:
            *names: The constants to leave out. With none, all are.

        Returns:
            A view with the same rows and components.

        Raises:
            KeyError: A name is not one of `constants`.

        Examples:
            >>> import xarray as xr
            >>> ds = cs.from_xarray("data", xr.Dataset({"t": (("time", "lat"), [[1.0]])}, {"lat": [50]}), "time")
            >>> list(ds.constants), list(ds.without_constants("lat").constants)
            (['lat'], [])
        """
        return self._view(WithoutConstants(self.source, names))

    def _selectable(self, names: Sequence[str]) -> Source:
        return self.source

    def take(self, rows: Any) -> ViewT:
        """A view of some rows.

        Args:
            rows: A slice, row numbers or a mask. One number means the first so many rows, or all if there are fewer.

        Raises:
            IndexError: A row number is out of range, or the mask has another length.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [10, 11, 12, 13]})
            >>> ds.take(2)["x", :], ds.take([3, 0])["x", :]
            (array([10, 11]), array([13, 10]))
        """
        source = self.source
        return self._view(Take(source, rows_taken(rows, len(source))))

    def with_index(self, name: str = "index") -> ViewT:
        """A view with each row's number as one more component.

        Later views and the shuffle carry the number along, so that results can be written back to their rows.

        Args:
            name: The name of the new component.

        Raises:
            ValueError: A component already has that name.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [7, 0, 9]})
            >>> ds.with_index().filter(lambda row: row["x"] > 0)["index", :]
            array([0, 2])
        """
        return self._view(WithIndex(self.source, name))

    def filter(
        self, fn: Callable[[Any], Any], *, on: str | Sequence[str] | None = None, batched: bool = False
    ) -> ViewT:
        """A view of the rows for which a function is true. The function runs once, now.

        Args:
            fn: Takes a row, as a dict, and returns whether to keep it. Classes read as their numbers.
            on: The components that `fn` needs. Only those are read. The default is all.
            batched: Give `fn` a dict of whole columns, for which it returns a bool for each row. This is much faster.

        Raises:
            KeyError: `on` names no component.
            TypeError: `fn` is not a function.
            ValueError: A batched `fn` does not return one bool for each row.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(6)})
            >>> ds.filter(lambda batch: batch["x"] % 2 == 0, on="x", batched=True)["x", :]
            array([0, 2, 4])
        """
        source = self.source
        return self._view(Take(source, rows_kept(source, fn, on, batched), pinned=True))

    def split(
        self,
        fractions: Mapping[str, float],
        *,
        shuffle: bool = True,
        seed: int = 0,
        stratify: str | None = None,
        group: str | None = None,
        key: str | Sequence[str] | None = None,
    ) -> dict[str, ViewT]:
        """Divide the rows into views, such as for training and testing. Each row is in exactly one.

        Args:
            fractions: Each part's share of the rows, by name. They sum to 1.
            shuffle: Choose rows at random. With False, the parts are consecutive stretches.
            seed: Fixes the choice, on every machine and in every release.
            stratify: A component, such as a label, each of whose values is divided by the fractions.
            group: A component, such as a patient's id. Rows that share its value stay together.
            key: One or several components. A row's part then depends only on their values and on `seed`, so it stays
                the same when other rows are added or removed.

        Returns:
            A view for each name in `fractions`, with its rows in stored order.

        Raises:
            KeyError: A name is not that of a component.
            ValueError: The fractions do not sum to 1, or `key` is combined with `stratify`, `group` or `shuffle=False`.

        Examples:
            >>> ds = cs.from_arrays("data", {"label": np.arange(100) % 2})
            >>> parts = ds.split({"train": 0.8, "test": 0.2}, stratify="label")
            >>> np.bincount(parts["test"]["label", :])
            array([10, 10])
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
        return {name: self._view(Take(source, rows, pinned=True, scattered=scattered)) for name, rows in splits.items()}

    def folds(
        self, k: int, *, seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[tuple[ViewT, ViewT]]:
        """Divide the rows for cross-validation.

        Args:
            k: The number of folds, at least 2.
            seed: Fixes the choice, on every machine and in every release.
            stratify: A component, such as a label, each of whose values is spread evenly over the folds.
            group: A component, such as a patient's id. Rows that share its value stay together.

        Returns:
            `k` pairs of views, (train, test), in stored order. Each row is in one test view.

        Raises:
            KeyError: A name is not that of a component.
            ValueError: `k` is under 2, or more than the number of rows or groups.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(9)})
            >>> [(len(train), len(test)) for train, test in ds.folds(3)]
            [(6, 3), (6, 3), (6, 3)]
        """
        source, k = self.source, whole_number("k", k, 2)
        fold_of = fold_of_rows(source, k, whole_number("seed", seed), stratify, group)
        if scattered := group is None:
            warn_if_split_leaks(source)

        def view(mask: Any) -> ViewT:
            return self._view(Take(source, np.flatnonzero(mask), pinned=True, scattered=scattered))

        return [(view(fold_of != fold), view(fold_of == fold)) for fold in range(k)]

    def sort(self, by: str | Sequence[str], *, descending: bool | Sequence[bool] = False) -> ViewT:
        """A view of the rows in order. The sort is stable, and runs now.

        NaN and then nulls come last, in either direction. Reads of a sorted view are scattered over the dataset, so
        `save` it before reading it more than once.

        Args:
            by: One or several components, each with one value in a row.
            descending: One flag for all of them, or one for each.

        Raises:
            KeyError: A name is not that of a component.
            ValueError: A component has several values in a row, or values with no order.

        Examples:
            >>> ds = cs.from_arrays("data", {"name": ["b", "c", "a"], "score": [2, 3, 1]})
            >>> ds.sort("score", descending=True)["name", :].tolist()
            ['c', 'b', 'a']
        """
        source = self.source
        return self._view(Take(source, sorted_rows(source, by, descending), pinned=True))

    def unique(self, on: str | Sequence[str]) -> ViewT:
        """A view without duplicates: the first row with each value. The rows are compared now.

        Args:
            on: One or several components of any kind. All nulls count as one value.

        Raises:
            KeyError: A name is not that of a component.

        Examples:
            >>> ds = cs.from_arrays("data", {"text": ["hi", "bye", "hi"]})
            >>> ds.unique("text")["text", :].tolist()
            ['hi', 'bye']
        """
        source = self.source
        return self._view(Take(source, unique_rows(source, on), pinned=True))

    def join(self, other: Rows, on: str | Sequence[str]) -> ViewT:
        """A left join: a view of these rows, each with the components of the row of `other` that has the same key.

        Keys are matched now. A row with no match gets nulls.

        Args:
            other: A dataset or a view in which no key repeats.
            on: One or several components that both have.

        Raises:
            KeyError: One of the two lacks a component in `on`.
            TypeError: `other` is not a dataset or a view.
            ValueError: `other` repeats a key, the keys' types cannot be compared, or both have a component that is not
                in `on`.

        Examples:
            >>> visits = cs.from_arrays("visits", {"patient": [7, 8, 7]})
            >>> ages = cs.from_arrays("ages", {"patient": [7], "age": [34]})
            >>> visits.join(ages, on="patient")["age", :].tolist()
            [34, None, 34]
        """
        return self._view(Join(self.source, source_of(other), on))

    def sample(
        self, weights: Any = None, *, balance: str | None = None, rows: int | None = None, seed: int = 0
    ) -> ViewT:
        """A view of rows drawn by weight or evenly over classes, anew in each epoch.

        The draws stand in stored order, so load them with `shuffle=True`. With neither `weights` nor `balance`, all
        rows are as likely. Indexing and `save` give the rows of epoch 0.

        Args:
            weights: A number for each row, as an array or as the name of a component.
            balance: A component, such as a label, each of whose values is drawn equally often.
            rows: The draws in an epoch. The default is the number of rows.
            seed: With the epoch, it fixes the draws.

        Raises:
            KeyError: A name is not that of a component.
            ValueError: Both `weights` and `balance` are given, a weight is negative or not finite, or no row can be
                drawn.

        Examples:
            >>> ds = cs.from_arrays("data", {"label": [0] * 9 + [1]})
            >>> np.bincount(ds.sample(balance="label")["label", :])
            array([5, 5])
        """
        return self._view(Sample(self.source, weights, balance, rows, seed))
