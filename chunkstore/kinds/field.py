"""The description of one component."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS, check_compress
from chunkstore.arrays.documents import Document, as_attrs
from chunkstore.arrays.dtypes import STR, cast_exactly, dtype_name, storable_dtype
from chunkstore.arrays.types import DType, Shape
from chunkstore.kinds.base import KINDS, Kind
from chunkstore.support.arguments import flag, whole_number

#: The needs of a dataset that has null flags, and of one that has lengths, beside a component.
NULLS, LENGTHS = "nulls", "lengths"
#: The need of a dataset in which rows that vary are stored in tiles.
TILES = "tiles"


@dataclass(frozen=True, init=False, repr=False)
class Field:
    """The description of one component: the shape and type of its rows, and how they are stored.

    It cannot be changed, and each argument is also an attribute. `kind` is the name of the component's kind.

    Args:
        shape: The shape of one row. None marks an axis whose length varies.
        dtype: A NumPy type, `"bfloat16"`, `str` or `bytes`, or the name of a kind, such as `"json"` or `"audio"`.
        compress: None, `"lz4"`, `"zstd"`, `"gzip"`, `"zlib"` or a numcodecs compressor. With `"jpeg"` or `"png"`, each
            row is an image file.
        compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality.
        chunks: The shape of a chunk, the unit of reading, with the row axis first. By default it is chosen for
            training. Without `shards`, each chunk is a file. Arrays with an axis that varies take a shape such as
            `(1, 32, 32, 32)` and no `shards`, and each row is then stored in tiles of that size.
        shards: The shape of a shard, which is one file, as a multiple of `chunks`.
        fill: What values that were never written read as, for fixed shapes. The default is zero.
        classes: Names for the numbers 0, 1, 2 and so on. Writes then take either, and reads give the numbers.
        dims: A name for each axis of a row, perhaps after one for the row axis.
        sparse: Store only the values that are not zero. Rows then read as `Sparse`.
        nullable: Allow a row to be None. Rows that were never written are then null.
        null_axes: With `nullable`, also allow a null at each place along this many of a row's first axes.
        metadata: JSON to store with the component. It plays no part in comparing Fields.
        **options: The kind's own options, such as `rate` for audio. They are kept in the attribute `options`.

    Raises:
        TypeError: An option is unknown, or the type is given where the shape belongs.
        ValueError: The type cannot be stored, or the arguments do not suit each other.

    Examples:
        >>> fields = {
        ...     "image": cs.Field((None, None, 3), "uint8", compress="jpeg"),
        ...     "label": cs.Field((), "uint8", classes=["cat", "dog"]),
        ...     "caption": cs.Field((), str, nullable=True),
        ... }
        >>> [field.kind for field in fields.values()]
        ['image', 'fixed', 'str']
    """

    shape: tuple[int | None, ...]
    dtype: DType
    compress: Any
    compresslevel: float
    chunks: Shape | None
    shards: Shape | None
    fill: Any
    classes: list[str] | None = dataclasses.field(hash=False)
    dims: tuple[str, ...] | None
    sparse: bool
    nullable: bool
    null_axes: int
    metadata: Document | None = dataclasses.field(compare=False)
    kind: str = dataclasses.field(init=False)
    options: Document = dataclasses.field(init=False, hash=False)

    def __init__(
        self,
        shape: int | Sequence[int | None] | None = (),
        dtype: Any = "float32",
        *,
        compress: Any = None,
        compresslevel: float = 0.5,
        chunks: int | Sequence[int] | None = None,
        shards: int | Sequence[int] | None = None,
        fill: Any = None,
        classes: Sequence[str] | None = None,
        dims: Sequence[str] | None = None,
        sparse: bool = False,
        nullable: bool = False,
        null_axes: int = 0,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        own_dtype = KINDS[dtype].dtype if _names_a_kind(dtype) else None
        if not isinstance(compresslevel, numbers.Real) or not 0 <= compresslevel <= 1:
            raise ValueError(f"compresslevel runs from 0 to 1 across the codec's range; {compresslevel!r} is outside.")
        vars(self).update(
            shape=tuple(None if n is None else whole_number("Each axis of shape", n) for n in _axes(shape)),
            dtype=storable_dtype(dtype) if own_dtype is None else own_dtype,
            compress=check_compress(compress),
            compresslevel=float(compresslevel),
            chunks=None if chunks is None else tuple(whole_number("Each axis of chunks", n, 1) for n in _axes(chunks)),
            shards=None if shards is None else tuple(whole_number("Each axis of shards", n, 1) for n in _axes(shards)),
            fill=fill,
            classes=None if classes is None else list(_names("classes", classes)),
            dims=None if dims is None else _names("dims", dims),
            sparse=bool(sparse),
            nullable=flag("nullable", nullable),
            null_axes=whole_number("null_axes", null_axes),
            metadata=_as_json("metadata", metadata) if metadata else None,
        )
        vars(self)["kind"] = self._implied_kind() if own_dtype is None else dtype
        vars(self)["options"] = self._checked_options(options)
        self.handler.check(self)
        self._check_grid()
        self._check_names()
        self._check_nulls()
        if fill is not None:
            vars(self)["fill"] = self._checked_fill(fill)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from version 0.1 lack some of the attributes."""
        vars(self).update({"nullable": False, "null_axes": 0, "metadata": None, "options": {}} | state)
        vars(self).setdefault("kind", self._implied_kind())

    @property
    def handler(self) -> Kind:
        """What stores, reads and shows rows of this kind."""
        return KINDS[self.kind]

    @property
    def type_name(self) -> str:
        """The text that, given as `dtype`, makes this type."""
        return dtype_name(self.dtype) if self.handler.dtype is None else self.kind

    @property
    def needs(self) -> set[str]:
        """What a dataset with such a component needs of its readers and writers."""
        needs = (self.handler.need, self.nullable and NULLS, self.handler.keeps_lengths and LENGTHS)
        return {need for need in (*needs, self.tile and TILES) if need}

    @property
    def tile(self) -> Shape:
        """The shape of the tiles in which rows that vary are stored, or `()` if they are not."""
        return self.chunks[1:] if self.chunks and self.handler.takes_tiles else ()

    @property
    def has_image_codec(self) -> bool:
        return isinstance(self.compress, str) and self.compress in IMAGE_CODECS

    @property
    def varies(self) -> bool:
        """Whether some axis varies, so that several rows are a `Ragged`."""
        return None in self.shape

    @property
    def least_shape(self) -> Shape:
        """The shape with every varying axis at 0."""
        return tuple(n or 0 for n in self.shape)

    @property
    def row_bytes(self) -> int:
        """The size of one row in memory, where the shape and the type fix it, and otherwise 0."""
        return 0 if self.sparse else math.prod(self.least_shape) * self.dtype.itemsize

    def replace(self, **changes: Any) -> "Field":
        """A copy with some arguments changed. `metadata` is kept only if the shape and the type are.

        Args:
            **changes: Any of Field's arguments.

        Raises:
            TypeError: An option is unknown.
            ValueError: The arguments do not suit each other.

        Examples:
            >>> cs.Field((3,), "int16").replace(compress="lz4")
            Field((3,), 'int16', compress='lz4')
        """
        given = self._arguments()
        if "dtype" in changes and changes["dtype"] is not self.dtype:
            given = {key: value for key, value in given.items() if key not in self.options} | changes
        else:
            given |= changes | {"dtype": given["dtype"]}
        field = Field(**given)
        if "metadata" not in changes and (field.shape, field.type_name) != (self.shape, self.type_name):
            vars(field)["metadata"] = None
        return field

    def decoded(self) -> "Field":
        """The Field of these rows as plain arrays, if they are media: encoding them again could lose detail."""
        if not self.handler.is_media:
            return self
        return Field(self.shape, self.dtype, classes=self.classes, dims=self.dims, nullable=self.nullable)

    def __repr__(self) -> str:
        unsaid = Field()._arguments() | dict(self.handler.options)
        shown = {k: v for k, v in self._arguments().items() if k not in ("shape", "dtype", "metadata")}
        given = [f"{k}={v!r}" for k, v in shown.items() if v is not None and v != unsaid[k]]
        return f"Field({', '.join([repr(self.shape), repr(self.type_name), *given])})"

    def _arguments(self) -> dict[str, Any]:
        given = {one.name: getattr(self, one.name) for one in dataclasses.fields(self) if one.init}
        return given | ({} if self.handler.dtype is None else {"dtype": self.kind}) | self.options

    def _implied_kind(self) -> str:
        """The kinds of format 1 follow from the other options. Any other is named in place of the dtype."""
        if self.dtype.kind in "US":
            return "str" if self.dtype == STR else "bytes"
        if self.has_image_codec:
            return "image"
        if self.sparse:
            return "sparse"
        return "ragged" if self.varies else "fixed"

    def _checked_options(self, given: Mapping[str, Any]) -> Document:
        known = self.handler.options
        if unknown := [option for option in given if option not in known]:
            own = f" A {self.kind} component also takes {', '.join(known)}." if known else ""
            raise TypeError(f"Field() has no option {unknown[0]!r}.{own}")
        return _as_json(f"The options of a {self.kind} component", {**known, **given}) if known else {}

    def _check_grid(self) -> None:
        for option, grid in (("chunks", self.chunks), ("shards", self.shards)):
            if grid is not None and not (self.handler.is_fixed or (self.handler.takes_tiles and option == "chunks")):
                raise ValueError(f"{option} is for fixed shapes only; leave it out for this {self.kind} component.")
            if grid is not None and len(grid) != 1 + len(self.shape):
                raise ValueError(
                    f"{option} includes the row axis, so rows of shape {self.shape} need {1 + len(self.shape)} "
                    f"numbers, not {grid}."
                )
        if self.chunks and self.tile and self.chunks[0] != 1:
            raise ValueError(
                f"Rows that vary in shape are each cut into tiles of their own, so chunks must start with 1, as "
                f"{(1, *self.tile)} does; not {self.chunks}."
            )
        if self.chunks and self.shards and any(s % c for s, c in zip(self.shards, self.chunks, strict=True)):
            raise ValueError(f"shards {self.shards} must be a multiple of chunks {self.chunks} on every axis.")

    def _check_names(self) -> None:
        if self.dims is not None and len(self.dims) - len(self.shape) not in (0, 1):
            raise ValueError(f"dims needs a name for each axis of a row of shape {self.shape}, not {self.dims}.")
        if self.classes is not None and (
            self.dtype.kind not in "iu" or len(self.classes) - 1 > np.iinfo(self.dtype).max
        ):
            raise ValueError(
                f'{len(self.classes)} classes need an integer dtype that can number them, such as "int64", '
                f"not {self.type_name}."
            )

    def _check_nulls(self) -> None:
        is_dense = not (self.varies or self.sparse or self.handler.is_media)
        if self.null_axes and not (self.nullable and is_dense and self.null_axes <= len(self.shape)):
            raise ValueError(
                f"null_axes={self.null_axes} needs nullable=True, and plain rows of one shape with at least that many "
                f"axes. These are {self.kind}, of shape {self.shape}."
            )
        if self.nullable and is_dense and 0 in self.shape:
            raise ValueError(f"Rows of shape {self.shape} have no values to mask, so they cannot be nullable.")

    def _checked_fill(self, fill: Any) -> Any:
        if not self.handler.is_fixed:
            raise ValueError(f"fill is for fixed shapes only; unwritten rows of a {self.kind} component are empty.")
        if isinstance(fill, str) and self.classes and fill in self.classes:
            fill = self.classes.index(fill)
        value = cast_exactly(fill, self.dtype, "fill")
        if value.ndim:
            raise ValueError(f"fill must be one value, not an array of shape {value.shape}.")
        return value[()]


