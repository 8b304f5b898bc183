"""Trains a node's EmbeddingNetwork on the task's device."""

from collections.abc import Iterator

import numpy as np
import torch

from idscore.features.labelled_examples import LabelledExamples
from idscore.models.base import TrainingTask
from idscore.models.inference.embedding_network import HIDDEN_WIDTH, EmbeddingNetwork
from idscore.models.training.loss import (
    FINE_TUNING_FACTOR,
    build_targets,
    compute_learning_rate_factor,
    compute_loss,
)
from idscore.models.training.resumable_loop import iterate_resumable_steps
from idscore.models.training.torch_network import TorchNetwork
from idscore.progress import track_progress

BATCH_ROWS = 512
LEARNING_RATE = 1e-2
WEIGHT_DECAY, NGRAM_WEIGHT_DECAY = 0.1, 1.5
MIN_STEPS = 300
NGRAM_DROPOUT = 0.1


def _iterate_batches(
    examples: LabelledExamples, class_count: int, device: torch.device, seed: int
) -> Iterator[list[torch.Tensor]]:
    """Yield [positions, *targets, n-gram offsets, n-gram ids] batches indefinitely.

    Each epoch is shuffled and copied to the device in one piece, and its batches are views.
    """
    rng = np.random.default_rng(seed)
    arrays = examples.rows.positions, *build_targets(examples, class_count)
    columns = [torch.tensor(array, device=device) for array in arrays]
    while True:
        order = rng.permutation(len(examples))
        bags = examples.rows.bags.take(order).apply_dropout(NGRAM_DROPOUT, rng)
        rows = torch.from_numpy(order).to(device)
        shuffled = [column[rows] for column in columns]
        offsets = torch.from_numpy(bags.offsets).to(device)
        ngram_ids = torch.from_numpy(bags.ngram_ids).to(device)
        for start in range(0, max(len(order) - BATCH_ROWS + 1, 1), BATCH_ROWS):
            stop = min(start + BATCH_ROWS, len(order))
            ngram_start, ngram_stop = int(bags.offsets[start]), int(bags.offsets[stop])
            ngrams = [(offsets[start : stop + 1] - ngram_start).int(), ngram_ids[ngram_start:ngram_stop]]
            yield [*(column[start:stop] for column in shuffled), *ngrams]


def compute_step_count(task: TrainingTask, input_width: int) -> float:
    """Return the number of steps for `task.spec.epochs`: at least MIN_STEPS, but within the budget."""
    train = task.train
    ngrams_per_row = len(train.rows.bags.ngram_ids) / len(train)
    step_cost = 3 * BATCH_ROWS * HIDDEN_WIDTH * (input_width + ngrams_per_row + HIDDEN_WIDTH)
    return min(max(task.spec.epochs * len(train) / BATCH_ROWS, MIN_STEPS), task.budget / step_cost)


def create_optimizer(network: TorchNetwork) -> torch.optim.Optimizer:
    """Return an AdamW optimizer with a stronger weight decay for the n-gram embeddings."""
    other_weights = [weights for weights in network.parameters() if weights is not network.ngram_weights]
    groups = [
        {"params": other_weights, "weight_decay": WEIGHT_DECAY},
        {"params": [network.ngram_weights], "weight_decay": NGRAM_WEIGHT_DECAY},
    ]
    return torch.optim.AdamW(groups, fused=True)


def train_network(task: TrainingTask) -> EmbeddingNetwork:
    """Train a network from scratch, or fine-tune `task.root_model`."""
    # Batches this small gain little from threads, and one thread gives the same sums on every machine.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    examples, seed, device = task.train, task.spec.seed, torch.device(task.device)
    network = TorchNetwork(task.encoder, task.class_count, examples.rows, torch.Generator().manual_seed(seed))
    schedule_scale = 1.0
    if isinstance(task.root_model, EmbeddingNetwork):
        network.load_weights(task.root_model)
        schedule_scale = FINE_TUNING_FACTOR
    network.to(device)
    step_count = max(int(schedule_scale * compute_step_count(task, len(network.feature_weights))), 1)
    optimizer = create_optimizer(network)
    dropout_rng = torch.Generator(device).manual_seed(seed)
    batches = _iterate_batches(examples, task.class_count, device, seed)
    steps = iterate_resumable_steps(batches, step_count, optimizer, dropout_rng, task.checkpoints)
    with track_progress("Training a network", step_count) as advance:
        for step, (positions, *targets, offsets, ngram_ids) in steps:
            for group in optimizer.param_groups:
                group["lr"] = schedule_scale * LEARNING_RATE * compute_learning_rate_factor(step, step_count)
            optimizer.zero_grad()
            compute_loss(network(positions, offsets, ngram_ids, dropout_rng), targets, task).backward()
            optimizer.step()
            advance(1)
    torch.set_flush_denormal(False)
    return network.export()
