"""Arrays over addresses."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]


class _Memory:
    def __init__(self, interface: dict[str, Any], owners: object) -> None:
        self.__array_interface__, self.owners = interface, owners


def memory_at(address: int, count: int, owners: object = None, item_bytes: int = 1) -> Values:
    """View this process's memory as a read-only array that keeps `owners` alive. Only mapped parts may be read.

    An item starts at every byte, so items longer than a byte overlap.
    """
    layout = {"shape": (count,), "strides": (1,), "typestr": "|u1" if item_bytes == 1 else f"|V{item_bytes}"}
    return np.asarray(_Memory({"version": 3, "data": (address, True), **layout}, owners))


def address_of(values: Values) -> int:
    return values.ctypes.data
