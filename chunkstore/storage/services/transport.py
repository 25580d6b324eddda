"""Plain HTTP, which costs a fraction of the CPU that a cloud's own client spends on a request."""

import io
import os
import re
import ssl
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from chunkstore.storage.base import Blob, Take, VersionMismatchError
from chunkstore.storage.services.base import TransientError
from chunkstore.support.extras import require
from chunkstore.support.lru import LruCache

_CONNECTIONS = 128
_REDIRECTS = 10
_PIECE = 2 << 20  # written to a file, this fills a huge page, which is the fastest kind to map
_LONGEST_MESSAGE = 1 << 16
_LARGEST_KEPT = 128 << 20

# Whole objects from servers that ignore Range, or each range would download them again.
_kept: LruCache[bytes] = LruCache(2 * _LARGEST_KEPT)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Transport:
    """Pooled connections for one process. Network faults are raised as TransientError.

    `verify` is a file of certificates to trust, or False to trust any server.
    """

    def __init__(self, extra: str, patience: float, verify: bool | str = True, *, redirect: bool = False) -> None:
        self._urllib3 = require("urllib3", extra)
        self._extra, self._patience, self._verify, self._redirect = extra, patience, verify, redirect
        self._pools: dict[tuple[str, str], Any] = {}

    def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
        if body is not None:
            headers = {**headers, "Content-Length": str(len(body))}
        # As a file, the body is sent in pieces, so the time limit is on silence rather than on the whole upload.
        with self._exchange(method, url, headers, None if body is None else io.BytesIO(body)) as response:
            return Reply(response.status, response.headers, response.read())

    def get(
        self,
        url: str,
        headers: Mapping[str, str],
        start: int,
        stop: int | None,
        version: str | None,
        version_of: Callable[[Mapping[str, str]], str],
        take: Take | None = None,
    ) -> Blob | Reply:
        """Return `object[start:stop]`, whether or not the server honours ranges, or the reply that refused it.

        The bytes of a partial reply that names `version` go to `take` instead, if it is given, as they arrive.
        """
        if start or stop is not None:
            span = str(start) if start < 0 else f"{start}-{'' if stop is None else stop - 1}"
            headers = {**headers, "Range": f"bytes={span}"}
        with self._exchange("GET", url, headers, None) as response:
            if response.status not in (200, 206):
                refusal = Reply(response.status, response.headers, response.read(_LONGEST_MESSAGE))
            else:
                current = version_of(response.headers)
                if version and current and current != version:
                    raise VersionMismatchError(urlsplit(url).path)
                if response.status == 206:
                    return _part(response, start, stop, current, take if version == current else None)
                return _cut_from_whole(response, url, start, stop, current, may_reuse=version == current)
        if refusal.status != 416:
            return refusal
        # The range starts past the end, or the object is empty. Only a reply with a body names the version.
        unranged = {name: value for name, value in headers.items() if name != "Range"}
        probe = self.get(url, unranged, 0, 1 if start > 0 else None, version, version_of)
        if isinstance(probe, Blob) and probe.size > max(start, 0):
            raise TransientError("the server refused a range that exists")
        return probe._replace(data=b"") if isinstance(probe, Blob) else probe

    @contextmanager
    def _exchange(self, method: str, url: str, headers: Mapping[str, str], body: io.BytesIO | None) -> Iterator[Any]:
        host = urlsplit(url).hostname
        try:
            for _ in range(_REDIRECTS):
                response = self._pool(url).urlopen(
                    method, url, body=body, headers=headers, redirect=False, preload_content=False, decode_content=False
                )
                try:
                    target = self._redirect and response.get_redirect_location()
                    if not target:
                        yield response
                        return
                finally:
                    if response.length_remaining == 0:
                        response.drain_conn()
                    response.close()  # closes the connection too, unless the body was read to its end
                    response.release_conn()
                target = urljoin(url, target)
                if urlsplit(target)[:2] != urlsplit(url)[:2]:  # the others may hold credentials
                    headers = {name: value for name, value in headers.items() if name == "Range"}
                url = target
            raise OSError(f"{host} redirected a request more than {_REDIRECTS} times.")
        except self._urllib3.exceptions.HTTPError as error:
            if isinstance(reason := error.args[0] if error.args else None, ssl.SSLCertVerificationError):
                raise OSError(
                    f"The certificate of {host} is not trusted ({reason.verify_message}). "
                    'Name a file of certificates with storage_options={"verify": path}.'
                ) from None
            if isinstance(error, ValueError):
                raise ValueError(f"The URL of {host} is malformed ({type(error).__name__}).") from None
            raise TransientError(str(error)) from None

    def _pool(self, url: str) -> Any:
        scheme, host = origin = urlsplit(url)[:2]
        if origin not in self._pools:
            options: dict[str, Any] = {"maxsize": _CONNECTIONS, "timeout": self._patience, "retries": False}
            if scheme == "https":
                options |= {"ssl_context": self._tls(), "cert_reqs": "REQUIRED" if self._verify else "NONE"}
            proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
            if proxy:
                proxy = proxy if "://" in proxy else f"http://{proxy}"
                login = self._urllib3.util.parse_url(proxy).auth
                headers = self._urllib3.make_headers(proxy_basic_auth=login and unquote(login))
                pool = self._urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
            else:
                pool = self._urllib3.PoolManager(**options)
            self._pools.setdefault(origin, pool)
        return self._pools[origin]

    def _tls(self) -> ssl.SSLContext:
        bundle = self._verify if isinstance(self._verify, str) else os.environ.get("REQUESTS_CA_BUNDLE")
        context = ssl.create_default_context(cafile=bundle)
        if not bundle:  # some builds of Python find no certificates of the system's
            context.load_verify_locations(require("certifi", self._extra).where())
        context.check_hostname = bool(self._verify)
        return context


def _part(response: Any, start: int, stop: int | None, version: str, take: Take | None) -> Blob:
    given = re.fullmatch(r"bytes (\d+)-(-?\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if not given:
        raise TransientError("a partial reply with no valid Content-Range")
    size = int(given[3])
    wanted = range(size)[start:stop]
    if take and wanted and (int(given[1]), response.length_remaining) == (wanted.start, len(wanted)):
        while response.length_remaining:  # urllib3 raises an error if the reply ends early
            take(response.read(_PIECE))
        return Blob(b"", version, size)
    data = response.read()
    if len(data) != len(wanted) or (wanted and int(given[1]) != wanted.start):
        raise TransientError(f"{len(data)} bytes from {given[1]} came instead of {len(wanted)} from {wanted.start}")
    return Blob(data, version, size)


def _cut_from_whole(response: Any, url: str, start: int, stop: int | None, version: str, may_reuse: bool) -> Blob:
    size = response.length_remaining
    ranged = bool(start) or stop is not None
    if ranged and size is not None and size > _LARGEST_KEPT:
        wanted, pieces, at = range(size)[start:stop], [], 0
        while at < wanted.stop and (piece := response.read(_PIECE)):
            pieces.append(piece[max(0, wanted.start - at) : wanted.stop - at])
            at += len(piece)
        if at < wanted.stop:
            raise TransientError("the reply was cut short")
        return Blob(b"".join(pieces), version, size)
    whole = _kept.get((url, version)) if may_reuse else None
    if whole is None:
        whole = response.read()
        if ranged:
            _kept.put((url, version), whole, len(whole))
        else:
            _kept.discard((url, version))
    return Blob(whole[start:stop], version, len(whole))
