"""Which kernel runs: the one in C where it was built, unless CHUNKSTORE_KERNEL says otherwise."""

import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

from chunkstore.kernel import reference
from chunkstore.kernel.memory import Ints, Values


class Kernel(NamedTuple):
    name: str
    check: Callable[[Values, Ints, int, bool], int]
    gather_rows: Callable[[Ints, int, Ints, Ints | None, Values], int]
    gather_runs: Callable[[Ints, int, Ints, Values | None, Values], int]


def kernel_named(name: str) -> Kernel:
    """The kernel with that name. With no name, the C kernel if it was built, and otherwise NumPy's."""
    if name not in ("", "native", "numpy"):
        raise ValueError(f'CHUNKSTORE_KERNEL is {name!r:.40}. Set it to "native" or "numpy", or leave it unset.')
    if name == "numpy":
        return Kernel(name, reference.check, reference.gather_rows, reference.gather_runs)
    try:
        native = importlib.import_module("chunkstore.kernel.native")
    except ImportError as error:
        if not name:
            return kernel_named("numpy")
        raise ImportError(
            "CHUNKSTORE_KERNEL asks for the native kernel, which was not built. Install a C compiler and Python's "
            "headers, and then chunkstore again."
        ) from error
    check = native.check if native.can_check() else reference.check
    return Kernel("native", check, native.gather_rows, native.gather_runs)


#: Look it up at each use, so that a test can put the other kernel in its place.
kernel = kernel_named(os.environ.get("CHUNKSTORE_KERNEL", "").strip().lower())
