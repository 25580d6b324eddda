"""Google credentials: found by gcsfs, and renewed here so that a renewal has a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chunkstore.storage.services.base import TransientError
from chunkstore.support.threads import Lock


class GoogleLogin:
    """Finds and renews credentials.

    A failure is a TransientError if a retry may help, and otherwise a PermissionError.
    """

    def __init__(self, url: str, project: str, token: Any, patience: float) -> None:
        from gcsfs.credentials import GoogleCredentials

        self._url, self._patience = url, patience
        self._lock = Lock()
        with self._translated():
            found = GoogleCredentials(project, "read_write", token)
        self.project: str = found.project
        self._credentials = found.credentials

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        if self._credentials is not None:
            with self._translated():
                if not self._credentials.valid:
                    self._renew()
                self._credentials.apply(headers)
        return headers

    def _renew(self) -> None:
        import requests
        from google.auth.transport.requests import Request

        patience = self._patience

        class ImpatientSession(requests.Session):  # type: ignore[misc]
            def request(self, *arguments: Any, **options: Any) -> Any:
                return super().request(*arguments, **options | {"timeout": patience})

        with self._lock, ImpatientSession() as session:
            if not self._credentials.valid:
                self._credentials.refresh(Request(session))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from google.auth.exceptions import TransportError

        try:
            yield
        except Exception as error:  # a key file, a helper program or a token server can fail in any way
            if isinstance(error, TransportError) or getattr(error, "retryable", False):
                raise TransientError("the access token could not be renewed") from None
            cause = error.args[0] if error.args and isinstance(error.args[0], str) else error
            raise PermissionError(
                f"Could not log in to Google Cloud for {self._url} ({type(error).__name__}: {cause}). Run `gcloud auth "
                'application-default login`, or give storage_options a valid "token", or {"anon": True} for a public '
                "bucket."
            ) from None
