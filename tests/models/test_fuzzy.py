import numpy as np
import pytest

from idscore.features.encoder import Encoder, Feature
from idscore.features.ngrams.bags import NgramBags
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.models.estimators.fuzzy import FuzzyClassifier, compute_cluster_votes


def test_cluster_votes_use_class_balanced_majority():
    votes = compute_cluster_votes(np.array([[900, 2, 0], [100, 6, 4], [0, 0, 0]]))
    assert votes[:, :2].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert votes[1, 2:] == pytest.approx([6 / 110, 4 / 110])


def test_fuzzy_classifier_odds_equal_membership_ratio():
    encoder = Encoder([Feature("size", bin_edges=[0, 255])], Vocabulary.from_candidates({}, 0))
    centroids = np.zeros((2, 32), np.uint8)
    centroids[1, 0] = 255
    model = FuzzyClassifier(
        encoder.level_counts,
        encoder.is_category,
        has_ngrams=np.array([False]),
        centroids=centroids,
        fuzzifier=np.array([2.0]),
        votes=np.float32([[1, 0, 0], [0, 1, 1]]),
        calibration=np.array([1.0, 0.0]),
    )
    rows = encoder.encode_values(np.float32([[51.5, 85.5, 170.5]]), NgramBags.create_empty(3))
    assert np.exp(model.predict_logits(rows)) == pytest.approx([1 / 16, 1 / 4, 4], rel=1e-3)
