"""Arrow columns that are kept as they are, though they are not plain arrays: classes, images, JSON, nested values."""

import dataclasses
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrow import hugging_face
from chunkstore.arrow.buffers import flat_values, number_dtype, pa, pc, raw_rows, validity
from chunkstore.arrow.texts import json_texts
from chunkstore.arrow.types import described, field_as_text, field_from_text
from chunkstore.columns.nulls import with_nulls
from chunkstore.errors import FormatError
from chunkstore.importers.base import Batch, WrongGuessError, unused_name
from chunkstore.importers.tabular import arrow_arrays as arrays
from chunkstore.importers.tabular.arrow_traits import Categories, Trait, is_file_record, is_record, traits_in
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.field import Field

#: In a field's metadata, with the value "json", it marks text that an importer of ours has already parsed.
KIND = b"chunkstore.kind"
_USUAL = (pa.types.is_floating, pa.types.is_boolean, pa.types.is_string, pa.types.is_binary, pa.types.is_integer)


class BadRowError(Exception):
    """A component's name, a place in the batch, and what is wrong there."""


@dataclass
class ExactColumn:
    name: str
    field: Field
    notes: list[str] = dataclasses.field(default_factory=list, kw_only=True)

    @property
    def fields(self) -> dict[str, Field]:
        return {self.name: self.field}

    def _with_nulls(self, column: Any, array: Any) -> Any:
        if array.null_count and not self.field.nullable:
            raise WrongGuessError(self.name)
        return with_nulls(column, validity(array)) if array.null_count else column

    def convert(self, array: Any) -> Batch:
        raise NotImplementedError


@dataclass
class Nested(ExactColumn):
    """A column of the kind "arrow", or if `readable`, any column as JSON."""

    readable: bool = False

    def convert(self, array: Any) -> Batch:
        texts = json_texts(array, self.readable)
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            rows = enumerate(texts.fill_null("").cast(pa.large_binary()).to_pylist())
            place = next(at for at, data in rows if data.decode(errors="ignore").encode() != data)
            raise BadRowError(self.name, place, "text that is not UTF-8. Cast that to binary first") from None
        return {self.name: AsStored(self._with_nulls(raw_rows(texts), texts))}


@dataclass
class JsonText(ExactColumn):
    is_parsed: bool

    def convert(self, array: Any) -> Batch:
        array = arrays.plain(array)
        for place, text in enumerate(() if self.is_parsed else array.fill_null("null").to_pylist()):
            try:
                json.loads(text)
            except (ValueError, RecursionError):
                raise BadRowError(
                    self.name, place, f"{text!r:.60}, which is not JSON. Give it Field((), str)"
                ) from None
        return {self.name: AsStored(self._with_nulls(raw_rows(array.fill_null("")), array))}


class Classes(ExactColumn):
    """A dictionary of text."""

    def convert(self, array: Any) -> Batch:
        names = arrays.plain(array.dictionary).cast(pa.large_string())
        places = pc.index_in(names, pa.array(self.field.classes, pa.large_string()))
        if places.null_count > names.null_count:
            raise WrongGuessError(self.name)
        numbers = places.take(array.indices)
        return {self.name: self._with_nulls(flat_values(numbers.fill_null(0)).astype(self.field.dtype), numbers)}


@dataclass
class MediaFiles(ExactColumn):
    """Hugging Face's record of a file's bytes and its path."""

    path_name: str | None

    @property
    def fields(self) -> dict[str, Field]:
        return {self.name: self.field} | ({self.path_name: Field((), str, nullable=True)} if self.path_name else {})

    def convert(self, array: Any) -> Batch:
        traits = set(traits_in(array))
        if Trait.NO_BYTES in traits or (Trait.PATHS in traits and not self.path_name):
            raise WrongGuessError(self.name)
        members = dict(zip(array.type.names, array.flatten(), strict=True))
        batch = {self.name: self._with_nulls(raw_rows(members["bytes"].fill_null(b"")), array)}
        if self.path_name:
            batch[self.path_name] = with_nulls(raw_rows(members["path"].fill_null("")), validity(members["path"]))
        return batch


