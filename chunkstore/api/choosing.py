"""Views that choose, order or match rows and components."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.api.rows import Deriving, Rows, ViewT, source_of
from chunkstore.support.arguments import flag, whole_number
from chunkstore.tables.source import Source
from chunkstore.views.choosing import names_under, rows_kept, rows_taken
from chunkstore.views.derived import Select, Take, WithIndex
from chunkstore.views.folds import fold_of_rows
from chunkstore.views.join import Join
from chunkstore.views.keyed_split import rows_by_key
from chunkstore.views.sampled import Sample
from chunkstore.views.sorting import sorted_rows
from chunkstore.views.splits import rows_of_splits
from chunkstore.views.unique import unique_rows
from chunkstore.views.windows import warn_if_split_leaks


class Choosing(Deriving[ViewT]):
    """The calls that decide which rows and components a view has. None changes a value."""

    def select(self, *names: str) -> ViewT:
        """Some components. The others are never read. `"meta"` takes every `meta.*`."""
        chosen: Sequence[Any] = names[0] if len(names) == 1 and isinstance(names[0], list | tuple) else names
        if not len(chosen) or not all(isinstance(name, str) for name in chosen):
            raise TypeError(f"select() takes names of components, out of {self.keys()}. To pick rows, use take().")
        chosen = names_under(self.source, chosen)
        return self._view(Select(self._selectable(chosen), chosen))

    def _selectable(self, names: Sequence[str]) -> Source:
        return self.source

    def take(self, rows: Any) -> ViewT:
        """Some rows, by slice, indices or mask. A number means the first so many, or all if there are fewer."""
        source = self.source
        return self._view(Take(source, rows_taken(rows, len(source))))

    def with_index(self, name: str = "index") -> ViewT:
        """Add each row's number here, which later views keep, so that results can be written back."""
        return self._view(WithIndex(self.source, name))

    def filter(
        self, fn: Callable[[Any], Any], *, on: str | Sequence[str] | None = None, batched: bool = False
    ) -> ViewT:
        """The rows where `fn(row)` holds, worked out now, reading only the components in `on`."""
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
        return {name: self._view(Take(source, rows, pinned=True, scattered=scattered)) for name, rows in splits.items()}

    def folds(
        self, k: int, *, seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[tuple[ViewT, ViewT]]:
        """`k` (train, test) pairs in stored order, with each row in one test view. The options are those of `split`."""
        source, k = self.source, whole_number("k", k, 2)
        fold_of = fold_of_rows(source, k, whole_number("seed", seed), stratify, group)
        if scattered := group is None:
            warn_if_split_leaks(source)

        def view(mask: Any) -> ViewT:
            return self._view(Take(source, np.flatnonzero(mask), pinned=True, scattered=scattered))

        return [(view(fold_of != fold), view(fold_of == fold)) for fold in range(k)]

    def sort(self, by: str | Sequence[str], *, descending: bool | Sequence[bool] = False) -> ViewT:
        """The rows in a stable order, worked out now. NaN and then nulls come last, in either direction."""
        source = self.source
        return self._view(Take(source, sorted_rows(source, by, descending), pinned=True))

    def unique(self, on: str | Sequence[str]) -> ViewT:
        """The first row with each value of those components, of any kind, worked out now. Nulls are one value."""
        source = self.source
        return self._view(Take(source, unique_rows(source, on), pinned=True))

    def join(self, other: Rows, on: str | Sequence[str]) -> ViewT:
        """These rows, with the components of the row of `other` that has the same key, or nulls if none has.

        Keys are matched now. A key that `other` repeats is an error, as is any other name that both have.
        """
        return self._view(Join(self.source, source_of(other), on))

    def sample(
        self, weights: Any = None, *, balance: str | None = None, rows: int | None = None, seed: int = 0
    ) -> ViewT:
        """`rows` draws, new in each epoch, by `weights` (an array or a component) or evenly over `balance`'s classes.

        They stand in stored order, so load them with `shuffle=True`. With neither option, all rows are as likely.
        """
        return self._view(Sample(self.source, weights, balance, rows, seed))
