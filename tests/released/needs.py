"""A small dataset for each need of format 2. Run this only to add a new one: never write old ones again."""

import datetime
import decimal

import chunkstore as cs
from tests.released.contents import HERE

#: The Fields and the columns of each.
NEEDS = {
    "nulls": {
        "number": (cs.Field((), "int64", nullable=True, fill=-1), [2**53 + 1, None, 0]),
        "items": (cs.Field((2,), "float32", nullable=True, null_axes=1), [[0.5, None], None, [1, 2]]),
        "ragged": (cs.Field((None,), "int16", nullable=True), [[], [1, 2], None]),
        "text": (cs.Field((), str, nullable=True), [None, "", "naïve"]),
    },
    "json": {"chat": (cs.Field((), "json"), [[{"role": "user", "content": "naïve", "tools": None}], {}, [1, 2.0]])},
    "tiles": {
        "scan": (
            cs.Field((None, None), "int16", chunks=(1, 2, 2)),
            [[[0, 1, 2], [3, 4, 5], [6, 7, 8]], [[9]], [[1, 2, 3, 4], [5, 6, 7, 8]]],
        )
    },
    "arrow": {
        "words": (cs.Field((), "arrow", type={"list": "string"}), [["naïve", None], [], ['"\n']]),
        "event": (
            cs.Field(
                (),
                "arrow",
                type={"struct": {"at": "timestamp[ms, tz=UTC]", "sums": {"map": ["binary", "decimal(5, 2)"]}}},
            ),
            [
                {
                    "at": datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC),
                    "sums": [(b"\xff", decimal.Decimal("1.10"))],
                },
                {"at": None, "sums": []},
                {"at": None, "sums": None},
            ],
        ),
    },
}


def write(need):
    fields = {name: field.replace(compress="lz4") for name, (field, _) in NEEDS[need].items()}
    small = {name: one.replace(chunks=(4, *one.shape)) if one.handler.is_fixed else one for name, one in fields.items()}
    cs.from_arrays(HERE / f"needs-{need}", {name: rows for name, (_, rows) in NEEDS[need].items()}, fields=small)
