"""Boosted trees: one forest detects attacks and, at the root, a second forest predicts the family."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from idscore.artifacts.repository import to_safetensors
from idscore.features.encoder import EncodedRows
from idscore.features.labelled_examples import LabelledExamples
from idscore.features.ngrams.bags import NgramBags
from idscore.models.base import TrainingTask
from idscore.models.kernels.forest_inference import MISSING_VALUE, FlatForest

MAX_DISTINCT_NGRAMS = 4096
"""The number of n-grams that the trees read. More add little accuracy, and each adds training time."""
BUDGETED_NGRAMS = 4096
"""A row's cost is estimated from this many top-ranked n-grams, including redundant ones. The trees read the
distinct n-grams instead, so the budget is approximate for this estimator, not an upper bound."""
ROUNDS, FAMILY_ROUNDS, EARLY_STOPPING_ROUNDS = 400, 80, 40
MAX_ROWS_PER_FAMILY = 4000
"""Limits the training rows of the family forest."""
_COST_PER_CELL = 40
"""The cost of one boosting round on one value of one row, in multiply-adds."""
DETERMINISTIC_PARAMETERS = {
    "lambda_l2": 1,
    "verbose": -1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
}
_ATTACK_PARAMETERS = {"objective": "binary", "num_leaves": 63, "max_depth": 12, "learning_rate": 0.07}
_ATTACK_PARAMETERS |= {"feature_fraction": 0.4, "max_bin": 1023}
_LARGE_NGRAM_PARAMETERS: dict[str, Any] = {"force_col_wise": False, "force_row_wise": True}
_LARGE_NGRAM_PARAMETERS |= {"feature_fraction": 1, "feature_fraction_bynode": 0.4}
"""Column-wise, each leaf costs a scan of every row's n-grams. Row-wise, sampling columns per tree copies
them, and sampling them per node does not."""
_MIN_IMPROVEMENT_NATS = 0.1
"""On a large dataset, early stopping ignores a smaller gain in validation log-likelihood. Separable rows
would otherwise improve slightly in every round."""
_FAMILY_PARAMETERS = {"objective": "multiclass", "num_leaves": 24, "max_depth": 7, "learning_rate": 0.1}
_FAMILY_PARAMETERS |= {"feature_fraction": 0.5, "min_data_in_leaf": 5}
_ATTACK_KEY_PREFIX, _FAMILY_KEY_PREFIX = "attacks.", "namer."
"""The prefixes of the two forests' safetensors keys."""


def _append_oov_counts(rows: EncodedRows) -> EncodedRows:
    """Append the out-of-vocabulary n-gram counts as features, because attacks consist of rare n-grams."""
    if not rows.oov_counts.size:
        return rows
    return replace(rows, values=np.concatenate([rows.values, rows.oov_counts.T], dtype=np.float32))


def _predict_forest(forest: FlatForest, rows: EncodedRows) -> np.ndarray:
    return forest.predict(_append_oov_counts(rows).values, rows.bags.offsets, rows.bags.ngram_ids)


@dataclass(frozen=True)
class BoostedClassifier:
    """A binary forest and an optional multiclass forest."""

    attack_forest: FlatForest
    family_forest: FlatForest | None

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        return _predict_forest(self.attack_forest, rows)[:, 0]

    def predict_family_logits(self, rows: EncodedRows) -> np.ndarray | None:
        return _predict_forest(self.family_forest, rows) if self.family_forest else None

    def dump(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}
        forests = {_ATTACK_KEY_PREFIX: self.attack_forest, _FAMILY_KEY_PREFIX: self.family_forest}
        for prefix, forest in forests.items():
            if forest:
                arrays |= {prefix + key: array for key, array in forest.to_arrays().items()}
        return to_safetensors(arrays)


