"""AnnData, as `.h5ad` or Zarr: a row for each cell. Components are called by their paths, such as `obs/cell_type`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.zarr_codecs import check_codecs
from chunkstore.errors import FormatError
from chunkstore.importers.base import PART_BYTES, Batch, Contents, Part, Request, listed, rows_in_a_batch
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.hdf5_conventions import are_most, candidates, files_to_read
from chunkstore.importers.named_arrays.array_files import ArrayFile
from chunkstore.importers.named_arrays.array_joins import cannot_join, check_same_names, holding_both, joined_constants
from chunkstore.importers.named_arrays.attributes import Attributes
from chunkstore.importers.named_arrays.zarr import is_store
from chunkstore.importers.registry import ending_of
from chunkstore.importers.science.anndata_elements import Element, elements_in, is_group, read_whole, text_of
from chunkstore.kinds.field import Field
from chunkstore.storage.base import join
from chunkstore.support.extras import require
from chunkstore.tables.constants import Constant
from chunkstore.tables.foreign_nodes import ZarrNodes

#: What has a row for each cell, and the tables that have one for each gene.
_BY_CELL = ("X", "layers", "obs", "obsm", "raw/X")
_BY_GENE = ("var", "raw/var")
_LEFT_OUT = ("obsp", "varm", "varp", "uns", "raw/varm")
_ENDINGS = ("h5ad",)
_HDF5 = b"\x89HDF\r\n"


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    if _is_zarr(files[0]):
        return files if _is_anndata_store(files[0]) else None
    own = candidates(files, _ENDINGS)
    return files if are_most(own, files) and _is_anndata_file(own[0]) else None


def _is_zarr(file: File) -> bool:
    return not file.is_named and is_store(file)


def _is_anndata_store(store: File) -> bool:
    nodes = ZarrNodes(store.storage)
    with suppress(OSError, FormatError):
        obs = join(store.key, "obs")
        marks = (nodes.attributes(path, nodes.at(path) or {}).get("encoding-type") for path in (store.key, obs))
        return next(marks) == "anndata" or (next(marks) == "dataframe" and bool(nodes.at(join(store.key, "var"))))
    return False


def _is_anndata_file(file: File) -> bool:
    if file.read(len(_HDF5)) != _HDF5:
        return False
    if ending_of(file) in _ENDINGS:
        return True
    with suppress(ImportError, OSError), file.open(1 << 18) as stream, require("h5py", "hdf5").File(stream) as root:
        return text_of(root.attrs.get("encoding-type")) == "anndata"
    return False


def open_source(files: Sequence[File], request: Request) -> Contents:
    require("anndata", "anndata")
    files, notes = (files, []) if _is_zarr(files[0]) else files_to_read(files, _ENDINGS, "AnnData")
    described: list[dict[str, Element]] = []
    constants: dict[str, Constant] = {}
    differing: set[str] = set()
    for file in files:
        with _root_of(file) as root:
            _check_source(root, file, notes)
            described.append(_elements(root, file, request, notes))
            genes = _genes(root, described[-1], notes)
        # Columns such as the number of cells that have a gene differ from file to file. The names must not.
        differing |= {
            name for name in genes if "var/" in name and not constants.get(name, genes[name]).equals(genes[name])
        }
        genes = {name: one for name, one in genes.items() if name not in differing}
        constants = joined_constants(constants, genes, file.url, files[0].url)
    if differing:
        notes.append(
            f"These columns of the genes differ between the files, and are left out: {listed(sorted(differing))}."
        )
    constants = {name: one for name, one in constants.items() if name not in differing}
    named = [ArrayFile(file.url, {}, Attributes(notes), partial(_root_of, file)) for file in files]
    check_same_names(named, described)
    fields = {name: _joined_field(name, named, [one[name] for one in described], request) for name in described[0]}
    parts = [part for file, elements in zip(files, described, strict=True) for part in _parts(file, elements, fields)]
    attrs = {name: {"ordered": True} for name in fields if _is_ordered([one[name] for one in described])}
    return Contents(fields, parts, notes, component_attrs=attrs, constants=constants)


def _root_of(file: File) -> AbstractContextManager[Any]:
    if _is_zarr(file):
        return _zarr_root(file)
    require("h5py", "anndata")
    from chunkstore.importers.named_arrays.hdf5 import root_of

    return root_of(file, "AnnData")


@contextmanager
def _zarr_root(store: File) -> Iterator[Any]:
    import zarr

    from chunkstore.arrays.zarr_bridge import StorageStore

    with blamed_on(store, "AnnData", KeyError, ValueError, RuntimeError):
        yield zarr.open_group(StorageStore(store.storage, read_only=True), path=store.key, mode="r")


def _check_source(root: Any, file: File, notes: list[str]) -> None:
    """Refuse what anndata must not be asked to read."""
    if "obs" not in root or not is_group(root["obs"]):
        raise FormatError(
            f"{file.url} is no AnnData, or is older than version 0.7. Read it with anndata and write it again, or "
            "for its plain arrays pass format='hdf5' or format='zarr'."
        )
    waiting, is_zarr = [(root, path) for path in (*_BY_CELL, *_BY_GENE)], _is_zarr(file)
    if not is_zarr:
        from chunkstore.importers.named_arrays import hdf5_checks
    while waiting:
        group, path = waiting.pop()
        if not is_zarr and hdf5_checks.leaves_file(group, path):
            raise FormatError(f"{path!r} in {file.url} is a link to another file. Write them as one with anndata.")
        if (node := group.get(path)) is None:
            continue
        if is_group(node):
            waiting += [(node, name) for name in node.keys()] if node.name.count("/") < 8 else []  # noqa: SIM118
        elif is_zarr:
            check_codecs(json.loads(json.dumps(node.metadata.to_dict(), default=str)), f"{file.url}{node.name}")
        elif not file.local_path and hdf5_checks.uses_other_files(node):
            raise FormatError(
                f"The values of {node.name!r} in {file.url} are in other files. Copy all to a local disk."
            )
        elif fault := hdf5_checks.fault_of(node, notes):
            raise FormatError(f"Cannot read {node.name!r} in {file.url}: {fault}. Restore that.")


def _elements(root: Any, file: File, request: Request, notes: list[str]) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for path in (path for path in _BY_CELL if path in root):
        found |= elements_in(root, path, request, notes)
    if not found:
        raise FormatError(f"{file.url} holds nothing for its cells among {listed(request.select or ())}.")
    request.limits.check_columns(len(found), file.url)
    request.limits.check_row(sum(one.field.row_bytes for one in found.values()), f"A row of {file.url}")
    lengths = {one.rows: name for name, one in found.items()}
    if len(lengths) > 1:
        raise FormatError(f"The parts of {file.url} differ in their number of cells: {lengths}. It may be damaged.")
    others = [f"{path}/{name}" for path in _LEFT_OUT if path in root and is_group(root[path]) for name in root[path]]
    if others and request.select is None:
        notes.append(f"These have no row for each cell, and are left out: {listed(others)}. Read them with anndata.")
    return found


def _genes(root: Any, elements: Mapping[str, Element], notes: list[str]) -> dict[str, Constant]:
    """The names of the genes and the columns that describe them, for each matrix that is kept."""
    constants, axes = {}, {dim for one in elements.values() for dim in one.field.dims or ()}
    for path in (path for path in _BY_GENE if path in axes and path in root):
        table = read_whole(root[path])
        for name, column in {f"{path}_names": table.index, **{f"{path}/{n}": table[n] for n in table.columns}}.items():
            try:
                constants[name] = Constant.of(np.asarray(column), (path,))
            except ValueError as error:
                notes.append(f"{name!r} is left out: {str(error).rstrip('.')}.")
    return constants


def _joined_field(name: str, files: Sequence[ArrayFile], elements: Sequence[Element], request: Request) -> Field:
    """Classes are matched by name, and a matrix is sparse if any file's is."""
    first, dtype = elements[0].field, elements[0].field.dtype
    for file, field in zip(files, (one.field for one in elements), strict=True):
        wider = holding_both(dtype, field.dtype)
        if (field.shape, field.classes is None) != (first.shape, first.classes is None) or (
            wider is None and name not in request.fields
        ):
            raise cannot_join(file, files[0], f"{name!r} is {field!r:.200} in one, and {first!r:.200} in the other")
        dtype = dtype if wider is None else wider
    fields = [one.field for one in elements]
    classes = None if first.classes is None else list(dict.fromkeys(c for one in fields for c in one.classes or ()))
    return first.replace(
        dtype=np.promote_types(dtype, np.min_scalar_type(-len(classes))) if classes else dtype,
        classes=classes,
        nullable=any(field.nullable for field in fields),
        sparse=any(field.sparse for field in fields),
    )


