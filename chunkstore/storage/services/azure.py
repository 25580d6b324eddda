"""Azure Blob Storage through Microsoft's client."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from chunkstore.storage.base import Blob, Expect, Stat, VersionMismatchError
from chunkstore.storage.services.base import Page, PerProcess, Service, TransientError, failure, missing_bucket
from chunkstore.support.extras import require
from chunkstore.support.threads import REMOTE_THREADS

_LARGEST_PUT = 5000 << 20
_SLOWEST_UPLOAD = 1 << 20  # bytes a second


class AzureService(Service):
    """The options, and the AZURE_STORAGE_* variables behind them, are those of adlfs.

    adlfs itself is not used: it has no conditional read, and hangs a forked process when that exits.
    """

    def __init__(
        self,
        container: str,
        patience: float,
        *,
        connection_string: str | None = None,
        account_name: str | None = None,
        account_host: str | None = None,
        account_key: str | None = None,
        sas_token: str | None = None,
        tenant_id: str | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        credential: Any = None,
        anon: bool = False,
    ) -> None:
        require("azure.storage.blob", "azure")
        self._container, _, host = container.partition("@")  # abfs://container@account.dfs.core.windows.net
        self._settings = {
            "connection_string": connection_string,
            "account_name": account_name or host.partition(".")[0],
            "account_key": account_key,
            "sas_token": sas_token,
            "tenant_id": tenant_id,
            "client_id": client_id,
            "client_secret": client_secret,
        }
        self._patience, self._credential, self._anon, self._host = patience, credential, anon, account_host
        self._client = PerProcess(self._connect)

    def url(self, path: str) -> str:
        return f"az://{self._container}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None) -> Blob:
        if start < 0:  # Azure has no ranges that count from the end
            current, size = self.stat(path)
            try:
                return self.get(path, max(0, size + start), None, version or current)
            except VersionMismatchError:
                if version:
                    raise
                raise TransientError("the object keeps changing") from None
        length = None if stop is None else stop - start
        with suppress(_PastTheEndError), self._translated(path):
            # The client reads a broken body three times, a second apart, whatever it is told about retries.
            options = _condition(version) | {"decompress": False, "read_timeout": self._patience / 3}
            stream = self._client().download_blob(path, start, length, **options)
            size = int(stream.properties.content_range.rpartition("/")[2])
            return Blob(stream.readall(), stream.properties.etag, size)
        found = self.stat(path)
        if found.size > start:
            raise TransientError("the object keeps changing")
        return Blob(b"", *found)

    def stat(self, path: str) -> Stat:
        with self._translated(path):
            found = self._client().get_blob_client(path).get_blob_properties()
        if _is_folder(found):
            raise failure(self.url(path), 404)
        return Stat(found.etag, found.size)

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        # In one request, as the blocks that rival writers stage for one blob could be mixed up.
        if len(data) > _LARGEST_PUT:
            raise ValueError(
                f"{self.url(path)} would be {len(data):,} bytes; a put takes 5000 MiB. Use smaller shards."
            )
        options = _condition(expect if isinstance(expect, str) else None)
        options["connection_timeout"] = self._patience + len(data) / _SLOWEST_UPLOAD  # it covers sending the body
        try:
            with self._translated(path):
                blob = self._client().get_blob_client(path)
                return str(blob.upload_blob(data, overwrite=expect is not Expect.ABSENT, **options)["etag"])
        except FileNotFoundError:
            raise VersionMismatchError(self.url(path)) from None

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        client = self._client()
        with self._translated(prefix):
            listing = client.walk_blobs if shallow else client.list_blobs
            pages = listing(prefix, include=["metadata"], results_per_page=self.page_size).by_page(token)
            paths = [blob.name for blob in next(pages, []) if shallow or not _is_folder(blob)]
        return Page(paths, pages.continuation_token)

    def delete(self, paths: Sequence[str]) -> None:
        with suppress(FileNotFoundError), self._translated(paths[0]):
            self._client().delete_blob(paths[0])

    def _connect(self) -> Any:
        import requests
        from azure.storage.blob import ContainerClient

        given = {
            name: value or os.environ.get(f"AZURE_STORAGE_{name.upper()}") for name, value in self._settings.items()
        }
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * REMOTE_THREADS))
        options: dict[str, Any] = {"session": session, "retry_total": 0}
        options |= {"connection_timeout": self._patience, "read_timeout": self._patience}
        options |= {"max_single_put_size": _LARGEST_PUT, "max_single_get_size": _LARGEST_PUT}
        if text := given["connection_string"]:
            return ContainerClient.from_connection_string(text, self._container, **options)
        if not (account := given["account_name"]):
            raise ValueError(
                f"No Azure account is named for {self.url('')}. Put account_name or connection_string in "
                "storage_options, or set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING."
            )
        credential = self._credential or given["sas_token"]
        if given["account_key"] and not self._credential:
            credential = {"account_name": account, "account_key": given["account_key"]}
        if not credential and not self._anon:
            identity = require("azure.identity", "azure")
            principal = [given[name] for name in ("tenant_id", "client_id", "client_secret")]
            credential = (
                identity.ClientSecretCredential(*principal) if all(principal) else identity.DefaultAzureCredential()
            )
        host = self._host or f"{account}.blob.core.windows.net"
        return ContainerClient(host if "://" in host else f"https://{host}", self._container, credential, **options)

    @contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        from azure.core import exceptions

        try:
            yield
        except exceptions.AzureError as error:
            status, code = getattr(error, "status_code", None), getattr(error, "error_code", None) or ""
            code = getattr(code, "value", code)
            if code == "ContainerNotFound":
                raise missing_bucket(self.url(path), self._container) from None
            if status == 412 or code == "BlobAlreadyExists":
                raise VersionMismatchError(self.url(path)) from None
            if status == 416:
                raise _PastTheEndError from None
            if status and status >= 300:
                raise failure(self.url(path), status, code) from None
            if isinstance(error, exceptions.ClientAuthenticationError):
                raise PermissionError(f"Could not log in to Azure for {self.url(path)}: {error.message}") from None
            raise TransientError(type(error).__name__) from None  # its text may hold a signed URL


class _PastTheEndError(Exception):
    pass


def _condition(version: str | None) -> dict[str, Any]:
    from azure.core import MatchConditions

    return {"etag": version, "match_condition": MatchConditions.IfNotModified} if version else {}


def _is_folder(blob: Any) -> bool:
    """Accounts with a hierarchical namespace show each folder as an empty blob."""
    return any(name.lower() == "hdi_isfolder" for name in blob.metadata or {})
