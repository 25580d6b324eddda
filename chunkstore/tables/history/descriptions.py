"""The part of a component's metadata that can change from one version to the next, and so is kept in info.json."""

from chunkstore.arrays.documents import Document
from chunkstore.tables.description import OWN


def changeable_part(document: Document) -> Document:
    """The attributes and classes in a component's outermost zarr.json."""
    attrs = dict(document["attributes"])
    return {"classes": attrs.pop(OWN)["classes"], "attrs": attrs}


def described(document: Document, part: Document) -> Document:
    """A copy of a zarr.json with the attributes and classes of `part`."""
    own = document["attributes"][OWN] | {"classes": part["classes"]}
    return document | {"attributes": part["attrs"] | {OWN: own}}
