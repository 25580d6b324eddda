"""Putting rows together into a column."""

from collections.abc import Sequence
from typing import Any

from chunkstore.arrays.types import Allocate
from chunkstore.columns.batches import Column
from chunkstore.kinds.field import Field


def stack_rows(field: Field, values: Sequence[Any], allocate: Allocate | None = None) -> Column:
    """One column from rows that already have the field's shape and type."""
    return field.handler.stack(field, values, allocate)
