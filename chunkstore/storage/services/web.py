"""Any web server, for reading."""

import base64
import re
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from chunkstore.storage.base import Blob, ByteSink
from chunkstore.storage.services.base import ListingPage, PerProcess, Service, failure
from chunkstore.storage.services.copies import compressions_in
from chunkstore.storage.services.replies import is_made_on_demand, size_in
from chunkstore.storage.services.transport import Transport

_LARGEST_HASHED = 128 << 20


class WebService(Service):
    """The login and the query of `url`, such as a signature, go with every request and are never shown.

    Its path is sent as it is spelled, since a server may tell "%2F" from "/", and a signature covers the spelling.
    """

    def __init__(
        self, url: str, patience: float, *, headers: Mapping[str, str] | None = None, verify: bool | str = True
    ) -> None:
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError(f"The URL names no host. Write it as {parts.scheme}://host/path.")
        login, _, host = parts.netloc.rpartition("@")
        self._root = f"{parts.scheme}://{host.lower()}{_escaped(parts.path)}".rstrip("/")
        self._spellings: dict[str, str] = {}
        self._query = f"?{parts.query}" if parts.query else ""
        self._headers = dict(headers or {})
        if login:
            self._headers.setdefault("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
        self._transport = PerProcess(partial(Transport, "http", patience, verify, redirect=True))

    def url(self, path: str) -> str:
        return f"{self._root}/{self._spellings.get(path) or quote(path)}".removesuffix("/")

    def key_of(self, name: str) -> str:
        key = unquote(name).rpartition("/")[2].replace("\0", "")
        key = key if key.strip(".") else name
        self._spellings[key] = _escaped(name)
        return key

    def get(self, path: str, start: int, stop: int | None, version: str | None, take: ByteSink | None = None) -> Blob:
        address = self.url(path) + self._query
        found = self._transport().get(address, self._headers, start, stop, version, _version_of, take)
        if isinstance(found, Blob):
            return found
        raise failure(self.url(path), found.status)

    stream = get

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        raise OSError(
            f"Cannot list {self.url(prefix)}: web servers have no standard listing. Name each file or array. "
            "If this is meant to be a file, the server does not have it."
        )


def _escaped(path: str) -> str:
    """Escape only what a URL cannot hold."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path), safe="%/!$&'()*+,;=:@")


def _version_of(headers: Mapping[str, str]) -> str | None:
    if tag := headers.get("ETag"):
        return tag.removeprefix("W/")
    size = size_in(headers)
    comes_whole = "Content-Range" not in headers and (size or 0) <= _LARGEST_HASHED
    if comes_whole or is_made_on_demand(headers) or compressions_in(headers.get("Content-Encoding")):
        return None
    return f"{headers.get('Last-Modified')} {size}"
