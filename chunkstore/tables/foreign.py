"""Opening other writers' Zarr v2 and v3 arrays in place."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import ChunkReader, ChunkWriter, Patch, Task
from chunkstore.arrays.codecs import Compressor
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.shards.remote_reader import reader_for
from chunkstore.arrays.types import Shape
from chunkstore.arrays.zarr_codecs import check_codecs, codec_names, in_long_form
from chunkstore.errors import FormatError, ReadOnlyError
from chunkstore.kinds.field import Field
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.support.warn import warn
from chunkstore.tables import cf
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import Folder
from chunkstore.tables.foreign_nodes import ZarrNodes, is_array
from chunkstore.tables.info import Info
from chunkstore.tables.table import Table

LONE_ARRAY = "data"
_NEWER_ZARR = ("rectilinear", "scale_offset", "cast_value")


class _UnsupportedError(FormatError):
    """An array that cannot be a component, but need not stop the others from opening."""


class _NoWriter(ChunkWriter):
    """Refuses writes to a component opened without its dataset, as zarr deletes shards that hold only `fill`."""

    def __init__(self, url: str) -> None:
        self._url = url

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        raise ReadOnlyError(
            f"{self._url} is part of a chunkstore dataset, and can only be read by itself. "
            "To write, open the dataset: the folder that holds info.json."
        )


def open_foreign(folder: Folder, paths: Mapping[str, str] | None = None) -> Table:
    """The arrays at `paths`, from the storage's root, or else the array or the whole group in `folder`."""
    storage, nodes, is_group = folder.storage, ZarrNodes(folder.storage), False
    if paths is None:
        root = nodes.at(folder.path)
        if root is None:
            raise FileNotFoundError(
                f"There is no dataset at {folder.url}: it has no info.json and no Zarr metadata. "
                "Name the folder that holds one of those, or convert() files of another format."
            )
        is_group = not is_array(root)
        paths = {name: folder.key(name) for name in nodes.arrays(folder.path, root)} if is_group else None
        paths = {LONE_ARRAY: folder.path} if paths is None else paths
    attrs = nodes.attributes(folder.path, root) if is_group and root else {}

    def load(name: str, path: str) -> tuple[Component, int] | FormatError:
        try:
            return _component(nodes, name, path)
        except _UnsupportedError as error:
            if not is_group:
                raise
            return error

    loaded = run_all([partial(load, *item) for item in paths.items()], REMOTE_THREADS if storage.remote else 1)
    components, rows = {}, {}
    for name, result in zip(paths, loaded, strict=True):
        if isinstance(result, FormatError):
            warn(f"{result} It is left out.")
        else:
            components[name], rows[name] = result
    # Other writers' data has no id. Names and shapes are the best substitute that survives a move.
    described = [(name, rows[name], one.field.shape, one.chunk, str(one.dtype)) for name, one in components.items()]
    identity = hashlib.sha256(repr((folder.url.rpartition("/")[2], described)).encode()).hexdigest()[:32]
    paths, ids = {name: paths[name] for name in components}, {name: name for name in components}
    return Table(Catalog(folder, components), Info(identity, paths=paths, ids=ids, rows=rows, attrs=attrs))


def open_unlisted(folder: Folder, refusal: PermissionError) -> Table:
    """Open another writer's arrays when access to info.json is denied, which may only mean that there is none."""
    nodes = ZarrNodes(folder.storage)
    try:
        root = nodes.at(folder.path) if folder.storage.remote else None
    except PermissionError:
        root = None
    if root is None:
        raise refusal
    # The arrays of a dataset may be longer than its commit, so it cannot be opened without that.
    paths = [] if is_array(root) else [folder.key(name) for name in nodes.arrays(folder.path, root)[:1]]
    if any(OWN in nodes.attributes(path, nodes.at(path) or {}) for path in paths):
        raise refusal
    return open_foreign(folder)


def _component(nodes: ZarrNodes, name: str, path: str) -> tuple[Component, int]:
    from chunkstore.arrays.zarr_bridge import ZarrChunks

    storage = nodes.storage
    document, url = nodes.at(path), storage.url(path)
    if document is None or not is_array(document):
        raise FileNotFoundError(f"There is no Zarr array at {url}, where {name!r} should be.")
    document = in_long_form(document)
    check_codecs(document, url)
    attrs = nodes.attributes(path, document)
    is_own = isinstance(attrs.get(OWN), dict)
    if is_own and attrs[OWN].get("nullable"):
        warn(f"The array at {url} has nulls, which it cannot tell from values by itself. Open the dataset around it.")
    try:
        chunks = ZarrChunks(storage, path, document)
        layout = Layout.from_zarr(document, chunks.fill)
    except OSError:
        raise
    except Exception as error:  # zarr has errors of many kinds for metadata that it does not accept
        is_new = any(feature in str(error) for feature in _NEWER_ZARR)
        way_out = " If the installed zarr is too old for it, run: pip install --upgrade zarr" if is_new else ""
        raise FormatError(f"The array at {url} cannot be opened: {error}.{way_out}") from error
    shape, dtype = chunks.array.shape, chunks.fill.dtype
    text = bytes if dtype.kind == "S" or "vlen-bytes" in codec_names(document) else str
    try:
        field = Field(shape[1:], text if dtype.kind in "OUS" else dtype, **_compression(layout))
    except ValueError as error:
        raise _UnsupportedError(f"The array at {url} cannot be a component: {error}") from None
    if dtype.kind not in "OUS" and any(chunks.fill.tobytes()):
        field = field.replace(fill=np.asarray(chunks.fill))
    reader: ChunkReader = reader_for(storage, path, layout, complete=is_own) if layout else chunks
    # In Zarr v2, xarray keeps the mark of missing values as the fill value.
    is_from_xarray = document.get("zarr_format") == 2 and "_ARRAY_DIMENSIONS" in attrs
    is_marked = is_from_xarray and document.get("fill_value") is not None and dtype.kind in "iuf"
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or document.get("dimension_names")
    attrs.pop(OWN, None)
    arrays = {"": ChunkedArray(reader, _NoWriter(url) if is_own else chunks, shape[1:])}
    implied = {cf.FILL: cf.fill_attribute(chunks.fill[()], dtype)} if is_marked else {}
    component = FixedComponent(
        name, field, arrays, tuple(dims) if dims else None, attrs, _always, implied_attrs=implied
    )
    return component, shape[0] if shape else 0


def _compression(layout: Layout | None) -> dict[str, Any]:
    """The array's compressor, for copies of it. Some writers spell settings in ways that serve only for decoding."""
    if not layout or not layout.compressor:
        return {}
    try:
        copy = Compressor.chosen(layout.compressor.codec, 0, layout.dtype.itemsize)
        assert copy
        copy.encode(np.zeros(64, np.uint8))
        copy.to_zarr()
    except (TypeError, ValueError, RuntimeError):
        return {"compress": "lz4"}
    return {"compress": layout.compressor.codec}


def _always() -> None:
    """A `check_current` that always passes: other writers leave no sign that they have replaced an array."""
