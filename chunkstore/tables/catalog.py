"""A dataset's components, loaded on first use and shared by all its commits."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from chunkstore.arrays.chunked import ChunkedArray
from chunkstore.arrays.documents import Document, read_document
from chunkstore.arrays.layout import Layout, fill_from_zarr
from chunkstore.arrays.shards.remote_reader import reader_for
from chunkstore.arrays.shards.shard_writer import ShardWriter
from chunkstore.errors import ChunkstoreError, CorruptionError, FormatError
from chunkstore.support.threads import REMOTE_THREADS, Lock, run_all
from chunkstore.tables.companions import companions_of
from chunkstore.tables.component import Component, FixedComponent
from chunkstore.tables.description import OWN, UnknownKindError, dims_of, field_from
from chunkstore.tables.folder import METADATA, Folder
from chunkstore.tables.history.descriptions import described
from chunkstore.tables.history.files import layout_key, read_layout
from chunkstore.tables.history.layers import LayeredOwner
from chunkstore.tables.history.staging import StagingWriter
from chunkstore.tables.history.viewpoints import Uncommitted, Viewpoint
from chunkstore.tables.info import UPGRADE, Info
from chunkstore.tables.tiled import TiledComponent
from chunkstore.tables.varying import VaryingComponent

_MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError)


class Catalog:
    """Components by their id. `revision` rises whenever this process knows that stored values may have changed.

    They read the newest values, or with a `viewpoint` those of one version.
    """

    def __init__(
        self, folder: Folder, foreign: Mapping[str, Component] | None = None, viewpoint: Viewpoint | None = None
    ) -> None:
        self.folder, self._viewpoint = folder, viewpoint
        #: In a dataset with a history, by id: the documents that a component was made with.
        self.layouts: dict[str, dict[str, Document]] = {}
        #: The ids of components whose original documents are lost, and were read from the live folder instead.
        self.lost_layouts: set[str] = set()
        self._changeable: dict[str, Document] = {}
        self.is_foreign = foreign is not None
        self.revision = 0
        self._components = dict(foreign or {})
        self._lock = Lock()

    @property
    def viewpoint(self) -> Viewpoint | None:
        return self._viewpoint if self._viewpoint and self._viewpoint.applies else None

    def tied_to(self, viewpoint: Viewpoint) -> "Catalog":
        catalog = Catalog(self.folder, viewpoint=viewpoint)
        catalog.layouts, catalog.lost_layouts = self.layouts, self.lost_layouts
        return catalog

    def components(self, info: Info, names: Iterable[str] | None = None) -> dict[str, Component]:
        names = list(info.paths if names is None else names)
        missing = [name for name in names if info.ids[name] not in self._components]
        if missing:
            with self._lock:
                loads = [partial(self._load, info, name) for name in missing if info.ids[name] not in self._components]
                run_all(loads, REMOTE_THREADS if self.folder.storage.remote else 1)
        return {name: self.component(info, name) for name in names}

    def component(self, info: Info, name: str) -> Component:
        """Look up or load a component.

        Every single-row read comes here, so a loaded one must cost only dict lookups.
        """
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

    def update(self, info: Info) -> None:
        """Take in the attributes and classes that a commit gives its components, if it has a history."""
        if info.history:
            self._changeable |= {info.ids[name]: part for name, part in info.history.components.items()}
            for name, component in self.loaded_in(info).items():
                take_in(component, info.history.components[name])

    def forget(self) -> None:
        """Have every cached shard checked before its next use."""
        self.revision += 1
        for component in self.loaded():
            for array in component.arrays.values():
                array.reader.forget()

    def __reduce__(self) -> tuple[object, ...]:
        return Catalog, (self.folder, self._components if self.is_foreign else None, self.viewpoint)

    def read_metadata(self, info: Info, name: str, part: str = "") -> tuple[Document, str]:
        key = self.folder.key(info.paths[name], part, METADATA)
        try:
            return read_document(self.folder.storage, key)
        except FileNotFoundError:
            self._check(info, name)()
            url = self.folder.storage.url(key)
            raise CorruptionError(f"The component {name!r} has lost its file {url}. Restore it from a copy.") from None

    def layout(self, info: Info, name: str) -> dict[str, Document]:
        """A component's zarr.json files by their folder in it. Lengths, attributes and classes may be outdated."""
        identity = info.ids[name]
        if not info.history:
            return self._live_documents(info, name)
        if identity not in self.layouts:
            try:
                self.layouts[identity] = read_layout(self.folder, identity)
            except FileNotFoundError:  # as in a copy that left out hidden folders
                self.layouts[identity] = self._live_documents(info, name)
                self.lost_layouts.add(identity)
        return self.layouts[identity]

    def owner(self, info: Info, name: str, part: str) -> LayeredOwner:
        """The ShardOwner of one of a component's arrays, for direct work on its files."""
        with self._explained(info, name):
            return self._owner(info, name, part, layouts_in(self.layout(info, name))[part])

    def build(self, info: Info, name: str, documents: Mapping[str, Document]) -> Component:
        """The component that these documents describe, which is then served under its id."""
        folder, path, identity, check = self.folder, info.paths[name], info.ids[name], self._check(info, name)
        attrs = dict(documents[""]["attributes"])
        field, arrays, draft = field_from(attrs.pop(OWN)), {}, self.viewpoint
        for part, layout in layouts_in(documents).items():
            owner = self._owner(info, name, part, layout)
            reader = reader_for(folder.storage, folder.key(path, part), layout, complete=True, owner=owner)
            writer = StagingWriter(reader, owner, draft) if isinstance(draft, Uncommitted) else ShardWriter(reader)
            arrays[part] = ChunkedArray(reader, writer, tuple(documents[part]["shape"][1:]))
        component: Component
        if field.handler.is_fixed:
            array = arrays[""]
            fill = array.reader.fill[()] if any(array.reader.fill.tobytes()) else None
            field = field.replace(chunks=array.chunk, shards=array.shard, fill=fill)
            component = FixedComponent(name, field, arrays, dims_of(path, field), attrs, check)
        else:
            count = partial(_committed_values, folder, name)
            make = TiledComponent if field.tile else VaryingComponent
            component = make(name, field, arrays, dims_of(path, field), attrs, check, count)
        self._components[identity] = component
        return component

    def _check(self, info: Info, name: str) -> Callable[[], None]:
        return partial(_check_current, self.folder, name, info.ids[name], self.viewpoint)

    def _owner(self, info: Info, name: str, part: str, layout: Layout) -> LayeredOwner:
        check = self._check(info, name)
        return LayeredOwner(self.folder, name, info.ids[name], info.paths[name], part, layout, check, self.viewpoint)

    def _live_documents(self, info: Info, name: str) -> dict[str, Document]:
        with self._explained(info, name):
            outermost = self.read_metadata(info, name)[0]
            own = outermost["attributes"][OWN]
            if own["id"] != info.ids[name]:
                self._check(info, name)()
                raise ValueError("it belongs to another dataset")
            field = field_from(own)
            parts = [part for part in field.handler.parts(field) if part]
            return {"": outermost} | {part: self.read_metadata(info, name, part)[0] for part in parts}

    def _load(self, info: Info, name: str) -> None:
        with self._explained(info, name):
            documents = self.layout(info, name)
            if info.history:
                part = self._changeable.get(info.ids[name]) or info.history.components[name]
                documents = documents | {"": described(documents[""], part)}
            field = field_from(documents[""]["attributes"][OWN])
            if not field.needs <= set(info.needs) or not companions_of(name, field).keys() <= info.paths.keys():
                raise ValueError("info.json does not list all that it needs")
            self.build(info, name, documents)

    @contextmanager
    def _explained(self, info: Info, name: str) -> Iterator[None]:
        try:
            yield
        except ChunkstoreError:
            raise
        except UnknownKindError as error:
            raise FormatError(
                f"The component {name!r} of {self.folder.url} is of the kind {error.args[0]!r:.80}, which this version "
                f"of chunkstore does not know. {UPGRADE}"
            ) from None
        except _MALFORMED as error:
            live = self.folder.key(info.paths[name], METADATA)
            url = self.folder.storage.url(layout_key(self.folder, info.ids[name]) if info.history else live)
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"The metadata of {name!r} at {url} is damaged: {problem}. Restore it.") from None


def take_in(component: Component, part: Document) -> None:
    """Update a component's attributes and classes from the `changeable_part` of newer metadata."""
    component.attrs = part["attrs"]
    if part["classes"] != component.field.classes:
        component.field = component.field.replace(classes=part["classes"])


def layouts_in(documents: Mapping[str, Document]) -> dict[str, Layout]:
    """The Layout of each of a component's arrays, by its folder in the component."""
    field, layouts = field_from(documents[""]["attributes"][OWN]), {}
    for part, (row_shape, dtype) in field.handler.parts(field).items():
        layout = Layout.from_zarr(documents[part], fill_from_zarr(documents[part], dtype))
        if not layout or not layout.indexed or tuple(documents[part]["shape"][1:]) != row_shape:
            raise ValueError("its shape or codecs are not those that chunkstore wrote")
        layouts[part] = layout
    return layouts


def _check_current(folder: Folder, name: str, identity: str, viewpoint: Viewpoint | None) -> None:
    if viewpoint and viewpoint.applies:
        viewpoint.check(folder)
    elif folder.current().ids.get(name) != identity:
        raise folder.changed(f"overwritten, or lost its component {name!r},")


def _committed_values(folder: Folder, name: str) -> int:
    return folder.current().values.get(name, 0)
