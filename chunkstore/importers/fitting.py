"""From the fields that a format gives to those that the user asked for."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS
from chunkstore.arrays.dtypes import BYTES, STR
from chunkstore.columns.nulls import split_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.importers.base import Batch, Contents, Request, is_within, listed
from chunkstore.importers.media.image_fitting import are_files, fitted_images, untouched_images
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.encoded import EncodedKind, MediaKind
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.design import chunks_in_a_shard
from chunkstore.tables.inference import compressed
from chunkstore.tables.packed import rows_between
from chunkstore.tables.xarray_metadata import is_from_xarray

_DECODED_AT_ONCE = 8


@dataclass(frozen=True)
class Storing:
    """How to store the components. Each option is one value for all, or a dict by name."""

    compress: Any = None
    compresslevel: float | None = None
    chunks: Any = None
    shards: Any = None

    def apply(self, fields: dict[str, Field], given: Mapping[str, Field]) -> dict[str, Field]:
        """What a given Field says stands, unless a dict here names its component."""
        if isinstance(self.compress, Mapping):
            fields = compressed(fields, {name: _codec(codec) for name, codec in self.compress.items()})
        elif self.compress is not None:
            free = {name: field for name, field in fields.items() if name not in given or field.compress is None}
            plain = {name: None for name, field in free.items() if not field.has_image_codec}
            fields = fields | compressed(free, _codec(self.compress) or plain)
        elif self.compresslevel is not None:
            fields = compressed(fields, None, self.compresslevel)  # this raises for a level with no codec
        for option, grid in (("chunks", self.chunks), ("shards", self.shards)):
            if isinstance(grid, Mapping):
                _check_names(option, grid, fields)
        return {
            name: self._with_grid(name, self._with_level(name, field), name in given) for name, field in fields.items()
        }

    def sets_level_of(self, name: str, field: Field) -> bool:
        """Whether `compresslevel` applies here. Encoding images again loses detail, so they need an image codec too."""
        codec = self.compress.get(name) if isinstance(self.compress, Mapping) else self.compress
        return self.compresslevel is not None and (not field.has_image_codec or codec in IMAGE_CODECS)

    def _with_level(self, name: str, field: Field) -> Field:
        return field.replace(compresslevel=self.compresslevel) if self.sets_level_of(name, field) else field

    def _with_grid(self, name: str, field: Field, is_given: bool) -> Field:
        takes_defaults = field.handler.is_fixed and not (is_given and (field.chunks or field.shards))
        chunks, shards = (
            _grid(option, grid.get(name) if isinstance(grid, Mapping) else grid if takes_defaults else None, field)
            for option, grid in (("chunks", self.chunks), ("shards", self.shards))
        )
        if chunks and not shards and not field.varies:  # in a Field, that would mean a file for each chunk
            whole = [-(-max(n, 1) // size) * size for n, size in zip(field.least_shape, chunks[1:], strict=False)]
            shards = (chunks[0] * chunks_in_a_shard(chunks[0] * field.row_bytes), *whole)
        try:
            return field.replace(chunks=chunks, shards=shards) if chunks or shards else field
        except ValueError as error:
            raise ValueError(f"Cannot store {name!r}: {error}") from None


def _codec(given: Any) -> Any:
    return None if isinstance(given, str) and given == "none" else given


def _grid(option: str, given: Any, field: Field) -> tuple[int, ...] | None:
    """A number counts whole rows."""
    if given is None:
        return None
    if np.iterable(given) and not isinstance(given, str):
        return tuple(whole_number(f"Each axis of {option}", n, 1) for n in given)
    if field.handler.takes_tiles:
        raise ValueError(f"For rows that vary in shape, {option} needs the shape of a tile, such as (1, 32, 32, 32).")
    return (whole_number(option, given, 1), *(max(n, 1) for n in field.least_shape))


def _check_names(option: str, names: Any, fields: Mapping[str, Field]) -> None:
    if unknown := [name for name in names if name not in fields]:
        raise ValueError(f"{option} names {listed(unknown)}, but the components are {listed(fields)}.")


def fitted(source: Contents, request: Request, storing: Storing) -> Contents:
    """The source with only the selected components, each with its final Field and columns that suit that."""
    found = source.fields
    for chosen in request.select or ():
        if not any(is_within(name, chosen) or name == f"{chosen}_valid" for name in (*found, *source.constants)):
            raise ValueError(f"select names {chosen!r}, which is not there. Convert without select to see what is.")
    _check_names("fields", filter(request.wants, request.fields), found)
    kept = list(filter(request.keeps, found))
    columns = [name for name in kept if not (name.endswith("_valid") and found[name].dtype.kind == "b")]
    request.limits.check_columns(len(columns), "The source")
    fields = storing.apply({name: request.fields.get(name, found[name]) for name in kept}, request.fields)
    fields = {name: _with_metadata(field, found[name]) for name, field in fields.items()}
    if request.exact or source.constants:
        fields = {name: _with_dims(field, found[name]) for name, field in fields.items()}
    changes = {
        name: _image_change(name, source, fields[name], storing, request.exact)
        if _takes_images(found[name], fields[name])
        else _change(name, found[name], fields[name])
        for name in kept
    }
    changes = {
        name: partial(_around_nulls, change) if change and not found[name].null_axes else change
        for name, change in changes.items()
    }
    decodes = any(_is_decoded(found[name], fields[name]) for name in kept)
    parts = [replace(part, read=partial(_batches, part.read, changes, decodes)) for part in source.parts]
    own_attrs = {name: attrs for name, attrs in source.component_attrs.items() if name in fields}
    images = frozenset(name for name in kept if _holds_images(name, source, fields[name]))
    return replace(source, fields=fields, parts=parts, component_attrs=own_attrs, images=images)


def _holds_images(name: str, source: Contents, new: Field) -> bool:
    is_decoded = new.handler.is_array and (name in source.images or _takes_images(source.fields[name], new))
    return new.has_image_codec or is_decoded


def _with_dims(field: Field, found: Field) -> Field:
    """A given Field that does not name its axes keeps the source's names, which tie them to the constants."""
    return field.replace(dims=found.dims) if found.dims and not field.dims and field.shape == found.shape else field


