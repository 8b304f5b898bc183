"""Trains a deep network within its task's budget."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from idscore.models.base import TrainingTask
from idscore.models.deep.architectures import Architecture
from idscore.models.deep.budget import check_budget, compute_min_training_cost, plan_training_steps
from idscore.models.deep.onnx_export import read_onnx_weights, to_onnx
from idscore.models.deep.onnx_runtime import OnnxClassifier
from idscore.models.deep.torch_model import TorchModel, get_fan_in
from idscore.models.training.loss import (
    FINE_TUNING_FACTOR,
    build_targets,
    compute_learning_rate_factor,
    compute_loss,
)
from idscore.models.training.resumable_loop import iterate_resumable_steps
from idscore.progress import track_progress

LEARNING_RATE = 0.04
"""Divided by the square root of each layer's fan-in, so that one value suits narrow and wide layers."""


def _iterate_batches(row_count: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    while True:
        order = rng.permutation(row_count)
        for start in range(0, max(row_count - batch_size + 1, 1), batch_size):
            yield order[start : start + batch_size]


def _run_training_loop(
    model: TorchModel, task: TrainingTask, schedule_scale: float, estimator_name: str
) -> None:
    step_count, batch_size = plan_training_steps(task, model.architecture.cost, schedule_scale)
    # If the steps cover only some of the rows, subsampling retains those of the rare families.
    examples, device = (
        task.train.subsample(step_count * batch_size, task.spec.seed),
        torch.device(task.device),
    )
    target_columns = build_targets(examples, task.class_count)
    rates = [schedule_scale * LEARNING_RATE / math.sqrt(get_fan_in(layer)) for layer in model.layers]
    optimizer = torch.optim.AdamW([{"params": layer.parameters()} for layer in model.layers], fused=True)
    dropout_rng = torch.Generator(device).manual_seed(task.spec.seed)
    batches = _iterate_batches(len(examples), batch_size, task.spec.seed)
    steps = iterate_resumable_steps(batches, step_count, optimizer, dropout_rng, task.checkpoints)
    with track_progress(f"Training {estimator_name}", step_count) as advance:
        for step, rows in steps:
            arrays = model.architecture.build_input_arrays(examples.rows.take(rows))
            inputs = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
            targets = [torch.tensor(column[rows], device=device) for column in target_columns]
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * compute_learning_rate_factor(step, step_count)
            optimizer.zero_grad()
            compute_loss(model(inputs, dropout_rng), targets, task).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            advance(1)


def train_deep_model(task: TrainingTask, architecture: Architecture, estimator_name: str) -> OnnxClassifier:
    """Train `architecture`, or fine-tune `task.root_model` if its weights match.

    Raise InputError if `task.budget` is too small. `estimator_name` appears in messages.
    """
    cost = architecture.cost
    purpose = f"train {estimator_name}, which takes {cost:,} multiply-adds per row"
    check_budget(task, compute_min_training_cost(cost), purpose, f"lower {estimator_name}.widthPercent")
    # One thread and cuDNN's deterministic kernels give the same weights on every run.
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    torch.set_flush_denormal(True)
    model = TorchModel(architecture, torch.Generator().manual_seed(task.spec.seed))
    is_pretrained = isinstance(task.root_model, OnnxClassifier) and model.load_matching_weights(
        read_onnx_weights(task.root_model.dump())
    )
    _run_training_loop(
        model.to(task.device), task, FINE_TUNING_FACTOR if is_pretrained else 1, estimator_name
    )
    torch.set_flush_denormal(False)
    parameter_count = sum(weights.numel() for weights in model.parameters())
    task.training_metadata.update(cost=cost, parameters=parameter_count)
    return OnnxClassifier(to_onnx(architecture, model.export_weights()))
