"""The LightGBM baseline on the same rows, with 3-grams and without host windows."""

import lightgbm
import numpy as np

from benchmarks.accuracy.data import BenchmarkDataSet, read_sources
from benchmarks.accuracy.runs import AccuracyResult
from benchmarks.encoding import fit_encoder
from idscore.evaluation.classification_metrics import compute_macro_f1
from idscore.evaluation.loss_and_threshold import compute_threshold
from idscore.evaluation.predictions import LabelledPredictions
from idscore.features.labelled_examples import count_labels, get_attack_mask
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.models.estimators.boosted import build_feature_matrix
from idscore.records.arrow_conversion import to_category_codes, to_single_batch
from idscore.records.schema import BENIGN, LABEL, PAYLOADS

VOCABULARY_SIZE = 16_384
TUNED_PARAMETERS = {
    "n_estimators": 500,
    "num_leaves": 63,
    "learning_rate": 0.05,
    "colsample_bytree": 0.7,
    "reg_lambda": 1,
}


def run_lightgbm(data_set: BenchmarkDataSet, seed: int) -> AccuracyResult:
    """Train and evaluate LightGBM. Report the lower miss count of the default and tuned parameters."""
    train, test = (
        to_single_batch(read_sources(sources, host_windows=False))
        for sources in (data_set.train, data_set.test)
    )
    is_train_attack, is_test_attack = get_attack_mask(train), get_attack_mask(test)
    ngram_specs = [NgramSpec(name, 3) for name in sorted(PAYLOADS) if name in train.schema.names]
    encoder = fit_encoder(train, ngram_specs, VOCABULARY_SIZE)
    train_matrix, test_matrix = (
        build_feature_matrix(encoder.encode(rows), len(encoder.vocabulary)) for rows in (train, test)
    )

    def fit_classifier(labels: np.ndarray, **settings: object) -> lightgbm.LGBMClassifier:
        return lightgbm.LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1, **settings).fit(
            train_matrix, labels
        )

    miss_counts = []
    for settings in ({}, TUNED_PARAMETERS):
        scores = fit_classifier(is_train_attack, **settings).predict(test_matrix, raw_score=True)
        miss_counts.append(
            int(
                (
                    scores[is_test_attack]
                    <= compute_threshold(scores[~is_test_attack], data_set.false_positive_rate)
                ).sum()
            )
        )
    class_names = [BENIGN, *sorted(set(count_labels(train)) - {BENIGN})]
    classes, actual = (
        to_category_codes(
            rows[LABEL], {name: index for index, name in enumerate(class_names)}, len(class_names)
        )
        for rows in (train, test)
    )
    predicted = fit_classifier(classes, class_weight="balanced", reg_lambda=1).predict(test_matrix)
    macro_f1 = compute_macro_f1(
        LabelledPredictions(scores, predicted, actual, np.ones(len(test))), len(class_names)
    )
    return AccuracyResult(min(miss_counts), int(is_test_attack.sum()), macro_f1)
