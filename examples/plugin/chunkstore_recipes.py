"""A package that adds a kind, an importer and a URL scheme to chunkstore. pyproject.toml names the three."""

import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import chunkstore as cs
from chunkstore.extending import Contents, File, Part, Request, ValueKind


class FractionKind(ValueKind):
    """Exact fractions, as in Field((), "fraction")."""

    name, holds = "fraction", Fraction

    def to_json(self, value: Fraction) -> list[int]:
        return [value.numerator, value.denominator]

    def from_json(self, stored: list[int]) -> Fraction:
        return Fraction(*stored)


ENDINGS = ["recipe"]


def open_source(files: Sequence[File], request: Request, servings: int = 1) -> Contents:
    """Files with lines such as "3/4 sugar". Each file is a part, which any process may read."""
    fields = {"cups": cs.Field((), "fraction"), "ingredient": cs.Field((), str)}
    return Contents(fields, [Part(partial(_batches, file, int(servings))) for file in files])


def _batches(file: File, servings: int) -> Iterator[dict[str, Any]]:
    try:
        pairs = [line.split(maxsplit=1) for line in file.read().decode("utf-8-sig").splitlines() if line.strip()]
        yield {
            "cups": [Fraction(cups) * servings for cups, _ in pairs],
            "ingredient": [ingredient.strip() for _, ingredient in pairs],
        }
    except (ValueError, ZeroDivisionError) as error:
        raise cs.FormatError(f'Cannot read {file.url}: {error}. Write UTF-8 lines such as "3/4 sugar".') from error


def pantry(url: str, **options: Any) -> cs.Storage:
    """pantry://name is a folder under $PANTRY."""
    return cs.LocalStorage(os.path.join(os.environ.get("PANTRY", "pantry"), url.removeprefix("pantry://")), **options)
