"""The combined 5x2 cross-validated F test (Alpaydin, Neural Computation 11(8), 1999)."""

import numpy as np
from scipy.special import fdtrc

REPLICATIONS = 5


def run_combined_f_test(differences: np.ndarray) -> tuple[float | None, float | None]:
    """Return the F statistic and p-value for two methods' `differences` (5 replications, 2 folds).

    With zero variance the statistic is None. The p-value is then 1 if all differences are zero, else None.
    """
    variance = ((differences - differences.mean(axis=1, keepdims=True)) ** 2).sum()
    if not variance:
        return None, None if differences.any() else 1.0
    statistic = float((differences**2).sum() / (2 * variance))
    return statistic, float(fdtrc(2 * REPLICATIONS, REPLICATIONS, statistic))
