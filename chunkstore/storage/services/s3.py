"""S3 through boto3. Gets are signed by boto3, once a minute for each object, and sent as plain HTTP."""

import base64
import gc
import hashlib
import html
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from chunkstore.storage.base import Blob, Expect, Take, VersionMismatchError
from chunkstore.storage.services.base import (
    Page,
    PerProcess,
    Service,
    TransientError,
    check_before_put,
    failure,
    missing_bucket,
)
from chunkstore.storage.services.transport import Reply, Transport
from chunkstore.support.extras import require
from chunkstore.support.lru import LruCache
from chunkstore.support.threads import REMOTE_THREADS

_SIGNATURE_SECONDS = 60  # S3 accepts one for 15 minutes
_LARGEST_PUT = 5 << 30
_PASSING = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "IncompleteBody", "BadDigest"}
_PASSING |= {"InternalError", "ServiceUnavailable", "SlowDown"}


class _Signed(Exception):
    """Carries a get out of boto3 just before it would be sent."""

    def __init__(self, request: Any) -> None:
        self.url: str = request.url
        self.headers = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()
        }
        self.expiry = time.time() + _SIGNATURE_SECONDS


def _intercept(request: Any, **_: Any) -> None:
    raise _Signed(request)


class _Connection(NamedTuple):
    client: Any
    transport: Transport
    signed: LruCache[_Signed]


