"""The loss function and the learning rate schedule that all networks share."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from idscore.features.labelled_examples import LabelledExamples
from idscore.models.base import TrainingTask

FINE_TUNING_FACTOR = 0.25
"""Scales the learning rate and the step count of a network that warm-starts from the root's."""


def build_targets(examples: LabelledExamples, class_count: int) -> list[np.ndarray]:
    """Return each row's class, its weight in the attack loss, and its weight in the family loss."""
    sizes = np.bincount(examples.classes, minlength=class_count)
    # Rare families get more weight, so that they are still predicted.
    family_weights = np.r_[0, np.maximum(sizes[1:], 1) ** -0.5]
    family_weights = (family_weights * sizes[1:].sum() / max(family_weights @ sizes, 1e-9)).astype(np.float32)
    attack_weights = examples.weights / examples.weights.mean() * examples.compute_rarity_factors()
    return [examples.classes.astype(np.int64), attack_weights, family_weights[examples.classes]]


def compute_loss(outputs: torch.Tensor, targets: Sequence[torch.Tensor], task: TrainingTask) -> torch.Tensor:
    """Return the attack loss plus, at a root with several families, the family loss.

    `outputs` is (rows, classes): the log-odds of an attack, then a logit for each family. `targets` is a
    batch of the result of `build_targets`.
    """
    labels, attack_weights, family_weights = targets
    is_attack = (labels > 0).float()
    attack_loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], is_attack, attack_weights)
    if task.class_count <= 2 or not task.is_root:
        return attack_loss
    family_losses = functional.cross_entropy(outputs[:, 1:], (labels - 1).clamp(0), reduction="none")
    return attack_loss + (family_losses * family_weights).mean()


def compute_learning_rate_factor(step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate: a short linear warm-up, then cosine decay to zero."""
    return min(20 * (step + 1) / step_count, 1) * (1 + math.cos(math.pi * step / step_count)) / 2
