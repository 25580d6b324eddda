"""Names for the array types that every layer passes around."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

#: Returns an uninitialised, contiguous array, as `np.empty` does: perhaps recycled or pinned memory.
Allocate: TypeAlias = Callable[[Shape, DType], Values]
