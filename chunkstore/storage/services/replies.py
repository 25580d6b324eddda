"""From the successful reply to a GET, to the bytes that were asked for."""

import re
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from chunkstore.storage.base import Blob, ByteSink, VersionMismatchError
from chunkstore.storage.services.base import TransientError
from chunkstore.storage.services.copies import WholeCopy, compressions_in, kept_copy

_JUST_NOW_SECONDS = 2

#: Gives the version that a reply's headers name: "" if they name none, or None if only its bytes can tell.
VersionOf = Callable[[Mapping[str, str]], str | None]


class RangeRequest(NamedTuple):
    """`object[start:stop]` at `url`, and of `version` unless that is None."""

    url: str
    start: int
    stop: int | None
    version: str | None

    @property
    def is_range(self) -> bool:
        return bool(self.start) or self.stop is not None


def size_in(headers: Mapping[str, str]) -> int | None:
    """The size of the whole object, as it is sent."""
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
    return int(size) if size.isdecimal() else None


def is_made_on_demand(headers: Mapping[str, str]) -> bool:
    """Whether Last-Modified is just the time of the reply, as in an export, and so tells no versions apart."""
    modified, sent = (parsedate_tz(headers.get(name, "")) for name in ("Last-Modified", "Date"))
    return bool(modified and mktime_tz(modified) >= (mktime_tz(sent) if sent else time.time()) - _JUST_NOW_SECONDS)


def from_copy(headers: Mapping[str, str], wanted: RangeRequest, current: str | None) -> Blob | None:
    """The range, if there is a copy of the object that these headers describe."""
    if current is not None:
        copy = kept_copy(wanted.url, current)
    elif copy := kept_copy(wanted.url, wanted.version):
        is_same_time = headers.get("Last-Modified") == copy.stamp or is_made_on_demand(headers)
        is_same_size = size_in(headers) in (None, copy.size) or compressions_in(headers.get("Content-Encoding"))
        copy = copy if is_same_time and is_same_size else None
    return copy.blob(wanted.start, wanted.stop) if copy else None


def from_part(response: Any, wanted: RangeRequest, version: str, take: ByteSink | None, piece: int) -> Blob:
    given = re.fullmatch(r"bytes (\d+)-(-?\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if not given:
        raise TransientError("a partial reply with no valid Content-Range")
    size = int(given[3])
    span = range(size)[wanted.start : wanted.stop]
    if take and span and (int(given[1]), response.length_remaining) == (span.start, len(span)):
        while response.length_remaining:  # urllib3 raises an error if the reply ends early
            take(response.read(piece))
        return Blob(b"", version, size)
    data = response.read()
    if len(data) < len(span) and (int(given[1]), int(given[2]) + 1) == (span.start, span.start + len(data)) and data:
        return Blob(data, version, size)  # a server may give less than was asked for, if it says so
    if len(data) != len(span) or (span and int(given[1]) != span.start):
        raise TransientError(f"{len(data)} bytes from {given[1]} came instead of {len(span)} from {span.start}")
    return Blob(data, version, size)


def from_start(response: Any, wanted: RangeRequest, version: str, piece: int) -> Blob:
    """Read a whole reply of known length only as far as the range goes."""
    size, pieces, at = response.length_remaining, [], 0
    span = range(size)[wanted.start : wanted.stop]
    while at < span.stop and (data := response.read(piece)):
        pieces.append(data[max(0, span.start - at) : span.stop - at])
        at += len(data)
    if at < span.stop:
        raise TransientError("the reply was cut short")
    return Blob(b"".join(pieces), version, size)


def from_whole(response: Any, wanted: RangeRequest, version: str | None, piece: int) -> Blob:
    """Read all of a whole reply, undo its Content-Encoding, and keep a copy for the next range."""
    headers, address = response.headers, urlsplit(wanted.url)
    compressions = compressions_in(headers.get("Content-Encoding"))
    if not (wanted.is_range or compressions or version is None):
        data = response.read()
        return Blob(data, version, len(data))
    copy = WholeCopy(iter(partial(response.read, piece), b""), version, headers.get("Last-Modified"))
    if version is None and wanted.version not in (None, copy.version):
        raise VersionMismatchError(address.path)
    copy = copy.decoded(compressions, address._replace(query="").geturl())
    copy.keep(wanted.url)
    return copy.blob(wanted.start, wanted.stop)
