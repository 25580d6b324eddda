"""Warnings that point at the user's line."""

import inspect
import warnings

from chunkstore.errors import ChunkstoreWarning


def warn(message: str) -> None:
    """Warn from the nearest frame outside chunkstore and its integrations."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("chunkstore", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ChunkstoreWarning, stacklevel=level)
