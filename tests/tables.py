"""Helpers that generate small labelled tables with a fixed structure, and run the CLI."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from idscore.api.model import ModelTemplate
from idscore.evaluation.classification_metrics import ThresholdCurve
from idscore.evaluation.predictions import LabelledPredictions
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN
from idscore.features.encoder import Encoder, Feature
from idscore.features.labelled_examples import LabelledExamples, get_attack_mask
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.models.base import TrainingTask

CLASSES = ["benign", "Flood", "injection"]


def generate_traffic(rows=3000, seed=0, payloads=False):
    """Return a labelled batch of `rows` records.

    Floods have a short duration and a high rate, and injections have a large size. With `payloads`, both also
    differ from benign records in `src_payload`.
    """
    rng = np.random.default_rng(seed)
    class_indices = rng.choice(3, rows, p=[0.7, 0.2, 0.1])
    columns = {
        "duration": rng.lognormal(np.where(class_indices == 1, -3, 0)),
        "rate": rng.lognormal(np.where(class_indices == 1, 6, 2)),
        "size": rng.normal(np.where(class_indices == 2, 900, 500), 90).round(),
        "service": np.where(class_indices == 2, "http", rng.choice(["http", "dns", "ssh"], rows)),
        "label": np.array(CLASSES)[class_indices],
    }
    if payloads:
        query_suffixes = np.array(["", "&again", " OR 1=1"])[class_indices]
        request_ids = rng.integers(10**6, size=rows)
        columns["src_payload"] = [
            f"GET /?id={request_id}{suffix}".encode()
            for request_id, suffix in zip(request_ids, query_suffixes, strict=True)
        ]
    return pa.record_batch(columns)


def write_traffic(path, **options):
    """Write `generate_traffic(**options)` to the CSV file `path`, and return `path`."""
    pyarrow.csv.write_csv(generate_traffic(**options), path)
    return path


def fit_encoder(batch):
    attack_mask = get_attack_mask(batch)
    feature_names = [name for name in batch.schema.names if name not in ("label", "src_payload")]
    candidates = {}
    if "src_payload" in batch.schema.names:
        counter = NgramCounter(NgramSpec("src_payload", 3))
        counter.add(batch["src_payload"], attack_mask)
        candidates[counter.spec] = counter.select_candidates(200)
    features = [Feature.fit(name, batch[name], ~attack_mask) for name in feature_names]
    return Encoder(features, Vocabulary.from_candidates(candidates, 200), includes_payload_prefixes=True)


def encode_traffic_examples(batch, encoder):
    table = pa.table(batch).append_column(COUNT_COLUMN, pa.array(np.ones(len(batch), np.int64)))
    table = table.append_column(KEY_COLUMN, pa.array(np.arange(len(batch), dtype=np.uint64)))
    return LabelledExamples.encode([table], encoder, CLASSES)


def build_root_task(payloads=False, rows=3000, device="cpu", **settings):
    """Return a root node's TrainingTask on generated traffic, and separate test examples."""
    encoder = fit_encoder(generate_traffic(rows, payloads=payloads))
    train, validation, test = (
        encode_traffic_examples(generate_traffic(row_count, seed, payloads), encoder)
        for seed, row_count in enumerate([rows, 500, 1000])
    )
    spec = ModelTemplate(**settings)
    return TrainingTask(train, validation, encoder, len(CLASSES), spec, spec.budget * 1e9, device), test


def measure_recall_at_rate(scores, is_attack, false_positive_rate):
    return ThresholdCurve.from_predictions(
        LabelledPredictions(scores, is_attack, is_attack, np.ones(len(scores)))
    ).get_recall_at_rate(false_positive_rate)


def write_manifest(path, sources, store="store", dataset=None, tree=None, detector=None):
    """Write an IDSDataset, a ClusterTree and a Detector named "office", with optional spec overrides."""
    specs = {
        "IDSDataset": {"storage": {"url": str(store)}, "sources": sources, **(dataset or {})},
        "ClusterTree": {"datasetRef": {"name": "office"}, "minRows": 100, "maxNodes": 7, **(tree or {})},
        "Detector": {"treeRef": {"name": "office"}, **(detector or {})},
    }
    objects = [
        {
            "apiVersion": "idscore.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": "office"},
            "spec": spec,
        }
        for kind, spec in specs.items()
    ]
    path.write_text(yaml.safe_dump_all(objects))
    return path


def build_idscore_command(*arguments):
    return [sys.executable, "-m", "idscore", *map(str, arguments)]


def run_idscore(*arguments, status=0, **options):
    """Run the CLI in a subprocess, and assert that it exits with `status` and prints no traceback."""
    result = subprocess.run(build_idscore_command(*arguments), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result
