"""A dataset's components, loaded on first use and shared by all its commits."""

from collections.abc import Iterable, Mapping
from functools import partial

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.documents import Document, read_document
from chunkstore.arrays.layout import Layout, fill_from_zarr
from chunkstore.arrays.remote_reader import reader_for
from chunkstore.arrays.shard_writer import ShardWriter
from chunkstore.errors import CorruptionError, FormatError
from chunkstore.support.threads import REMOTE_THREADS, Lock, run_all
from chunkstore.tables.companions import companions_of
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.description import OWN, UnknownKindError, dims_of, field_from
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.info import UPGRADE, Info
from chunkstore.tables.owner import ArrayOwner
from chunkstore.tables.varying import VaryingComponent

_MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError)


class Catalog:
    """Components by their id. `revision` rises whenever this process knows that stored values may have changed."""

    def __init__(self, folder: Folder, foreign: Mapping[str, Component] | None = None) -> None:
        self.folder = folder
        self.is_foreign = foreign is not None
        self.revision = 0
        self._components = dict(foreign or {})
        self._lock = Lock()

    def components(self, info: Info, names: Iterable[str] | None = None) -> dict[str, Component]:
        names = list(info.paths if names is None else names)
        missing = [name for name in names if info.ids[name] not in self._components]
        if missing:
            with self._lock:
                loads = [partial(self._load, info, name) for name in missing if info.ids[name] not in self._components]
                run_all(loads, REMOTE_THREADS if self.folder.storage.remote else 1)
        return {name: self.component(info, name) for name in names}

    def component(self, info: Info, name: str) -> Component:
        """Each read of a row comes through here, so a component that is loaded costs only lookups."""
        component = self._components.get(info.ids[name])
        if component is None:
            return self.components(info, [name])[name]
        if name in info.values and isinstance(component, VaryingComponent):
            component.know_values(info.values[name])
        return component

    def loaded(self) -> list[Component]:
        return list(self._components.values())

    def loaded_in(self, info: Info) -> dict[str, Component]:
        """Those of a commit's own components that have been loaded."""
        ids = {} if self.is_foreign else info.ids
        return {name: self._components[identity] for name, identity in ids.items() if identity in self._components}

    def forget(self) -> None:
        """Have every cached shard checked before its next use."""
        self.revision += 1
        for component in self.loaded():
            for array in component.arrays.values():
                array.reader.forget()

    def __reduce__(self) -> tuple[object, ...]:
        return Catalog, (self.folder, self._components if self.is_foreign else None)

    def read_metadata(self, info: Info, name: str, part: str = "") -> tuple[Document, str]:
        key = self.folder.key(info.paths[name], part, METADATA)
        try:
            return read_document(self.folder.storage, key)
        except FileNotFoundError:
            _check_current(self.folder, name, info.ids[name])
            url = self.folder.storage.url(key)
            raise CorruptionError(f"The component {name!r} has lost its file {url}. Restore it from a copy.") from None

    def build(self, info: Info, name: str, documents: Mapping[str, Document]) -> Component:
        """The component that these documents describe, which is then served under its id."""
        folder, path, identity = self.folder, info.paths[name], info.ids[name]
        check = partial(_check_current, folder, name, identity)
        attrs = dict(documents[""]["attributes"])
        field, arrays = field_from(attrs.pop(OWN)), {}
        for part, (row_shape, dtype) in field.handler.parts(field).items():
            layout = Layout.from_zarr(documents[part], fill_from_zarr(documents[part], dtype))
            if not layout or not layout.indexed or tuple(documents[part]["shape"][1:]) != row_shape:
                raise ValueError("its shape or codecs are not those that chunkstore wrote")
            owner = ArrayOwner(folder, name, identity, part, layout.shard[0], check)
            reader = reader_for(folder.storage, folder.key(path, part), layout, complete=True, owner=owner)
            arrays[part] = ChunkedArray(reader, ShardWriter(reader), row_shape)
        component: Component
        if field.handler.is_fixed:
            array = arrays[""]
            fill = array.reader.fill[()] if any(array.reader.fill.tobytes()) else None
            field = field.replace(chunks=array.chunk, shards=array.shard, fill=fill)
            component = FixedComponent(name, field, arrays, dims_of(path, field), attrs, check)
        else:
            count = partial(_committed_values, folder, name)
            component = VaryingComponent(name, field, arrays, dims_of(path, field), attrs, check, count)
        self._components[identity] = component
        return component

    def _load(self, info: Info, name: str) -> None:
        try:
            documents = {"": self.read_metadata(info, name)[0]}
            own = documents[""]["attributes"][OWN]
            if own["id"] != info.ids[name]:
                _check_current(self.folder, name, info.ids[name])
                raise ValueError("it belongs to another dataset")
            field = field_from(own)
            if not field.needs <= set(info.needs) or not companions_of(name, field).keys() <= info.paths.keys():
                raise ValueError("info.json does not list all that it needs")
            parts = [part for part in field.handler.parts(field) if part]
            self.build(info, name, documents | {part: self.read_metadata(info, name, part)[0] for part in parts})
        except FormatError:
            raise
        except UnknownKindError as error:
            raise FormatError(
                f"The component {name!r} of {self.folder.url} is of the kind {error.args[0]!r:.80}, which this version "
                f"of chunkstore does not know. {UPGRADE}"
            ) from None
        except _MALFORMED as error:
            url = self.folder.storage.url(self.folder.key(info.paths[name], METADATA))
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"The metadata of {name!r} at {url} is damaged: {problem}. Restore it.") from None


def _check_current(folder: Folder, name: str, identity: str) -> None:
    if folder.current().ids.get(name) != identity:
        raise folder.changed(f"overwritten, or lost its component {name!r},")


def _committed_values(folder: Folder, name: str) -> int:
    return folder.current().values.get(name, 0)
