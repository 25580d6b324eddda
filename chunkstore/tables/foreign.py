"""Opening other writers' Zarr v2 and v3 arrays in place."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.chunks import ChunkReader, ChunkWriter, Patch, Task
from chunkstore.arrays.documents import Document, read_document
from chunkstore.arrays.layout import Layout
from chunkstore.arrays.remote_reader import reader_for
from chunkstore.arrays.types import Shape
from chunkstore.errors import FormatError, ReadOnlyError
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage, checked_key, join
from chunkstore.support.threads import REMOTE_THREADS, run_all
from chunkstore.support.warn import warn
from chunkstore.tables.catalog import Catalog
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.info import Info
from chunkstore.tables.table import Table

LONE_ARRAY = "data"
_MAX_DEPTH = 32

# Codecs that only turn bytes into values. Any other may be a plug-in that runs code, as "pickle" does.
_SAFE_CODECS = frozenset(
    """adler32 astype base64 bitround blosc bytes bz2 categorize crc32 crc32c delta fixedscaleoffset fletcher32 gzip
    jenkins_lookup3 json2 lz4 lzma packbits pcodec quantize sharding_indexed shuffle transpose vlen-bytes vlen-utf8
    zfpy zlib zstd""".split()  # noqa: SIM905
)


class _UnsupportedError(FormatError):
    """An array that does no harm, but cannot be a component."""


class _NoWriter(ChunkWriter):
    """For a component that was opened apart from its dataset. zarr would delete a shard that holds only `fill`."""

    def __init__(self, url: str) -> None:
        self._url = url

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        raise ReadOnlyError(
            f"{self._url} is part of a chunkstore dataset, and can only be read by itself. "
            "To write, open the dataset: the folder that holds info.json."
        )


def open_foreign(folder: Folder, paths: Mapping[str, str] | None = None) -> Table:
    """The arrays at `paths`, from the storage's root, or else the array or the whole group in `folder`."""
    storage, is_group = folder.storage, False
    if paths is None:
        root = _node(storage, folder.path)
        if root is None:
            raise FileNotFoundError(
                f"There is no dataset at {folder.url}: it has no info.json and no Zarr metadata. "
                "Name the folder that holds one of those, or convert() files of another format."
            )
        is_group = not _is_array(root)
        paths = {name: folder.key(name) for name in _arrays(storage, folder.path, root)} if is_group else None
        paths = {LONE_ARRAY: folder.path} if paths is None else paths
    attrs = _attributes(storage, folder.path, root) if is_group and root else {}

    def load(name: str, path: str) -> tuple[Component, int] | FormatError:
        try:
            return _component(storage, name, path)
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
    # Such data has no id. Its name and shapes are the best stand-in that survives a move.
    described = [(name, rows[name], one.field.shape, one.chunk, str(one.dtype)) for name, one in components.items()]
    identity = hashlib.sha256(repr((folder.url.rpartition("/")[2], described)).encode()).hexdigest()[:32]
    paths, ids = {name: paths[name] for name in components}, {name: name for name in components}
    return Table(Catalog(folder, components), Info(identity, paths=paths, ids=ids, rows=rows, attrs=attrs))


def _optional(storage: Storage, key: str) -> Document | None:
    try:
        return read_document(storage, key)[0]
    except FileNotFoundError:
        return None


def _node(storage: Storage, path: str) -> Document | None:
    for name in (METADATA, ".zarray", ".zgroup"):
        if (document := _optional(storage, join(path, name))) is not None:
            return document
    return None


def _is_array(document: Document) -> bool:
    return "shape" in document


def _attributes(storage: Storage, path: str, document: Document) -> Document:
    found = (
        _optional(storage, join(path, ".zattrs")) if document.get("zarr_format") == 2 else document.get("attributes")
    )
    return dict(found) if isinstance(found, dict) else {}


