"""Calibrates the outputs of a model that was not trained on likelihood to log-odds."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

from idscore.features.labelled_examples import LabelledExamples


def compute_subsample_weights(sample: LabelledExamples, population: LabelledExamples) -> np.ndarray:
    """Return row weights that scale each class of `sample` to its size in `population`."""
    population_sizes, sample_sizes = (
        np.bincount(examples.classes)[sample.classes] for examples in (population, sample)
    )
    return sample.weights * population_sizes / sample_sizes


def fit_platt_scaling(scores: np.ndarray, is_attack: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept of Platt scaling. Smoothed targets keep both finite."""
    attack_weight, benign_weight = weights[is_attack].sum(), weights[~is_attack].sum()
    targets = np.where(is_attack, (attack_weight + 1) / (attack_weight + 2), 1 / (benign_weight + 2))
    scores, normalized_weights = scores.astype(np.float64), weights / weights.sum()
    mean, deviation = scores.mean(), max(scores.std(), 1e-3)
    z_scores = (scores - mean) / deviation

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = coefficients[0] * z_scores + coefficients[1]
        errors = normalized_weights * (expit(logits) - targets)
        loss = (normalized_weights * (np.logaddexp(0, logits) - targets * logits)).sum()
        return loss, np.array([(errors * z_scores).sum(), errors.sum()])

    bounds = [(0, None), (None, None)]  # A negative slope would invert the scores of an uninformative model.
    slope, intercept = minimize(compute_loss_and_gradient, np.zeros(2), jac=True, bounds=bounds, tol=1e-12).x
    return float(slope / deviation), float(intercept - slope * mean / deviation)


def fit_inverse_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor on (rows, classes) `scores` that maximizes the softmax likelihood of `labels`."""

    def compute_loss(factor: float) -> float:
        return -log_softmax(factor * scores.astype(np.float64), axis=1)[np.arange(len(labels)), labels].sum()

    return float(minimize_scalar(compute_loss, bounds=(1, 30), method="bounded").x)
