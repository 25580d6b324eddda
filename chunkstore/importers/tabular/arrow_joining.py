"""One schema for several Arrow or Parquet files, in which each column means the same throughout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from chunkstore.arrow import hugging_face
from chunkstore.errors import FormatError
from chunkstore.importers.base import Request
from chunkstore.importers.tabular.arrow_arrays import number_dtype, pa, pc


@dataclass(frozen=True)
class Conformer:
    """Gives the batches of one file the columns, types and class numbers of the joined `schema`."""

    url: str
    schema: Any
    #: For a column whose classes are in another order here, the new number of each.
    renumbered: dict[str, list[int]]

    def __call__(self, batch: Any) -> Any:
        if not self.renumbered and batch.schema.names == self.schema.names and batch.schema.types == self.schema.types:
            return batch
        return pa.RecordBatch.from_arrays([self._column(batch, one) for one in self.schema], names=self.schema.names)

    def _column(self, batch: Any, member: Any) -> Any:
        if member.name not in batch.schema.names:
            return pa.nulls(len(batch), member.type)
        try:
            column = batch[member.name].cast(member.type)
            return _renumbered(column, self.renumbered[member.name]) if member.name in self.renumbered else column
        except pa.ArrowException as error:
            raise FormatError(
                f"{member.name!r} in {self.url} holds a value that does not fit {member.type}, which the other files "
                f"call for ({error}). Convert it separately."
            ) from error


def _renumbered(labels: Any, numbers: list[int]) -> Any:
    """A negative label means that there is none, and stays."""
    if pa.types.is_integer(labels.type):
        is_label = pc.greater_equal(labels, 0)
        return pc.if_else(is_label, pa.array(numbers, labels.type).take(pc.if_else(is_label, labels, None)), labels)
    own = labels.buffers()[: labels.type.num_buffers]
    items = _renumbered(labels.values, numbers)
    return pa.Array.from_buffers(labels.type, len(labels), own, offset=labels.offset, children=[items])


def wanted_columns(schema: Any, what: str, request: Request) -> Any:
    """The part of `schema` that may be selected, if it is within the limits."""
    schema, limits = pa.schema([one for one in schema if request.may_want(one.name)], schema.metadata), request.limits
    limits.check_columns(len(schema), what)
    waiting = [(member.name, member.type, 1, 1) for member in schema]
    while waiting:
        name, kind, depth, items = waiting.pop()
        kind = getattr(kind, "storage_type", kind)
        items *= getattr(kind, "list_size", 1)
        if kind.num_fields:
            limits.check_depth(depth, f"{name!r} in {what}", "Leave it out with select")
        elif dtype := number_dtype(kind):
            limits.check_row(items * dtype.itemsize, f"A row of {name!r} in {what}")
        waiting += [(name, kind.field(at).type, depth + 1, items) for at in range(kind.num_fields)]
    return schema


def joined(urls: Sequence[str], schemas: Sequence[Any], request: Request, notes: list[str]) -> list[Conformer]:
    """A conformer for each file. Types widen and classes are matched by name; other meanings must agree."""
    schema = schemas[0]
    meanings: dict[tuple[str, str], tuple[Any, str]] = {}
    for url, other in zip(urls, schemas, strict=True):
        try:
            schema = schema if other == schema else pa.unify_schemas([schema, other], promote_options="permissive")
        except pa.ArrowException as error:
            raise FormatError(
                f"The columns of {url} do not fit those of the files before it ({error}). Convert it separately."
            ) from error
        request.limits.check_columns(len(schema), f"The table that ends with {url}")
        for path, what, value in _meanings(other):
            first, first_url = meanings.setdefault((path, what), (value, url))
            if value != first:
                raise FormatError(
                    f"{path!r} has the {what} {value!r:.200} in {url}, but {first!r:.200} in {first_url}. "
                    "Convert them separately, or leave it out with select."
                )
    for other in schemas:
        notes += _rounding_notes(other, schema)
    features, renumbered = _joined_features(schemas, request, notes)
    schema = hugging_face.with_features(schema, features)
    is_everywhere = set.intersection(*(set(other.names) for other in schemas)).__contains__
    members = [member if is_everywhere(member.name) else member.with_nullable(True) for member in schema]
    schema = pa.schema(members, schema.metadata)
    return [Conformer(url, schema, own) for url, own in zip(urls, renumbered, strict=True)]


def members_of(schema: Any) -> Iterator[tuple[str, Any]]:
    """Each field and those inside it, by dotted path. Writers differ in what they call the items of a list."""
    waiting = [(member.name, member) for member in schema]
    for path, member in waiting:
        yield path, member
        kind = member.type
        inner = map(kind.field, range(kind.num_fields))
        waiting += [(f"{path}.{one.name}" if pa.types.is_struct(kind) else f"{path}[]", one) for one in inner]


def _meanings(schema: Any) -> Iterator[tuple[str, str, Any]]:
    for path, member in members_of(schema):
        for key, value in (member.metadata or {}).items():
            if key.lower() in (b"unit", b"units"):
                yield path, "unit", value.decode(errors="replace")
    for name, feature in hugging_face.features_of(schema).items():
        if hugging_face.class_names(feature) is None:
            yield from ((path, "classes", names) for path, names in hugging_face.inner_classes(feature, name).items())


def _rounding_notes(schema: Any, wider: Any) -> list[str]:
    if schema == wider:
        return []
    floats = {path for path, member in members_of(wider) if pa.types.is_floating(member.type)}
    return [
        f"{path!r} holds decimals in some files and floats in others, so the decimals are rounded to floats."
        for path, member in members_of(schema)
        if path in floats and pa.types.is_decimal(member.type)
    ]


def _joined_features(
    schemas: Sequence[Any], request: Request, notes: list[str]
) -> tuple[dict[str, Any], list[dict[str, list[int]]]]:
    """The features of all files, and for each file the new numbers of its classes, where they change."""
    each = list(map(hugging_face.features_of, schemas))
    features: dict[str, Any] = {}
    for own in each:
        features |= {name: one for name, one in own.items() if not hugging_face.class_names(features.get(name))}
    renumbered: list[dict[str, list[int]]] = [{} for _ in schemas]
    for name, feature in features.items():
        lists = [
            (hugging_face.class_names(own.get(name)) or []) if name in own and holds_integers(schema, name) else []
            for own, schema in zip(each, schemas, strict=True)
        ]
        names = list(dict.fromkeys(one for own in lists for one in own))
        given = request.fields[name].classes if name in request.fields else None
        if given and set(names) <= set(given):
            names = given
        elif len({tuple(own) for own in lists if own}) < 2:
            continue
        places = {one: place for place, one in enumerate(names)}
        for own_names, changes in zip(lists, renumbered, strict=True):
            if own_names != names[: len(own_names)]:
                changes[name] = [places[one] for one in own_names]
        if any(lists):
            features[name] = hugging_face.with_class_names(feature, names)
        if not request.exact and names != given and any(name in changes for changes in renumbered):
            notes.append(f"The files number the classes of {name!r} differently. All follow {names!r:.400} here.")
    return features, renumbered


def holds_integers(schema: Any, name: str) -> bool:
    """Whether the column is integers or lists of them, as it must be if its ClassLabel is not outdated."""
    kind = schema.types[schema.names.index(name)]
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_integer(kind))
