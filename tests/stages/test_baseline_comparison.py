import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.stages.baseline_comparison import assign_folds
from tests.tables import run_idscore, write_manifest, write_traffic


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1), st.integers(0, 9))
def test_assign_folds_puts_duplicate_keys_in_same_fold(rows, seed):
    keys, labels = np.array(rows).T
    fold_mask = assign_folds(keys, labels, seed)
    assert not set(keys[fold_mask]) & set(keys[~fold_mask])


def test_assign_folds_stratifies_by_label_and_varies_with_seed():
    keys, labels = np.arange(100), np.repeat([0, 1, 2], [88, 10, 2])
    assert np.bincount(labels[assign_folds(keys, labels, 0)]).tolist() == [44, 5, 1]
    assert (assign_folds(keys, labels, 0) != assign_folds(keys, labels, 1)).any()


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_comparison_fits_every_method_at_model_false_positive_rate(tmp_path):
    flows_path = write_traffic(tmp_path / "flows.csv", rows=3000)
    tree = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"], "budget": 2}}
    manifest = write_manifest(
        tmp_path / "a.yaml", [{"url": str(flows_path)}], tree=tree, detector={"falsePositiveRate": 0.05}
    )
    model_url = run_idscore("run", manifest).stdout.strip()
    output = run_idscore("evaluate", model_url, flows_path, "--compare", "--json").stdout
    methods = json.loads(output)["comparison"]["methods"]
    assert list(methods) == ["pipeline", "decision_tree", "svm", "network", "lightgbm"]
    for name, result in methods.items():
        assert result["recall"] > 0.85 and 0.01 < result["false_positive_rate"] < 0.08, name
        assert (result["verdict"] is None) == (name == "pipeline")
