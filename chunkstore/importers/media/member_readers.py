"""What the members of a tar shard become, by their extension. The names are WebDataset's. Nothing is unpickled."""

import gzip
import io
import json
import math
import re
import tokenize
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import BYTES, STR
from chunkstore.columns.batches import Row
from chunkstore.columns.nulls import with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import FormatError
from chunkstore.importers.base import BINARY, TEXT, Batch, Request, WrongGuessError
from chunkstore.importers.media.file_readers import FileReader, Loaded
from chunkstore.importers.media.folders import endings_of
from chunkstore.importers.media.image_plan import ImageTarget
from chunkstore.importers.media.images import ImageReader, codec_for
from chunkstore.importers.media.recordings import AudioReader, VideoReader
from chunkstore.importers.named_arrays.npy import read_header
from chunkstore.importers.textual.json_nesting import Nesting
from chunkstore.kinds.base import AsStored
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import common_shape

_TEXTS = ("txt", "text", "transcript")
_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_PICKLES = ("pyd", "pickle", "pkl", "pth", "pt")
#: Such as 007 is a code, and stays text.
_WHOLE_NUMBER = re.compile(r"\s*(0|-?[1-9][0-9]{0,17})\s*")


def reader_for(extension: str, request: Request) -> FileReader:
    """In `left.jpg` or `json.gz`, the last part but `gz` tells the type."""
    given, ending = request.fields.get(extension), f".{extension}".removesuffix(".gz").rpartition(".")[2]
    if given and given.dtype == BYTES:
        return _BytesReader(extension, request)
    if ending in _TEXTS or ending in _NUMBERS or (given and given.dtype == STR):
        return (_Number if ending in _NUMBERS else _Text)(extension, request)
    if ending in ("json", "jsn"):
        return _Json(extension, request)
    if ending == "npy":
        return _ArrayReader(extension, request)
    if ending in endings_of("images"):
        return ImageReader(ImageTarget(codec_for([f".{ending}"]), extension, f"{extension}.palette"), request)
    for format, reader in (("audio", AudioReader), ("video", VideoReader)):
        if ending in endings_of(format):
            return reader(extension, request)
    return _Pickle(extension, request) if ending in _PICKLES else _BytesReader(extension, request)


