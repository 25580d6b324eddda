"""Batches whose structure, shapes and types are known before the first is read, as TensorFlow and JAX need."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.columns.batches import Row
from chunkstore.kinds.stacking import stack_rows
from chunkstore.loading.adapting import Arrangement, RowTransform
from chunkstore.loading.engine import Group
from chunkstore.loading.filling import Filling
from chunkstore.loading.options import LoaderOptions
from chunkstore.loading.padding import Padding
from chunkstore.loading.recycler import Recycler
from chunkstore.tables.source import Source
from chunkstore.views.derived import Select
from chunkstore.views.mapped import Map

_ALIGNMENT = 64
_GROUP_BATCHES = 256
_TRANSFORMED_ROWS = 32


class AlignedMemory:
    """An `Allocate` for one pass, whose arrays TensorFlow and JAX take over with no copy. NumPy aligns too loosely."""

    def __init__(self) -> None:
        self._recycler = Recycler()

    def __call__(self, shape: Shape, dtype: DType) -> Values:
        memory = self._recycler((math.prod(shape) * dtype.itemsize + _ALIGNMENT,), np.dtype(np.uint8))
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


class TypedItems:
    """`transform`, `pad` and `as_tuple`, worked on flat columns that have a `Field` each.

    Load `source` with `options`, and pass each group through `transformed`, each batch through `padding`, and the
    framework's arrays through `arranged`. The transform is tried on a few rows now, as a map's function is, and
    `to_numpy` is given each value that it returns.
    """

    def __init__(
        self, source: Source, options: LoaderOptions, transform: Any, as_tuple: Any, to_numpy: Callable[[Any], Any]
    ) -> None:
        self.options = dataclasses.replace(options, pad=None)
        self._arrangement = Arrangement(as_tuple)
        self._transform, self._to_numpy = transform, to_numpy
        self._structure: Any = None
        self._nested = {name for name, field in source.fields.items() if field.dtype == object}
        self._mapping: tuple[RowTransform, Map] | None = None
        if transform is None:
            self.source, fields = source, source.fields
        else:
            RowTransform(source, transform)  # refuses what is not a function
            # The map only infers and checks the results' Fields. Loading it would hide the component that `bucket_by`
            # names.
            with_results = RowTransform(source, lambda row: (row, self._flat_result(dict(row))))
            self._mapping = with_results, Map(source, self._flat_result)
            self.source, fields = self._mapping[0].source, self._mapping[1].fields
        if self._structure is None:
            self._structure = {name: name for name in fields}
        if flagless := [name for name in _unnamed(self._structure) if fields[name].nullable]:
            raise ValueError(
                f"The transform makes {flagless[0]} None in some rows, and only a dict has a place for its flag. "
                "Return a dict, or a value in the place of None."
            )
        filling = Filling(fields)
        padding = Padding(filling.fields, options.pad)
        #: The suffixes of the columns that are added beside each.
        self._added = {
            name: ["_length"] * (name in padding.values) + ["_valid"] * one.nullable for name, one in fields.items()
        }
        used = {name for _, name in _leaves(self.arranged({name: name for name in padding.fields}))}
        self._names = [name for name in fields if any(name + suffix in used for suffix in ("", *self._added[name]))]
        pad = {name: value for name, value in padding.values.items() if name in self._names}
        self._filling = Filling({name: fields[name] for name in self._names})
        self.padding = Padding(self._filling.fields, pad)
        if transform is None and len(self._names) < len(fields):
            extra = [] if options.bucket_by in (None, *self._names) else [str(options.bucket_by)]
            self.source = Select(source, self._names + extra)

    @property
    def most_batches(self) -> int:
        """How many batches to gather together. A transform makes each slow, and perhaps large."""
        if self._mapping is None:
            return _GROUP_BATCHES
        return max(1, _TRANSFORMED_ROWS // self.options.batch_size) if self.options.even else 1

    def transformed(self, group: Group) -> Group:
        if self._mapping is None:
            return Group(self._filling({name: group.columns[name] for name in self._names}), group.sizes)
        transform, view = self._mapping
        results = zip(transform(group.columns), transform.numbers(group.columns), strict=True)
        rows = [view.results.row(row, result, number, self._names, typed=True) for (row, result), number in results]
        columns = {name: stack_rows(view.fields[name], [row[name] for row in rows]) for name in self._names}
        return Group(self._filling(columns), group.sizes)

    def arranged(self, columns: Mapping[str, Any]) -> Any:
        """Those columns in the structure that the user asked for."""
        return self._arrangement(self._filled(self._structure, columns))

    def _filled(self, structure: Any, columns: Mapping[str, Any]) -> Any:
        if isinstance(structure, str):
            return columns.get(structure)
        if isinstance(structure, tuple):
            return _like(structure, [self._filled(part, columns) for part in structure])
        filled = {}
        for key, part in structure.items():
            filled[key] = self._filled(part, columns)
            for suffix in self._added[part] if isinstance(part, str) else ():
                filled[f"{key}{suffix}"] = columns.get(part + suffix)
        return filled

    def _flat_result(self, row: Row) -> Row:
        result = self._transform(row)
        if isinstance(result, list) and any(np.ndim(part) for part in result):
            result = tuple(result)  # `return [image, label]`
        if self._structure is None:
            self._structure = _named(result, self._nested)
        return {name: self._to_numpy(value) for name, value in _leaves(result, self._nested)}


def _parts(item: Any, path: str) -> Iterator[tuple[Any, str, Any]]:
    """The key, the name and the value of each part of a dict or a tuple."""
    for key, part in item.items() if isinstance(item, Mapping) else enumerate(item):
        yield key, key if isinstance(key, str) and not path else f"{path or 'result'}[{key!r}]", part


def _leaves(item: Any, whole: Collection[str] = (), path: str = "") -> Iterator[tuple[str, Any]]:
    """The values with a name in `whole` are leaves even if they are dicts, as those of a json component may be."""
    if isinstance(item, Mapping | tuple) and path not in whole:
        for _, name, part in _parts(item, path):
            yield from _leaves(part, whole, name)
    else:
        yield path or "result", item


def _named(item: Any, whole: Collection[str], path: str = "") -> Any:
    """The item with each value replaced by the name that `_leaves` gives it."""
    if not isinstance(item, Mapping | tuple) or path in whole:
        return path or "result"
    named = {key: _named(part, whole, name) for key, name, part in _parts(item, path)}
    return _like(item, list(named.values())) if isinstance(item, tuple) else named


def _unnamed(structure: Any) -> Iterator[str]:
    """The leaves that are not values of a dict."""
    if isinstance(structure, str):
        yield structure
    else:
        for part in structure if isinstance(structure, tuple) else structure.values():
            yield from () if isinstance(part, str) and isinstance(structure, dict) else _unnamed(part)


def _like(model: tuple[Any, ...], parts: list[Any]) -> tuple[Any, ...]:
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)