def _with_metadata(field: Field, found: Field) -> Field:
    """A given Field that only says how to store the rows keeps what the source said of them, such as their zone."""
    is_alike = (field.shape, field.type_name, field.options) == (found.shape, found.type_name, found.options)
    is_alike |= field.shape == found.shape and is_from_xarray(found.metadata)  # an encoding suits any type
    return field.replace(metadata=found.metadata) if found.metadata and is_alike and not field.metadata else field


ColumnConversion = Callable[[Any], Any] | None


def _batches(
    read: Callable[[], Iterator[Batch]], changes: dict[str, ColumnConversion], decodes: bool
) -> Iterator[Batch]:
    for whole in read():
        for batch in _in_pieces({name: whole[name] for name in changes}) if decodes else [whole]:
            yield {name: change(batch[name]) if change else batch[name] for name, change in changes.items()}
        whole = batch = {}  # a large row must be freed before the next is read


def _around_nulls(change: Callable[[Any], Any], column: Any) -> Any:
    """Apply `change` to the rows that are not null, and keep the nulls."""
    if isinstance(column, AsStored) or (valid := split_nulls(column)[1]) is None or valid.all():
        return change(column if isinstance(column, AsStored) else split_nulls(column)[0])
    rows = iter(change(split_nulls(column)[0][valid]))
    return [next(rows) if is_valid else None for is_valid in valid.tolist()]


def _in_pieces(batch: Batch) -> Iterator[Batch]:
    """Split a batch of images, which would be far too large once decoded."""
    for at in range(0, len(next(iter(batch.values()))), _DECODED_AT_ONCE):
        yield {name: rows_between(column, at, at + _DECODED_AT_ONCE) for name, column in batch.items()}


def _takes_images(old: Field, new: Field) -> bool:
    """Whether the rows may be image files that are to be read as pixels."""
    if any(field.handler.is_media and not field.has_image_codec for field in (old, new)):
        return False
    return new.dtype != BYTES if old.handler.is_media else old.dtype == BYTES and len(new.shape) > 1


def _is_decoded(old: Field, new: Field) -> bool:
    return (old.handler.is_media or _takes_images(old, new)) and not new.handler.is_encoded


def _image_change(name: str, source: Contents, new: Field, storing: Storing, exact: bool) -> ColumnConversion:
    old = source.fields[name]
    is_recoded = new.compress != old.compress or storing.sets_level_of(name, new)
    recode = old.handler.is_media and new.handler.is_media and is_recoded
    if new.handler.is_media and not recode and (old.shape, old.classes) == (new.shape, new.classes):
        return None if source.is_stored else partial(_of_items, partial(untouched_images, name, new))
    fit = partial(fitted_images, name, new, exact, recode)
    return (
        partial(_of_items, fit)
        if old.handler.is_media or new.handler.is_media
        else partial(_files_or_text, name, new, fit)
    )


