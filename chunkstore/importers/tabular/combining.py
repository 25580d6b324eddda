"""Tables of very many columns, and the options that store those as one component."""

from collections.abc import Sequence
from dataclasses import dataclass

_MANY_NEW_COLUMNS = 64


@dataclass(frozen=True)
class Combining:
    """All columns but those `apart` go in the component `name`."""

    name: str
    apart: frozenset[str]

    @classmethod
    def of(cls, combine: str | None, apart: str | Sequence[str]) -> "Combining | None":
        names = frozenset(map(str, apart if isinstance(apart, list | tuple | set) else [apart]))
        if combine is None and not names:
            return None
        if not isinstance(combine, str) or not combine or combine in names:
            raise ValueError(f"combine must name a new component for the columns that are not apart, not {combine!r}.")
        return cls(combine, names)


def is_growing(columns_before: int, columns: int) -> bool:
    """Whether to sample more rows: new columns keep appearing, and each would make the conversion start again."""
    return columns - columns_before > _MANY_NEW_COLUMNS


def way_out(form: str) -> str:
    return f"Keep fewer with select, or store them as {form} with combine='name' (and apart=[...] for exceptions)"
