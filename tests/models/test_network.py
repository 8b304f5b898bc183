import numpy as np
import pytest
import torch

from idscore.models.estimators.network import load_model
from idscore.models.training.devices import select_device
from idscore.models.training.torch_network import TorchNetwork
from tests.models.devices import DEVICES, NO_CUDA
from tests.tables import build_root_task


@pytest.mark.parametrize("has_payloads", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_exported_and_reloaded_network_matches_torch_outputs(has_payloads, device):
    task, test_set = build_root_task(has_payloads)
    encoder, values = task.encoder, test_set.rows.values.copy()
    values[encoder.is_category, :50], values[~encoder.is_category, 25:75] = 3, np.nan
    rows = encoder.encode_values(values, test_set.rows.bags)
    network = TorchNetwork(encoder, 3, task.train.rows, torch.Generator().manual_seed(0), dropout_rate=0)
    arrays = rows.positions, rows.bags.offsets.astype("i"), rows.bags.ngram_ids
    inputs = [torch.tensor(array, device=device) for array in arrays]
    expected = network.to(device)(*inputs, torch.Generator(device)).detach().cpu().numpy()
    assert load_model(network.export().dump()).predict_outputs(rows) == pytest.approx(expected, abs=1e-4)

    reloaded = TorchNetwork(encoder, 3, rows, torch.Generator().manual_seed(1))
    reloaded.load_weights(network.export())
    assert reloaded.export().predict_outputs(rows) == pytest.approx(expected, abs=1e-4)


@pytest.mark.gpu
@NO_CUDA
def test_select_device_returns_cuda_when_available():
    assert select_device() == "cuda"
