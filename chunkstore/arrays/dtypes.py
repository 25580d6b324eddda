"""The types that can be stored, and conversion to them that never changes a value."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.arrays.types import DType, Values
from chunkstore.support.extras import require

STR = np.dtype(str)
BYTES = np.dtype(bytes)
_BYTE = np.dtype(np.uint8)


def storable_dtype(given: Any) -> DType:
    """Return the type in native byte order, with all text as STR and all bytes as BYTES."""
    if isinstance(given, str) and given == "bfloat16":
        given = require("ml_dtypes", "bfloat16").bfloat16
    try:
        dtype: DType = np.dtype(given)
    except TypeError as error:
        raise TypeError(f'{given!r} is not a dtype. Use a NumPy one, such as "float32", or str or bytes.') from error
    if dtype.kind in "UTS":
        return BYTES if dtype.kind == "S" else STR
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic":
        raise ValueError(f'The dtype {dtype} needs a unit, as in "{dtype}[s]".')
    is_number = dtype.kind in "biumM" or (dtype.char in "efdFD")
    if not is_number and not is_bfloat16(dtype):
        raise ValueError(
            f"Zarr cannot hold the dtype {dtype}. Use bool, integers, floats of up to 64 bits, bfloat16, complex64, "
            "complex128, datetime64, timedelta64, str or bytes; store each member of a record as its own component."
        )
    return dtype.newbyteorder("=")


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind not in "biucmMUSO" and dtype.name == "bfloat16"


def dtype_name(dtype: DType) -> str:
    """The text that `storable_dtype` turns back into this type."""
    return {"U": "str", "S": "bytes"}.get(dtype.kind) or str(dtype)


def raw_bytes(values: Values) -> Values:
    """The bytes of a contiguous array, flat and with no copy."""
    return values.reshape(-1).view(_BYTE)


def as_array(value: Any, dtype: DTypeLike | None = None) -> Values:
    """`np.asarray` for what users give, which also takes PyTorch's bfloat16 tensors, alone or in lists."""
    try:
        return np.asarray(value, dtype)
    except TypeError:
        return np.asarray(unwrap_bfloat16(value), dtype)


def unwrap_bfloat16(value: Any) -> Any:
    """`value` with each of PyTorch's bfloat16 tensors, which refuse to become arrays, as an array of the same bits."""
    if isinstance(value, list | tuple):
        return [unwrap_bfloat16(item) for item in value]
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch and isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
        return np.asarray(value.view(torch.int16)).view(storable_dtype("bfloat16"))
    return value


def cast_exactly(value: Any, dtype: DType, what: str) -> Values:
    """Return `value` as an array of `dtype`, or raise a ValueError that names `what` if a value would change.

    Rounding to a float is allowed; overflow to infinity is not, nor is rounding an integer. The result may share
    memory with `value`.
    """
    try:
        source = _unrounded(value, dtype)
        if source.dtype == dtype:
            return source
        if not source.size:
            return np.empty(source.shape, dtype)
        if _is_always_exact(source.dtype, dtype):
            return source.astype(dtype)
        with np.errstate(all="ignore"):
            result, changed = _cast_and_compare(source, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"Cannot use this {type(value).__name__} for {what}, which holds {dtype}: {error}") from error
    if changed.any():
        raise ValueError(
            f"Cannot use {source[changed].flat[0]} for {what}: its type, {dtype}, would change the value. "
            "Round or clip the values first, or use a wider dtype."
        )
    return result


def _unrounded(value: Any, dtype: DType) -> Values:
    source = as_array(value)
    if source is not value and _is_masked(value, source.ndim):
        raise ValueError("some of its values are masked. Choose what to store for them with .filled()")
    # NumPy turns [1, 2**63] and [2**53 + 1, 1.0] into float64, rounding the integers.
    if dtype.kind in "iu" and source.dtype.kind == "f" and isinstance(value, list | tuple):
        return as_array(value, object)
    return source


def _is_masked(value: Any, ndim: int) -> bool:
    """Of an array, or a list of them. `np.asarray` would give whatever lies under the mask."""
    parts = value if ndim > 1 and isinstance(value, list | tuple) else (value,)
    return any(hasattr(kind, "mask") for kind in set(map(type, parts))) and any(map(np.ma.is_masked, parts))


def _is_always_exact(source: DType, target: DType) -> bool:
    if source.kind in "iu" and target.kind in "fc":
        return 8 * source.itemsize <= np.finfo(target).nmant
    return source.kind in "biufc" and target.kind in "biufc" and bool(np.can_cast(source, target))


def _cast_and_compare(source: Values, dtype: DType) -> tuple[Values, Values]:
    if is_bfloat16(source.dtype):
        source = source.astype(np.float32)
    kind = source.dtype.kind
    if dtype.kind in "mM":
        if kind in "OU":
            source = source.astype(dtype.char)
        elif kind not in ("i", "u", dtype.kind):
            raise TypeError(f"it holds {source.dtype}")
        result = source.astype(dtype)
        return result, (result.astype(source.dtype) != source) & (source == source)
    if dtype.kind in "OUS":  # only other writers' arrays have these types
        result = source.astype(dtype)
        return result, np.asarray(result.astype(object) != source.astype(object))
    if kind == "O":
        if any(item is None or isinstance(item, str | bytes) for item in source.flat):
            raise TypeError("it holds text or None")
        if dtype.kind in "biu":
            result = source.astype(dtype)
            return result, np.asarray(result.astype(object) != source)
        source, kind = (source.astype(complex), "c") if dtype.kind == "c" else (source.astype(float), "f")
    if kind not in "biufc":
        raise TypeError(f"it holds {source.dtype}")
    changed = np.asarray(source.imag != 0) if kind == "c" and dtype.kind != "c" else np.zeros(source.shape, bool)
    source = source.real if dtype.kind != "c" else source
    result = source.astype(dtype)
    if dtype.kind in "biu":
        changed |= _outside(source, dtype) | (result != source)
    elif kind in "iu":
        widened = result.real.astype(np.float64)
        changed |= _outside(widened, source.dtype) | (widened.astype(source.dtype) != source)
    else:
        changed |= np.isfinite(source) & ~np.isfinite(result)
    return result, changed


def _outside(values: Values, dtype: DType) -> Values:
    """Which values lie outside an integer type's range. The bounds are powers of two, so floats hold them exactly."""
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        values = values.astype(np.promote_types(values.dtype, np.float64))
        return np.asarray(~((values >= float(low)) & (values < float(high + 1))))
    return np.asarray((values < low) | (values > high))
