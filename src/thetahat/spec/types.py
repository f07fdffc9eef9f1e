"""Type names used by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs type much of its arithmetic as Any. The union accepts that, and still checks what is done with an array.
Floats: TypeAlias = NDArray[np.float64] | Any
Ints: TypeAlias = NDArray[np.int64] | Any
Flags: TypeAlias = NDArray[np.bool_] | Any

# A number, an array or a traced expression: whatever NumPy arithmetic accepts.
Value: TypeAlias = Any