def _of_items(change: Callable[[list[Any]], Any], column: Any) -> Any:
    return change(_items(column))


def _files_or_text(name: str, field: Field, fit: Callable[[list[Any]], Any], column: Any) -> Any:
    items = _items(column)
    return fit(items) if are_files(items) else _from_text(name, field, items)


def _change(name: str, old: Field, new: Field) -> ColumnConversion:
    """The conversion that a column needs, beyond the writer's own: exact casts, shape checks and class lookups."""
    if old.dtype == object:
        return None if (old.handler, old.options) == (new.handler, new.options) else partial(_values, name, old)
    if old.handler.is_media:
        return partial(_decoded, name, old) if new.handler.is_array else None
    if old.dtype in (STR, BYTES) and not new.handler.is_media and new.dtype != old.dtype:
        return partial(_from_text, name, new)
    if old.classes and (new.dtype == STR or new.classes not in (None, old.classes)):
        return partial(_class_names, name, old.classes)
    if old.handler.is_array and new.handler.is_fixed and old.shape != new.shape:
        return partial(_reshaped, new)
    if old.handler.is_array and new.handler.is_array and new.varies and not old.shape:
        return partial(np.expand_dims, axis=1)
    return None


def _values(name: str, field: Field, column: Any) -> Any:
    """Nested rows as Python values, which any Field can check."""
    if not isinstance(column, AsStored):
        return column
    assert isinstance(field.handler, EncodedKind)
    stored = split_nulls(column.rows)[0]
    return field.handler.decode(name, field, stored, np.arange(len(stored)), None)


def _decoded(name: str, field: Field, column: Any) -> Any:
    """Audio or video files as arrays."""
    assert isinstance(field.handler, MediaKind)
    return [field.handler.decode_row(name, field, data, row) for row, data in enumerate(_items(column))]


def _items(column: Any) -> list[Any]:
    """Text, bytes or encoded images, one by one."""
    return [row.tobytes() for row in column] if isinstance(column, Ragged) else list(column)


def _from_text(name: str, field: Field, column: Any) -> Any:
    """Text holds the name of a class, a date, a number or JSON. Empty text is a missing value."""
    if field.dtype == BYTES:
        return [item.encode() if isinstance(item, str) else item for item in _items(column)]
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in _items(column)]
    except UnicodeDecodeError as error:
        raise ValueError(f"{name!r} holds bytes that are not text, so it cannot be a {field}: {error}.") from None
    if field.dtype == STR or (field.classes and not field.shape):
        return [text or None for text in texts] if field.nullable and field.classes else texts
    blank = np.full(field.least_shape, np.nan if field.dtype.kind in "fc" else 0).astype(field.dtype)
    missing = None if field.nullable or field.dtype == object else blank[()]
    parse = (
        json.loads
        if field.shape or field.dtype.kind in "bO"
        else {"i": int, "u": int, "M": np.datetime64}.get(field.dtype.kind, float)
    )
    rows = []
    for text in texts:
        try:
            rows.append(parse(text) if text else missing)
        except ValueError:
            raise ValueError(f"{name!r} holds {text!r:.60}, which a {field} cannot. Give it Field((), str).") from None
    return rows


def _class_names(name: str, classes: list[str], column: Any) -> Any:
    if isinstance(column, Ragged):
        return [_class_names(name, classes, row) for row in column]
    if column.size and not 0 <= column.min() <= column.max() < len(classes):
        raise ValueError(f"{name!r} holds numbers that are not places in its classes, so it cannot take other classes.")
    return np.array(classes, object)[column]


def _reshaped(field: Field, column: Any) -> Any:
    """Flat rows that have as many items as the field's take its shape. The writer explains any others."""
    size = int(np.prod(field.least_shape))
    if isinstance(column, Ragged) and column.shapes.shape[1] == 1:
        if (column.shapes == size).all():
            return column.values.reshape(len(column), *field.least_shape)
        return [row.reshape(field.least_shape) if len(row) == size else row for row in column]
    if isinstance(column, np.ndarray) and column.ndim <= 2 and column.size == len(column) * size:
        return column.reshape(len(column), *field.least_shape)
    return column
