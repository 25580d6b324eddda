"""An empty place on each kind of storage."""

import secrets
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from chunkstore.storage.urls import storage_at
from tests.servers import processes
from tests.servers.proxy import Proxy
from tests.servers.web import serve_folder

_CLOUDS = {
    "moto": ("s3", processes.s3_options),
    "minio": ("s3", processes.s3_options),
    "google": ("gs", processes.google_options),
    "azurite": ("az", processes.azure_options),
}
CLOUDS = list(_CLOUDS)


class Place(NamedTuple):
    url: str
    options: dict

    def storage(self, **options):
        return storage_at(self.url, self.options | options)


def cloud_place(kind, endpoint, bucket=processes.BUCKET):
    scheme, options = _CLOUDS[kind]
    return Place(f"{scheme}://{bucket}/{secrets.token_hex(6)}", options(endpoint))


def writable_place(kind, request):
    if kind in CLOUDS:
        return cloud_place(kind, request.getfixturevalue(f"{kind}_endpoint"))
    if "ftp" in kind:
        return Place(f"{request.getfixturevalue(f'{kind}_endpoint')}/{secrets.token_hex(6)}", {})
    folder = request.getfixturevalue("tmp_path") / "root"
    # local:// is fsspec's other name for the file system, so it takes the path of any protocol that fsspec knows.
    urls = {"local": str(folder), "fsspec": f"local://{folder}", "memory": f"memory://{secrets.token_hex(6)}"}
    return Place(urls[kind], {})


class Proxied(NamedTuple):
    proxy: Proxy
    place: Place
    direct: Place  # the same objects, for writing them without the proxy


@pytest.fixture
def proxied(request, tmp_path):
    """A place behind a proxy. The parameter is one of CLOUDS, or "http"."""
    with ExitStack() as stack:
        if request.param == "http":
            proxy = stack.enter_context(Proxy(stack.enter_context(serve_folder(tmp_path))))
            yield Proxied(proxy, Place(f"{proxy.url}/root", {}), Place(str(tmp_path / "root"), {}))
        else:
            direct = writable_place(request.param, request)
            proxy = stack.enter_context(Proxy(request.getfixturevalue(f"{request.param}_endpoint")))
            yield Proxied(proxy, Place(direct.url, cloud_place(request.param, proxy.url).options), direct)
