import numpy as np

from idscore.features.ngrams.bags import NgramBags
from idscore.models.estimators.boosted import select_distinct_ngrams


def test_select_distinct_ngrams_selects_first_of_ngrams_with_identical_rows():
    bags = NgramBags(np.array([0, 3, 6]), np.array([0, 2, 3, 1, 2, 3], np.int32))
    assert select_distinct_ngrams(bags, 4).tolist() == [True, True, True, False]
