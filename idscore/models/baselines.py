"""Baselines for comparison with the pipeline. Each is a binary classifier that returns a ranking score."""

from collections.abc import Callable
from typing import Any

import numpy as np

from idscore.features.encoder import EncodedRows
from idscore.models.base import TrainingTask, import_estimator
from idscore.models.estimators.boosted import DETERMINISTIC_PARAMETERS, build_feature_matrix

MAX_NGRAMS = 16_384
SVM_MAX_NGRAMS, SVM_MAX_ROWS, SVM_LANDMARKS = 2048, 20_000, 512

ScoreFunction = Callable[[EncodedRows], np.ndarray]


def fit_decision_tree(task: TrainingTask) -> ScoreFunction:
    """Fit one decision tree. Without Laplace smoothing, most scores would tie at 0 or 1."""
    from sklearn.tree import DecisionTreeClassifier

    train, ngram_count = task.train, min(MAX_NGRAMS, len(task.encoder.vocabulary))
    inputs = build_feature_matrix(train.rows, ngram_count)
    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=5, random_state=task.spec.seed)
    leaves = tree.fit(inputs, train.is_attack, train.weights).apply(inputs)
    attack_fractions = (np.bincount(leaves, train.is_attack) + 1) / (np.bincount(leaves) + 2)
    return lambda rows: attack_fractions[tree.apply(build_feature_matrix(rows, ngram_count))]


def fit_svm(task: TrainingTask) -> ScoreFunction:
    """Fit an SVM with the Nystroem approximation of an RBF kernel. The exact kernel takes quadratic time."""
    import scipy.sparse
    from sklearn.kernel_approximation import Nystroem
    from sklearn.svm import LinearSVC

    encoder, train, seed = task.encoder, task.train.subsample(SVM_MAX_ROWS, task.spec.seed), task.spec.seed
    ngram_count = min(SVM_MAX_NGRAMS, len(encoder.vocabulary))
    level_counts, is_category = encoder.level_counts, encoder.is_category

    def build_inputs(rows: EncodedRows) -> Any:
        """Return numeric features as ranks in [0, 1], and an indicator for each category and n-gram."""
        blocks = [(rows.positions / np.maximum(level_counts, 1).astype(np.float32))[:, ~is_category]]
        for column, level_count in zip(rows.positions.T[is_category], level_counts[is_category], strict=True):
            blocks.append(np.eye(level_count + 1, dtype=np.float32)[column.astype(int)])
        dense = np.hstack(blocks)
        ngrams = build_feature_matrix(rows, ngram_count)[:, len(encoder.features) :]
        return scipy.sparse.hstack([scipy.sparse.csr_matrix(dense), ngrams], "csr") if ngram_count else dense

    points = build_inputs(train.rows)
    squares = points.power(2) if ngram_count else points**2
    variance = float(squares.sum() / len(train) - np.square(points.mean(axis=0)).sum())
    kernel = Nystroem(
        gamma=1 / max(variance, 1e-6), n_components=min(SVM_LANDMARKS, len(train)), random_state=seed
    )
    svm = LinearSVC(C=10, dual=False).fit(kernel.fit_transform(points), train.is_attack, train.weights)
    return lambda rows: svm.decision_function(kernel.transform(build_inputs(rows)))


def fit_network(task: TrainingTask) -> ScoreFunction:
    """Fit the root's network alone, without clustering, feature selection, boosted trees or novelty."""
    return import_estimator("network").fit_model(task).predict_logits


def fit_boosted_trees(task: TrainingTask) -> ScoreFunction:
    """Fit LightGBM with its defaults, plus an L2 penalty without which leaf values can diverge."""
    import lightgbm

    train, ngram_count = task.train, min(MAX_NGRAMS, len(task.encoder.vocabulary))
    parameters = DETERMINISTIC_PARAMETERS | {"objective": "binary", "seed": task.spec.seed}
    inputs = build_feature_matrix(train.rows, ngram_count)
    booster = lightgbm.train(parameters, lightgbm.Dataset(inputs, train.is_attack, weight=train.weights))
    return lambda rows: np.asarray(
        booster.predict(build_feature_matrix(rows, ngram_count), raw_score=True, num_threads=1)
    )


BASELINES: dict[str, Callable[[TrainingTask], ScoreFunction]] = {
    "decision_tree": fit_decision_tree,
    "svm": fit_svm,
    "network": fit_network,
    "lightgbm": fit_boosted_trees,
}
