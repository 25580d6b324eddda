"""Any web server, for reading."""

import base64
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from chunkstore.storage.base import Blob, Take
from chunkstore.storage.services.base import Page, PerProcess, Service, failure
from chunkstore.storage.services.transport import Transport


class WebService(Service):
    """The login and the query of `url`, such as a signature, go with every request and are never shown."""

    def __init__(
        self, url: str, patience: float, *, headers: Mapping[str, str] | None = None, verify: bool | str = True
    ) -> None:
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError(f"The URL names no host. Write it as {parts.scheme}://host/path.")
        login, _, host = parts.netloc.rpartition("@")
        self._origin = f"{parts.scheme}://{host.lower()}"
        self._query = f"?{parts.query}" if parts.query else ""
        self._headers = dict(headers or {})
        if login:
            self._headers.setdefault("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
        self._transport = PerProcess(partial(Transport, "http", patience, verify, redirect=True))

    def url(self, path: str) -> str:
        return f"{self._origin}/{quote(path)}"

    def get(self, path: str, start: int, stop: int | None, version: str | None, take: Take | None = None) -> Blob:
        address = self.url(path) + self._query
        found = self._transport().get(address, self._headers, start, stop, version, _version_of, take)
        if isinstance(found, Blob):
            return found
        raise failure(self.url(path), found.status)

    stream = get

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        raise OSError(f"Cannot list {self.url(prefix)}: web servers have no standard listing. Name each file or array.")


def _version_of(headers: Mapping[str, str]) -> str:
    if tag := headers.get("ETag"):
        return tag.removeprefix("W/")
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length")
    return f"{headers.get('Last-Modified')} {size}"
