"""An Arrow table as a pandas DataFrame."""

from typing import Any

from chunkstore.arrow.buffers import pa
from chunkstore.support.extras import require

pd = require("pandas", "pandas")


def frame_of(table: Any) -> Any:
    """As pyarrow gives it, but integers with nulls do not become floats, and categories may be intervals."""
    categoricals = {}
    for at, member in enumerate(table.schema):
        if pa.types.is_dictionary(member.type) and isinstance(member.type.value_type, pa.BaseExtensionType):
            chunks, kind = table.column(at).chunks, member.type.value_type
            values = pa.chunked_array([chunk.dictionary.take(chunk.indices) for chunk in chunks], kind)
            categories = pa.chunked_array([chunk.dictionary for chunk in chunks], kind).to_pandas().unique()
            categoricals[member.name] = pd.Categorical(values.to_pandas(), categories, member.type.ordered)
            table = table.set_column(at, member.name, values)
    frame = table.to_pandas(integer_object_nulls=True)
    names = list(frame.columns)
    for member in table.schema:
        if names.count(member.name) != 1:  # it is the index, or another column has the same name
            continue
        if member.name in categoricals:
            frame[member.name] = categoricals[member.name]
        elif frame[member.name].dtype == object and (dtype := _nullable_dtype(member.type)):
            frame[member.name] = frame[member.name].astype(dtype)
    return frame


def _nullable_dtype(kind: Any) -> str | None:
    if pa.types.is_integer(kind):
        return f"{'Int' if pa.types.is_signed_integer(kind) else 'UInt'}{kind.bit_width}"
    return "boolean" if pa.types.is_boolean(kind) else None
