"""The types that can be stored, and conversion to them that never changes a value."""

import datetime
import numbers
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.arrays.types import DType, Values
from chunkstore.support.extras import require
from chunkstore.support.warn import warn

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
        raise TypeError(
            f'{given!r} is not a dtype. Use a NumPy one, such as "float32", str, bytes or "json".'
        ) from error
    if dtype.kind in "UTS":
        return BYTES if dtype.kind == "S" else STR
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic":
        raise ValueError(f'The dtype {dtype} needs a unit, as in "{dtype}[s]".')
    is_number = dtype.kind in "biumM" or (dtype.char in "efdFD")
    if not is_number and not is_bfloat16(dtype):
        raise ValueError(
            f"Zarr cannot hold the dtype {dtype}. Use bool, integers, floats of up to 64 bits, bfloat16, complex64, "
            'complex128, datetime64, timedelta64, str or bytes. Store lists and dicts as "json", '
            "and each member of a record as its own component."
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

    Rounding to a float is allowed, with a warning if that gives zero; overflow to infinity is not, nor is rounding an
    integer. The result may share memory with `value`.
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
    if _is_inexact(dtype) and _count_nonzero(result) < _count_nonzero(source):
        whole = re.sub(r"^row \d+ of ", "", what)  # so that a loop over rows gives one warning
        warn(f"Some values for {whole} are too small for {dtype}, and become zero. Scale them, or use a wider dtype.")
    return result


def _unrounded(value: Any, dtype: DType) -> Values:
    """`value` as an array. It holds objects where the one type that NumPy would choose for them could change some."""
    source = as_array(value)
    if type(value) is np.ndarray:
        return source
    if _is_masked(value, source.ndim):
        raise ValueError("some of its values are masked. Choose what to store for them with .filled()")
    if dtype.kind in "OUS":  # NumPy's own text and bytes drop the zeros at their end
        return as_array(value, object)
    if not isinstance(value, list | tuple) or not source.size:
        return source
    if source.dtype.kind in "mM":  # the finest unit in the list is chosen, and distant times overflow it
        return source if _are_same_seconds(value, source) else np.array(_leaves(value), object).reshape(source.shape)
    # NumPy turns [1, 2**63] and [2**53 + 1, 1.0] into float64, rounding the integers.
    if source.dtype.kind in "fc" and (dtype.kind in "iu" or (_is_inexact(dtype) and _may_be_rounded(value, source))):
        return as_array(value, object)
    return source


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if np.iterable(value) else [np.asarray(value)[()]]


def _is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or is_bfloat16(dtype)


def _may_be_rounded(given: Any, floats: Values) -> bool:
    """Whether a list holds integers, and a value so large that converting it to a float may have rounded it."""
    return floats.real.itemsize == 8 and bool((abs(floats.real) >= 2.0**53).any()) and _has_integers(given)


def _has_integers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return set(map(type, value)) != {float} and any(map(_has_integers, value))
    return as_array(value).dtype.kind in "iu"


def _count_nonzero(values: Values) -> int:
    """Count the non-zero values, with the real and imaginary parts of a complex number apart."""
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    return sum(int(np.count_nonzero(part != 0)) for part in parts)


def _is_masked(value: Any, ndim: int) -> bool:
    """Whether an array, or a list of arrays, has masked values. `np.asarray` would expose what lies under the mask."""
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
        return _as_times(source, dtype)
    if dtype.kind in "OUS":  # only other writers' arrays have these types
        result = source.astype(dtype)
        return result, np.asarray(result.astype(object) != source.astype(object))
    if kind == "O":
        if any(item is None or isinstance(item, str | bytes) for item in source.flat):
            raise TypeError("it holds text or None")
        if dtype.kind in "biu":
            result = source.astype(dtype)
            return result, np.asarray(result.astype(object) != source)
        wide = source.astype(complex if dtype.kind == "c" or np.iscomplexobj(source.tolist()) else float)
        result, changed = _cast_and_compare(wide, dtype)
        pairs = zip(source.flat, wide.ravel().tolist(), strict=True)
        return result, changed | np.reshape([_has_changed(*pair) for pair in pairs], source.shape)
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
        changed |= np.isfinite(source.real) & ~np.isfinite(result.real)
        if kind == dtype.kind == "c":
            changed |= np.isfinite(source.imag) & ~np.isfinite(result.imag)
    return result, changed


def _has_changed(number: Any, as_float: complex) -> bool:
    """Whether an integer was rounded, or a number such as a Decimal became infinite."""
    if isinstance(number, numbers.Integral):
        return int(number) != as_float
    return abs(as_float.real) == np.inf and bool(number != as_float)


def _as_times(source: Values, dtype: DType) -> tuple[Values, Values]:
    kind = source.dtype.kind
    if kind in "OU":
        items = list(map(whole_time, source.ravel().tolist()))
        finest = np.array(items, object).astype(dtype.char)
        if _are_same_seconds(items, finest):
            result, changed = _as_times(finest, dtype)
        else:  # in the finest of their units some overflow, so each is taken in its own
            own = [np.array([item], object).astype(dtype.char) for item in items]
            result, changed = map(np.concatenate, zip(*(_as_times(one, dtype) for one in own), strict=True))
            changed |= [not _are_same_seconds([item], one) for item, one in zip(items, own, strict=True)]
        return result.reshape(source.shape), changed.reshape(source.shape)
    if kind not in ("i", "u", dtype.kind):
        raise TypeError(f"it holds {source.dtype}")
    result = source.astype(dtype)
    changed = (result.astype(source.dtype) != source) & (source == source)
    return result, changed | _outside(source, np.dtype(np.int64)) if kind == "u" else changed


def whole_time(item: Any) -> Any:
    """Convert a pandas time exactly. NumPy alone drops its nanoseconds, and lets very long durations wrap."""
    if getattr(item, "nanosecond", getattr(item, "nanoseconds", 0)) > 0:
        return item.asm8
    if type(item) is datetime.timedelta and abs(item // datetime.timedelta.resolution) >= 2**63:
        raise OverflowError(f"{item} is too long to count in microseconds")
    return item


def _are_same_seconds(given: Any, times: Values) -> bool:
    """Whether `times`, which were made from `given`, did not overflow. NumPy lets them wrap."""
    if np.datetime_data(times.dtype)[0] not in ("us", "ns", "ps", "fs"):
        return True
    seconds = f"{times.dtype.char}8[s]"
    return bool((abs(np.array(given, seconds).view(np.int64) - times.astype(seconds).view(np.int64)) <= 1).all())


def _outside(values: Values, dtype: DType) -> Values:
    """Which values lie outside an integer type's range. The bounds are powers of two, so floats hold them exactly."""
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        values = values.astype(np.promote_types(values.dtype, np.float64))
        return np.asarray(~((values >= float(low)) & (values < float(high + 1))))
    return np.asarray((values < low) | (values > high))
