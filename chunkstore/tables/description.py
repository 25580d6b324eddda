"""A component's Zarr metadata, to and from its Field."""

from typing import Any

import numpy as np

from chunkstore.arrays.codecs import Compressor, numcodecs_codec
from chunkstore.arrays.documents import Document
from chunkstore.arrays.layout import Layout
from chunkstore.kinds.base import KINDS
from chunkstore.kinds.field import Field
from chunkstore.tables import design

#: The key, in a node's attributes, of all that chunkstore keeps there.
OWN = "chunkstore"
ROW = "row"
_OPTIONAL = ("nullable", "null_axes", "metadata", "options")  # keys that are left out while they are empty


class UnknownKindError(Exception):
    """A component has a kind that this version lacks. The argument is the kind's name."""


def group_document(attributes: Document) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def describe(name: str, path: str, identity: str, field: Field, grids: design.Grids) -> dict[str, Document]:
    """The documents of a new and empty component, by their folder in it."""
    own: Document = {
        "id": identity,
        "kind": field.kind,
        "shape": list(field.shape),
        "dtype": field.type_name,
        "compress": field.compress.get_config() if hasattr(field.compress, "get_config") else field.compress,
        "compresslevel": field.compresslevel,
        "classes": field.classes,
        "dims": field.dims and list(field.dims),
    }
    own |= {key: value for key in _OPTIONAL if (value := getattr(field, key))}
    own |= {"chunks": [1, *field.tile]} if field.tile else {}
    documents = {"": group_document({OWN: own})}
    for part, (row_shape, dtype) in field.handler.parts(field).items():
        if part:
            row_bytes = dtype.itemsize * (row_shape[0] if row_shape else 1)
            rows = design.NARROW_ROWS // 4 if part == "index" else design.VALUES_CHUNK_BYTES // row_bytes
            count = grids.extent.rows if part == "index" else grids.extent.values.get(name)
            chunk, shard = (rows, *row_shape), (grids.shard_rows(rows, row_bytes, count), *row_shape)
            dims = [dims_of(path, field)[0] if part == "index" else f"{path}_value"]
            dims += [f"{path}_{part}_column"] * len(row_shape)
        else:
            chunk, shard = grids.of(field)
            dims = list(dims_of(path, field))
        fill = np.zeros((), dtype) if field.fill is None else np.array(field.fill, dtype)
        try:
            layout = Layout(chunk, shard, fill, Compressor.chosen(field.compress, field.compresslevel, dtype.itemsize))
        except ValueError as error:
            raise ValueError(f"Cannot store {name!r}: {error}. Choose other chunks or shards.") from None
        documents[part] = layout.to_zarr((0, *row_shape), dims, {OWN: {"id": identity} if part else own})
    return documents


def dims_of(path: str, field: Field) -> tuple[str, ...]:
    """A name for every axis, the rows' included."""
    dims = field.dims or tuple(f"{path}_dim{axis}" for axis in range(1, len(field.shape) + 1))
    return dims if len(dims) > len(field.shape) else (ROW, *dims)


def field_from(own: Any) -> Field:
    """The Field that a component's attributes describe, but for a fixed grid and the fill, which Zarr's keys hold."""
    compress = own["compress"]
    if isinstance(own["kind"], str) and own["kind"] not in KINDS:
        raise UnknownKindError(own["kind"])
    field = Field(
        own["shape"],
        own["dtype"],
        compress=numcodecs_codec(compress) if isinstance(compress, dict) else compress,
        compresslevel=own["compresslevel"],
        chunks=own.get("chunks"),
        classes=own["classes"],
        dims=own["dims"],
        sparse=KINDS[own["kind"]].is_sparse,
        nullable=own.get("nullable", False),
        null_axes=own.get("null_axes", 0),
        metadata=own.get("metadata"),
        **own.get("options", {}),
    )
    if field.kind != own["kind"]:
        raise ValueError(f"its kind is {own['kind']!r}, which does not suit {field}")
    return field


def check_fields(fields: Any) -> dict[str, Field]:
    """Refuse names and Fields that cannot stand together in one dataset."""
    if not hasattr(fields, "items") or not fields:
        raise ValueError('fields must be a dict with at least one component, such as {"x": Field((3,), "float32")}.')
    lengths: dict[str, tuple[int | None, str]] = {}
    for name, field in fields.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"A component's name must be a str that is not empty, not {name!r}.")
        if not isinstance(field, Field):
            raise TypeError(f"The component {name!r} needs a Field, not {field!r:.80}.")
        if field.dtype == object and field.shape:
            raise ValueError(f"The component {name!r} holds one value in each row, so its shape must be ().")
        if field.handler.is_fixed:
            for dim, length in zip(dims_of(name, field), (None, *field.shape), strict=True):
                if lengths.setdefault(dim, (length, name))[0] != length:
                    raise ValueError(
                        f"The dimension {dim!r} has one length in {lengths[dim][1]!r} and another in {name!r}. "
                        "Give the axes different names."
                    )
    return dict(fields)
