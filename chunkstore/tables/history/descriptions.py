"""The part of a component's metadata that can change from one version to the next, and so is kept in info.json."""

from chunkstore.arrays.documents import Document
from chunkstore.tables.description import OWN


def changeable_part(document: Document) -> Document:
    """Of a component's outermost zarr.json."""
    attrs = dict(document["attributes"])
    return {"classes": attrs.pop(OWN)["classes"], "attrs": attrs}


def described(document: Document, part: Document) -> Document:
    """That zarr.json, with those attributes and classes."""
    own = document["attributes"][OWN] | {"classes": part["classes"]}
    return document | {"attributes": part["attrs"] | {OWN: own}}
