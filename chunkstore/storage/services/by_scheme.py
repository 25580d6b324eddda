"""Which service answers for a URL. Each is imported on first use, since its client library is optional."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

from chunkstore.storage.services.base import Service, check_options

#: From a URL, the seconds that one try may wait and the user's options, to a service and the root's path in it.
Connect: TypeAlias = Callable[[str, float, dict[str, Any]], tuple[Service, str]]


def service_at(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    return _BY_SCHEME.get(url.partition("://")[0], _through_fsspec)(url, patience, options)


def _web(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    from chunkstore.storage.services.web import WebService

    check_options(WebService, options)
    return WebService(url, patience, **options), ""


def _google(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    from chunkstore.storage.services.google import GoogleService

    bucket, root = _bucket_and_root(url)
    check_options(GoogleService, options)
    return GoogleService(bucket, patience, **options), root


def _azure(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    from chunkstore.storage.services.azure import AzureService

    container, root = _bucket_and_root(url)
    check_options(AzureService, options)
    return AzureService(container, patience, **options), root


def _ftp(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    from chunkstore.storage.services.ftp import FtpService

    return FtpService(url, options | {"timeout": patience}), ""


def _through_fsspec(url: str, patience: float, options: dict[str, Any]) -> tuple[Service, str]:
    from chunkstore.storage.services.generic import GenericService

    return GenericService(url if url.partition("://")[2] else f"file://{os.path.abspath(url)}", options), ""


def _bucket_and_root(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    bucket, _, root = rest.partition("/")
    if not bucket:
        raise ValueError(f"{url!r} names no bucket. Write it as {scheme}://bucket/folder.")
    return bucket, root.strip("/")


_BY_SCHEME: dict[str, Connect] = {
    "http": _web,
    "https": _web,
    "gs": _google,
    "gcs": _google,
    "az": _azure,
    "abfs": _azure,
    "abfss": _azure,
    "ftp": _ftp,
}
SCHEMES = tuple(_BY_SCHEME)
