"""Google Cloud Storage through its JSON API, with credentials from gcsfs. An object's version is its generation."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from chunkstore.storage.base import Blob, ByteSink, Expect, Stat, VersionMismatchError
from chunkstore.storage.services.base import ListingPage, PerProcess, Service, TransientError, failure, missing_bucket
from chunkstore.storage.services.copies import compressions_in
from chunkstore.storage.services.google_login import GoogleLogin
from chunkstore.storage.services.transport import Reply, Transport
from chunkstore.support.extras import require


class GoogleService(Service):
    """The options are those of gcsfs. Its own requests are not used: their retries have no time limit."""

    def __init__(
        self,
        bucket: str,
        patience: float,
        *,
        token: Any = None,
        anon: bool = False,
        project: str = "",
        endpoint_url: str | None = None,
        requester_pays: bool | str = False,
        verify: bool | str = True,
    ) -> None:
        require("gcsfs", "gcs")
        endpoint = endpoint_url or os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        self._endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        self._bucket, self._requester_pays = bucket, requester_pays
        self._bucket_exists = False
        self._login = PerProcess(partial(GoogleLogin, self.url(""), project, "anon" if anon else token, patience))
        self._transport = PerProcess(partial(Transport, "gcs", patience, verify))

    def url(self, path: str) -> str:
        return f"gs://{self._bucket}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None, take: ByteSink | None = None) -> Blob:
        address = self._address("/download", _object(path), alt="media")
        found = self._transport().get(address, self._headers(), start, stop, version, _version_of, take)
        if not isinstance(found, Blob):
            raise self._failure(path, found)
        if found.version:
            return found
        # Emulators send no generation. The bytes belong to one that was current both before and after the read.
        current = self._metadata(path)["generation"]
        if version:
            return found._replace(version=current)
        found = self.get(path, start, stop, current)
        if found.version != current:
            raise TransientError("the object keeps changing")
        return found

    stream = get

    def stat(self, path: str) -> Stat:
        found = self._metadata(path)
        if compressions_in(found.get("contentEncoding")):  # its size there is that of the compressed bytes
            return super().stat(path)
        return Stat(found["generation"], int(found["size"]))

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        generation = {Expect.ANYTHING: None, Expect.ABSENT: "0"}[expect] if isinstance(expect, Expect) else expect
        address = self._address("/upload", "/o", uploadType="media", name=path, ifGenerationMatch=generation)
        return str(self._call("POST", path, address, data)["generation"])

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        query = {"prefix": prefix, "delimiter": "/" if shallow else None, "pageToken": token}
        address = self._address("", "/o", maxResults=str(self.page_size), **query)
        found = self._call("GET", prefix, address)
        paths = [item["name"] for item in found.get("items", [])]
        return ListingPage(paths + found.get("prefixes", []), found.get("nextPageToken"))

    def delete(self, paths: Sequence[str]) -> None:
        with suppress(FileNotFoundError):
            self._call("DELETE", paths[0], self._address("", _object(paths[0])))

    def _metadata(self, path: str) -> Any:
        return self._call("GET", path, self._address("", _object(path)))

    def _headers(self) -> dict[str, str]:
        return {"Content-Type": "application/octet-stream"} | self._login().headers()

    def _address(self, api: str, resource: str, **query: str | None) -> str:
        if payer := self._requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else self._login().project
        text = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        return f"{self._endpoint}{api}/storage/v1/b/{quote(self._bucket, safe='')}{resource}?{text}"

    def _call(self, method: str, path: str, address: str, body: bytes | None = None) -> Any:
        reply = self._transport().request(method, address, self._headers(), body)
        if reply.status >= 300:
            raise self._failure(path, reply)
        return json.loads(reply.body or b"null")

    def _failure(self, path: str, reply: Reply) -> Exception:
        if reply.status == 412:
            return VersionMismatchError(self.url(path))
        if reply.status == 404 and not self._bucket_exists:
            # A user who may read objects may still be denied the bucket itself, with a 403.
            status = self._transport().request("GET", self._address("", ""), self._headers()).status
            if status == 404:
                return missing_bucket(self.url(path), self._bucket)
            if isinstance(passing := failure(self.url(path), status), TransientError):
                return passing
            self._bucket_exists = True
        try:
            message = json.loads(reply.body)["error"]["message"]
        except (ValueError, KeyError, TypeError):
            message = ""
        return failure(self.url(path), reply.status, message)


def _object(path: str) -> str:
    return f"/o/{quote(path, safe='')}"


def _version_of(headers: Mapping[str, str]) -> str:
    return headers.get("x-goog-generation", "")
