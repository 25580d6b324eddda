"""OME-Zarr images, of versions 0.1 to 0.5, with their labels. Here each `File` is the folder of a Zarr group."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import Values
from chunkstore.errors import FormatError
from chunkstore.importers.base import Contents, Request
from chunkstore.importers.files import File, blamed_on
from chunkstore.importers.science.volume_geometry import Geometry
from chunkstore.importers.science.volumes import Volume, contents_of, volumes_in
from chunkstore.storage.base import checked_key, join
from chunkstore.support.arguments import whole_number
from chunkstore.tables.description import OWN
from chunkstore.tables.folder import Folder
from chunkstore.tables.foreign import LONE_ARRAY, open_foreign
from chunkstore.tables.foreign_nodes import ZarrNodes, is_array
from chunkstore.tables.table import Table

_ENDING = re.compile(r"(?i)(\.ome)?(\.zarr)?/?$")
_KEYS = ("multiscales", "plate", "well", "bioformats2raw.layout")
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)


def recognise(files: Sequence[File]) -> list[File] | None:
    """Other conventions have `multiscales` too, whose levels are groups. So may the attrs of a converted dataset."""
    with suppress(FormatError, OSError, StopIteration, *_MALFORMED):  # whichever importer then reads it will say so
        image = next(_images(files[0]))
        array = _inside(image, _attributes(image)["multiscales"][0]["datasets"][0]["path"])
        nodes = ZarrNodes(array.storage)
        document = nodes.at(array.key) or {}
        return list(files) if is_array(document) and OWN not in nodes.attributes(array.key, document) else None
    return None


def open_source(files: Sequence[File], request: Request, *, level: int = 0, pair: bool = True) -> Contents:
    """`level` is the place in each image's pyramid, where 0 is the largest."""
    describe = partial(_volumes, level=whole_number("level", level), request=request)
    return contents_of(*volumes_in(files, _ENDING, describe), request, pair)


def _attributes(group: File) -> Document:
    nodes = ZarrNodes(group.storage)
    found = nodes.attributes(group.key, nodes.at(group.key) or {})
    return found | found["ome"] if isinstance(found.get("ome"), dict) else found


def _inside(group: File, path: str) -> File:
    return File(group.storage, join(group.key, checked_key(path)))


def _volumes(store: File, level: int, request: Request) -> dict[str, Volume]:
    with blamed_on(store, "OME-Zarr", *_MALFORMED):
        images = list(_images(store)) if any(key in _attributes(store) for key in _KEYS) else []
        return {image.key[len(store.key) :].strip("/"): _volume(image, level, request) for image in images}


def _images(group: File) -> Iterator[File]:
    """The group itself, or the images in a plate, a well or a numbered series."""
    attributes = _attributes(group)
    if "multiscales" in attributes:
        yield group
    elif "plate" in attributes or "well" in attributes:
        for member in attributes["plate"]["wells"] if "plate" in attributes else attributes["well"]["images"]:
            yield from _images(_inside(group, member["path"]))
    elif "bioformats2raw.layout" in attributes:
        yield from itertools.takewhile(_attributes, (_inside(group, str(number)) for number in itertools.count()))
    else:
        raise ValueError(f"it lists {group.url}, which is no image")


def _volume(image: File, level: int, request: Request, with_labels: bool = True) -> Volume:
    pyramid = _attributes(image)["multiscales"][0]
    if level >= len(pyramid["datasets"]):
        raise FormatError(f"{image.url} has no level {level}: its last is {len(pyramid['datasets']) - 1}.")
    dataset = pyramid["datasets"][level]
    table = _table(array := _inside(image, dataset["path"]))
    shape = tuple(n or 0 for n in table.shape_of(LONE_ARRAY))
    described = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
    axes = _letters(described)
    if len(axes) != len(shape):
        raise ValueError(f"it names {len(axes)} axes for an array of shape {shape}")
    units = {letter: str(axis.get("unit", "")) for letter, axis in zip(axes, described, strict=True)}
    steps = [*dataset.get("coordinateTransformations", ()), *pyramid.get("coordinateTransformations", ())]
    labels = _inside(image, "labels")
    names = _attributes(labels).get("labels", ()) if with_labels else ()
    masks = {name: _volume(_inside(labels, name), level, request, False) for name in names if request.wants(name)}
    dtype = table.fields[LONE_ARRAY].dtype
    return Volume(image.url, shape, dtype, axes, partial(_read, array), _geometry(steps, axes, units), masks)


def _letters(axes: Sequence[Document]) -> str:
    """Axes may have any names, so those that are unusual go by their types."""
    names = [str(axis["name"]).lower() for axis in axes]
    if set(names) <= set("tczyx") and len(set(names)) == len(names):
        return "".join(names)
    types = [axis.get("type") for axis in axes]
    space, others = iter("zyx"[-types.count("space") :]), iter("cuvw")
    return "".join(next(space) if one == "space" else "t" if one == "time" else next(others) for one in types)


def _geometry(steps: Sequence[Any], axes: str, units: dict[str, str]) -> Geometry:
    scale, shift = np.full(len(axes), 1 if steps else np.nan), np.zeros(len(axes))
    for step in steps:
        if step["type"] == "scale":
            scale, shift = scale * step["scale"], shift * step["scale"]
        elif step["type"] != "identity":
            shift = shift + step["translation"]
    return Geometry(dict(zip(axes, scale.tolist(), strict=True)), units, dict(zip(axes, shift.tolist(), strict=True)))


def _table(array: File) -> Table:
    return open_foreign(Folder(array.storage, array.key))


def _read(array: File) -> Values:
    values: Values = _table(array).index(LONE_ARRAY, ...)
    return values
