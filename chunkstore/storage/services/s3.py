"""S3 through boto3. Gets are signed by boto3, once a minute for each object, and sent as plain HTTP."""

import html
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from chunkstore.storage.base import Blob, ByteSink, Expect, VersionMismatchError
from chunkstore.storage.services.aws_client import AwsClient, SignedGet, md5_of
from chunkstore.storage.services.base import (
    ListingPage,
    PerProcess,
    Service,
    TransientError,
    check_before_put,
    failure,
    missing_bucket,
)
from chunkstore.storage.services.transport import Reply
from chunkstore.support.extras import require

T = TypeVar("T")

_SIGNATURE_SECONDS = 60  # S3 accepts one for 15 minutes
_DIRECTORY_SIGNATURE_SECONDS = 5  # boto3 may sign for a directory bucket with a token that has only 10 s left
_LARGEST_PUT = 5 << 30
_PASSING = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "IncompleteBody", "BadDigest"}
_PASSING |= {"InternalError", "ServiceUnavailable", "SlowDown", "XAmzContentSHA256Mismatch"}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired", "InvalidToken", "RequestExpired"}


class _CredentialsExpiredError(PermissionError):
    """The credentials that signed a request have run out."""


class _RefusedError(OSError):
    """The server does not take a request in this form."""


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
        self._signature_seconds = _DIRECTORY_SIGNATURE_SECONDS if bucket.endswith("--x-s3") else _SIGNATURE_SECONDS
        self._client = PerProcess(self._connect)
        # What has been learnt of this server.
        self._wants_quotes: bool | None = None
        self._wants_md5 = False
        self._unanswered: tuple[str, str] | None = None

    def url(self, path: str) -> str:
        return f"s3://{self._bucket}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None, take: ByteSink | None = None) -> Blob:
        def attempt(client: AwsClient) -> Blob:
            signed = self._sign(client, path)
            found = client.transport.get(signed.url, signed.headers, start, stop, version, _version_of, take)
            if isinstance(found, Blob):
                return found
            self._follow_region(found, client.s3.meta.region_name)
            raise self._failure(path, found.status, _element(found, "Code"), _element(found, "Message"))

        return self._with_client(attempt)

    stream = get

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        if len(data) > _LARGEST_PUT:
            raise ValueError(f"{self.url(path)} would be {len(data):,} bytes; a put takes 5 GiB. Use smaller shards.")
        if not self.conditional:
            check_before_put(self, path, expect)
        if not self.conditional or expect is Expect.ANYTHING:
            return self._put(path, data)
        try:
            if isinstance(expect, str):
                return self._put_if_match(path, data, expect)
            return self._put(path, data, IfNoneMatch="*")
        except _RefusedError as error:
            if re.search(r"HTTP 501|NotImplemented|(?i:If-?(None-?)?Match|conditional)", str(error)):
                raise self._no_conditions(path, str(error)) from None
            raise

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        options = ({"Delimiter": "/"} if shallow else {}) | ({"ContinuationToken": token} if token else {})
        reply = self._call("list_objects_v2", prefix, Prefix=prefix, MaxKeys=self.page_size, **options)
        if reply.get("IsTruncated") and not reply.get("NextContinuationToken"):
            raise OSError(f"The server lists only part of {self.url(prefix)}: it lacks ListObjectsV2. Name the files.")
        paths = [found["Key"] for found in reply.get("Contents", [])]
        folders = [found["Prefix"] for found in reply.get("CommonPrefixes", [])]
        return ListingPage(paths + folders, reply.get("NextContinuationToken"))

    def delete(self, paths: Sequence[str]) -> None:
        objects = {"Objects": [{"Key": path} for path in paths], "Quiet": True}
        try:
            errors = self._call("delete_objects", paths[0], Delete=objects).get("Errors", [])
        except _RefusedError:  # some servers have no bulk delete
            errors = []
            for path in paths:
                with suppress(FileNotFoundError):
                    self._call("delete_object", path, Key=path)
        for error in errors:
            if error["Code"] != "NoSuchKey":
                status = 403 if error["Code"] == "AccessDenied" else 400
                raise self._failure(error["Key"], status, error["Code"], error.get("Message", ""))

    def _put_if_match(self, path: str, data: bytes, version: str) -> str:
        """An ETag comes in quotes, but some Ceph servers match it only without them."""
        spellings = {True: [version], False: [version.strip('"')], None: [version, version.strip('"')]}
        was_unanswered, self._unanswered = self._unanswered == (path, version), None
        for spelling in spellings[self._wants_quotes]:
            try:
                new = self._put(path, data, IfMatch=spelling)
            except TransientError:
                self._unanswered = path, version
                raise
            except VersionMismatchError:
                if self._wants_quotes is not None or was_unanswered:
                    raise
                check_before_put(self, path, version)
            else:
                self._wants_quotes = spelling == version
                return new
        raise self._no_conditions(path, "It answers 412 to the object's own ETag, with or without quotes.")

    def _put(self, path: str, data: bytes, **condition: str) -> str:
        digest = {"ContentMD5": md5_of(data)} if self._wants_md5 else {}
        try:
            return str(self._call("put_object", path, Key=path, Body=data, **condition, **digest)["ETag"])
        except FileNotFoundError:  # how S3 answers If-Match for an absent object
            raise VersionMismatchError(self.url(path)) from None
        except _RefusedError as error:
            if digest or "content-md5" not in str(error).lower():
                raise
        self._wants_md5 = True  # as a bucket with Object Lock does
        return self._put(path, data, **condition)

    def _no_conditions(self, path: str, cause: str) -> OSError:
        return OSError(
            f"The server does not support the conditional put that {self.url(path)} needs. {cause} "
            'Pass conditional=False, as in storage_options={"conditional": False}, and keep to one writer at a time.'
        )

    def _connect(self) -> AwsClient:
        place = {"endpoint": self._endpoint, "region": self._region, "profile": self._profile}
        return AwsClient(self.url(""), self._patience, self._keys, **place, anon=self._anon, verify=self._verify)

    def _with_client(self, request: Callable[[AwsClient], T]) -> T:
        """If its credentials have expired, the request is made once more, by a new client that finds them anew."""
        client = self._client()
        try:
            return request(client)
        except _CredentialsExpiredError:
            if self._client() is client:
                self._client.forget()
        try:
            return request(self._client())
        except _CredentialsExpiredError as error:
            raise PermissionError(*error.args) from None

    def _sign(self, client: AwsClient, path: str) -> SignedGet:
        signed = client.signed.get(path)
        if signed is None or not 0 <= time.time() - signed.time < self._signature_seconds:
            signed = SignedGet.from_reply(self._send("get_object", path, {"Key": path}, client))
            client.signed.put(path, signed)
        return signed

    def _call(self, operation: str, path: str, **arguments: Any) -> Any:
        return self._with_client(partial(self._send, operation, path, arguments))

    def _send(self, operation: str, path: str, arguments: Mapping[str, Any], client: AwsClient) -> Any:
        from botocore import exceptions

        client.renew_credentials()
        try:
            return getattr(client.s3, operation)(**self._common, **arguments)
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
            self._client.forget()
            raise TransientError(f"the bucket is in {region}")

    def _failure(self, path: str, status: int, code: str, message: str) -> Exception:
        if code == "NoSuchBucket":
            return missing_bucket(self.url(path), self._bucket)
        if status == 412:
            return VersionMismatchError(self.url(path))
        if code in _PASSING:
            return TransientError(f"HTTP {status} {code}")
        if code in _EXPIRED:
            return _CredentialsExpiredError(
                f"The AWS credentials for {self.url(path)} have expired ({code}). Renew them."
            )
        if code == "AccessDenied":
            message = f"{message.rstrip('.')}. Without s3:ListBucket, an object that is missing gets this answer too"
        error = failure(self.url(path), status, f"{code}: {message}" if code else "")
        return _RefusedError(*error.args) if type(error) is OSError else error


def _version_of(headers: Mapping[str, str]) -> str:
    return headers.get("ETag", "")


def _element(reply: Reply, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", reply.body.decode(errors="replace"))
    return html.unescape(found[1]) if found else ""
