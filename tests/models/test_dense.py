import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit

from idscore.models.kernels.dense import apply_dense_layer, apply_sigmoid, write_dense_layer


@given(st.integers(0, 70), st.integers(1, 70), st.booleans())
@example(37, 64, False)  # 64 outputs accumulate in registers.
@example(64, 64, True)
def test_dense_layer_matches_numpy_and_does_not_depend_on_batch(input_width, output_width, rectify):
    rng = np.random.default_rng(input_width)
    shapes = [(9, input_width), (input_width, output_width), output_width]
    inputs, weights, bias = (rng.standard_normal(shape, "f") for shape in shapes)
    inputs[rng.random(inputs.shape) < 0.3] = 0
    outputs = apply_dense_layer(inputs, weights, bias, rectify)
    assert outputs == pytest.approx((inputs.clip(0) if rectify else inputs) @ weights + bias, abs=1e-4)
    assert apply_dense_layer(inputs[4:5], weights, bias, rectify).tolist() == outputs[4:5].tolist()


@pytest.mark.parametrize("width", [7, 64])
def test_dense_layer_in_place_matches_separate_output(width):
    rng = np.random.default_rng(0)
    values, weights, bias = (rng.standard_normal(shape, "f") for shape in [(9, width), (width, width), width])
    expected = apply_dense_layer(values, weights, bias, True)
    write_dense_layer(values, values, weights, bias, True)
    assert values.tolist() == expected.tolist()


def test_sigmoid_matches_scipy_including_extreme_values():
    values = np.float32([[-1e30, -100, -2, 0, 0.5, 100, 1e30]])
    assert apply_sigmoid(values.copy()) == pytest.approx(expit(values), abs=1e-7)
