"""Grouping records into lists, since passing each between threads would cost too much."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_MOST_RECORDS = 1024
_MOST_BYTES = 2**20


def in_lists(records: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield lists of bounded size. The records that came before an error are yielded before it is raised."""
    gathered: list[T] = []
    size = 0
    try:
        for record in records:
            gathered.append(record)
            size += size_of(record)
            if len(gathered) == _MOST_RECORDS or size >= _MOST_BYTES:
                yield gathered
                gathered, size = [], 0
    except Exception:
        yield gathered
        raise
    yield gathered
