"""Plain HTTP, which costs a fraction of the CPU that a cloud's own client spends on a request."""

import io
import os
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from chunkstore.storage.base import Blob, ByteSink, VersionMismatchError
from chunkstore.storage.services import replies
from chunkstore.storage.services.base import TransientError
from chunkstore.storage.services.copies import HASH_PREFIX, compressions_in, kept_copy
from chunkstore.support.extras import require

_CONNECTIONS = 128
_REDIRECTS = 10
_PIECE = 2 << 20  # written to a file, this fills a huge page, which is the fastest kind to map
_LONGEST_MESSAGE = 1 << 16
_LARGEST_KEPT = 128 << 20  # the most to download from a server that ignores Range, just to read an object's start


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
        # Passed as a file, the body goes in pieces, so the time limit applies to a stall and not to the whole upload.
        with self._exchange(method, url, headers, None if body is None else io.BytesIO(body)) as response:
            return Reply(response.status, response.headers, response.read())

    def get(
        self,
        url: str,
        headers: Mapping[str, str],
        start: int,
        stop: int | None,
        version: str | None,
        version_of: replies.VersionOf,
        take: ByteSink | None = None,
    ) -> Blob | Reply:
        """Return `object[start:stop]`, whether or not the server honours ranges, or the reply that refused it.

        The bytes of a partial reply that names `version` go to `take` instead, if it is given, as they arrive.
        """
        found = self._first_part(replies.RangeRequest(url, start, stop, version), headers, version_of, take)
        if isinstance(found, Reply) or not found.data:
            return found
        parts, rest = [found.data], range(found.size)[start:stop][len(found.data) :]
        while rest:
            with _between_requests(version):
                wanted = replies.RangeRequest(url, rest.start, rest.stop, found.version)
                more = self._first_part(wanted, headers, version_of, None)
            if isinstance(more, Reply):
                return more
            if not more.data or more.size != found.size:
                raise TransientError("the object keeps changing")
            parts.append(more.data)
            rest = rest[len(more.data) :]
        return found._replace(data=b"".join(parts))

    def _first_part(
        self,
        wanted: replies.RangeRequest,
        headers: Mapping[str, str],
        version_of: replies.VersionOf,
        take: ByteSink | None,
    ) -> Blob | Reply:
        """The range, or as much of its start as the server gives at once."""
        url, start, stop, version = wanted
        span = str(start) if start < 0 else f"{start}-{'' if stop is None else stop - 1}"
        ranged = {**headers, "Range": f"bytes={span}"} if wanted.is_range else headers
        found = self._get(wanted, ranged, version_of, take) or self._get(wanted, headers, version_of, None)
        if found is None:
            raise TransientError("a partial reply to a request for the whole")
        if isinstance(found, Blob) or not (
            (found.status == 416 and wanted.is_range) or (found.status == 501 and start < 0)
        ):
            return found
        # The object is empty, the range starts past its end, or the server cannot count from the end. Only a reply
        # with a body names the version.
        probe = self.get(url, headers, 0, 1 if start else None, version, version_of)
        if isinstance(probe, Reply):
            return probe
        if copy := kept_copy(url, probe.version):  # the server counted its compressed bytes
            return copy.blob(start, stop)
        if probe.size <= max(start, 0):
            return probe._replace(data=b"")
        if start >= 0:
            raise TransientError("the server refused a range that exists")
        with _between_requests(version):
            return self.get(url, headers, max(0, probe.size + start), probe.size, probe.version, version_of)

    def _get(
        self,
        wanted: replies.RangeRequest,
        headers: Mapping[str, str],
        version_of: replies.VersionOf,
        take: ByteSink | None,
    ) -> Blob | Reply | None:
        """Make one request. Return None if the server sent a part where only the whole object will do."""
        with self._exchange("GET", wanted.url, headers, None) as response:
            if response.status not in (200, 206):
                return Reply(response.status, response.headers, response.read(_LONGEST_MESSAGE))
            current = version_of(response.headers)
            if current and wanted.version and wanted.version.startswith(HASH_PREFIX):
                current = None  # this version is a hash, since the server's Last-Modified could not serve as one
            if wanted.version and current and current != wanted.version:
                raise VersionMismatchError(urlsplit(wanted.url).path)
            is_plain = not compressions_in(response.headers.get("Content-Encoding"))
            if response.status == 206 and is_plain and current is not None:
                return replies.from_part(response, wanted, current, take if wanted.version == current else None, _PIECE)
            if (found := replies.from_copy(response.headers, wanted, current)) or response.status == 206:
                return found
            size, stop = response.length_remaining or 0, wanted.stop
            if is_plain and current is not None and stop is not None and stop <= _LARGEST_KEPT < size:
                return replies.from_start(response, wanted, current, _PIECE)
            return replies.from_whole(response, wanted, current, _PIECE)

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
                if urlsplit(target)[:2] != urlsplit(url)[:2]:  # the other headers may hold credentials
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
        try:
            context = ssl.create_default_context(cafile=bundle)
        except OSError as error:  # never a FileNotFoundError, which readers would take for an absent object
            raise OSError(f"Cannot load the certificates in {bundle} ({error.strerror}). Check that path.") from None
        if not bundle:  # some builds of Python find no certificates of the system's
            context.load_verify_locations(require("certifi", self._extra).where())
        context.check_hostname = bool(self._verify)
        return context


@contextmanager
def _between_requests(version: str | None) -> Iterator[None]:
    """A change between two requests is a mismatch only if the caller named a version."""
    try:
        yield
    except VersionMismatchError:
        if version:
            raise
        raise TransientError("the object keeps changing") from None
