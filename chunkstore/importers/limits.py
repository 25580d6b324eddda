"""Limits on the size of a table, row or value, so that absurd input is refused before it takes all memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from chunkstore.errors import FormatError
from chunkstore.support.arguments import byte_size, whole_number

_DEEPEST_ALLOWED = 2000  # parsers written in C recurse too, and crash when their stack runs out
_FRAMES_FOR_A_LEVEL = 6


@dataclass(frozen=True)
class Limits:
    """Each check raises a FormatError that starts with `what`, such as "Line 3 of a.csv", and names the option."""

    max_columns: int = 10_000
    #: For what is parsed, and takes several times its size meanwhile: a line, a JSON object, an Avro block.
    max_record_bytes: int = 128 << 20
    #: For what is copied as it is: one row of an array, one decoded image.
    max_row_bytes: int = 1 << 30
    max_depth: int = 128

    @classmethod
    def of(cls, **given: Any) -> "Limits":
        """From a user's options, where None is the default and a size may be text such as "1GiB"."""
        limits = cls(**{
            name: byte_size(name, value) if name.endswith("_bytes") else whole_number(name, value, 1)
            for name, value in given.items()
            if value is not None
        })  # fmt: skip
        if limits.max_depth > _DEEPEST_ALLOWED:
            raise ValueError(f"max_depth can be at most {_DEEPEST_ALLOWED}, not {limits.max_depth}.")
        return limits

    def check_columns(self, count: int, what: str, way_out: str = "Keep fewer with select") -> None:
        if count > self.max_columns:
            raise _refusal(f"{what} has over {self.max_columns:,} columns", "max_columns", way_out)

    def check_record(self, size: int, what: str, way_out: str = "Check the file") -> None:
        if size > self.max_record_bytes:
            raise _refusal(f"{what} is longer than {_size(self.max_record_bytes)}", "max_record_bytes", way_out)

    def check_row(self, size: int, what: str, way_out: str = "Leave it out with select") -> None:
        if size > self.max_row_bytes:
            raise _refusal(f"{what} takes {_size(size)}, over {_size(self.max_row_bytes)}", "max_row_bytes", way_out)

    def check_depth(self, depth: int, what: str, way_out: str = "Flatten it") -> None:
        if depth > self.max_depth:
            raise self.too_deep(what, way_out)

    def too_deep(self, what: str, way_out: str = "Flatten it") -> FormatError:
        return _refusal(f"{what} is nested over {self.max_depth} deep", "max_depth", way_out)

    @contextmanager
    def room_to_recurse(self) -> Iterator[None]:
        """Let Python follow values as deep as a raised `max_depth`. The default needs nothing."""
        usual, extra = sys.getrecursionlimit(), self.max_depth - Limits.max_depth
        if extra <= 0:
            yield
            return
        sys.setrecursionlimit(usual + _FRAMES_FOR_A_LEVEL * extra)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual)


def _refusal(fact: str, option: str, way_out: str) -> FormatError:
    return FormatError(f"{fact}, which is the limit. {way_out}, or raise {option} (--{option.replace('_', '-')}).")


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
