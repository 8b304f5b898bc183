import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from idscore.api.deep_models import CnnSettings, FcSettings, LstmSettings
from idscore.errors import InputError
from idscore.features.encoder import EncodedRows
from idscore.features.ngrams.bags import NgramBags
from idscore.models.base import import_estimator
from idscore.models.deep.architectures import (
    Architecture,
    build_cnn_architecture,
    build_fc_architecture,
    build_lstm_architecture,
)
from idscore.models.deep.budget import plan_training_steps
from idscore.models.deep.inputs import InputLayout
from idscore.models.deep.onnx_export import read_onnx_weights, to_onnx
from idscore.models.deep.onnx_runtime import OnnxClassifier
from idscore.models.deep.torch_model import TorchModel
from tests.models.devices import DEVICES
from tests.tables import build_root_task

TABLE_LAYOUT = InputLayout([5] * 10, [False] * 10, 0, 0, [])
FLOW_LAYOUT = InputLayout([5] * 10, [False] * 10, 0, 1024, list(range(8)))


def create_torch_model(architecture, seed=0):
    return TorchModel(architecture, torch.Generator().manual_seed(seed))


def test_input_layout_tensors_match_reference_values():
    layout = InputLayout(
        [5, 2, 3], [False, True, False], ngram_count=2, payload_bytes=64, packet_features=[0]
    )
    values = np.array([[-np.expm1(2), np.nan], [1, 2], [0, 0]], np.float32)
    positions = np.array([[1, 1, 2], [5, 2, 0]], np.float32)
    bags = NgramBags(np.array([0, 2, 2]), np.array([1, 7], np.int32))
    rows = EncodedRows(
        values, positions, bags, np.zeros((2, 1)), np.arange(128, dtype=np.uint8).reshape(2, 64)
    )
    assert layout.build_vector(rows).tolist() == [[-0.5, 0, 1, 0, 1, 0, 1], [-2, 0, 0, 1, -1, 0, 0]]
    assert layout.build_matrix(rows)[1, 0, 2, 3] == (64 + 2 * 8 + 3) / 128
    sequence = layout.build_sequence(rows)
    assert sequence.shape == (2, 9, 9) and sequence[:, 0, 8] == pytest.approx([-0.5, 0])
    assert (sequence[0, 2] * 128).tolist() == [8, 9, 10, 11, 12, 13, 14, 15, 0]


def test_architecture_json_uses_released_keys_in_released_order():
    document = (
        '{"inputs": {"levels": [5], "is_category": [false], "words": 2, "payload_bytes": 64, '
        '"packets": [0]}, "outputs": 3, "dense": [8], "cells": [6], "filters": [4], "kernel": 7, '
        '"pooled": [0], "pooling": "sum"}'
    )
    architecture = Architecture(InputLayout([5], [False], 2, 64, [0]), 3, [8], [6], [4], 7, [0], "sum")
    assert architecture.to_json() == document
    assert Architecture.from_json(document) == architecture


@pytest.mark.parametrize(
    ("architecture", "parameter_count", "cost"),
    [
        # 10x128 + 3 x 128x128 + 128x64 + 3 x 64x64 + 64x2, and 770 biases.
        (build_fc_architecture(TABLE_LAYOUT, 2, FcSettings()), 71_810, 71_040),
        # 25 x (1x64, 64x128, 128x256) at sides 32, 16 and 8; (256x16 + 10) x 1024 + 1024x2; 1,474 biases.
        (build_cnn_architecture(FLOW_LAYOUT, 2, CnnSettings()), 5_233_666, 110_702_592),
        # 512 x (33 + 128) at each of 40 steps; (128 + 10) x 128 + 128x2; 1,154 biases.
        (build_lstm_architecture(FLOW_LAYOUT, 2, LstmSettings()), 101_506, 3_315_200),
    ],
    ids=["fc", "cnn", "lstm"],
)
def test_default_architecture_parameter_count_and_cost_match_reference(architecture, parameter_count, cost):
    assert (
        sum(weights.numel() for weights in create_torch_model(architecture).parameters()) == parameter_count
    )
    assert architecture.cost == cost


