"""What loaders and adapters make of nulls, which no tensor can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.columns.batches import Batch, Row
from chunkstore.columns.nulls import is_masked
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import filled, is_null


class Filling:
    """Gives `fill` or an empty row for each null, and adds `<name>_valid`. `fields` describes a row of the result."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.nullable = {name: field for name, field in fields.items() if field.nullable}
        self.fields: dict[str, Field] = {}
        for name, field in fields.items():
            if not field.nullable:
                self.fields[name] = field
            elif f"{name}_valid" in fields:
                raise ValueError(
                    f"{name!r} is nullable, so its batches have {name + '_valid'!r}, which exists. select() it away."
                )
            else:
                self.fields[name] = field.replace(nullable=False, null_axes=0)
                self.fields[f"{name}_valid"] = Field(field.shape[: field.null_axes], bool)

    def __call__(self, batch: Batch) -> Batch:
        if not self.nullable:
            return batch
        result = {}
        for name, column in batch.items():
            if name in self.nullable:
                result[name], result[f"{name}_valid"] = filled(self.nullable[name], column)
            else:
                result[name] = column
        return result

    def row(self, row: Mapping[str, Any]) -> Row:
        """Fill the nulls of one row that a user's function returned. Any `_valid` flags that it has are kept."""
        result = dict(row)
        for name, field in self.nullable.items():
            if name not in row:
                continue
            value, valid = row[name], np.ones(field.least_shape[: field.null_axes], bool)
            if is_null(value):
                blank = field.handler.blank(field)
                result[name], valid = blank[()] if isinstance(blank, np.ndarray) else blank, ~valid
            elif is_masked(value) or (field.null_axes and getattr(value, "dtype", None) == np.dtype(object)):
                values, flags = filled(field, value[None].copy())
                result[name], valid = values[0], flags[0]
            result.setdefault(f"{name}_valid", valid[()])
        return result
