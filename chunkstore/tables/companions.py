"""Hidden components that are stored for the sake of another: its null flags, lengths and seek tables.

Each is an ordinary component, whose name is the other's with a suffix. So all that writes, checks and removes
components serves them too.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from chunkstore.arrays.codecs import IMAGE_CODECS
from chunkstore.kinds.field import LENGTHS, NULLS, Field
from chunkstore.tables.description import dims_of

VALID, LENGTH, SEEK = "::valid", "::length", "::seek"
#: A suffix has this meaning only in a dataset with the need. In any other, users may have it in their own names.
_SUFFIXES = {NULLS: (VALID,), LENGTHS: (LENGTH, SEEK)}


def suffixes_for(needs: Iterable[str]) -> tuple[str, ...]:
    return tuple(suffix for need in needs for suffix in _SUFFIXES.get(need, ()))


def needs_of(fields: Iterable[Field]) -> set[str]:
    return {need for field in fields for need in field.needs}


def without_companions(names: Iterable[str], needs: Iterable[str]) -> list[str]:
    suffixes = suffixes_for(needs)
    return [name for name in names if not name.endswith(suffixes)] if suffixes else list(names)


def folder_name(name: str, needs: Iterable[str]) -> str:
    """Other tools find the flags of `x` in `x_valid`."""
    return "_".join(name.rsplit("::", 1)) if name.endswith(suffixes_for(needs)) else name


def companions_of(name: str, field: Field) -> dict[str, Field]:
    found = {}
    if field.nullable:
        axes, compress = field.null_axes, None if field.compress in IMAGE_CODECS else field.compress
        dims = field.dims and dims_of(name, field)[: 1 + axes]
        found[name + VALID] = Field(field.shape[:axes], bool, compress=compress, dims=dims)
    if field.handler.keeps_lengths:
        found[name + LENGTH] = Field((), np.int64)
    if field.handler.is_timed:
        found[name + SEEK] = Field((), str)
    return found


def with_companions(fields: Mapping[str, Field]) -> dict[str, Field]:
    """Companions come last, so that users' components have the first choice of folders."""
    return dict(fields) | {key: one for item in fields.items() for key, one in companions_of(*item).items()}


def check_no_clash(names: Iterable[str], needs: Iterable[str]) -> None:
    """Refuse a user's component whose name would be taken for a companion's."""
    suffixes = suffixes_for(needs)
    if taken := [name for name in names if name.endswith(suffixes)]:
        raise ValueError(f"In this dataset, names that end as {taken[0]!r} does are the library's own. Rename it.")
