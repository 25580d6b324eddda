"""boto3's client for S3, set up so that any server that speaks the protocol takes its requests."""

import base64
import gc
import hashlib
import io
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from chunkstore.storage.services.base import TransientError
from chunkstore.storage.services.transport import Transport
from chunkstore.support.lru import LruCache
from chunkstore.support.threads import REMOTE_THREADS

_ECHOED_URL = "chunkstore-signed-url"


class SignedGet(NamedTuple):
    """A get as boto3 would have sent it, and when it was signed."""

    url: str
    headers: dict[str, str]
    time: float

    @classmethod
    def from_reply(cls, reply: Mapping[str, Any]) -> "SignedGet":
        """From what `AwsClient.s3.get_object` returns, which is the request itself: see `_echo`."""
        headers = dict(reply["ResponseMetadata"]["HTTPHeaders"])
        if _ECHOED_URL not in headers:
            reply["Body"].close()
            raise RuntimeError("This boto3 sent a get that it was only to sign. Upgrade chunkstore.")
        return cls(headers.pop(_ECHOED_URL), headers, time.time())


class AwsClient:
    """One process's client, its connections for gets, and the gets that it has signed. `url` is for errors."""

    def __init__(
        self,
        url: str,
        patience: float,
        keys: Mapping[str, str | None],
        *,
        endpoint: str | None,
        region: str | None,
        profile: str | None,
        anon: bool,
        verify: bool | str | None,
    ) -> None:
        import boto3
        import botocore.config
        import botocore.session

        from chunkstore.storage.services.aws_models import shared_loader

        has_keys = bool(keys["aws_access_key_id"])
        if has_keys != bool(keys["aws_secret_access_key"]):
            raise PermissionError(f'The storage_options for {url} need both "key" and "secret", or neither.')
        self._url = url
        core = botocore.session.Session(profile=profile)
        core.register_component("data_loader", shared_loader())
        # These hold too for the clients that fetch credentials.
        limits = {"connect_timeout": patience, "read_timeout": patience, "retries": {"total_max_attempts": 1}}
        core.set_default_client_config(botocore.config.Config(**limits))
        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if anon else None,
            max_pool_connections=2 * REMOTE_THREADS,
            # Over HTTPS, boto3's own checksum would follow the body as "aws-chunked", which some servers refuse or
            # store as it is. The hash in the signature guards a plain body instead.
            request_checksum_calculation="when_required",
            s3={"payload_signing_enabled": True},
            response_checksum_validation="when_required",  # chunks carry their own
        )
        with self._logging_in():
            session = boto3.Session(botocore_session=core, region_name=region)
            self._credentials = None if anon or has_keys else session.get_credentials()
        with _collector_paused():
            self.s3 = session.client("s3", endpoint_url=endpoint, verify=verify, config=config, **keys)
        self.s3.meta.events.register("before-send.s3.GetObject", _echo)
        self.s3.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        trusted = core.get_config_variable("ca_bundle") or True if verify is None else verify
        self.transport = Transport("s3", patience, trusted)
        self.signed: LruCache[SignedGet] = LruCache(4096)

    def renew_credentials(self) -> None:
        """Refresh the credentials if they are due.

        It is done before a request, so that a failure is not blamed on the bucket.
        """
        if self._credentials is not None:
            with self._logging_in():
                self._credentials.get_frozen_credentials()

    @contextmanager
    def _logging_in(self) -> Iterator[None]:
        from botocore import exceptions

        try:
            yield
        except Exception as error:  # a profile, a helper program or a token server can fail in any way
            reply = error.response if isinstance(error, exceptions.ClientError) else {}
            if (
                isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
                or reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
                or reply.get("Error", {}).get("Code", "").startswith(("Throttling", "TooManyRequests"))
            ):
                raise TransientError(f"{type(error).__name__} from the source of the AWS credentials") from None
            raise PermissionError(
                f"Could not get AWS credentials for {self._url} ({type(error).__name__}: {str(error).strip()}). "
                "Mend their source or log in again, or choose another with AWS_PROFILE."
            ) from None


def md5_of(data: bytes) -> str:
    """The MD5 digest in base64, as the Content-MD5 header wants it."""
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _echo(request: Any, **_: Any) -> Any:
    """Answer a signed get with its own URL and headers, so that it can be sent many times over plain HTTP.

    A presigned URL would be simpler, but bucket policies may refuse those, and logs would show its token.
    """
    from botocore.awsrequest import AWSResponse

    headers = {name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()}
    return AWSResponse(request.url, 200, headers | {_ECHOED_URL: request.url}, io.BytesIO())


def _add_md5(request: Any, **_: Any) -> None:
    """Older servers, MinIO among them, want this on a bulk delete, and boto3 does not send it."""
    request.headers["Content-MD5"] = md5_of(request.body)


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
