"""Storage in Amazon S3, or in any server that speaks its protocol."""

from typing import Any

from chunkstore.storage.remote import TIMEOUT, RemoteStorage, patience_for
from chunkstore.storage.services.base import check_options


class S3Storage(RemoteStorage):
    """The objects under a prefix in Amazon S3, or in any server that speaks its protocol. It needs the extra `s3`.

    Credentials, the region and the endpoint are found as boto3 finds them. An `s3://` URL stands for one of these.

    Args:
        bucket: The bucket's name.
        prefix: The folder inside the bucket.
        timeout: How many seconds to keep trying a server that is down.
        **options: `endpoint_url`, `region`, `profile`, `key`, `secret`, `token`, `anon`, `requester_pays` and `verify`.
            Pass `conditional=False` for a server that rejects conditional puts; there must then be one writer at a
            time.

    Raises:
        TypeError: An option is unknown.
        ConnectionError: On a request: the server stays down for `timeout` seconds.
        PermissionError: On a request: the credentials are missing or refused.

    Examples:
        >>> storage = cs.S3Storage("bucket", "photos", endpoint_url="http://127.0.0.1:9000", anon=True)
        >>> storage.bucket, storage.prefix
        ('bucket', 'photos')
    """

    def __init__(self, bucket: str, prefix: str = "", *, timeout: float = TIMEOUT, **options: Any) -> None:
        from chunkstore.storage.services.s3 import S3Service

        check_options(S3Service, options)
        self.bucket, self.prefix = bucket, prefix.strip("/")
        super().__init__(S3Service(bucket, patience_for(timeout), **options), self.prefix, timeout)
