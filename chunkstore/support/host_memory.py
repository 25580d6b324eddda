"""How much memory this process may still take."""

from contextlib import suppress
from pathlib import Path

from chunkstore.support.extras import require

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory(extra: str) -> int:
    """The bytes that the machine can give with no swapping, within the container's limit. `extra` installs psutil."""
    psutil = require("psutil", extra)
    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # the limit is "max" where there is none
        used = psutil.Process().memory_info()
        available = min(available, int(_CONTAINER_LIMIT.read_text()) - (used.rss - used.shared))
    return max(0, available)