def _axes(given: Any) -> Sequence[Any]:
    if isinstance(given, str | type | np.dtype):
        raise TypeError(f'Expected a shape, not {given!r}. A Field takes the shape first, as in Field((), "int64").')
    return tuple(given) if np.iterable(given) else (given,)


def _names(option: str, given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(given) if np.iterable(given) and not isinstance(given, str) else None
    if names is None or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{option} must be a list of distinct names (str), not {given!r:.200}.")
    return tuple(map(str, names))


def _as_json(what: str, given: Any) -> Document:
    try:
        return as_attrs(given)
    except ValueError:
        raise ValueError(f"{what} must be a dict that JSON can hold, not {given!r:.200}.") from None


def _names_a_kind(dtype: Any) -> bool:
    """NumPy's own names are ruled out first, since looking through the installed packages is slow."""
    return isinstance(dtype, str) and (dtype in KINDS.loaded or (dtype not in np.sctypeDict and dtype in KINDS))


def field_needs() -> set[str]:
    """All that a Field of any kind in use can need."""
    return {NULLS, LENGTHS, TILES, *(kind.need for kind in KINDS.loaded.values() if kind.need)}


def inferred_field(name: str, shape: Sequence[int | None], dtype: Any, sparse: bool = False) -> Field:
    try:
        return Field(shape, dtype, sparse=sparse)
    except ValueError as error:
        raise ValueError(f"Cannot store {name!r}: {error}") from None
