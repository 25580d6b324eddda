"""The `pad` option."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field


class Padding:
    """Which components are padded, and with what. `fields` describes a row of the padded batch."""

    def __init__(self, fields: Mapping[str, Field], pad: Any) -> None:
        ragged = [name for name, field in fields.items() if field.varies]
        given = pad if isinstance(pad, dict) else {} if pad is None else dict.fromkeys(ragged, pad)
        for name in given:
            if name not in ragged:
                raise ValueError(f"pad names {name!r}, but the components that vary in shape are {ragged}.")
            if f"{name}_length" in fields:
                raise ValueError(f"Padding {name!r} adds {name + '_length'!r}, which exists. select() it away.")
        self.values = {
            name: cast_exactly(value, fields[name].dtype, f"padding {name!r}") for name, value in given.items()
        }
        self.fields: dict[str, Field] = {}
        for name, field in fields.items():
            self.fields |= {name: field} | ({f"{name}_length": Field((), np.int64)} if name in given else {})

    def __call__(self, batch: Batch) -> Batch:
        if not self.values:
            return batch
        padded = {}
        for name, column in batch.items():
            if name in self.values:
                padded[name], padded[f"{name}_length"] = column.pad(self.values[name])
            else:
                padded[name] = column
        return padded
