import numpy as np
import pytest

from idscore.detection.fusion import FUSION_CLASSES, LearnedFusion, ZscoreFusion


@pytest.mark.parametrize("fusion_class", FUSION_CLASSES.values())
def test_fit_selects_accurate_node_and_rejects_noisy_node(fusion_class):
    rng = np.random.default_rng(0)
    is_attack = rng.random(1000) < 0.5
    signs, points = np.where(is_attack, 1.0, -1.0), rng.integers(256, size=(1000, 32), dtype=np.uint8)
    members = {"root": np.arange(1000), "0": np.arange(500), "1": np.arange(500, 1000)}
    logits = {"root": signs + rng.normal(size=1000), "0": 5 * signs[:500], "1": rng.normal(0, 3, 500)}
    fusion = fusion_class.fit(logits, members, points, is_attack, np.ones(1000))
    assert set(fusion.parameters_by_node) == {"root", "0"}
    fused = fusion.fuse({node: logits[node] for node in fusion.parameters_by_node}, members, points)
    assert fused[500:] == pytest.approx(logits["root"][500:])
    assert ((fused > 0) == is_attack)[:500].mean() > ((logits["root"] > 0) == is_attack)[:500].mean() + 0.1


def test_fuse_matches_precomputed_values():
    logits, members = {"root": np.array([4.0]), "0": np.array([-3.0])}, {"root": [0], "0": [0]}
    points = np.array([[10, 0]], np.uint8)
    assert LearnedFusion({"root": 1, "0": 0.25}).fuse(logits, members, points) == [4 * 0.75 - 3 * 0.25]
    root_statistics = {"centre": [0, 0], "distance": 10, "deviation": 2}
    child_statistics = {"centre": [10, 0], "distance": 1, "deviation": 3}
    # The z-scores are 2 and -1, and the weights 1/4 and 1.
    expected = (2 / 4 - 1) / (1 / 4 + 1) * 2
    assert ZscoreFusion({"root": root_statistics, "0": child_statistics}).fuse(
        logits, members, points
    ) == pytest.approx([expected])
