"""Packed numbers, marks of missing values and counts of time, as the values that they stand for."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Allocate, DType, Ints, Shape, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import is_masked, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.support.extras import require
from chunkstore.tables import cf
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.source import Source, Stage
from chunkstore.tables.xarray_metadata import AXES, attrs_for_xarray, encoding_for_xarray, stored_form
from chunkstore.views.cutting.boxes import ReadsBoxes, boxes_by_index, read_boxes
from chunkstore.views.derived import Derived, digest

_CODING = (*cf.MEANING, "dtype")


class CfDecoder:
    """Decodes one array's numbers. xarray says what they become, from a few of them that `sample` gives."""

    def __init__(
        self,
        name: str,
        attrs: Document,
        metadata: Document | None,
        dtype: DType,
        sample: Callable[[], Values],
        decode_times: bool,
    ) -> None:
        self._name, self._decode_times = name, decode_times
        given = attrs_for_xarray(attrs, metadata, dtype)
        self._coding = {key: given[key] for key in _CODING if key in given}
        found = self._by_xarray(sample() if decode_times and cf.counts_time(attrs) else np.zeros(1, dtype), given)
        self.dtype: DType = found.dtype
        self.attrs, self.metadata = stored_form(found.attrs, encoding_for_xarray(metadata) | found.encoding, self.dtype)
        self.metadata |= {AXES: metadata[AXES]} if metadata and AXES in metadata else {}
        #: Whether it only masks and scales, which NumPy does in a small part of the time that a call of xarray takes.
        self.is_arithmetic = self.dtype.kind == "f" and "_Unsigned" not in given
        marks = [mark for key in (cf.FILL, "missing_value") if key in given for mark in np.ravel(given[key])]
        self._marks = list({mark for mark in marks if mark == mark})

    def __call__(self, values: Values, allocate: Allocate | None = None) -> Values:
        if not self.is_arithmetic:
            flat = self._by_xarray(values.reshape(-1), self._coding).values if values.size else values
            return np.asarray(flat).astype(self.dtype, copy=False).reshape(values.shape)
        decoded = (allocate or np.empty)(values.shape, self.dtype)
        decoded[...] = values
        for mark in self._marks:
            decoded[decoded == mark] = np.nan
        if "scale_factor" in self._coding:
            decoded *= self._coding["scale_factor"]
        if "add_offset" in self._coding:
            decoded += self._coding["add_offset"]
        return decoded

    def column(self, column: Any, allocate: Allocate | None = None) -> Any:
        """Any column, or any part of one, with its nulls."""
        if column is None:
            return None
        if isinstance(column, Ragged):
            plain, valid = split_nulls(column)
            decoded = Ragged.trusted(self(plain.values), plain.offsets, plain.shapes)
            return decoded if valid is None else with_nulls(decoded, valid)
        if is_masked(column):
            valid, values = ~np.ma.getmaskarray(column), np.zeros(column.shape, self.dtype)
            values[valid] = self(column.data[valid])
            return with_nulls(values, valid)
        return self(column, allocate) if isinstance(column, np.ndarray) else self(np.asarray(column))[()]

    def _by_xarray(self, flat: Values, attrs: Mapping[str, Any]) -> Any:
        xr = require("xarray", "xarray")
        raw = xr.Dataset({self._name: (f"{self._name}_item", flat, dict(attrs))})
        way_out = "Keep the numbers with decode_cf(decode_times=False)"
        try:
            found = xr.decode_cf(raw, decode_times=self._decode_times, decode_coords=False)[self._name].variable.load()
        except (ValueError, OverflowError) as error:
            raise ValueError(f"Cannot decode {self._name!r}: {error} {way_out}.") from error
        if found.dtype == object:
            raise ValueError(f"{cf.beyond_numpy(self._name, attrs)}. {way_out}.")
        return found


