import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest

from idscore.errors import InputError
from idscore.models.deep.budget import TRAINING_COST_FACTOR, compute_min_training_cost
from idscore.models.deep.torch_model import TorchModel
from idscore.models.estimators import cnn
from tests.tables import build_root_task, generate_traffic, run_idscore, write_manifest, write_traffic


def test_root_search_stays_within_minimum_budget_and_later_fits_reuse_architecture(monkeypatch):
    settings = {"searchTrials": 6, "widthPercent": 25}
    task, test_set = build_root_task(rows=600, candidates=["cnn"], epochs=1, cnn=settings)
    with pytest.raises(InputError, match="too small to try 6 CNNs") as error:
        cnn.fit_model(replace(task, budget=1e9))
    task = replace(task, budget=int(re.search(r"at least (\d+)", str(error.value))[1]) * 1e9)
    step_costs, original_forward = [], TorchModel.forward

    def record_forward_cost(model, inputs, dropout_rng):
        step_costs.append(TRAINING_COST_FACTOR * len(inputs["matrix"]) * model.architecture.cost)
        return original_forward(model, inputs, dropout_rng)

    monkeypatch.setattr(TorchModel, "forward", record_forward_cost)
    model = cnn.fit_model(task)
    front = task.training_metadata["paretoFront"]
    assert task.budget / 4 < sum(step_costs) <= task.budget
    assert ((model.predict_logits(test_set.rows) > 0) == test_set.is_attack).mean() > 0.9
    (selected,) = [trial for trial in front if trial["chosen"]]
    assert selected["error"] == min(trial["error"] for trial in front)
    assert selected["cost"] == model.architecture.cost
    assert selected["settings"]["kernel"] == model.architecture.kernel_size
    min_cost = compute_min_training_cost(selected["cost"])
    for overrides in ({"trial_model": model}, {"root_model": model, "is_root": False}):
        later_task = replace(task, training_metadata={}, budget=min_cost, **overrides)
        assert cnn.fit_model(later_task).architecture == model.architecture
        assert "paretoFront" not in later_task.training_metadata


def test_deep_models_trained_from_manifest_score_without_importing_torch(tmp_path):
    write_traffic(tmp_path / "flows.csv", rows=1500, payloads=True)
    template = {
        "candidates": ["fc", "cnn", "lstm"],
        "epochs": 1,
        "budget": 9,
        "fc": {"widthPercent": 20},
        "cnn": {"widthPercent": 3, "searchTrials": 2},
        "lstm": {"widthPercent": 10},
    }
    tree = {"modelTemplate": template, "maxNodes": 3}
    manifest = write_manifest(tmp_path / "office.yaml", [{"url": "flows.csv"}], tree=tree)
    model_url = run_idscore("run", manifest).stdout.strip()
    documents = [path.read_text() for path in tmp_path.glob("store/models/*/manifest-*")]
    (details,) = [json.loads(document)["details"] for document in documents if "paretoFront" in document]
    assert details["node"] == "root" and set(details["candidates"]) == {"fc", "cnn", "lstm"}

    traffic_options = {"rows": 500, "seed": 1, "payloads": True}
    arguments = [model_url, write_traffic(tmp_path / "new.csv", **traffic_options), "--out", "scores.parquet"]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "idscore", "score", *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported_modules and not {"torch", "onnx"} & imported_modules
    families = pyarrow.parquet.read_table(tmp_path / "scores.parquet")["family"].to_pylist()
    assert np.equal(families, generate_traffic(**traffic_options)["label"].to_pylist()).mean() > 0.9
