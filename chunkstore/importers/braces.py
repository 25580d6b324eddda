"""Patterns such as `shard-{000..127}.tar` and `{train,test}.tar`, as a shell expands them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from chunkstore.importers.files import Locations, as_list, find_files
from chunkstore.storage.base import Storage
from chunkstore.storage.urls import StorageOptions, Url

_RANGE = r"(?P<first>[0-9]{1,18})\.\.(?P<last>[0-9]{1,18})"
_CHOICE = r"(?:[^{},]|\{[^{}]*\})*"  # which may have braces of its own
_BRACES = re.compile(rf"\{{(?:{_RANGE}|(?P<choices>{_CHOICE}(?:,{_CHOICE})+))\}}")
_OUTER_COMMA = re.compile(r",(?![^{}]*\})")


def with_braces_expanded(locations: Locations, options: StorageOptions) -> Iterator[Url]:
    """A name that exists is never a pattern. Names come one by one, so the first that is missing ends a vast range."""
    for location in as_list(locations):
        text = "" if isinstance(location, Storage) else os.fspath(location)
        yield from _expanded(text) if _BRACES.search(text) and not _exists(text, options) else [location]


def _exists(location: str, options: StorageOptions) -> bool:
    with suppress(OSError):  # a web server cannot list, and a bucket may refuse to
        return bool(find_files(location, options))
    return False


def _expanded(text: str) -> Iterator[str]:
    if not (match := _BRACES.search(text)):
        yield text
        return
    for choice in _numbers(match["first"], match["last"]) if match["first"] else _OUTER_COMMA.split(match["choices"]):
        yield from _expanded(text[: match.start()] + choice + text[match.end() :])


def _numbers(first: str, last: str) -> Iterator[str]:
    """With zeros in front, if either end has them."""
    is_padded = any(end.startswith("0") and end != "0" for end in (first, last))
    width, step = max(len(first), len(last)) if is_padded else 0, 1 if int(first) <= int(last) else -1
    return (f"{number:0{width}}" for number in range(int(first), int(last) + step, step))
