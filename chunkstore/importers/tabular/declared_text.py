"""Text columns whose file declares what they mean: times of some Arrow type, or a list of classes."""

from collections.abc import Iterable
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.importers.tabular.arrow_arrays import pa, pc


def joined(files: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Classes are matched by name. Times must agree in their zone."""
    meanings: dict[str, Any] = {}
    for url, own in files:
        for name, meaning in own.items():
            before = meanings.get(name, meaning)
            if isinstance(meaning, list) and isinstance(before, list):
                meanings[name] = list(dict.fromkeys(before + meaning))
            elif getattr(meaning, "tz", ()) == getattr(before, "tz", ()):
                meanings[name] = meaning if meaning.unit == "ns" else before
            else:
                raise FormatError(f"{name!r} has another type or zone in {url} than before. Convert it separately.")
    return meanings


def with_meanings(batch: Any, meanings: dict[str, Any]) -> Any:
    for name, meaning in meanings.items():
        try:
            column = _classes(batch[name], meaning) if isinstance(meaning, list) else _times(batch[name], meaning)
        except ValueError as error:
            raise FormatError(
                f"{name!r} does not hold what its schema says ({error}). To keep its text, give it Field((), str)."
            ) from None
        batch = batch.set_column(batch.schema.get_field_index(name), name, column)
    return batch


def _classes(texts: Any, names: list[str]) -> Any:
    places = pc.index_in(texts, pa.array(names))
    if places.null_count > texts.null_count:
        raise ValueError("a value is not among its classes")
    return pa.DictionaryArray.from_arrays(places, pa.array(names))


def _times(texts: Any, kind: Any) -> Any:
    """Older versions of pandas end a time with Z even where it has no zone."""
    return (texts if kind.tz else pc.ascii_rtrim(texts, "Z")).cast(kind)
