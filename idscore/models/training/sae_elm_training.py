"""Trains SAE-ELM on the task's device: the autoencoder by gradient descent, the head in closed form."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from idscore.features.labelled_examples import LabelledExamples
from idscore.models.base import TrainingTask
from idscore.models.inference.sae_elm_classifier import (
    BLOCK_ROWS,
    MAX_NGRAMS,
    SaeElmClassifier,
    build_inputs,
    compute_input_widths,
)
from idscore.models.training.calibration import (
    compute_subsample_weights,
    fit_inverse_temperature,
    fit_platt_scaling,
)
from idscore.progress import track_progress

BATCH_ROWS = 256
LEARNING_RATE = 1e-2
SPARSITY_WEIGHT = 0.1
MIN_STEPS = 300
MAX_ROWS = 200_000
RIDGE_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)
ABSENT_FAMILY_LOGIT = -30.0
"""The logit of a family that has no training rows at the node."""
_EIGENDECOMPOSITION_COST = 10
"""Decomposing a symmetric n x n matrix takes about this many multiply-adds times n ** 3."""


def compute_autoencoder_loss(
    inputs: Tensor, weights: Tensor, encoder_bias: Tensor, decoder_bias: Tensor, sparsity: float
) -> Tensor:
    """Return the mean squared reconstruction error per row, plus each unit's KL divergence from `sparsity`.

    The encoder and the decoder share `weights`.
    """
    code = torch.sigmoid(inputs @ weights + encoder_bias)
    error = (torch.sigmoid(code @ weights.T + decoder_bias) - inputs).square().sum(dim=1).mean()
    means = code.mean(dim=0).clamp(1e-6, 1 - 1e-6)
    divergence = sparsity * (sparsity / means).log() + (1 - sparsity) * ((1 - sparsity) / (1 - means)).log()
    return error + SPARSITY_WEIGHT * divergence.sum()


def fit_ridge(
    get_design_rows: Callable[[slice], Tensor], targets: Tensor, weights: Tensor, block_rows: int = BLOCK_ROWS
) -> tuple[Tensor, Tensor, float]:
    """Fit weighted ridge regression, reading the design matrix `block_rows` rows at a time.

    Return the coefficients, each row's leave-one-out prediction, and the penalty from RIDGE_PENALTIES that
    minimizes the leave-one-out error.
    """
    blocks = [slice(start, start + block_rows) for start in range(0, len(targets), block_rows)]
    width = get_design_rows(slice(1)).shape[1]
    gram, moments = targets.new_zeros(width, width), targets.new_zeros(width, targets.shape[1])
    for block in blocks:
        rows = get_design_rows(block)
        weighted = rows.T * weights[block]
        gram += weighted @ rows
        moments += weighted @ targets[block]
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    inverses = 1 / (eigenvalues + targets.new_tensor(RIDGE_PENALTIES)[:, None])
    solutions = inverses[:, :, None] * (eigenvectors.T @ moments)
    residuals = targets.new_empty(len(RIDGE_PENALTIES), *targets.shape)
    errors = targets.new_empty(len(RIDGE_PENALTIES), len(targets))
    for block in blocks:
        rotated = get_design_rows(block) @ eigenvectors
        leverage = inverses @ rotated.square().T * weights[block]
        residuals[:, block] = (targets[block] - rotated @ solutions) / (1 - leverage[:, :, None])
        errors[:, block] = residuals[:, block].square().sum(dim=2)
    best_index = int((errors @ weights).argmin())
    return eigenvectors @ solutions[best_index], targets - residuals[best_index], RIDGE_PENALTIES[best_index]


def _build_input_tensor(task: TrainingTask, train: LabelledExamples, rows: np.ndarray, width: int) -> Tensor:
    inputs = build_inputs(train.rows.take(rows), task.encoder.level_counts, task.encoder.is_category, width)
    return torch.from_numpy(inputs).to(task.device)


def _to_tensor(task: TrainingTask, values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=task.device)


def _fit_autoencoder(task: TrainingTask, train: LabelledExamples, width: int) -> tuple[Tensor, Tensor]:
    """Return the encoder's weights and bias. The trial or root model's are reused, if there is one."""
    if isinstance(earlier_model := task.trial_model or task.root_model, SaeElmClassifier):
        return _to_tensor(task, earlier_model.code_weights), _to_tensor(task, earlier_model.code_bias)
    settings, rng = task.spec.sae_elm, np.random.default_rng(task.spec.seed)
    unit_count = settings.code_units
    max_steps = task.budget / 2 / (5 * BATCH_ROWS * width * unit_count)
    step_count = int(min(max(task.spec.epochs * len(train) / BATCH_ROWS, MIN_STEPS), max_steps))
    mean_input = _build_input_tensor(task, train, rng.integers(len(train), size=BLOCK_ROWS), width).mean(
        dim=0
    )
    weights = _to_tensor(task, rng.normal(0, (2 / (width + unit_count)) ** 0.5, (width, unit_count)))
    encoder_bias = _to_tensor(task, np.full(unit_count, settings.sparsity)).logit()
    decoder_bias = mean_input.logit(1e-3)
    parameters = [tensor.requires_grad_() for tensor in (weights, encoder_bias, decoder_bias)]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE)
    with track_progress("Training an autoencoder", step_count) as advance:
        for _ in range(step_count):
            batch = _build_input_tensor(task, train, rng.integers(len(train), size=BATCH_ROWS), width)
            optimizer.zero_grad()
            compute_autoencoder_loss(batch, weights, encoder_bias, decoder_bias, settings.sparsity).backward()
            optimizer.step()
            advance(1)
    task.training_metadata["steps"] = step_count
    return weights.detach(), encoder_bias.detach()


def _create_random_layer(task: TrainingTask, codes: Tensor, unit_count: int) -> tuple[Tensor, Tensor]:
    """Return random weights, scaled to the standard deviation of `codes`, and a bias.

    The bias puts each unit's inflection point at a random code, so that no unit is always saturated.
    """
    rng = np.random.default_rng(task.spec.seed)
    directions = _to_tensor(task, rng.normal(size=(codes.shape[1], unit_count)))
    weights = 3 * directions / codes.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-2)
    return weights, -(codes[rng.integers(len(codes), size=unit_count)] * weights.T).sum(dim=1)


def _calibrate_head(
    head: np.ndarray, predictions: np.ndarray, train: LabelledExamples, population: LabelledExamples
) -> np.ndarray:
    """Scale `head`, whose last row is the bias, to log-odds by the leave-one-out `predictions` of `train`."""
    weights, is_attack = compute_subsample_weights(train, population), train.is_attack
    slope, intercept = fit_platt_scaling(predictions[:, 0], is_attack, weights)
    head[:, 0] *= slope
    head[-1, 0] += intercept
    head[:, 1:] *= fit_inverse_temperature(predictions[is_attack, 1:], train.classes[is_attack] - 1)
    head[-1, 1:][np.bincount(train.classes, minlength=head.shape[1])[1:] == 0] = ABSENT_FAMILY_LOGIT
    return head.astype(np.float32)


def train_sae_elm(task: TrainingTask) -> SaeElmClassifier:
    """Train SAE-ELM, with as many hidden units and rows as `task.budget` allows."""
    torch.set_num_threads(1)  # One thread gives the same sums on every machine.
    encoder, settings = task.encoder, task.spec.sae_elm
    feature_width = int(compute_input_widths(encoder.level_counts, encoder.is_category).sum())
    width = feature_width + min(MAX_NGRAMS, len(encoder.vocabulary))
    # The budget is split: 1/2 for the autoencoder, 1/8 for the eigendecomposition, 3/8 for the rows.
    max_units = int((task.budget / 8 / _EIGENDECOMPOSITION_COST) ** (1 / 3))
    unit_count = max(min(settings.hidden_units, max_units), 1)
    row_cost = settings.code_units * (width + 2 * unit_count)
    row_cost += unit_count * (2 * unit_count + len(RIDGE_PENALTIES) * task.class_count)
    train = task.train.subsample(int(np.clip(task.budget * 3 / 8 / row_cost, 200, MAX_ROWS)), task.spec.seed)

    code_weights, code_bias = _fit_autoencoder(task, train, width)
    blocks = np.array_split(np.arange(len(train)), -(-len(train) // BLOCK_ROWS))
    input_blocks = (_build_input_tensor(task, train, rows, width) for rows in blocks)
    codes = torch.cat([(inputs @ code_weights + code_bias).sigmoid() for inputs in input_blocks])
    hidden_weights, hidden_bias = _create_random_layer(task, codes, unit_count)

    def compute_design_rows(rows: slice) -> Tensor:
        hidden = (codes[rows] @ hidden_weights + hidden_bias).sigmoid()
        return torch.nn.functional.pad(hidden, (0, 1), value=1).double()

    targets = np.c_[train.is_attack, train.classes[:, None] == np.arange(1, task.class_count)]
    weights = train.weights * train.compute_rarity_factors()
    coefficients, predictions, penalty = fit_ridge(
        compute_design_rows, _to_tensor(task, targets).double(), _to_tensor(task, weights).double()
    )
    head = _calibrate_head(coefficients.cpu().numpy(), predictions.cpu().numpy(), train, task.train)
    task.training_metadata.update(rows=len(train), hiddenUnits=unit_count, ridge=penalty)
    return SaeElmClassifier(
        encoder.level_counts,
        encoder.is_category,
        code_weights=code_weights.cpu().numpy(),
        code_bias=code_bias.cpu().numpy(),
        hidden_weights=hidden_weights.cpu().numpy(),
        hidden_bias=hidden_bias.cpu().numpy(),
        head_weights=head[:-1],
        head_bias=head[-1],
    )
