"""Pausing between the tries of a conditional put, and ending them."""

import random
import time

from chunkstore.errors import ConflictError
from chunkstore.storage.base import Expect, Storage

_CONTENDED_SECONDS = 300
_REFUSALS_OF_ONE_VERSION = 12
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone, and differs after a fork


def back_off(attempt: int) -> None:
    """Sleep for a random time that grows with the attempt, so that competing writers stop colliding."""
    time.sleep(_jitter.uniform(0, min(0.25, 0.002 * 2 ** min(attempt, 10))))


class PutRetries:
    """Paces a loop that reads `key`, then puts it if it is unchanged. Call `refused` after each put that fails."""

    def __init__(self, storage: Storage, key: str, seconds: float = _CONTENDED_SECONDS) -> None:
        self._storage, self._key, self._seconds = storage, key, seconds
        self._began = time.monotonic()
        self._expected: str | Expect | None = None
        self._refusals = self._repeats = 0

    def refused(self, expected: str | Expect) -> None:
        """Pause before the next try, or raise if there should be none."""
        self._refusals += 1
        self._repeats = self._repeats + 1 if expected == self._expected else 1
        self._expected = expected
        if self._repeats >= _REFUSALS_OF_ONE_VERSION:  # a rival's put would have changed the version
            raise OSError(
                f"The storage refused {self._repeats} conditional puts to {self._storage.url(self._key)}, though each "
                "named the version that it had just reported. Its conditions do not work, or a cache in front of it "
                'gives old replies. On S3, pass storage_options={"conditional": False} and keep to one writer.'
            )
        if self._refusals > 1 and time.monotonic() - self._began >= self._seconds:
            raise ConflictError(
                f"Other writers replaced {self._storage.url(self._key)} before each try for {self._seconds:g} s. "
                "Give each writer its own rows, and gather small writes with `with ds.buffered():`."
            )
        back_off(self._refusals)
