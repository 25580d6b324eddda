"""xarray's datasets: each variable along one dimension is a component, and every other is a constant."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import PART_BYTES, Batch, Contents, Part, Request, listed, rows_in_a_batch
from chunkstore.importers.named_arrays.array_files import ArrayFile
from chunkstore.importers.named_arrays.array_joins import (
    cannot_join,
    check_same_names,
    holding_both,
    joined_attributes,
    joined_constants,
)
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.kinds.field import Field, inferred_field
from chunkstore.tables import cf
from chunkstore.tables.constants import Constant
from chunkstore.tables.description import OWN
from chunkstore.tables.xarray_metadata import AXES, ITEMS, TYPES, UNLIMITED, common_metadata, stored_form

_LARGEST_BATCH = 64 << 20
_TEXT_BYTES = 128


@dataclass(frozen=True)
class Origin:
    """Where an xarray Dataset comes from. `open` is called for each run of rows, in whichever process reads it."""

    url: str
    open: Callable[[], AbstractContextManager[Any]]
    #: Whether opening it is cheap.
    seeks: bool = True
    #: How to keep times as numbers.
    undecoded: str = "Open it with decode_times=False"


@dataclass(frozen=True)
class _Described:
    file: ArrayFile
    fields: dict[str, Field]
    constants: dict[str, Constant]
    rows: int
    batch_rows: int
    #: The first and the last, where the rows are along times.
    times: list[Any]


def contents_of(origins: Sequence[Origin], dim: str, request: Request, notes: list[str]) -> Contents:
    """The rows of all, along `dim`. Everything that describes them is read and compared now."""
    described: list[_Described] = []
    constants: dict[str, Constant] = {}
    for origin in origins:
        with origin.open() as data:
            described.append(_describe(origin, data, dim, request, notes))
        constants = joined_constants(constants, described[-1].constants, origin.url, origins[0].url)
        described[-1].constants.clear()  # or memory would grow with the files
    files = [one.file for one in described]
    check_same_names(files, [one.fields for one in described])
    fields = {name: _joined_field(name, described, request) for name in described[0].fields}
    notes += _order_notes(described, dim)
    attrs, own = joined_attributes(files, fields, notes).split(fields)
    parts = [part for pair in zip(origins, described, strict=True) for part in _parts(*pair, dim, fields)]
    return Contents(fields, parts, notes, attrs, own, constants=constants)


def _describe(origin: Origin, data: Any, dim: str, request: Request, notes: list[str]) -> _Described:
    data = _with_axis(data, dim, origin.url)
    if odd := [name for name in (*data.variables, *data.dims) if not isinstance(name, str) or not name]:
        raise ValueError(f"The names of variables and dimensions must be text, unlike {listed(odd)}. Rename them.")
    along = {name: one for name, one in data.variables.items() if dim in one.dims and request.wants(name)}
    if not along:
        raise FormatError(f"{origin.url} has no variable along {dim!r} among {listed(request.select or ())}.")
    request.limits.check_columns(len(data.variables if request.select is None else along), origin.url)
    row_bytes = {name: _row_bytes(one, dim) for name, one in along.items()}
    way_out = "Choose another dim, keep fewer variables with select"
    request.limits.check_row(sum(row_bytes.values()), f"A row of {origin.url} along {dim!r}", way_out)

    attributes, fields, constants = Attributes(notes), {}, {}
    unlimited = data.encoding.get("unlimited_dims") or ()
    for name, variable in along.items():
        attrs, metadata = _described(name, variable, notes)
        metadata |= {AXES: list(variable.dims)}
        metadata |= {UNLIMITED: own} if (own := [one for one in variable.dims if one in unlimited]) else {}
        fields[name] = _field_of(name, variable, dim, metadata, origin)
        _keep(attributes, name, attrs)
    unused = {axis for one in data.variables.values() if dim in one.dims for axis in one.dims}
    unused -= {axis for one in along.values() for axis in one.dims}
    for name, variable in data.variables.items():
        if dim not in variable.dims and unused.isdisjoint(variable.dims):
            request.limits.check_row(variable.nbytes, f"{name!r}, which does not lie along {dim!r},", "Drop it")
            constants[name] = _constant_of(name, variable, origin, notes)
    _keep(attributes, "", _global_attrs(data, [*fields, *constants], notes))

    widest = along[max(row_bytes, key=row_bytes.__getitem__)]
    step = (widest.chunksizes.get(dim) or [widest.encoding.get("preferred_chunks", {}).get(dim, 1)])[0]
    size, step = max(sum(row_bytes.values()), 1), max(int(np.max(step)), 1)
    batch_rows = max(rows_in_a_batch(size) // step * step, min(step, _LARGEST_BATCH // size), 1)
    times = list(data[dim].values[[0, -1]]) if data[dim].dtype.kind == "M" and data.sizes[dim] else []
    file = ArrayFile(origin.url, {}, attributes, origin.open)
    return _Described(file, fields, constants, data.sizes[dim], batch_rows, times)


def _order_notes(described: Sequence[_Described], dim: str) -> list[str]:
    """By name, `month10` comes before `month2`, and windows would then span the jump."""
    for before, after in itertools.pairwise(one for one in described if one.times):
        if before.times[0] <= before.times[1] >= after.times[0]:
            return [
                f"{after.file.url} starts at {after.times[0]}, but follows {before.file.url}, which ends at "
                f"{before.times[1]}. For rows in the order of {dim!r}, give the files as a list in that order, or "
                f"use sort({dim!r})."
            ]
    return []


def _with_axis(data: Any, dim: str, url: str) -> Any:
    """A file of one time may have that as a single value."""
    if dim in data.dims:
        return data
    if dim in data.coords and not data[dim].ndim:
        return data.expand_dims(dim)
    raise ValueError(f"{url} has no dimension {dim!r}. Its dimensions are {listed(data.dims)}: pass one as dim.")


def _row_bytes(variable: Any, dim: str) -> int:
    item = variable.dtype.itemsize if isinstance(variable.dtype, np.dtype) and variable.dtype != object else _TEXT_BYTES
    return int(math.prod(n for axis, n in variable.sizes.items() if axis != dim) * item)


def _described(name: str, variable: Any, notes: list[str]) -> tuple[Document, Document]:
    """A variable's attrs and metadata. `xr.open_zarr` shows this library's own attribute, which is not carried on."""
    given = {key: value for key, value in variable.attrs.items() if key != OWN}
    attrs, metadata = stored_form(given, variable.encoding, variable.dtype)
    if lost := [key for key in given if str(key) not in attrs]:
        notes.append(f"The attributes {listed(lost)} of {name!r} are left out: JSON cannot hold them.")
    return attrs, metadata


def _global_attrs(data: Any, kept: Sequence[str], notes: list[str]) -> Document:
    """As in a file, the attribute `coordinates` names those variables that are coordinates but no dimension's."""
    attrs, metadata = stored_form(data.attrs, {}, np.dtype(object))
    if lost := [key for key in data.attrs if str(key) not in attrs]:
        notes.append(f"The attributes {listed(lost)} are left out: JSON cannot hold them.")
    if as_text := [key for key in metadata.get(TYPES, ()) if isinstance(attrs[key], str)]:
        notes.append(f"The attributes {listed(as_text)} are stored as text: JSON has no form for their values.")
    named = [name for name in data.coords if name in kept and data[name].dims != (name,)]
    if spaced := [name for name in named if name.split() != [name]]:
        notes.append(f"The coordinates {listed(spaced)} have spaces in their names, and come back as data variables.")
    if named := [name for name in named if name not in spaced]:
        attrs["coordinates"] = " ".join(sorted({*str(attrs.get("coordinates", "")).split(), *named}))
    return attrs


