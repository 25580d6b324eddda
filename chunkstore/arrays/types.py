"""Names for the array types that every layer passes around."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from chunkstore.kernel.memory import Ints as Ints
from chunkstore.kernel.memory import Values as Values

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

#: Returns an uninitialised, contiguous array, as `np.empty` does: perhaps recycled or pinned memory.
Allocate: TypeAlias = Callable[[Shape, DType], Values]
