"""One method on one data set with one seed, through `idscore run` and `idscore evaluate`."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.accuracy.data import BenchmarkDataSet, LabelledPaths, read_sources
from idscore.api.common import API_VERSION
from idscore.records.schema import BENIGN, LABEL

SpecOverrides = dict[str, Any]


@dataclass(frozen=True)
class DetectionMethod:
    """Overrides of the default specs."""

    dataset: SpecOverrides = field(default_factory=dict)
    tree: SpecOverrides = field(default_factory=dict)
    model: SpecOverrides = field(default_factory=dict)
    detector: SpecOverrides = field(default_factory=dict)
    benign_only: bool = False


@dataclass(frozen=True)
class AccuracyResult:
    """The test metrics of one run."""

    missed: int
    attacks: int
    macro_f1: float | None
    accuracy: float | None = None
    """`accuracy` and `false_positive_rate` are measured at the detector's calibrated threshold."""
    false_positive_rate: float | None = None


def _run_idscore(*arguments: object, gpu: bool = False) -> str:
    # CUDA is disabled unless `gpu` is set, so that CPU results do not depend on the machine's GPU.
    environment = os.environ | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
    command = [sys.executable, "-m", "idscore", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout.strip()


def _select_benign_sources(sources: LabelledPaths, directory: Path) -> LabelledPaths:
    if sources[0][0]:
        return [(label, path) for label, path in sources if label == BENIGN]
    # Host windows are omitted so that the reader recomputes them without the attack rows.
    table = read_sources(sources, host_windows=False).drop_columns(["source_file"])
    pq.write_table(table.filter(pc.field(LABEL) == BENIGN), directory / "benign.parquet")
    return [(None, directory / "benign.parquet")]


def evaluate_method(
    method: DetectionMethod, data_set: BenchmarkDataSet, seed: int, directory: Path
) -> AccuracyResult:
    """Train and evaluate `method`. Runs with the same `directory` reuse common stages."""
    train = _select_benign_sources(data_set.train, directory) if method.benign_only else data_set.train
    sources = [{"url": str(path), "label": label} for label, path in train]
    parent, model = {"name": "bench"}, {"seed": seed, **method.model}
    specs: dict[str, SpecOverrides] = {
        "IDSDataset": {"storage": {"url": "store"}, "sources": sources, **method.dataset},
        "ClusterTree": {"datasetRef": parent, "modelTemplate": model, **method.tree},
        "Detector": {"treeRef": parent, "falsePositiveRate": data_set.false_positive_rate, **method.detector},
    }
    objects = [
        {"apiVersion": API_VERSION, "kind": kind, "metadata": dict(parent), "spec": spec | {"seed": seed}}
        for kind, spec in specs.items()
    ]
    (directory / "bench.yaml").write_text(yaml.safe_dump_all(objects))
    bundle = _run_idscore("run", directory / "bench.yaml", gpu="gpus" in model)
    paths = [f"{label}={path}" if label else path for label, path in data_set.test]
    metrics = json.loads(_run_idscore("evaluate", bundle, *paths, "--json"))
    recall = metrics["recall_at_false_positive_rate"][f"{data_set.false_positive_rate:g}"]
    return AccuracyResult(
        round(metrics["attacks"] * (1 - recall)),
        metrics["attacks"],
        metrics["macro_f1"],
        metrics["accuracy"],
        metrics["false_positive_rate"],
    )
