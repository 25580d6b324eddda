"""Azure Blob Storage through Microsoft's client."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from chunkstore.storage.base import LONGEST_GET, Blob, Expect, Stat, VersionMismatchError
from chunkstore.storage.services.base import ListingPage, PerProcess, Service, TransientError, failure, missing_bucket
from chunkstore.storage.services.copies import WholeCopy, compressions_in, kept_copy
from chunkstore.support.extras import require
from chunkstore.support.threads import REMOTE_THREADS
from chunkstore.support.warn import warn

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
        self._patience, self._credential, self._anon = patience, credential, anon
        self._account_in_url = host.partition(".")[0]
        # Each Data Lake host has a twin that serves the same files as blobs, in every Azure cloud and in OneLake.
        self._host = account_host or (host.replace(".dfs.", ".blob.", 1) if "." in host else None)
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
            if copy := self._decoded(path, stream.properties):
                return copy.blob(start, stop)
            size = int(stream.properties.content_range.rpartition("/")[2])
            return Blob(stream.readall(), stream.properties.etag, size)
        found = self._properties(path)
        if copy := self._decoded(path, found):
            return copy.blob(start, stop)
        if found.size > start:
            raise TransientError("the object keeps changing")
        return Blob(b"", found.etag, found.size)

    def stat(self, path: str) -> Stat:
        found = self._properties(path)
        copy = self._decoded(path, found)
        return Stat(found.etag, copy.size if copy else found.size)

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

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        client = self._client()
        with self._translated(prefix):
            listing = client.walk_blobs if shallow else client.list_blobs
            pages = listing(prefix, include=["metadata"], results_per_page=self.page_size).by_page(token)
            paths = [blob.name for blob in next(pages, []) if shallow or not _is_folder(blob)]
        return ListingPage(paths, pages.continuation_token)

    def delete(self, paths: Sequence[str]) -> None:
        with suppress(FileNotFoundError), self._translated(paths[0]):
            self._client().delete_blob(paths[0])

    def _properties(self, path: str) -> Any:
        with self._translated(path):
            found = self._client().get_blob_client(path).get_blob_properties()
        if _is_folder(found):
            raise failure(self.url(path), 404)
        return found

    def _decoded(self, path: str, found: Any) -> WholeCopy | None:
        """The whole blob with its Content-Encoding undone, or None if it has none."""
        if not (compressions := compressions_in(found.content_settings.content_encoding)):
            return None
        address = f"{self._client().primary_hostname}/{self.url(path)}"
        if (copy := kept_copy(address, found.etag)) is None:
            copy = WholeCopy(self._pieces(path, found.etag), found.etag).decoded(compressions, self.url(path))
            copy.keep(address)
        return copy

    def _pieces(self, path: str, version: str) -> Iterator[bytes]:
        options = _condition(version) | {"decompress": False}
        try:
            for at in range(0, self._properties(path).size, LONGEST_GET):
                with self._translated(path):
                    piece = self._client().download_blob(path, at, LONGEST_GET, **options).readall()
                yield piece
        except (VersionMismatchError, _PastTheEndError):
            raise TransientError("the object keeps changing") from None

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
            client = ContainerClient.from_connection_string(text, self._container, **options)
            if not self._settings["connection_string"] and self._account_in_url not in ("", client.account_name):
                warn(
                    f"The URL names the Azure account {self._account_in_url!r}, but AZURE_STORAGE_CONNECTION_STRING "
                    f"is for {client.account_name!r}, and is used. Unset it to reach the URL's account."
                )
            return client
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
            refused = failure(self.url(path), status, code) if status and status >= 300 else None
            is_login = isinstance(error, exceptions.ClientAuthenticationError) and not code
            if is_login and not isinstance(refused, TransientError | PermissionError):
                raise PermissionError(f"Could not log in to Azure for {self.url(path)}: {error.message}") from None
            if refused:
                raise refused from None
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise OSError(f"The certificate for {self.url(path)} is not trusted. Set REQUESTS_CA_BUNDLE.") from None
            raise TransientError(type(error).__name__) from None  # its text may hold a signed URL


class _PastTheEndError(Exception):
    pass


def _condition(version: str | None) -> dict[str, Any]:
    from azure.core import MatchConditions

    return {"etag": version, "match_condition": MatchConditions.IfNotModified} if version else {}


def _is_folder(blob: Any) -> bool:
    """Accounts with a hierarchical namespace show each folder as an empty blob."""
    return any(name.lower() == "hdi_isfolder" for name in blob.metadata or {})
