"""Type aliases that every layer uses."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sp.csr_array
"""A CSR matrix of samples by genes, with float32 values and int32 indices that need not be sorted within a row."""
Seed: TypeAlias = int | np.random.Generator | None
