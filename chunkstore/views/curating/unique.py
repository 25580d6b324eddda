"""The rows that `unique` keeps."""

from typing import Any

import numpy as np

from chunkstore.arrays.types import Ints
from chunkstore.tables.source import Source
from chunkstore.views.curating.equality import are_first, equal_in_both, first_equals
from chunkstore.views.curating.keys import key_names


def unique_rows(source: Source, on: Any) -> Ints:
    first, *others = key_names(source, "on", on)
    firsts = first_equals(source, first)[0]
    for name in others:
        firsts = equal_in_both(firsts, first_equals(source, name)[0])
    return np.flatnonzero(are_first(firsts))
