"""Trains the root's network as idscore does, and in a plain DataLoader loop. Prints times and quality.

Both runs use the same network, rows, loss, optimiser, schedule and steps, so only data loading differs.
Training alone is timed, after a short untimed run of each.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch.utils.data import DataLoader, default_collate

from benchmarks.accuracy.data import LabelledPaths, read_sources
from benchmarks.encoding import fit_default_encoder
from idscore.api.model import ModelTemplate
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN
from idscore.features.labelled_examples import LabelledExamples, count_labels
from idscore.models.base import TrainingTask
from idscore.models.inference.embedding_network import EmbeddingNetwork
from idscore.models.training import network_training as training
from idscore.models.training.loss import build_targets, compute_learning_rate_factor, compute_loss
from idscore.models.training.torch_network import TorchNetwork
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import BENIGN

TARGET_SPEEDUP = 3
DATA_SETS: dict[str, list[tuple[str | None, str]]] = {
    "NSL-KDD": [(None, "nsl-kdd/KDDTrain+.txt.gz")],
    "CSIC 2010": [(label, f"csic2010/train-{label}.pcap.gz") for label in (BENIGN, "attack")],
}


def _collate_batch(rows: list[tuple[np.ndarray, ...]]) -> list[torch.Tensor]:
    """Collate `rows`, whose last element is a variable-length array of n-gram IDs."""
    ngram_ids = np.concatenate([row[-1] for row in rows])
    retained_indices = np.flatnonzero(torch.rand(len(ngram_ids)).numpy() >= training.NGRAM_DROPOUT)
    offsets = np.searchsorted(retained_indices, np.cumsum([0, *(len(row[-1]) for row in rows)])).astype(
        np.int32
    )
    return [
        *default_collate([row[:-1] for row in rows]),
        *map(torch.from_numpy, (offsets, ngram_ids[retained_indices])),
    ]


def train_with_data_loader(task: TrainingTask, workers: int = 0) -> EmbeddingNetwork:
    """Train the network in a standard DataLoader loop, as the baseline."""
    torch.set_flush_denormal(True)
    rows, device, generator = task.train.rows, torch.device(task.device), torch.manual_seed(task.spec.seed)
    network = TorchNetwork(task.encoder, task.class_count, rows, generator).to(device)
    bags = np.split(rows.bags.ngram_ids, rows.bags.offsets[1:-1])
    loader = DataLoader(
        list(zip(rows.positions, *build_targets(task.train, task.class_count), bags, strict=True)),
        min(training.BATCH_ROWS, len(rows)),
        shuffle=True,
        drop_last=True,
        collate_fn=_collate_batch,
        pin_memory=device.type == "cuda",
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    step_count = max(int(training.compute_step_count(task, len(network.feature_weights))), 1)
    optimiser, dropout = (
        training.create_optimizer(network),
        torch.Generator(device).manual_seed(task.spec.seed),
    )
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), step_count)):
        positions, *batch_targets, offsets, ngram_ids = (
            tensor.to(device, non_blocking=True) for tensor in batch
        )
        for group in optimiser.param_groups:
            group["lr"] = training.LEARNING_RATE * compute_learning_rate_factor(step, step_count)
        optimiser.zero_grad()
        compute_loss(network(positions, offsets, ngram_ids, dropout), batch_targets, task).backward()
        optimiser.step()
    torch.set_flush_denormal(False)
    return network.export()


def _build_task(sources: LabelledPaths, row_fraction: float, device: str) -> TrainingTask:
    """Build a task with a random 20% of the rows held out as `validation`, which training does not read."""
    table = read_sources(sources, host_windows=False)
    table = table.take(np.random.default_rng(0).permutation(len(table))[: round(row_fraction * len(table))])
    for name in (COUNT_COLUMN, KEY_COLUMN):
        table = table.append_column(name, pa.array(np.ones(len(table), np.int64)))
    train, validation = table[len(table) // 5 :], table[: len(table) // 5]
    encoder, spec = (
        fit_default_encoder(to_single_batch(train.drop_columns([COUNT_COLUMN, KEY_COLUMN]))),
        ModelTemplate(),
    )
    classes = [BENIGN, *sorted(set(count_labels(to_single_batch(train))) - {BENIGN})]
    examples = (LabelledExamples.encode([rows], encoder, classes) for rows in (train, validation))
    return TrainingTask(*examples, encoder, len(classes), spec, spec.budget * 1e9, device)


def _time_training(name: str, train: Callable[[TrainingTask], EmbeddingNetwork], task: TrainingTask) -> float:
    """Print the training time and held-out metrics, and return the time in seconds."""
    train(replace(task, budget=task.budget / 1000))
    start = time.perf_counter()
    network = train(task)  # The result is in NumPy arrays, so the device has finished.
    seconds = time.perf_counter() - start
    logits, is_attack = network.predict_logits(task.validation.rows), task.validation.is_attack
    probabilities = torch.tensor(logits, dtype=torch.float64).sigmoid().numpy()
    error_count = ((logits > 0) != is_attack).sum()
    loss, auc = log_loss(is_attack, probabilities), roc_auc_score(is_attack, logits)
    print(
        f"  {name:<11}{seconds:7.2f} s. Of {len(logits):,} held-out rows: {error_count:,}"
        f" errors, log loss {loss:.4f}, AUC {auc:.5f}"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", type=float, default=1.0, help="fraction of the rows (default 1)")
    parser.add_argument("--workers", type=int, default=0, help="the DataLoader's processes (default 0)")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"--data={arguments.data} is not a directory; docs/performance.md lists the data sets")
    on_gpu = arguments.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --device cpu runs the same code without one")

    print(torch.cuda.get_device_name() if on_gpu else "On the CPU, which says nothing about the GPU target.")
    for name, files in DATA_SETS.items():
        sources = [(label, arguments.data / "benchmarks" / file) for label, file in files]
        task = _build_task(sources, arguments.size, arguments.device)
        print(f"{name}: {len(task.train):,} rows, {len(task.encoder.vocabulary):,} n-grams")
        idscore_seconds = _time_training("idscore", training.train_network, task)
        ratio = (
            _time_training("plain loop", partial(train_with_data_loader, workers=arguments.workers), task)
            / idscore_seconds
        )
        outcome = (
            f" Target {TARGET_SPEEDUP}, {'met' if ratio >= TARGET_SPEEDUP else 'missed'}." if on_gpu else ""
        )
        print(f"  Ratio {ratio:.2f}.{outcome}")


if __name__ == "__main__":
    main()
