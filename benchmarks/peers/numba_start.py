"""Imports pyarrow, and calls one cached numba function."""

import numba
import numpy as np
import pyarrow as pa


@numba.njit(cache=True)
def sum_values(values: np.ndarray) -> int:
    return values.sum()


if __name__ == "__main__":
    print(pa.__version__, sum_values(np.arange(10)))
