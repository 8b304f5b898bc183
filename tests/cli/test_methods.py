"""End-to-end tests of the methods that are disabled by default, from a manifest to scores."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from idscore.clustering.tree import ClusterHierarchy
from tests.tables import generate_traffic, run_idscore, write_manifest, write_traffic


@pytest.mark.parametrize(
    "selection", ["wolves", pytest.param("forest", marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_fuzzy_tree_with_sae_elm_and_fuzzy_models_detects_attacks(tmp_path, selection):
    template = {
        "candidates": ["sae-elm", "fuzzy"],
        "selection": {"method": selection},
        "saeElm": {"codeUnits": 14, "hiddenUnits": 128},
        "fuzzy": {"clusters": 24},
    }
    manifest = write_manifest(
        tmp_path / "office.yaml",
        [{"url": str(write_traffic(tmp_path / "flows.csv"))}],
        tree={"method": "fuzzy", "fuzzifier": 1.5, "modelTemplate": template},
        detector={"falsePositiveRate": 0.01},
    )
    model = run_idscore("run", manifest).stdout.strip()
    (tree,) = (tmp_path / "store").glob("trees/*/*/tree.safetensors")
    assert {split.norm for split in ClusterHierarchy.load(lambda _: tree.read_bytes()).splits.values()} == {2}
    nodes = [json.loads(path.read_text())["details"] for path in tmp_path.glob("store/models/*/manifest-*")]
    assert len(nodes) > 1 and all(set(node["candidates"]) == {"sae-elm", "fuzzy"} for node in nodes)

    run_idscore(
        "score", model, write_traffic(tmp_path / "live.csv", seed=1), "--out", tmp_path / "out.parquet"
    )
    scores, labels = pq.read_table(tmp_path / "out.parquet"), np.array(generate_traffic(seed=1)["label"])
    assert (np.array(scores["alert"]) == (labels != "benign")).mean() > 0.95
    assert (np.array(scores["family"].to_pylist()) == labels).mean() > 0.95
