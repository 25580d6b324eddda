"""Getting TensorFlow's threads out of Python before the interpreter ends.

Python stops any thread that is still inside it then, and an iterator that is freed later waits for that thread forever.
"""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.1  # a thread that is fetching ahead comes back sooner than this
_MOST_SECONDS = 10

_inside: set[int] = set()
_last_left = float("-inf")
_exiting = threading.Event()
is_exiting = _exiting.is_set


@contextmanager
def called_by_tensorflow() -> Iterator[None]:
    """Have an exit wait for this block."""
    global _last_left
    _inside.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _last_left = time.monotonic()
        _inside.discard(thread)


@atexit.register
def _wait_for_threads() -> None:
    _exiting.set()
    start = time.monotonic()
    while (now := time.monotonic()) < start + _MOST_SECONDS:
        if not _inside and now > max(start, _last_left) + _QUIET_SECONDS:
            return
        time.sleep(_QUIET_SECONDS / 10)
