"""Dense layers with bit-identical results in any batch. BLAS rounding depends on the batch's shape."""

import numpy as np

from idscore.jit.cache import compile_kernel
from idscore.models.kernels.embedding_sum import create_row_adder

_REGISTER_WIDTH = 64
"""A layer with this many outputs accumulates each row in registers, which is twice as fast."""
_add_rows = create_row_adder(_REGISTER_WIDTH)


@compile_kernel
def write_dense_layer(
    out: np.ndarray, inputs: np.ndarray, weights: np.ndarray, bias: np.ndarray, rectify: bool
) -> None:
    """Write `inputs @ weights + bias` to `out`, applying ReLU to `inputs` first if `rectify` is set.

    All arrays are float32. `out` and `weights` are contiguous, and `out` may be `inputs`. Zero inputs are
    skipped.
    """
    active, values = np.zeros(inputs.shape[1] + 4, np.uint32), np.zeros(inputs.shape[1] + 4, np.float32)
    for row in range(len(inputs)):
        count = np.uint64(0)
        for unit in range(inputs.shape[1]):
            value = inputs[row, unit]
            active[count], values[count] = unit, value
            count += np.uint64(value > 0 if rectify else value != 0)
        for output in range(len(bias)):
            out[row, output] = bias[output]
        if len(bias) == _REGISTER_WIDTH:
            _add_rows(out[row], weights, active[:count], values)
            continue
        for padding in range(4):
            values[count + np.uint64(padding)] = 0
        # Four inputs per iteration, so that the sums are stored a quarter as often.
        for index in range(0, count, 4):
            a, b, c, d = active[index], active[index + 1], active[index + 2], active[index + 3]
            va, vb, vc, vd = values[index], values[index + 1], values[index + 2], values[index + 3]
            for output in range(len(bias)):
                total = out[row, output] + va * weights[a, output] + vb * weights[b, output]
                out[row, output] = total + vc * weights[c, output] + vd * weights[d, output]


def apply_dense_layer(
    inputs: np.ndarray, weights: np.ndarray, bias: np.ndarray, rectify: bool = False
) -> np.ndarray:
    """Return the result of `write_dense_layer` in a new (rows, outputs) array."""
    out = np.empty((len(inputs), len(bias)), np.float32)
    write_dense_layer(out, inputs, np.ascontiguousarray(weights), bias, rectify)
    return out


@compile_kernel(error_model="numpy")
def apply_sigmoid(values: np.ndarray) -> np.ndarray:
    """Apply the logistic function to a float32 matrix in place, and return the matrix."""
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            values[row, unit] = np.float32(1) / (np.float32(1) + np.exp(-values[row, unit]))
    return values
