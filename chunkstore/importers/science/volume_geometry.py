"""Where the values of a volume lie in space and time, and the components that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkstore.arrays.types import Values
from chunkstore.importers.base import TEXT
from chunkstore.importers.media.folder_labels import FileFacts
from chunkstore.kinds.field import Field

SPACE = "xyz"
# Headers hold float32, so two files on one grid often differ in the last digits.
_RELATIVE_TOLERANCE, _AFFINE_TOLERANCE = 1e-5, 1e-4


@dataclass(frozen=True)
class Geometry:
    """Each mapping is by the letter of an axis, in the array's order. NaN and empty text stand for unknown."""

    spacing: Mapping[str, float]
    units: Mapping[str, str]
    origin: Mapping[str, float] = field(default_factory=dict)
    affine: Values | None = None

    def contradicts(self, other: "Geometry") -> bool:
        """Whether both say where something is in space, and disagree."""
        if self.affine is not None and other.affine is not None:
            return not np.allclose(self.affine, other.affine, _RELATIVE_TOLERANCE, _AFFINE_TOLERANCE, equal_nan=True)
        return any(
            abs(ours[axis] - theirs[axis]) > _RELATIVE_TOLERANCE * abs(theirs[axis])
            for ours, theirs in ((self.spacing, other.spacing), (self.origin, other.origin))
            for axis in ours.keys() & theirs.keys() & set(SPACE)
        )


def geometry_facts(rows: Sequence[Geometry], prefix: str) -> FileFacts:
    """A component for each thing that any of the rows has, with `prefix` before its name."""
    space = max(([axis for axis in row.spacing if axis in SPACE] for row in rows), key=len)
    columns: dict[str, Any] = {}
    if all(row.affine is not None for row in rows):
        columns["affine"] = np.array([row.affine for row in rows], np.float64)
    columns["spacing"] = np.array([[row.spacing.get(axis, np.nan) for axis in space] for row in rows], np.float64)
    if any(row.origin for row in rows):
        columns["origin"] = np.array([[row.origin.get(axis, 0) for axis in space] for row in rows], np.float64)
    columns["unit"] = [_one_or_each([row.units.get(axis, "") for axis in space]) for row in rows]
    if any("t" in row.spacing for row in rows):
        columns["time_step"] = np.array([row.spacing.get("t", np.nan) for row in rows], np.float64)
        columns["time_unit"] = [row.units.get("t", "") for row in rows]
    columns = {prefix + name: column for name, column in columns.items()}
    fields = {name: TEXT if isinstance(one, list) else Field(one.shape[1:], one.dtype) for name, one in columns.items()}
    return FileFacts(fields, columns)


def _one_or_each(units: Sequence[str]) -> str:
    known = set(filter(None, units))
    return ",".join(units) if len(known) > 1 else "".join(known)
