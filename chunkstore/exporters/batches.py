"""A dataset or a view as a stream of Arrow record batches."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from chunkstore.arrays.dtypes import STR
from chunkstore.arrays.types import Ints, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.arrow import hugging_face
from chunkstore.arrow.buffers import pa
from chunkstore.arrow.schema_attrs import with_metadata_from
from chunkstore.columns.batches import Batch
from chunkstore.columns.nulls import split_nulls
from chunkstore.exporters.columns import ArrowColumn, has_unnamed_numbers, is_read_as_stored
from chunkstore.kinds.field import Field
from chunkstore.tables.component import FixedComponent, ReadOptions
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import Source
from chunkstore.tables.table import Table
from chunkstore.views.derived import Select

_SLICE_BYTES = 64 << 20
_MOST_ROWS = 1 << 20
_COMPUTED_ROWS = 256
_ROWS_WITH_SHORT_RUN_ENDS = 2**15 - 1


class RecordBatches:
    """The rows in order, as the first epoch sees them. An Arrow file needs `grows_dictionaries`."""

    def __init__(self, source: Source, grows_dictionaries: bool = False) -> None:
        self._source = source = source.at(0, 0)
        self.rows, fields = len(source), source.fields
        self._columns = {
            name: ArrowColumn(name, field, _names_classes(source, name), grows_dictionaries)
            for name, field in fields.items()
        }
        #: For each image that has one, the component of its paths.
        self._paths = {
            name: self._columns.pop(path)
            for name, column in list(self._columns.items())
            if isinstance(path := column.recorded.get("path"), str) and path in fields and fields[path].dtype == STR
        }
        members = [  # a map may give a null where none was stored
            column.member.with_nullable(column.member.nullable or source.computes([name]))
            for name, column in self._columns.items()
        ]
        schema = pa.schema(members)
        self.schema = self._with_features(with_metadata_from(source.attrs_of(None), schema))

    def __iter__(self) -> Iterator[Any]:
        most = _ROWS_WITH_SHORT_RUN_ENDS if "run_ends: int16" in str(self.schema) else _MOST_ROWS
        return map(self._batch, _batches(self._source, most))

    def reader(self) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self))

    def _batch(self, batch: Batch) -> Any:
        paths = {name: column(batch[column.name]) for name, column in self._paths.items()}
        arrays = [column(batch[name], paths.get(name)) for name, column in self._columns.items()]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _with_features(self, schema: Any) -> Any:
        """Arrow has no types for images and numbered classes. Hugging Face's metadata says what they are."""
        features = hugging_face.features_of(schema)
        for column in self._columns.values():
            name, old = column.member.name, features.pop(column.member.name, None)
            if (feature := _feature(column.field, column.member.type, old)) is not None:
                features[name] = feature
        return hugging_face.with_features(schema, features)


def _batches(source: Source, most_rows: int) -> Iterator[Batch]:
    fields, table = source.fields, source.parent if isinstance(source, Select) else source
    if isinstance(table, Table) and all(field.handler.is_fixed for field in fields.values()):
        # A slice is copied in one piece, which is several times faster than gathering its rows.
        step = min(most_rows, rows_in(_SLICE_BYTES, sum(field.row_bytes for field in fields.values())))
        step = step // table.block_rows * table.block_rows or step
        for start in range(0, len(source), step):
            yield {name: _slice_of(table, name, start, min(start + step, len(source))) for name in fields}
        return
    stored = [name for name, field in fields.items() if is_read_as_stored(field)]
    # What a map or a decoder makes may be far larger than what is stored.
    step = _COMPUTED_ROWS if source.computes([name for name in fields if name not in stored]) else most_rows
    for rows in source.parts():
        stage = source.stage(rows, source.names, ReadOptions().with_encoded(stored))
        for start in range(0, len(rows), step):
            yield stage.gather(np.arange(start, min(start + step, len(rows))), _from_arrows_pool)


def _slice_of(table: Table, name: str, start: int, stop: int) -> Any:
    if table.fields[name].nullable:
        return table.index(name, slice(start, stop))
    with table.reading_from(name, np.array([start, stop - 1])) as component:
        run = Wanted(np.array([start]), np.array([stop - start]))
        return cast(FixedComponent, component).array.read_rows(run, None, _from_arrows_pool)


def _from_arrows_pool(shape: Any, dtype: Any) -> Values:
    """Allocate from Arrow's pool, which reuses the memory of dropped batches.

    Fresh pages would cost more than the copy.
    """
    if (dtype := np.dtype(dtype)).hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(int(np.prod(shape)) * dtype.itemsize))


def _feature(field: Field, kind: Any, old: Any) -> Any:
    if field.handler.is_media:
        media = old if hugging_face.feature_type(old) == field.kind.title() else {"_type": field.kind.title()}
        return media | ({"sampling_rate": field.options["rate"]} if "rate" in field.options else {})
    if not field.classes or field.sparse or pa.types.is_dictionary(kind):
        is_outdated = hugging_face.class_names(old) and field.handler.is_array
        return None if is_outdated else old
    if hugging_face.class_names(old):
        return hugging_face.with_class_names(old, field.classes)
    feature: dict[str, Any] = {"names": field.classes, "_type": "ClassLabel"}
    for size in reversed(field.shape):
        feature = {"feature": feature, "length": -1 if size is None else size, "_type": "List"}
    return feature


def _names_classes(source: Source, name: str) -> bool:
    """Whether a dictionary can hold the column: not if it has numbers with no name, such as -1 for no label."""
    field = source.fields[name]
    if not field.classes or field.shape or source.computes([name]):
        return True

    def has_unnamed(rows: Ints) -> bool:
        return has_unnamed_numbers(field, *split_nulls(source.read(rows, [name])[name]))

    return not any(map(has_unnamed, source.parts()))
