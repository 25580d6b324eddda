"""Rows as an xarray Dataset that reads values only when they are used."""

from typing import Any

import numpy as np

from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.columns.nulls import is_masked
from chunkstore.kinds.field import Field
from chunkstore.support.extras import require
from chunkstore.support.warn import warn
from chunkstore.tables import cf
from chunkstore.tables.constants import Constant
from chunkstore.tables.description import ROW, dims_of
from chunkstore.tables.source import Source
from chunkstore.tables.table import Table
from chunkstore.tables.xarray_metadata import AXES, ITEMS, READ_FROM, UNLIMITED, attrs_for_xarray, encoding_for_xarray

xr = require("xarray", "xarray")
# xarray's guide to writing a backend prescribes this module for lazy arrays.
indexing = require("xarray.core.indexing", "xarray")


def dataset_for_xarray(source: Source, options: dict[str, Any]) -> Any:
    return xr.open_dataset(_RowStore(source), **options)


class _RowStore(xr.backends.AbstractDataStore):  # type: ignore[misc, name-defined]
    """The variables as a file would hold them, which xarray then decodes."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def get_attrs(self) -> dict[str, Any]:
        return dict(self._source.attrs_of(None))

    def get_encoding(self) -> dict[str, Any]:
        unlimited = {dim for one in self._source.fields.values() for dim in (one.metadata or {}).get(UNLIMITED, ())}
        return {"unlimited_dims": unlimited} if unlimited else {}

    def get_variables(self) -> dict[str, Any]:
        source = self._source
        dims = {name: _named_axes(source, name) for name in source.names}
        # A component that was added with no names of axes lies along the same rows as the others.
        if len(row_axes := {own[0] for own in dims.values() if own} - {ROW}) == 1:
            dims = {name: (*row_axes, *own[1:]) if own[:1] == (ROW,) else own for name, own in dims.items()}
            if any(len(set(own)) < len(own) for own in dims.values()):
                dims = {name: _named_axes(source, name) for name in source.names}
        variables = {name: self._component(name, dims[name]) for name in source.names}
        constants = source.constants().items()
        return variables | {n: _variable(c.dims, _LazyConstant(c), c.attrs, c.metadata) for n, c in constants}

    def _component(self, name: str, dims: tuple[str, ...]) -> Any:
        field = self._source.fields[name]
        if field.varies:
            raise ValueError(
                f"xarray needs rows of one shape, but {name!r} is {field}. Leave it out with select(), or bring its "
                "rows to one shape with patches() or map()."
            )
        items = (field.metadata or {}).get(ITEMS, {})
        array = _LazyComponent(self._source, name, items)
        variable = _variable((*dims, *items.get("dims", ())), array, self._source.attrs_of(name), field.metadata)
        variable.encoding[READ_FROM] = self._source.tables()[0].folder.url
        if field.chunks:
            variable.encoding["preferred_chunks"] = dict(zip(dims, field.shards or field.chunks, strict=False))
        return variable


def _named_axes(source: Source, name: str) -> tuple[str, ...]:
    made_up = dims_of(name, source.fields[name].replace(dims=None))[: len(_shape_of(source, name))]
    return tuple(own or other for own, other in zip(source.dims_of(name) or made_up, made_up, strict=True))


def _shape_of(source: Source, name: str) -> tuple[int | None, ...]:
    """Another writer's arrays may each have a length of their own, or none."""
    return source.shape_of(name) if isinstance(source, Table) else (len(source), *source.fields[name].shape)


def _variable(dims: tuple[str, ...], array: Any, attrs: Any, metadata: Any) -> Any:
    attrs = attrs_for_xarray(attrs, metadata, array.dtype)
    encoding = {key: value for key, value in encoding_for_xarray(metadata).items() if key not in attrs}
    order = (metadata or {}).get(AXES)
    if order and tuple(order) != dims and sorted(order) == sorted(dims):
        array, dims = _Transposed(array, tuple(map(dims.index, order))), tuple(order)
    return xr.Variable(dims, indexing.LazilyIndexedArray(array), attrs, encoding)


