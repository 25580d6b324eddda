"""Storage in Amazon S3, or in any server that speaks its protocol."""

from typing import Any

from chunkstore.storage.remote import TIMEOUT, RemoteStorage, patience_for
from chunkstore.storage.services.base import check_options


class S3Storage(RemoteStorage):
    """The objects under `prefix` in `bucket`. Credentials, region and endpoint are found as boto3 finds them.

    Options: `endpoint_url`, `region`, `profile`, `key`, `secret`, `token`, `anon`, `requester_pays` and `verify`.
    A server that stays down raises ConnectionError within `timeout` seconds. Pass `conditional=False` for a server
    that rejects conditional puts; there must then be one writer at a time.
    """

    def __init__(self, bucket: str, prefix: str = "", *, timeout: float = TIMEOUT, **options: Any) -> None:
        from chunkstore.storage.services.s3 import S3Service

        check_options(S3Service, options)
        self.bucket, self.prefix = bucket, prefix.strip("/")
        super().__init__(S3Service(bucket, patience_for(timeout), **options), self.prefix, timeout)
