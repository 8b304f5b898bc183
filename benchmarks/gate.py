"""Measures how often the gate accepts valid retrained models and rejects worse ones, on synthetic data.

python -m benchmarks.gate [SEEDS]
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.gate import GateSettings
from idscore.api.manifests import Manifests
from idscore.api.tree import TreeSpec
from idscore.engines.local import LocalEngine
from idscore.stages.gate.promotion_gate import compare_models, load_gate_model
from idscore.stages.gate.shared_holdout import GateModel
from idscore.stages.pipeline import open_repository, run_pipeline
from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, WORKSTATIONS, add_benign_traffic
from idscore.synthetic.pcap_builder import CaptureBuilder

LabelledFiles = list[tuple[str, Path]]


def write_captures(directory: Path, seed: int) -> LabelledFiles:
    """Write 15 minutes of the demo's traffic, one capture per label."""
    builders = {
        label: CaptureBuilder(f"{seed} {label}", 3600 * seed, 900) for label in ("benign", *ATTACK_GENERATORS)
    }
    add_benign_traffic(builders["benign"], activities=800)
    for family, generate_attack in ATTACK_GENERATORS.items():
        for source in builders[family].random.sample(
            WORKSTATIONS if family == "beacon" else EXTERNAL_CLIENTS, 3
        ):
            generate_attack(builders[family], source, 40)
    for label, capture in builders.items():
        capture.write(directory / f"{label}.pcap")
    return [(label, directory / f"{label}.pcap") for label in builders]


def write_tables(directory: Path, seed: int) -> LabelledFiles:
    """Write one CSV per label. The classes overlap, so each model misses a different subset of attacks."""
    rng, sources = np.random.default_rng(seed), []
    directory.mkdir()
    for index, (label, row_count) in enumerate({"benign": 4000, "flood": 800, "theft": 400}.items()):
        values = rng.normal(size=(6, row_count))
        values[2 * index : 2 * index + 2] += 3 * (label != "benign")
        pyarrow.csv.write_csv(pa.table(list(np.exp(values)), list("abcdef")), directory / f"{label}.csv")
        sources.append((label, directory / f"{label}.csv"))
    return sources


def train_gate_model(store: Path, sources: LabelledFiles, seed: int) -> GateModel:
    """Train a single-node detector on `sources` and load it for the gate."""
    parent = {"name": "gate"}
    source_specs = [{"url": str(path), "label": label} for label, path in sources]
    settings = {"storage": {"url": str(store)}, "ngrams": {"vocabulary": 512}, "seed": seed}
    dataset = DatasetSpec.model_validate(
        settings | {"sources": source_specs, "split": {"attackHoldout": 0.15}}
    )
    tree: dict[str, Any] = {
        "datasetRef": parent,
        "maxDepth": 0,
        "modelTemplate": {"seed": seed, "candidates": ["boosted"], "budget": 2},
    }
    specs = Manifests(
        {"gate": dataset},
        {"gate": TreeSpec.model_validate(tree)},
        {"gate": DetectorSpec.model_validate({"treeRef": parent, "seed": seed})},
    )
    return load_gate_model(
        run_pipeline(specs, LocalEngine()).detectors["gate"], open_repository(dataset.storage)
    )


def generate_scenarios(
    store: Path, initial_sources: LabelledFiles, added_sources: LabelledFiles, seed: int
) -> Iterator[tuple[str, GateModel, GateModel]]:
    """Yield (scenario name, serving model, candidate model)."""
    for labels in ("labelled", "no attack labels"):
        initial_subset, added_subset = (
            [source for source in sources if labels == "labelled" or source[0] == "benign"]
            for sources in (initial_sources, added_sources)
        )
        serving, retrained = (
            train_gate_model(store, initial_subset, seed),
            train_gate_model(store, initial_subset + added_subset, seed),
        )
        yield f"{labels}, another seed", serving, train_gate_model(store, initial_subset, seed + 100)
        yield f"{labels}, twice the data", serving, retrained
        for name, threshold in (("never alerts", np.inf), ("alerts on everything", -np.inf)):
            broken = replace(retrained, bundle=replace(retrained.bundle, threshold=threshold))
            yield f"{labels}, {name}", serving, broken
        mislabelled = [("benign", path) for _, path in added_sources]
        yield (
            f"{labels}, new attacks labelled benign",
            serving,
            train_gate_model(store, initial_subset + mislabelled, seed),
        )
    serving = train_gate_model(store, initial_sources, seed)
    yield (
        "labelled, its attacks relabelled benign",
        serving,
        train_gate_model(store, [("benign", path) for _, path in initial_sources], seed),
    )
    yield "labelled, a family left out", serving, train_gate_model(store, initial_sources[:-1], seed)


def main(seed_count: int) -> None:
    rejection_counts: Counter[str] = Counter()
    for seed in range(seed_count):
        for input_type, write_sources in {"captures": write_captures, "tables": write_tables}.items():
            with tempfile.TemporaryDirectory() as temporary_directory:
                initial_sources, added_sources = (
                    write_sources(Path(temporary_directory, str(part)), 2 * seed + part) for part in (0, 1)
                )
                for name, serving, candidate in generate_scenarios(
                    Path(temporary_directory, "store"), initial_sources, added_sources, seed
                ):
                    result = compare_models(GateSettings(), serving, candidate)
                    rejection_counts[f"{input_type}, {name}"] += not result.passed
                    print(seed, input_type, name, result.reason, sep=" | ", file=sys.stderr)
    for name, rejection_count in rejection_counts.items():
        print(f"{name}: held back {rejection_count} of {seed_count} times")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