def unzipped(file: Loaded, reader: FileReader) -> Loaded:
    """A member called `.gz` is decompressed, unless it is kept as bytes. Raises a ValueError if it is damaged."""
    if not reader.name.endswith(".gz") or isinstance(reader, _BytesReader):
        return file
    limits = reader.request.limits
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(file.data)) as stream:
            data = stream.read(limits.max_record_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not gzip, or is damaged ({error})") from None
    limits.check_record(len(data), file.url, "Keep it compressed with Field((), bytes)")
    return file._replace(data=data)


class _ValueReader(FileReader):
    """Files that each hold one value. Their Field follows from the set of the values' forms."""

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(name, request)
        self._forms: set[Any] = set()

    @abstractmethod
    def _value(self, file: Loaded) -> Any:
        """Raises a ValueError if the file is damaged, and a FormatError if it is past a limit."""

    @abstractmethod
    def _field(self, forms: set[Any]) -> Field: ...

    def _form(self, value: Any) -> Any:
        return None

    def observe(self, file: Loaded) -> None:
        with suppress(ValueError):
            self._forms.add(self._form(self._value(file)))

    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        self.fields = {self.name: self._field(self._forms)}
        return []

    def is_damaged(self, data: bytes) -> bool:
        try:
            self._value(Loaded("", "", data))
        except ValueError as error:
            return not isinstance(error, FormatError)
        return False

    def _rows(self, file: Loaded) -> Iterator[Row]:
        value = self._value(file)
        if (form := self._form(value)) not in self._forms and self._field(self._forms | {form}) != self.fields[
            self.name
        ]:
            raise WrongGuessError(file.url)
        yield {self.name: value}


class _BytesReader(_ValueReader):
    def _value(self, file: Loaded) -> bytes:
        return file.data

    def _field(self, forms: set[Any]) -> Field:
        return BINARY


class _Pickle(_BytesReader):
    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        super().settle(sample)
        return [f"{self.name!r} holds pickles, and loading one can run any code, so they are stored as their bytes."]


class _Text(_ValueReader):
    def _value(self, file: Loaded) -> Any:
        self.request.limits.check_record(len(file.data), file.url, "Keep it with Field((), bytes)")
        try:
            return file.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(
                f"it is not UTF-8, at byte {error.start}. To keep such files, give {self.name!r} Field((), bytes)"
            ) from None

    def _field(self, forms: set[Any]) -> Field:
        return TEXT


class _Number(_Text):
    """Whole numbers, or text if any file holds something else, such as the name of a class."""

    def _value(self, file: Loaded) -> str:
        text: str = super()._value(file)
        return text.strip()

    def _form(self, value: str) -> bool:
        return bool(_WHOLE_NUMBER.fullmatch(value))

    def _field(self, forms: set[Any]) -> Field:
        return TEXT if False in forms or (self.given and self.given.dtype == STR) else Field((), "int64")

    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        super().settle(sample)
        is_mixed = len(self._forms) > 1 and not self.given
        return [f"Some files of {self.name!r} are not plain whole numbers, so all are stored as text."] * is_mixed

    def columns(self, rows: Sequence[Row]) -> Batch:
        if self.fields[self.name] == TEXT:
            return super().columns(rows)
        numbers = np.array([int(row.get(self.name, 0)) for row in rows], np.int64)
        return {self.name: _masked(numbers, [self.name in row for row in rows])}


class _Json(_Text):
    """The text is stored as it is written, so no number is rounded on the way."""

    def _value(self, file: Loaded) -> bytes | None:
        text, limits = super()._value(file), self.request.limits
        if text.count("[") + text.count("{") > limits.max_depth:
            limits.check_depth(Nesting().add(text).deepest, file.url, "Keep it with Field((), str)")
        try:
            value = json.loads(text)
        except ValueError as error:
            raise ValueError(
                f"it is not JSON ({error}). To keep such files, give {self.name!r} Field((), str)"
            ) from None
        # In valid JSON a line ends only between values.
        return None if value is None else text.replace("\r", "").replace("\n", "").encode()

    def _form(self, value: bytes | None) -> bool:
        return value is None

    def _field(self, forms: set[Any]) -> Field:
        return Field((), "json", nullable=True in forms)

    def columns(self, rows: Sequence[Row]) -> Batch:
        texts = [row.get(self.name) or b"" for row in rows]
        stored = Ragged(np.frombuffer(b"".join(texts), np.uint8), shapes=[[len(text)] for text in texts])
        return {self.name: AsStored(_masked(stored, list(map(bool, texts))))}


class _ArrayReader(_ValueReader):
    def _value(self, file: Loaded) -> Any:
        stream = io.BytesIO(file.data)
        try:
            shape, is_fortran, dtype = read_header(stream)
        except (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise ValueError(f"it is not a NumPy array ({error})") from None
        if dtype.kind not in "biufcmM":
            what = "Python objects, and unpickling them could run any code" if dtype.hasobject else f"{dtype}"
            raise FormatError(
                f"{file.url} holds {what}. Only arrays of numbers and times are read: give {self.name!r} "
                "Field((), bytes), or leave it out with select."
            )
        if len(file.data) - stream.tell() != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"its size does not match its shape, {shape}")
        values = np.frombuffer(file.data, dtype, offset=stream.tell()).reshape(shape, order="F" if is_fortran else "C")
        return values.astype(dtype.newbyteorder("="), copy=False)

    def _form(self, value: Any) -> Any:
        return value.shape, value.dtype

    def observe(self, file: Loaded) -> None:
        super().observe(file)
        if len(self._forms) > 1:  # so that the set stays small however many shapes there are
            field = self._field(self._forms)
            self._forms = {(field.shape, field.dtype)}

    def _field(self, forms: set[Any]) -> Field:
        if self.given and self.given.handler.is_array:
            return self.given
        shapes, dtypes = zip(*forms or {((), np.dtype(float))}, strict=True)
        if len(set(map(len, shapes))) > 1 or len({dtype.kind if dtype.kind in "mM" else "" for dtype in dtypes}) > 1:
            raise FormatError(
                f"The arrays of {self.name!r} have no Field in common: {sorted(map(str, forms))}. Give it "
                "Field((), bytes), or leave it out with select."
            )
        return Field(common_shape(shapes), np.result_type(*dtypes))

    def columns(self, rows: Sequence[Row]) -> Batch:
        return {self.name: [row.get(self.name) for row in rows]}


def _masked(column: Any, valid: list[bool]) -> Any:
    return column if all(valid) else with_nulls(column, np.array(valid))