def _keep(attributes: Attributes, owner: str, attrs: Document) -> None:
    for key in attrs:
        attributes.keep(owner, key, partial(attrs.get, key))


def _field_of(name: str, variable: Any, dim: str, metadata: Document, origin: Origin) -> Field:
    dims = (dim, *(axis for axis in variable.dims if axis != dim))
    if len(set(dims)) != variable.ndim:
        raise ValueError(f"{name!r} has the dimensions {variable.dims}, which repeat. Rename one, or drop {name!r}.")
    shape = [variable.sizes[axis] for axis in dims[1:]]
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind not in "OUST":
        return inferred_field(name, shape, variable.dtype).replace(dims=dims, metadata=metadata)
    kinds: set[type] = {bytes} if variable.dtype.kind == "S" else set()
    step = rows_in_a_batch(_row_bytes(variable, dim))
    for start in range(0, variable.sizes[dim], step):
        kinds |= _kinds_of_text(name, variable, _rows_of(variable, dim, slice(start, start + step)), origin)
    if shape:  # no array of a dataset holds several texts in a row
        items = {"dims": dims[1:], "shape": shape, "bytes": bytes in kinds}
        return Field((), "json", dims=dims[:1], metadata=metadata | {ITEMS: items})
    return Field((), bytes if bytes in kinds else str, dims=dims, nullable=type(None) in kinds, metadata=metadata)