class Decoded(Derived, ReadsBoxes):
    """The attributes that have been applied move to each Field's metadata, as xarray moves them to its `encoding`."""

    def __init__(self, parent: Source, decode_times: bool) -> None:
        super().__init__(parent)
        self._decode_times = decode_times
        self._fields, self._decoders = dict(parent.fields), {}
        attrs = _with_units_of_bounds({name: parent.attrs_of(name) for name in parent.names})
        for name in (name for name in attrs if _needs_decoding(attrs[name], self._fields[name].dtype)):
            field = parent.field_with_dims(name)
            if not field.handler.is_array:
                raise ValueError(f"decode_cf() decodes dense arrays, but {name!r} is {field}. Use map(), or select().")
            sample = partial(_ends, parent, name)
            decoder = CfDecoder(name, attrs[name], field.metadata, field.dtype, sample, decode_times)
            self._decoders[name] = decoder
            classes = field.classes if decoder.dtype == field.dtype else None
            self._fields[name] = field.replace(
                dtype=decoder.dtype, fill=None, classes=classes, metadata=decoder.metadata
            )

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    @property
    def row_bytes(self) -> float:
        return self.parent.row_bytes + self._growth

    @property
    def gathered_bytes(self) -> float:
        return self.parent.gathered_bytes + self._growth

    @cached_property
    def _growth(self) -> int:
        """Views above this one hold decoded rows, which are wider than the stored ones."""
        return sum(self._fields[name].row_bytes - self.parent.fields[name].row_bytes for name in self._decoders)

    def attrs_of(self, name: str | None) -> Document:
        return self._decoders[name].attrs if name in self._decoders else self.parent.attrs_of(name)

    def dims_of(self, name: str) -> tuple[str | None, ...] | None:
        return self.parent.dims_of(name)

    def constants(self) -> dict[str, Constant]:
        return {name: self._decoded(name, one) for name, one in self.parent.constants().items()}

    def _decoded(self, name: str, raw: Constant) -> Constant:
        if not _needs_decoding(raw.attrs, raw.dtype):
            return raw
        decoder = CfDecoder(name, raw.attrs, raw.metadata, raw.dtype, lambda: raw.read().ravel(), self._decode_times)
        identity = raw.digest and digest(raw.digest, raw.attrs)
        read = partial(_decoded_values, decoder, raw)
        return Constant(raw.dims, raw.shape, decoder.dtype, read, decoder.attrs, decoder.metadata, identity)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, rows)

    def index(self, name: str, key: object) -> object:
        found = self.parent.index(name, key)
        return self._decoders[name].column(found) if name in self._decoders else found

    def read_boxes(self, name: str, rows: Ints, lows: Ints, size: Shape, reading: ReadOptions) -> Values:
        decoder = self._decoders.get(name)
        if decoder is None:
            return read_boxes(self.parent, name, rows, lows, size, reading)
        if not decoder.is_arithmetic:  # the unset parts of a box may hold numbers that are no times
            return boxes_by_index(self, name, rows, lows, size, reading)
        raw = read_boxes(self.parent, name, rows, lows, size, dataclasses.replace(reading, allocate=np.empty))
        with np.errstate(all="ignore"):
            return decoder(raw, reading.allocate)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        decoders = {name: self._decoders[name] for name in names if name in self._decoders}
        inner = self.parent.stage(rows, names, dataclasses.replace(reading, padded=reading.padded.difference(decoders)))
        return _DecodedStage(inner, decoders) if decoders else inner


class _DecodedStage(Stage):
    def __init__(self, inner: Stage, decoders: Mapping[str, CfDecoder]) -> None:
        self._inner, self._decoders = inner, decoders

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        batch = self._inner.gather(picks)
        return batch | {name: decoder.column(batch[name], allocate) for name, decoder in self._decoders.items()}


def _decoded_values(decoder: CfDecoder, raw: Constant) -> Values:
    return decoder(raw.read())


def _needs_decoding(attrs: Document, dtype: DType) -> bool:
    """xarray marks the flags and the durations that it has stored as numbers with the attribute `dtype`."""
    return dtype.kind in "iuf" and (cf.is_raw(attrs) or str(attrs.get("dtype")).startswith(("bool", "timedelta64")))


def _with_units_of_bounds(attrs: dict[str, Document]) -> dict[str, Document]:
    """The bounds of times need not repeat the times' units."""
    for own in list(attrs.values()):
        if cf.counts_time(own) and isinstance(bounds := own.get("bounds"), str) and bounds in attrs:
            attrs[bounds] = {key: own[key] for key in ("units", "calendar") if key in own} | attrs[bounds]
    return attrs


def _ends(source: Source, name: str) -> Values:
    """The values of the first row and the last, or a zero if there are none."""
    column = source.read(np.array([0, len(source) - 1] if len(source) else [], np.int64), [name])[name]
    values = np.ma.compressed(column.values if isinstance(column, Ragged) else column)
    return values if values.size else np.zeros(1, values.dtype)