def _arrays(storage: Storage, path: str, root: Document) -> list[str]:
    """The paths of the arrays below a group. Consolidated metadata serves where the storage cannot list."""
    if storage.remote:
        consolidated = root.get("consolidated_metadata") or _optional(storage, join(path, ".zmetadata"))
        try:
            members = consolidated["metadata"] if consolidated else {}
            names = [checked_key(key.removesuffix("/.zarray")) for key, node in members.items() if "shape" in node]
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise FormatError(f"The consolidated metadata of {storage.url(path)} is damaged: {error}") from None
        if names:
            return sorted(names)
    return list(_walk(storage, path, ""))


def _walk(storage: Storage, root: str, below: str) -> Iterator[str]:
    if below.count("/") > _MAX_DEPTH:
        raise FormatError(f"The groups in {storage.url(root)} are nested over {_MAX_DEPTH} deep. Does a link loop?")
    for child in sorted(storage.children(join(root, below))):
        name = join(below, child)
        node = None if child.startswith(".") or child == METADATA else _node(storage, join(root, name))
        if node is not None:
            yield from [name] if _is_array(node) else _walk(storage, root, name)


def _codec_names(value: Any) -> Iterator[str]:
    """Every codec in a list of them, however deeply sharding nests them."""
    for codec in value if isinstance(value, list) else [value] if value else []:
        yield str(codec.get("id") or codec.get("name") if isinstance(codec, dict) else codec)
        inner = codec.get("configuration") if isinstance(codec, dict) else None
        if isinstance(inner, dict):
            yield from _codec_names([inner["id"]] if "id" in inner else None)
            yield from (name for key in ("codecs", "index_codecs") for name in _codec_names(inner.get(key)))


def _component(storage: Storage, name: str, path: str) -> tuple[Component, int]:
    from chunkstore.arrays.zarr_bridge import ZarrChunks

    document, url = _node(storage, path), storage.url(path)
    if document is None or not _is_array(document):
        raise FileNotFoundError(f"There is no Zarr array at {url}, where {name!r} should be.")
    for codec in (codec for key in ("codecs", "filters", "compressor") for codec in _codec_names(document.get(key))):
        if codec.removeprefix("numcodecs.") not in _SAFE_CODECS:
            raise FormatError(
                f"The array at {url} uses the codec {codec!r}, which is not known to be safe: decoding it might run "
                "code. If you trust the data, write it again with zarr, using a standard codec."
            )
    attrs = _attributes(storage, path, document)
    is_own = isinstance(attrs.get(OWN), dict)
    try:
        chunks = ZarrChunks(storage, path, document["zarr_format"])
        layout = Layout.from_zarr(document, chunks.fill)
    except OSError:
        raise
    except Exception as error:  # zarr has errors of many kinds for metadata that it does not accept
        raise FormatError(f"The array at {url} cannot be opened: {error}.") from error
    shape, dtype = chunks.array.shape, chunks.fill.dtype
    text = bytes if dtype.kind == "S" or "vlen-bytes" in repr(document) else str
    try:
        field = Field(shape[1:], text if dtype.kind in "OUS" else dtype, **_compression(layout))
    except ValueError as error:
        raise _UnsupportedError(f"The array at {url} cannot be a component: {error}") from None
    if dtype.kind not in "OUS" and any(chunks.fill.tobytes()):
        field = field.replace(fill=np.asarray(chunks.fill))
    reader: ChunkReader = reader_for(storage, path, layout, complete=is_own) if layout else chunks
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or document.get("dimension_names")
    attrs.pop(OWN, None)
    arrays = {"": ChunkedArray(reader, _NoWriter(url) if is_own else chunks, shape[1:])}
    return FixedComponent(name, field, arrays, tuple(dims) if dims else None, attrs, _always), shape[0] if shape else 0


def _compression(layout: Layout | None) -> dict[str, Any]:
    return {"compress": layout.compressor.codec} if layout and layout.compressor else {}


def _always() -> None:
    """Other writers leave no sign that they have replaced an array."""
