"""The description of one component."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS, check_compress
from chunkstore.arrays.dtypes import BYTES, STR, cast_exactly, dtype_name, storable_dtype
from chunkstore.arrays.types import DType, Shape
from chunkstore.support.arguments import whole_number

Kind = Literal["fixed", "ragged", "str", "bytes", "image", "sparse"]


@dataclass(frozen=True, init=False, repr=False)
class Field:
    """One component of a dataset.

    `shape` is that of one row; None marks an axis whose length varies. `chunks` and `shards`, for fixed shapes only,
    include the row axis and are chosen for training when left out; `chunks` alone means one chunk a file. `dims`
    names the axes of a row, and may start with a name for the row axis. Rows that were never written read as `fill`.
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
    ) -> None:
        if not isinstance(compresslevel, numbers.Real) or not 0 <= compresslevel <= 1:
            raise ValueError(f"compresslevel runs from 0 to 1 across the codec's range; {compresslevel!r} is outside.")
        vars(self).update(
            shape=tuple(None if n is None else whole_number("Each axis of shape", n) for n in _axes(shape)),
            dtype=storable_dtype(dtype),
            compress=check_compress(compress),
            compresslevel=float(compresslevel),
            chunks=None if chunks is None else tuple(whole_number("Each axis of chunks", n, 1) for n in _axes(chunks)),
            shards=None if shards is None else tuple(whole_number("Each axis of shards", n, 1) for n in _axes(shards)),
            fill=fill,
            classes=None if classes is None else list(_names("classes", classes)),
            dims=None if dims is None else _names("dims", dims),
            sparse=bool(sparse),
        )
        self._check_kind()
        self._check_grid()
        self._check_names()
        if fill is not None:
            vars(self)["fill"] = self._checked_fill(fill)

    @property
    def kind(self) -> Kind:
        """How rows are stored. All but "fixed" are groups of `values` and `index`."""
        if self.dtype.kind in "US":
            return "str" if self.dtype == STR else "bytes"
        if isinstance(self.compress, str) and self.compress in IMAGE_CODECS:
            return "image"
        if self.sparse:
            return "sparse"
        return "ragged" if self.varies else "fixed"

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
        return Field(**(vars(self) | changes))

    def __repr__(self) -> str:
        defaults = vars(Field())
        given = [f"{k}={v!r}" for k, v in list(vars(self).items())[2:] if v is not None and v != defaults[k]]
        return f"Field({', '.join([repr(self.shape), repr(dtype_name(self.dtype)), *given])})"

    def _check_kind(self) -> None:
        is_image = isinstance(self.compress, str) and self.compress in IMAGE_CODECS
        if self.dtype in (STR, BYTES) and (self.sparse or is_image or self.varies):
            raise ValueError(
                f"A {self.kind} component holds one {self.kind} of any length in each row, so it cannot be sparse, "
                'ragged or an image. Leave the shape as (); for images use Field((None, None, 3), "uint8", ...).'
            )
        if self.sparse and (is_image or self.varies or not self.shape):
            raise ValueError(f"A sparse component needs a fixed shape, such as (1000,), not {self.shape} or an image.")
        if is_image:
            channels = (1, 3) if self.compress == "jpeg" else (1, 3, 4)
            fits = len(self.shape) == 2 or (len(self.shape) == 3 and self.shape[2] in (*channels, None))
            if self.dtype != np.uint8 or not fits:
                raise ValueError(
                    f"A {self.compress} component holds uint8 of shape (height, width, channels), with channels in "
                    f'{channels}, not {self.dtype} of shape {self.shape}. Try Field((None, None, 3), "uint8", ...).'
                )

    def _check_grid(self) -> None:
        for option, grid in (("chunks", self.chunks), ("shards", self.shards)):
            if grid is not None and self.kind != "fixed":
                raise ValueError(f"{option} is for fixed shapes only; leave it out for this {self.kind} component.")
            if grid is not None and len(grid) != 1 + len(self.shape):
                raise ValueError(
                    f"{option} includes the row axis, so rows of shape {self.shape} need {1 + len(self.shape)} "
                    f"numbers, not {grid}."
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
                f"not {dtype_name(self.dtype)}."
            )

    def _checked_fill(self, fill: Any) -> Any:
        if self.kind != "fixed":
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