class S3Service(Service):
    deletes_at_once = 1000

    def __init__(
        self,
        bucket: str,
        patience: float,
        *,
        endpoint_url: str | None = None,
        region: str | None = None,
        profile: str | None = None,
        key: str | None = None,
        secret: str | None = None,
        token: str | None = None,
        anon: bool = False,
        requester_pays: bool = False,
        verify: bool | str | None = None,
        conditional: bool = True,
    ) -> None:
        if not re.fullmatch(r"[\w.-]+", bucket):  # not quoted, as it may be "key:secret@bucket"
            raise ValueError("The bucket's name is not valid. Write s3://bucket/folder, with keys in storage_options.")
        require("boto3", "s3")
        self.conditional = conditional
        self._bucket, self._patience, self._anon, self._verify = bucket, patience, anon, verify
        self._endpoint, self._region, self._profile = endpoint_url, region, profile
        self._keys = {"aws_access_key_id": key, "aws_secret_access_key": secret, "aws_session_token": token}
        self._common = {"Bucket": bucket} | ({"RequestPayer": "requester"} if requester_pays else {})
        self._connection = PerProcess(self._connect)

    def url(self, path: str) -> str:
        return f"s3://{self._bucket}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None, take: Take | None = None) -> Blob:
        connection = self._connection()
        signed = self._sign(path)
        headers = signed.headers | ({"If-Match": version} if version else {})
        found = connection.transport.get(signed.url, headers, start, stop, version, _version_of, take)
        if isinstance(found, Blob):
            return found
        self._follow_region(found, connection.client.meta.region_name)
        raise self._failure(path, found.status, _element(found, "Code"), _element(found, "Message"))

    stream = get

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        if len(data) > _LARGEST_PUT:
            raise ValueError(f"{self.url(path)} would be {len(data):,} bytes; a put takes 5 GiB. Use smaller shards.")
        condition = {}
        if not self.conditional:
            check_before_put(self, path, expect)
        elif expect is not Expect.ANYTHING:
            condition = {"IfNoneMatch": "*"} if expect is Expect.ABSENT else {"IfMatch": expect}
        try:
            return str(self._call("put_object", path, Key=path, Body=data, **condition)["ETag"])
        except FileNotFoundError:  # how S3 answers If-Match for an absent object
            raise VersionMismatchError(self.url(path)) from None

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        options = ({"Delimiter": "/"} if shallow else {}) | ({"ContinuationToken": token} if token else {})
        reply = self._call("list_objects_v2", prefix, Prefix=prefix, MaxKeys=self.page_size, **options)
        paths = [found["Key"] for found in reply.get("Contents", [])]
        folders = [found["Prefix"] for found in reply.get("CommonPrefixes", [])]
        return Page(paths + folders, reply.get("NextContinuationToken"))

    def delete(self, paths: Sequence[str]) -> None:
        objects = {"Objects": [{"Key": path} for path in paths], "Quiet": True}
        for error in self._call("delete_objects", paths[0], Delete=objects).get("Errors", []):
            if error["Code"] != "NoSuchKey":
                status = 403 if error["Code"] == "AccessDenied" else 400
                raise self._failure(error["Key"], status, error["Code"], error.get("Message", ""))

    def _connect(self) -> _Connection:
        import boto3
        import botocore.config
        import botocore.session

        from chunkstore.storage.services.aws_models import shared_loader

        core = botocore.session.Session(profile=self._profile)
        core.register_component("data_loader", shared_loader())
        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if self._anon else None,
            connect_timeout=self._patience,
            read_timeout=self._patience,
            retries={"total_max_attempts": 1},
            max_pool_connections=2 * REMOTE_THREADS,
            response_checksum_validation="when_required",  # chunks carry their own
        )
        session = boto3.Session(botocore_session=core, region_name=self._region)
        with _collector_paused():
            client = session.client("s3", endpoint_url=self._endpoint, verify=self._verify, config=config, **self._keys)
        client.meta.events.register("before-send.s3.GetObject", _intercept)
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        verify = core.get_config_variable("ca_bundle") or True if self._verify is None else self._verify
        return _Connection(client, Transport("s3", self._patience, verify), LruCache(4096))

    def _sign(self, path: str) -> _Signed:
        remembered = self._connection().signed
        signed = remembered.get(path)
        if signed is None or signed.expiry < time.time():
            try:
                self._call("get_object", path, Key=path)
            except _Signed as fresh:
                signed = fresh.with_traceback(None)
            assert signed is not None
            remembered.put(path, signed)
        return signed

    def _call(self, operation: str, path: str, **arguments: Any) -> Any:
        from botocore import exceptions

        try:
            return getattr(self._connection().client, operation)(**self._common, **arguments)
        except exceptions.ClientError as error:
            status, details = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response.get("Error", {})
            raise self._failure(path, status, details.get("Code", ""), details.get("Message", "")) from None
        except exceptions.NoCredentialsError:
            raise PermissionError(
                f"No AWS credentials were found for {self.url(path)}. Set AWS_PROFILE or AWS_ACCESS_KEY_ID and "
                'AWS_SECRET_ACCESS_KEY, or pass storage_options={"anon": True} for a public bucket.'
            ) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise OSError(f"The certificate for {self.url(path)} is not trusted. Set AWS_CA_BUNDLE.") from None
            raise TransientError(type(error).__name__) from None

    def _follow_region(self, reply: Reply, signed_for: str) -> None:
        """Sign for the bucket's own region from now on, as boto3 does for the requests that it sends."""
        region = reply.headers.get("x-amz-bucket-region") or _element(reply, "Region")
        if reply.status in (301, 307, 400) and region and region != signed_for:
            self._region = region
            self._connection.forget()
            raise TransientError(f"the bucket is in {region}")

    def _failure(self, path: str, status: int, code: str, message: str) -> Exception:
        if code == "NoSuchBucket":
            return missing_bucket(self.url(path), self._bucket)
        if status == 412:
            return VersionMismatchError(self.url(path))
        if code in _PASSING:
            return TransientError(f"HTTP {status} {code}")
        return failure(self.url(path), status, f"{code}: {message}" if code else "")


def _add_md5(request: Any, **_: Any) -> None:
    """Older servers, MinIO among them, want this on a bulk delete, and boto3 no longer sends it."""
    request.headers["Content-MD5"] = base64.b64encode(
        hashlib.md5(request.body, usedforsecurity=False).digest()
    ).decode()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing botocore's tables would set off a collection of the whole heap, which takes longer than the parsing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _version_of(headers: Mapping[str, str]) -> str:
    return headers.get("ETag", "")


def _element(reply: Reply, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", reply.body.decode(errors="replace"))
    return html.unescape(found[1]) if found else ""
