"""Floats that lie side by side in an Avro record, read as one value.

Avro stores them as NumPy does, with nothing between. So a schema that has a `fixed` in their place describes the same
bytes, and fastavro then makes one Python object for them all.
"""

from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from chunkstore.arrays.types import DType
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.support.extras import require

fastavro = require("fastavro", "avro")

_DTYPES = {"float": "<f4", "double": "<f8"}


class FloatRuns:
    """The runs in records of the writer's `schema` and the Arrow type `kind`. Each takes the name of its first float.

    `joined_schema` and `joined_kind` describe the records with the runs joined. The first is None if none is.
    """

    def __init__(self, schema: Any, kind: Any) -> None:
        self.joined_schema: Any = None
        self.joined_kind = self._kind = kind
        self._runs: dict[str, DType] = {}
        fields, members, runs = [], [], {}
        for are_floats, group in groupby(schema["fields"] if schema else (), _is_float):
            run = list(group)
            if are_floats and len(run) > 1:
                name, dtype = run[0]["name"], np.dtype([(str(n), _DTYPES[f["type"]]) for n, f in enumerate(run)])
                runs[name] = dtype
                fixed = {"type": "fixed", "name": f"FloatRun{len(runs)}", "size": dtype.itemsize}
                fields.append({"name": name, "type": fixed})
                members.append((name, pa.binary(dtype.itemsize)))
            else:
                fields += run
                members += [(field["name"], kind.field(field["name"]).type) for field in run]
        if runs:
            # With a new name, a recursive schema fails to parse, which is wanted: its inner records would not be
            # joined.
            joined = schema | {"name": f"{schema['name']}_", "fields": fields}
            with suppress(fastavro.schema.UnknownType, fastavro.schema.SchemaParseException):
                fastavro.parse_schema(joined)
                self.joined_schema, self.joined_kind, self._runs = joined, pa.struct(members), runs

    def batch(self, records: Any) -> Any:
        """From an array of `joined_kind`, a batch with a column for each float."""
        columns = []
        for member, array in zip(records.type, records.flatten(), strict=True):
            if (dtype := self._runs.get(member.name)) is None:
                columns.append(array)
            else:
                floats = np.frombuffer(array.buffers()[1], dtype, len(array))
                columns += [pa.array(floats[name].copy()) for name in dtype.names or ()]
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(self._kind))


def _is_float(field: dict[str, Any]) -> bool:
    return field["type"] in ("float", "double")