def load_model(data: bytes) -> BoostedClassifier:
    """Deserialize the result of `BoostedClassifier.dump`."""
    arrays = safetensors.numpy.load(data)
    attack_arrays, family_arrays = (
        {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
        for prefix in (_ATTACK_KEY_PREFIX, _FAMILY_KEY_PREFIX)
    )
    family_forest = FlatForest.from_arrays(family_arrays) if family_arrays else None
    return BoostedClassifier(FlatForest.from_arrays(attack_arrays), family_forest)


def build_feature_matrix(rows: EncodedRows, ngram_count: int) -> Any:
    """Return the (rows, features + ngram_count) input matrix for LightGBM and scikit-learn.

    The n-gram columns are the vocabulary's first `ngram_count`. The matrix is dense if that is 0, else CSR.
    """
    import scipy.sparse

    values = np.nan_to_num(rows.values.T, nan=float(MISSING_VALUE))
    if not ngram_count:
        return values
    bags = rows.bags.filter(rows.bags.ngram_ids < ngram_count)
    indicators = np.ones(len(bags.ngram_ids), np.float32)
    ngrams = scipy.sparse.csr_matrix((indicators, bags.ngram_ids, bags.offsets), (len(rows), ngram_count))
    return scipy.sparse.hstack([scipy.sparse.csr_matrix(values), ngrams], "csr")


def select_distinct_ngrams(bags: NgramBags, ngram_count: int) -> np.ndarray:
    """Return a (ngram_count,) mask of the top MAX_DISTINCT_NGRAMS n-grams with distinct sets of rows.

    The n-grams of one phrase occur in the same rows and would displace others, so only the first is selected.
    """
    row_hashes = np.random.default_rng(0).random(len(bags.offsets) - 1).repeat(np.diff(bags.offsets))
    first_ids = np.unique(np.bincount(bags.ngram_ids, row_hashes, ngram_count), return_index=True)[1]
    return np.isin(np.arange(ngram_count), np.sort(first_ids)[:MAX_DISTINCT_NGRAMS])


def _train_forest(
    task: TrainingTask,
    parameters: dict[str, Any],
    rounds: int,
    splits: list[tuple[LabelledExamples, Any, Any]],
) -> FlatForest:
    """Train on the first (examples, labels, weights) of `splits`, and stop early on the second, if any."""
    import lightgbm

    ngram_count = len(task.encoder.vocabulary)
    ngram_mask = select_distinct_ngrams(splits[0][0].rows.bags, ngram_count)

    def build_inputs(rows: EncodedRows) -> Any:
        bags = rows.bags.filter(ngram_mask[rows.bags.ngram_ids])
        return build_feature_matrix(replace(_append_oov_counts(rows), bags=bags), ngram_count)

    parameters = DETERMINISTIC_PARAMETERS | parameters | {"seed": task.spec.seed}
    parameters |= _LARGE_NGRAM_PARAMETERS if task.is_large and ngram_count else {}
    train_set, *validation_sets = (
        lightgbm.Dataset(build_inputs(examples.rows), labels, weight=weights)
        for examples, labels, weights in splits
    )
    callbacks: list[Any] = []
    if validation_sets:
        min_delta = _MIN_IMPROVEMENT_NATS / len(splits[-1][0]) * task.is_large
        callbacks.append(lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False, min_delta=min_delta))
    booster = lightgbm.train(parameters, train_set, rounds, validation_sets, callbacks=callbacks)
    return FlatForest.parse(booster.model_to_string())


def _fit_attack_forest(task: TrainingTask) -> FlatForest:
    train, validation = task.train, task.validation
    ngrams_per_row = np.count_nonzero(train.rows.bags.ngram_ids < BUDGETED_NGRAMS) / len(train)
    cells_per_row = len(task.encoder.features) + ngrams_per_row
    max_rows = max(int(task.budget / (ROUNDS * cells_per_row * _COST_PER_CELL)), 1000)
    train = train.subsample(max_rows, task.spec.seed)
    splits = [(train, train.is_attack, train.weights * train.compute_rarity_factors())]
    rounds = ROUNDS
    if isinstance(task.trial_model, BoostedClassifier):
        rounds = int(len(task.trial_model.attack_forest.leaf_counts) * 1.1)
    elif min(validation.is_attack.sum(), (~validation.is_attack).sum()) >= 5:
        splits.append((validation, validation.is_attack, validation.weights))
    # With a fixed minimum leaf size, a dozen rows could not be split.
    min_leaf_rows = min(10, max(int(train.is_attack.sum()) // 3, 1))
    return _train_forest(task, _ATTACK_PARAMETERS | {"min_data_in_leaf": min_leaf_rows}, rounds, splits)


def _fit_family_forest(task: TrainingTask) -> FlatForest:
    attacks = task.train.take(np.flatnonzero(task.train.is_attack))
    attacks = attacks.limit_per_class(MAX_ROWS_PER_FAMILY, task.spec.seed)
    weights = np.bincount(attacks.classes)[attacks.classes] ** -0.75
    splits = [(attacks, attacks.classes - 1, weights / weights.mean())]
    return _train_forest(
        task, _FAMILY_PARAMETERS | {"num_class": task.class_count - 1}, FAMILY_ROUNDS, splits
    )


def fit_model(task: TrainingTask) -> BoostedClassifier:
    """Train the attack forest and, at a root with several attack families, the family forest."""
    has_families = task.is_root and task.class_count > 2
    return BoostedClassifier(_fit_attack_forest(task), _fit_family_forest(task) if has_families else None)
