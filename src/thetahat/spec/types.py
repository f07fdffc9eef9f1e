"""Type names used by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# A number, an array or a traced expression: whatever NumPy arithmetic accepts.
Value: TypeAlias = Any
