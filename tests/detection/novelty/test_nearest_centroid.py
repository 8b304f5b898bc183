import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from idscore.detection.novelty.nearest_centroid import CentroidIndex


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.integers(0, 200), st.integers(1, 600), st.integers(1, 96), st.sampled_from([2, 9, 256]), st.integers(0)
)
def test_find_nearest_matches_brute_force_search_including_ties(
    point_count, centroid_count, axis_count, level_count, seed
):
    vectors = np.zeros((point_count + centroid_count, 96), np.uint8)
    vectors[:, :axis_count] = np.random.default_rng(seed).integers(
        level_count, size=(point_count + centroid_count, axis_count)
    )
    squared_distances = cdist(vectors[:point_count], vectors[point_count:], "sqeuclidean")
    labels, distances = CentroidIndex(vectors[point_count:]).find_nearest(vectors[:point_count])
    assert labels.tolist() == squared_distances.argmin(axis=1).tolist()
    assert distances.tolist() == np.sqrt(squared_distances.min(axis=1)).tolist()