def _kinds_of_text(name: str, variable: Any, values: Values, origin: Origin) -> set[type]:
    kinds = set(map(type, values.flat))
    if any(kind.__module__.startswith("cftime") for kind in kinds):
        calendar = next(item.calendar for item in values.flat if item is not None)
        fact = cf.beyond_numpy(name, variable.encoding | {"calendar": calendar})
        raise FormatError(f"In {origin.url}, {fact}. {origin.undecoded}, or use xarray's convert_calendar().")
    kinds = {str if issubclass(kind, str) else bytes if issubclass(kind, bytes) else kind for kind in kinds}
    if not (kinds <= {str, type(None)} or kinds <= {bytes, type(None)}):
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        way_out = "Call reset_index() on a stacked dimension" if tuple in kinds else "Make them numbers or text"
        if not isinstance(variable.dtype, np.dtype):
            found = f"pandas' {variable.dtype}"
            way_out = "Give them a type of NumPy's, with astype(), or for times with a zone tz_convert(None)"
        raise FormatError(f"{name!r} in {origin.url} holds objects ({found}). {way_out}, or drop {name!r}.")
    return kinds


def _constant_of(name: str, variable: Any, origin: Origin, notes: list[str]) -> Constant:
    values = _plain(variable.values)
    if values.dtype == object:
        _kinds_of_text(name, variable, values, origin)
    try:
        return Constant.of(values, variable.dims, *_described(name, variable, notes))
    except ValueError as error:
        raise FormatError(f"Cannot store {name!r} of {origin.url}: {str(error).rstrip('.')}. Drop it.") from None


def _joined_field(name: str, described: Sequence[_Described], request: Request) -> Field:
    first, dtype = described[0].fields[name], described[0].fields[name].dtype
    for one in described:
        field, refuse = one.fields[name], partial(cannot_join, one.file, described[0].file)
        if _form(field) != _form(first):
            raise refuse(f"{name!r} has the axes {_form(field)} in one, and {_form(first)} in the other")
        wider = holding_both(dtype, field.dtype)
        if wider is None and name not in request.fields:
            cause = f"{name!r} is {field.type_name} in one, and {dtype} before it, and no type holds both"
            raise refuse(cause, "Choose its type with fields, or convert them separately")
        dtype = dtype if wider is None else wider
    fields = [one.fields[name] for one in described]
    metadata = common_metadata(field.metadata for field in fields)
    wider_type = {} if dtype == first.dtype else {"dtype": dtype}
    return first.replace(**wider_type, nullable=any(field.nullable for field in fields), metadata=metadata)


def _form(field: Field) -> list[tuple[str, int]]:
    items = (field.metadata or {}).get(ITEMS, {"dims": (field.dims or ())[1:], "shape": field.shape})
    return list(zip(items["dims"], items["shape"], strict=True))


def _parts(origin: Origin, one: _Described, dim: str, fields: Mapping[str, Field]) -> Iterator[Part]:
    batch_bytes = one.batch_rows * max(sum(field.row_bytes for field in fields.values()), 1)
    step = one.batch_rows * max(PART_BYTES // batch_bytes, 1) if origin.seeks else max(one.rows, 1)
    # Some readers keep in memory all that they have read, until the file is closed.
    per_opening = one.batch_rows * max(_LARGEST_BATCH // batch_bytes, 1) if origin.seeks else step
    for start in range(0, one.rows, step):
        rows = range(start, min(start + step, one.rows))
        yield Part(partial(_batches, origin, dim, one.fields, rows, per_opening, one.batch_rows), len(rows))


def _batches(
    origin: Origin, dim: str, fields: Mapping[str, Field], rows: range, per_opening: int, batch_rows: int
) -> Iterator[Batch]:
    for run in (rows[at : at + per_opening] for at in range(0, len(rows), per_opening)):
        with origin.open() as opened:
            variables = _with_axis(opened, dim, origin.url).variables
            for start in run[::batch_rows]:
                picked = slice(start, min(start + batch_rows, run.stop))
                yield {name: _column(field, _rows_of(variables[name], dim, picked)) for name, field in fields.items()}


def _rows_of(variable: Any, dim: str, rows: slice) -> Values:
    return np.moveaxis(_plain(variable.isel({dim: rows}).values), variable.dims.index(dim), 0)


def _plain(values: Any) -> Values:
    """Text and bytes as objects, with None where one is missing."""
    values = np.asarray(values)
    if values.dtype.kind not in "OUST":
        return np.asarray(values)
    import pandas  # which xarray has imported

    objects: Values = values.astype(object)
    objects[pandas.isna(objects)] = None
    return objects


def _column(field: Field, values: Values) -> Any:
    if field.handler.is_fixed:
        return values
    if (field.metadata or {}).get(ITEMS, {}).get("bytes"):
        values = np.frompyfunc(lambda item: (item or b"").decode("latin-1"), 1, 1)(values)
    return values.tolist()
