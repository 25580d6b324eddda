"""The parts of an AnnData file that have a row for each cell, read a few rows at a time."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.columns.nulls import with_nulls
from chunkstore.columns.sparse import Sparse
from chunkstore.importers.base import Request
from chunkstore.importers.science.csc import rows_of_csc
from chunkstore.kinds.field import Field
from chunkstore.support.extras import require

CELLS = "obs"
_SCAN_ROWS = 1 << 22
_TEXT_BYTES, _ENTRY_BYTES = 128, 16


@dataclass(frozen=True)
class Element:
    """One component of one file, whose values are in the array or the sparse matrix at `path`."""

    path: str
    field: Field
    rows: int
    row_bytes: float
    #: "csr", "csc" or "dense".
    layout: str = "dense"
    #: The array that is True where a value is missing.
    mask: str | None = None
    is_ordered: bool = False
    #: The classes of the whole dataset, by which the codes are numbered anew.
    classes: list[str] | None = None

    @property
    def seeks(self) -> bool:
        """Whether some rows can be read without reading all."""
        return self.layout != "csc"

    def columns(self, root: Any, spans: Sequence[slice]) -> Generator[Any, None, None]:
        """The rows of each span. The spans follow one another."""
        node = root[self.path]
        if self.layout == "dense":
            mask = root[self.mask] if self.mask else None
            yield from (self._dense(_read(node, span), None if mask is None else mask[span]) for span in spans)
        else:
            matrix = require("anndata.io", "anndata").sparse_dataset(node)
            slabs = (
                rows_of_csc(matrix, node["indptr"][:], spans) if self.layout == "csc" else (matrix[s] for s in spans)
            )
            for slab in slabs:
                slab.check_format()
                slab.sum_duplicates()
                yield Sparse.of(slab)

    def _dense(self, values: Values, is_missing: Values | None) -> Any:
        if self.field.classes is not None:
            if values.max(initial=-1) >= len(self.field.classes):
                raise ValueError(f"{self.path!r} has the code {values.max()}, which is none of its categories")
            is_missing, places = values < 0, {name: number for number, name in enumerate(self.classes or ())}
            values = np.array([*map(places.get, self.field.classes), 0])[np.maximum(values, -1)]
        return with_nulls(values, ~is_missing) if is_missing is not None and is_missing.any() else values


def elements_in(root: Any, path: str, request: Request, notes: list[str]) -> dict[str, Element]:
    """The wanted components that the node at `path` gives, by name."""
    found = {}
    for name, inner in _leaves(root, path):
        if request.wants(name) or (name == f"{CELLS}_names" and request.wants(CELLS)):
            try:
                found[name] = _element(root, inner)
            except _UnsupportedElementError as error:
                notes.append(f"{name!r} is left out: {str(error).rstrip('.')}.")
    return found


def is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_whole(node: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata's remarks on the age of the file, which are for its writer
        return require("anndata.io", "anndata").read_elem(node)


class _UnsupportedElementError(Exception):
    """An element that cannot be a component."""


def _encoding(node: Any) -> str:
    return text_of(node.attrs.get("encoding-type", "dict" if is_group(node) else "array"))


def _leaves(root: Any, path: str) -> Iterator[tuple[str, str]]:
    """The name and the path of each array, matrix or column. Only the cells' own table gives its index."""
    node = root[path]
    if _encoding(node) == "dataframe":
        if path == CELLS:
            yield f"{CELLS}_names", f"{path}/{text_of(node.attrs['_index'])}"
        yield from ((f"{path}/{name}",) * 2 for name in map(text_of, node.attrs["column-order"]))
    elif _encoding(node) == "dict" and "/" not in path:
        for name in sorted(node):
            yield from _leaves(root, f"{path}/{name}")
    elif _encoding(node) != "null":
        yield path, path


def _element(root: Any, path: str) -> Element:
    node, encoding = root[path], _encoding(root[path])
    if encoding in ("csr_matrix", "csc_matrix"):
        rows, width = map(int, node.attrs["shape"])
        field = _field(path, (width,), node["data"].dtype, sparse=True)
        return Element(path, field, rows, _ENTRY_BYTES * (1 + node["data"].shape[0] / max(rows, 1)), encoding[:3])
    if encoding == "categorical":
        return _categorical(f"{path}/codes", node["codes"], node["categories"], node.attrs.get("ordered"))
    if encoding.startswith("nullable-"):
        values = node["values"]
        field = _field(path, (), values.dtype, nullable=any(part.any() for part in _slabs(node["mask"])))
        return Element(f"{path}/values", field, values.shape[0], field.row_bytes or _TEXT_BYTES, mask=f"{path}/mask")
    if is_group(node) or not node.shape:
        raise _UnsupportedElementError(f"a dataset cannot hold its form, {encoding!r}")
    if "categories" in node.attrs:  # as version 0.7 wrote them
        categories = root[path.rpartition("/")[0]][node.attrs["categories"]]
        return _categorical(path, node, categories, categories.attrs.get("ordered"))
    field = _field(path, node.shape[1:], node.dtype)
    return Element(path, field, node.shape[0], field.row_bytes or _TEXT_BYTES)


def _categorical(path: str, codes: Any, categories: Any, is_ordered: Any) -> Element:
    classes = list(map(text_of, read_whole(categories)))
    has_nulls = any(part.min(initial=0) < 0 for part in _slabs(codes))
    field = _field(path, (), codes.dtype, classes=classes, nullable=has_nulls)
    return Element(path, field, codes.shape[0], field.row_bytes, is_ordered=bool(is_ordered))


def _field(path: str, shape: tuple[int, ...], dtype: Any, **options: Any) -> Field:
    """The last axis of a matrix of cells by genes is named after the table of those genes."""
    genes = "raw/var" if path == "raw/X" else "var" if path == "X" or path.startswith("layers/") else None
    inner = [genes] if genes and len(shape) == 1 else [f"{path}_dim{axis + 1}" for axis in range(len(shape))]
    if dtype.kind in "OSUT" and shape:
        raise _UnsupportedElementError("it has several texts or objects for each cell")
    try:
        return Field(shape, str if dtype.kind in "OSUT" else dtype, dims=(CELLS, *inner), **options)
    except ValueError as error:
        raise _UnsupportedElementError(error) from None


def _slabs(array: Any) -> Iterator[Values]:
    return (array[start : start + _SCAN_ROWS] for start in range(0, array.shape[0], _SCAN_ROWS))


def _read(array: Any, span: slice) -> Values:
    if array.dtype.kind not in "OSUT":
        return np.asarray(array[span])
    return np.array([item.decode() if isinstance(item, bytes) else item for item in array[span].tolist()], object)
