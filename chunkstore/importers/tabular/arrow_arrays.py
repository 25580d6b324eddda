"""One Arrow array as a column, through its buffers and with no loop over rows."""

from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.arrow.buffers import flat_values, run_numbers
from chunkstore.arrow.buffers import number_dtype as number_dtype
from chunkstore.arrow.buffers import pa as pa
from chunkstore.arrow.buffers import pc as pc
from chunkstore.arrow.buffers import raw_rows as raw_rows
from chunkstore.arrow.buffers import validity as validity
from chunkstore.columns.ragged import Ragged
from chunkstore.importers.tabular.jsontext import to_json


def plain(array: Any) -> Any:
    """The same values with no encoding, view or extension type around them. Tensors keep theirs, for the shape."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(array.values).take(run_numbers(array))
    if _is_wrapper(kind):
        return plain(array.storage)
    return array if (simpler := plain_type(kind)) is kind else array.cast(simpler)


def plain_type(kind: Any) -> Any:
    """The type of what `plain` gives."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if _is_wrapper(kind):
        return plain_type(kind.storage_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind) else kind


def _is_wrapper(kind: Any) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.FixedShapeTensorType)


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_binary(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def row_shape(kind: Any) -> tuple[tuple[int | None, ...], Any]:
    """The shape of one row, of which only the first axis may vary, and the type of its items."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape), kind.value_type
    shape: list[int | None] = []
    while pa.types.is_fixed_size_list(kind) or (_is_list(kind) and not shape):
        shape.append(None if _is_list(kind) else kind.list_size)
        kind = kind.value_type
    return tuple(shape), kind


def has_null_items(array: Any) -> bool:
    """Whether a list that is not null itself holds a null."""
    array = getattr(array, "storage", array)
    while _is_list(array.type) or pa.types.is_fixed_size_list(array.type):
        array = array.flatten()
        if array.null_count:
            return True
    return False


def items_of(array: Any) -> tuple[Values, Values | None]:
    """All items end to end, and which are valid, unless all are. A null list of a fixed size gives invalid items."""
    array = getattr(array, "storage", array)
    if _is_list(array.type):
        array = array.flatten()
    valid = validity(array) if array.null_count else None
    while pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        array = array.values.slice(array.offset * size, len(array) * size)
        valid = None if valid is None else valid.repeat(size)
        if array.null_count:
            valid = validity(array) if valid is None else valid & validity(array)
    return flat_values(array), valid


def shaped_like(array: Any, items: Values) -> Values | Ragged:
    """Lay out `items`, which match `items_of(array)`, as the rows of `array`."""
    shape, _ = row_shape(array.type)
    if None not in shape:
        return items.reshape((len(array), *shape))  # type: ignore[arg-type]
    shapes = np.empty((len(array), len(shape)), np.int64)
    shapes[:, 0], shapes[:, 1:] = flat_values(array.value_lengths()) * validity(array), np.array(shape[1:])
    return Ragged(items, shapes=shapes)


def is_too_long_for_floats(decimals: Any) -> bool:
    """Whether some decimal has more than the 15 significant digits that a float64 always gives back."""
    if decimals.type.precision <= 15:
        return False
    digits = pc.replace_substring_regex(decimals.cast(pa.string()), r"E.*|\D", "")
    return bool((pc.max(pc.binary_length(pc.ascii_trim(digits, "0"))).as_py() or 0) > 15)


def json_rows(array: Any) -> list[str]:
    """Each row as JSON text; a null one, as empty text."""
    readable = _with_times_as_text(array.type)
    rows = (array if readable == array.type else array.cast(readable)).to_pylist()
    if "map<" in str(readable):
        rows = [_with_maps_as_objects(row, readable) for row in rows]
    return ["" if row is None else to_json(row) for row in rows]


def _with_times_as_text(kind: Any) -> Any:
    """Python's own types would lose nanoseconds."""
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_duration(kind):
        return pa.string()
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    members = [kind.field(at).with_type(_with_times_as_text(kind.field(at).type)) for at in range(kind.num_fields)]
    if all(member.type == kind.field(at).type for at, member in enumerate(members)):
        return kind
    return pa.struct(members) if pa.types.is_struct(kind) else pa.large_list(members[0])


def _with_maps_as_objects(value: Any, kind: Any) -> Any:
    """A map whose keys are not distinct texts stays a list of pairs."""
    if value is None or not kind.num_fields:
        return value
    if pa.types.is_struct(kind):
        return {member.name: _with_maps_as_objects(value[member.name], member.type) for member in kind}
    if not pa.types.is_map(kind):
        return [_with_maps_as_objects(item, kind.value_type) for item in value]
    pairs = [(key, _with_maps_as_objects(item, kind.item_type)) for key, item in value]
    return dict(pairs) if is_text(kind.key_type) and len(dict(pairs)) == len(pairs) else pairs
