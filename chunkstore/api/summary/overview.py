"""The facts about a dataset or a view that every kind of summary shows."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.api.summary.sampling import LARGEST_ROW
from chunkstore.api.summary.text import TooLarge, counted, shape_text, value_text
from chunkstore.arrays.dtypes import dtype_name
from chunkstore.arrays.types import Ints
from chunkstore.columns.nulls import each_row
from chunkstore.kinds.field import Field
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.constants import Constant
from chunkstore.tables.source import Source
from chunkstore.tables.table import Table


@dataclass(frozen=True)
class Overview:
    """`sources` has each component's rows apart: in other writers' stores they may differ in number, or be none."""

    title: str
    fields: Mapping[str, Field]
    sources: Mapping[str, Source]
    attrs: Mapping[str, Any]
    chunks: Mapping[str, tuple[int | None, ...]]
    version: int | None = None
    constants: Mapping[str, Constant] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, names: Sequence[str] | None = None) -> "Overview":
        """The overview of a table or a view, or of some of its components."""
        source.check_names(names or ())
        fields = {name: source.fields[name] for name in names or source.names}
        urls = dict.fromkeys(table.folder.url.rstrip("/") for table in source.tables())
        title = ", ".join(url.rpartition("/")[2] for url in urls)
        if not isinstance(source, Table):
            return cls(f"A view of {title}", fields, dict.fromkeys(fields, source), {}, {})
        history = source.info.history
        lengths = {name: source.shape_of(name)[:1] for name in fields}
        tables = {length: source.aligned_with([name]) for length, name in {v: k for k, v in lengths.items()}.items()}
        sources = {name: tables[length] for name, length in lengths.items() if length}
        chunks = {
            name: source.component(name).chunk for name, field in fields.items() if field.handler.is_fixed or field.tile
        }
        version = history.version if history else None
        return cls(title, fields, sources, source.info.attrs, chunks, version, source.constants())

    def length(self, name: str) -> int | None:
        """None for a lone value, which has no axis of rows."""
        return len(self.sources[name]) if name in self.sources else None

    @property
    def rows(self) -> int | None:
        """None where the components differ in length."""
        lengths = {self.length(name) for name in self.fields} or {0}
        return lengths.pop() if len(lengths) == 1 else None

    def headline(self) -> str:
        components = counted(len(self.fields), "component")
        if self.rows is None:
            return f"{components}, with no common length"
        return f"{counted(self.rows, 'row')}, {components}" + (
            "" if self.version is None else f", version {self.version}"
        )

    def components(self) -> dict[str, dict[str, Any]]:
        """Each component's description, in JSON's types."""
        return {
            name: {
                "rows": self.length(name),
                "kind": field.kind,
                "nullable": field.nullable,
                "shape": field.shape,
                "dtype": field.type_name,
                "compress": getattr(field.compress, "codec_id", field.compress),
                "compresslevel": field.compresslevel if isinstance(field.compress, str) else None,
                "chunks": self.chunks.get(name) or None,
                "shards": field.shards if name in self.chunks else None,
                "classes": field.classes,
                "dims": field.dims,
            }
            for name, field in self.fields.items()
        }

    def schema_table(self) -> tuple[list[str], list[list[str]]]:
        """Headings, and a line of text for each component. Columns with nothing to say are left out."""
        is_unequal = self.rows is None
        lines = [
            {
                "component": name,
                "rows": "none" if about["rows"] is None else f"{about['rows']:,}" if is_unequal else "",
                "row shape": shape_text(about["shape"]),
                "dtype": self.fields[name].handler.type_text(self.fields[name]) + ", nullable" * about["nullable"],
                "compress": str(about["compress"] or ""),
                "chunks": shape_text(about["chunks"]) if about["chunks"] else "",
                "shards": shape_text(about["shards"]) if about["shards"] else "",
                "classes": _some_classes(about["classes"] or []),
            }
            for name, about in self.components().items()
        ]
        headings = [heading for heading in (lines or [{}])[0] if any(line[heading] for line in lines)]
        return headings, [[line[heading] for heading in headings] for line in lines]

    def constants_table(self) -> tuple[list[str], list[list[str]]]:
        """Headings, and a line of text for each constant."""
        each = self.constants.items()
        lines = [[name, shape_text(one.shape), dtype_name(one.dtype), ", ".join(one.dims)] for name, one in each]
        return ["constant", "shape", "dtype", "axes"], lines

    def values(self, name: str, rows: Ints, reading: ReadOptions | None = None) -> Sequence[Any]:
        """Those rows of a component, each as a `TooLarge` where they are too large to read for a summary."""
        source, field = self.sources[name], self.fields[name]
        if field.handler.is_timed:
            return [_measured(source, name, row) for row in rows.tolist()]
        if field.row_bytes > LARGEST_ROW:
            return [TooLarge(field.least_shape, field.dtype)] * len(rows)
        return list(each_row(source.read(rows, [name], reading)[name])) if len(rows) else []

    def first_rows(self, count: int) -> list[dict[str, Any]]:
        """A row lacks the components that end before it."""
        columns = {name: self.values(name, np.arange(min(count, len(source)))) for name, source in self.sources.items()}
        rows = range(max(map(len, columns.values()), default=0))
        return [{name: column[row] for name, column in columns.items() if row < len(column)} for row in rows]

    def rows_table(self, count: int) -> tuple[list[str], list[list[str]]]:
        fields = {name: self.fields[name] for name in self.sources}
        lines = [
            [str(number), *(value_text(row[name], field) if name in row else "" for name, field in fields.items())]
            for number, row in enumerate(self.first_rows(count))
        ]
        return ["row", *fields], lines


def _measured(source: Source, name: str, row: int) -> TooLarge | None:
    """A row of audio or video, whose shape is known without decoding it."""
    nothing = source.index(name, (row, slice(0)))
    if nothing is None:
        return None
    return TooLarge((source.lengths(name, np.array([row])).item(), *nothing.shape[1:]), nothing.dtype)


def _some_classes(classes: Sequence[str]) -> str:
    shown = ", ".join(name if len(name) <= 20 else name[:19] + "…" for name in classes[:3])
    return shown + (f", … ({len(classes):,})" if len(classes) > 3 else "")