def test_deepest_configurations_match_published_architectures():
    fc = build_fc_architecture(TABLE_LAYOUT, 2, FcSettings(configuration=6))
    assert fc.dense_widths == sorted([32, 64, 128, 256] * 4)
    assert build_lstm_architecture(TABLE_LAYOUT, 2, LstmSettings(configuration=2)).lstm_widths == [256, 256]
    cnn = build_cnn_architecture(FLOW_LAYOUT, 2, CnnSettings(configuration=3))
    assert (cnn.filter_counts, cnn.dense_widths) == (sorted([64, 128, 256] * 5), [1024] * 5)
    assert cnn.side_lengths == [32] * 5 + [16] * 5 + [8] * 5 + [4]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", [TABLE_LAYOUT, FLOW_LAYOUT], ids=["table", "flows"])
@pytest.mark.parametrize(
    "layers",
    [
        {},
        {"lstm_widths": [6, 5]},
        *(
            {
                "filter_counts": [3, 4, 4, 5],
                "pooled_layers": [0, 1, 2, 3],
                "kernel_size": size,
                "pooling": pooling,
            }
            for size, pooling in [(5, "max"), (1, "average"), (8, "weighted"), (2, "sum")]
        ),
    ],
    ids=lambda layers: layers.get("pooling") or "-".join(layers),
)
def test_onnx_export_matches_torch_outputs(layout, layers, device):
    rng, architecture = np.random.default_rng(0), Architecture(layout, 3, [8, 7], **layers)
    positions = rng.uniform(0, 4, (300, 10)).astype(np.float32)
    payloads = rng.integers(256, size=(300, layout.payload_bytes), dtype=np.uint8)
    bags = NgramBags.create_empty(300)
    rows = EncodedRows(positions.T * 100 - 200, positions, bags, np.zeros((300, 0)), payloads)
    model = create_torch_model(architecture)
    # Biases are initialized to zero, which would mask an error in their order.
    weights = {
        name: array + rng.normal(0, 0.1, array.shape) for name, array in model.export_weights().items()
    }
    model.load_matching_weights(weights)
    data = to_onnx(architecture, model.to(device).export_weights())
    onnx.checker.check_model(data, full_check=True)
    arrays = architecture.build_input_arrays(rows)
    inputs = {name: torch.tensor(array, device=device).double() for name, array in arrays.items()}
    expected = model.double()(inputs).detach().cpu().numpy()
    assert expected.std(axis=0).min() > 1e-3
    assert OnnxClassifier(data).predict_outputs(rows) == pytest.approx(expected, abs=1e-4, rel=1e-4)


def test_load_matching_weights_loads_only_weights_of_equal_shape():
    root_model = create_torch_model(Architecture(TABLE_LAYOUT, 2, [8, 7]))
    weights = read_onnx_weights(to_onnx(root_model.architecture, root_model.export_weights()))
    matching_model = create_torch_model(root_model.architecture, 1)
    narrower_model = create_torch_model(Architecture(TABLE_LAYOUT, 2, [8, 5]), 1)
    assert matching_model.load_matching_weights(weights) and not narrower_model.load_matching_weights(weights)
    assert matching_model.dense[2].weight.equal(root_model.dense[2].weight)
    assert narrower_model.dense[0].weight.equal(root_model.dense[0].weight)


def test_insufficient_budget_error_reports_minimum_budget():
    task, _ = build_root_task(rows=300, candidates=["cnn", "fc"], budget=1)
    with pytest.raises(InputError, match=r"budget is too small to train cnn") as error:
        import_estimator("cnn").fit_model(replace(task, budget=0.5e9))
    min_budget = int(re.search(r"at least (\d+)", str(error.value))[1])
    layout = InputLayout.from_encoder(task.encoder, task.train.rows)
    cost = build_cnn_architecture(layout, 3, CnnSettings()).cost
    assert plan_training_steps(replace(task, budget=min_budget * 1e9 / 2), cost, 1) == (100, 32)
    assert plan_training_steps(replace(task, budget=(min_budget - 1) * 1e9 / 2), cost, 1) == (99, 32)


def test_concurrent_training_is_deterministic_and_preserves_global_rng_state():
    task = replace(build_root_task(rows=300, lstm={"widthPercent": 5})[0], budget=4e6)
    initial_state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(import_estimator("lstm").fit_model, [task, task])
    assert first.dump() == second.dump() and torch.get_rng_state().equal(initial_state)