def _is_ordered(elements: Sequence[Element]) -> bool:
    """A class that only a later file has goes last, wherever it belongs. As in anndata, the order is then lost."""
    return all(one.is_ordered and one.field.classes == elements[0].field.classes for one in elements)


def _parts(file: File, elements: Mapping[str, Element], fields: Mapping[str, Field]) -> Iterator[Part]:
    rows, row_bytes = next(iter(elements.values())).rows, sum(one.row_bytes for one in elements.values())
    batch_rows = rows_in_a_batch(row_bytes)
    can_seek = all(one.seeks for one in elements.values())
    step = batch_rows * max(int(PART_BYTES / max(batch_rows * row_bytes, 1)), 1) if can_seek else max(rows, 1)
    joined = {name: replace(one, classes=fields[name].classes) for name, one in elements.items()}
    for start in range(0, rows, step):
        span = range(start, min(start + step, rows))
        yield Part(partial(_batches, file, joined, span, batch_rows), len(span))


def _batches(file: File, elements: Mapping[str, Element], rows: range, batch_rows: int) -> Iterator[Batch]:
    spans = [slice(start, min(start + batch_rows, rows.stop)) for start in rows[::batch_rows]]
    with _root_of(file) as root, ExitStack() as stack:
        columns = [stack.enter_context(closing(one.columns(root, spans))) for one in elements.values()]
        for batch in zip(*columns, strict=True):
            yield dict(zip(elements, batch, strict=True))
