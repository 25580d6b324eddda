"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an ImportError with the line that installs the extra it comes with."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs {module}, which is not installed ({error}). Run: pip install "chunkstore[{extra}]"'
        ) from error