class _LazyArray(xr.backends.BackendArray):  # type: ignore[misc, name-defined]
    shape: Shape
    dtype: DType

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> Values:
        places = [
            np.arange(*at.indices(n)) if isinstance(at, slice) else at for at, n in zip(key, self.shape, strict=True)
        ]
        shape = [len(at) for at in places if np.ndim(at)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return self.read([np.atleast_1d(at).astype(np.int64) for at in places]).reshape(shape)

    def read(self, places: list[Values]) -> Values:
        """The values at each combination of those places, with one array of them for each axis."""
        raise NotImplementedError


class _LazyConstant(_LazyArray):
    def __init__(self, constant: Constant) -> None:
        self.shape, self.dtype, self._constant = constant.shape, _held_as(constant.dtype), constant

    def read(self, places: list[Values]) -> Values:
        return np.asarray(self._constant.read()[np.ix_(*places)], self.dtype)


class _Transposed(_LazyArray):
    def __init__(self, stored: _LazyArray, axes: tuple[int, ...]) -> None:
        self.shape, self.dtype = tuple(stored.shape[axis] for axis in axes), stored.dtype
        self._stored, self._axes = stored, axes

    def read(self, places: list[Values]) -> Values:
        return self._stored.read([places[at] for at in np.argsort(self._axes)]).transpose(self._axes)


class _LazyComponent(_LazyArray):
    """`items` describes the texts in each row of a component that holds them as nested lists."""

    def __init__(self, source: Source, name: str, items: dict[str, Any]) -> None:
        field = source.fields[name]
        self._source, self._name, self._items = source, name, items
        self.shape = (*(n or 0 for n in _shape_of(source, name)), *items.get("shape", ()))
        self.dtype = _with_room_for_nulls(field) if field.nullable else _held_as(field.dtype)
        self._encoding = encoding_for_xarray(field.metadata)

    def read(self, places: list[Values]) -> Values:
        if not places:
            return np.asarray(self._source.index(self._name, ()), self.dtype)
        rows, *inside = places
        out, done = np.empty([len(at) for at in places], self.dtype), 0
        box = [slice(0 if self._items else int(at.min()), int(at.max()) + 1) for at in inside]
        # A few megabytes at a time, since a view reads whole rows for any part of them.
        for part in self._source.parts(rows):
            values = self._box(part, box)
            for axis, (at, cut) in enumerate(zip(inside, box, strict=True), 1):
                is_whole = len(at) == values.shape[axis] and (np.diff(at) == 1).all()
                values = values if is_whole else values.take(at - cut.start, axis)
            out[done : (done := done + len(part))] = values
            self._check_packing(values)
        return out

    def _check_packing(self, values: Values) -> None:
        """The encoding suited the values that came with it. xarray would pack later ones into others, with no word."""
        if (misfit := cf.beyond_packing(values, self._encoding)) is not None:
            warn(
                f"{self._name!r} holds {misfit}, which does not fit the {self._encoding['dtype']} of its encoding. "
                "The values are right, but to_netcdf() and to_zarr() would store wrong ones unless drop_encoding() "
                "comes first."
            )
            self._encoding = {}  # once is enough

    def _box(self, rows: Values, box: list[slice]) -> Values:
        picked = slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows
        if self._items:
            texts = np.array(self._source.index(self._name, picked).tolist(), object)
            return np.frompyfunc(lambda text: text.encode("latin-1"), 1, 1)(texts) if self._items["bytes"] else texts
        values = self._source.index(self._name, (picked, *box))
        if is_masked(values):
            return np.asarray(values.astype(self.dtype).filled("NaT" if self.dtype.kind in "mM" else np.nan))
        return np.asarray(values)


def _held_as(dtype: DType) -> DType:
    return np.dtype(object) if dtype.kind in "US" else dtype


def _with_room_for_nulls(field: Field) -> DType:
    """xarray has no masks. As it does, integers become floats, so that a null can be NaN."""
    return np.promote_types(field.dtype, np.float32) if field.dtype.kind in "biu" else _held_as(field.dtype)