def special_column(
    name: str, member: Any, feature: Any, traits: set[Any], given: Field | None, taken: set[str]
) -> ExactColumn | None:
    """Choose how to keep a column. None for plain numbers, text or bytes, or if a `given` Field turns it into those."""
    kind, nullable = arrays.plain_type(member.type), Trait.NULL_ROWS in traits
    more: dict[str, Any] = {}
    column: ExactColumn
    is_nested_given = given is not None and given.dtype == object
    if isinstance(member.type, pa.JsonType) or KIND in (member.metadata or {}):
        if given and not is_nested_given:
            return None
        column = JsonText(name, Field((), "json"), KIND in (member.metadata or {}))
    elif hugging_face.feature_type(feature) == "Image" and is_file_record(kind) and Trait.NO_BYTES not in traits:
        image = Field((None, None, 3), "uint8", compress="jpeg" if Trait.JPEG in traits else "png")
        column = MediaFiles(name, image, unused_name(f"{name}.path", taken) if Trait.PATHS in traits else None)
        more["path"] = column.path_name
    elif given and given.handler.is_timed and is_file_record(kind):
        if Trait.NO_BYTES in traits:
            raise FormatError(
                f"Some rows of {name!r} have a path and no bytes, and such a path is never opened. Convert the folder "
                "of the files instead, or leave out its Field."
            )
        column = MediaFiles(name, given, unused_name(f"{name}.path", taken) if Trait.PATHS in traits else None)
        more["path"] = column.path_name
    elif given and not is_nested_given and not is_record(kind):
        if not (given.classes and arrays.is_text(kind) and pa.types.is_dictionary(member.type) and _names(traits)):
            return None
        column = Classes(name, _classes_field(member.type.index_type, _names(traits)))
    elif given and "type" not in given.options and not arrays.is_text(kind):
        column = Nested(name, Field((), "json"), readable=True)
    elif pa.types.is_dictionary(member.type) and arrays.is_text(kind) and (names := _names(traits)) and not given:
        column = Classes(name, _classes_field(member.type.index_type, names))
    elif _is_plain(member.type, shaped_type(kind, feature), traits) and not (given and "type" in given.options):
        return None
    else:
        column = Nested(name, _nested_field(name, member.type))
        if hugging_face.feature_type(feature) == "Image":
            column.notes.append(f"Some images of {name!r} are paths with no bytes, so it is kept as records of both.")
    column.field = with_arrow_field(column.field.replace(nullable=nullable), name, member, traits, **more)
    return column


def _is_plain(given: Any, kind: Any, traits: set[Any]) -> bool:
    if isinstance(given, pa.UuidType | pa.Bool8Type) or traits & {Trait.NULL_ITEMS, Trait.LEAST_TIME}:
        return False
    shape, item = arrays.row_shape(kind)
    if 0 in shape:
        return False
    return arrays.is_text(kind) or arrays.is_binary(kind) or bool(number_dtype(item) and not pa.types.is_null(item))


def _categories(traits: set[Any]) -> list[str]:
    found = sorted((one.texts for one in traits if isinstance(one, Categories)), key=len, reverse=True)
    return [] if Trait.MANY_CATEGORIES in traits else list(dict.fromkeys(text for texts in found for text in texts))


def _names(traits: set[Any]) -> list[str]:
    return list(map(json.loads, _categories(traits)))


def _nested_field(name: str, kind: Any) -> Field:
    try:
        return Field((), "arrow", type=described(kind))
    except ValueError as error:
        raise FormatError(
            f"Cannot keep any row of {name!r}: {error}. Cast it to another type first, or leave it out with select."
        ) from None


def _classes_field(kind: Any, names: list[str]) -> Field:
    """The Field for dictionary classes. It may need a wider integer than any one batch's dictionary did."""
    dtype = number_dtype(kind)
    assert dtype is not None
    return Field((), dtype if len(names) - 1 <= np.iinfo(dtype).max else np.int32, classes=names)


def labelled(field: Field, feature: Any) -> Field:
    """Add a ClassLabel's names to a Field, unless the column's type has since changed and cannot number them."""
    with suppress(ValueError):
        return field.replace(classes=hugging_face.class_names(feature))
    return field


def shaped_type(kind: Any, feature: Any) -> Any:
    """Give the list type of a Hugging Face Array2D to Array5D its fixed sizes."""
    if str(hugging_face.feature_type(feature)).startswith("Array") and isinstance(feature.get("shape"), list):
        item = kind
        for _ in feature["shape"]:
            item = getattr(item, "value_type", None)
        if item is not None and number_dtype(item):
            for size in reversed(feature["shape"]):
                item = pa.list_(item, -1 if size is None else size)
            return item
    return kind


def with_arrow_field(field: Field, name: str, member: Any, traits: set[Any], **more: Any) -> Field:
    """Record in a Field's metadata what export needs to give back the Arrow field. The usual types need nothing."""
    categories = [] if field.classes else _categories(traits)
    is_renamed = name != member.name and not name.endswith(f".{member.name}")  # a record's member keeps its path
    more |= {"renamed": is_renamed and name, "classes": bool(field.classes)}
    more["categories"] = categories and f"[{','.join(categories)}]"
    more = {key: value for key, value in more.items() if value}
    is_usual = member.nullable and not member.metadata and any(test(member.type) for test in _USUAL)
    if (is_usual and not more) or KIND in (member.metadata or {}):
        return field
    with suppress(pa.ArrowException, OSError, TypeError):  # Arrow cannot read back some types, such as the deepest
        field_from_text(text := field_as_text(member))
        field = field.replace(metadata={"arrow": {"field": text} | more})
    return field
