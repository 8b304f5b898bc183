"""Builds the files that a detector stores next to its bundle: the report, and the settings of its parents."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from idscore.api.detector import DetectorSpec
from idscore.api.model import ROOT
from idscore.artifacts.repository import REPORT_FILE, Artifact, to_json
from idscore.detection.bundle import Bundle
from idscore.evaluation.predictions import LabelledPredictions
from idscore.evaluation.report.page import MAX_RANKED_ROWS, render_report
from idscore.evaluation.report.report_data import FeatureReport, NgramReport, NodeReport, ReportData
from idscore.features.encoder import Encoder, Feature
from idscore.features.labelled_examples import LabelledExamples
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.models.feature_selection.information_gain import (
    build_contingency_table,
    compute_information_gain,
)
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import BENIGN, TOKENS
from idscore.stages.dataset.partition_reader import read_training_sample

SETTINGS_FILE = "settings.json"
SAMPLE_ROWS = 20_000
_MAX_OCCURRENCES = 25
"""An n-gram's displayed content is the most frequent among this many occurrences, as keys can collide."""
_ALPHABET_SUFFIXES = {"bytes": "", "digits": ", digits alike", "shape": ", by shape"}


def _format_benign_range(feature: Feature, show_payloads: bool) -> str:
    """Return a numeric feature's 1st to 99th benign percentile, or a categorical feature's median value."""
    if not feature.benign_percentiles:
        return "missing"
    low, median, high = feature.benign_percentiles
    if feature.categories is None:
        low_label, high_label = (
            f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}" for value in (low, high)
        )
        return low_label if low == high else f"{low_label} to {high_label}"
    if feature.is_public or show_payloads:
        return f"such as {[*feature.categories, '(unknown)'][int(median)]}"
    return "text, not shown"


def _build_feature_reports(
    encoder: Encoder, sample: LabelledExamples, masked_features: list[str], show_payloads: bool
) -> list[FeatureReport]:
    reports = []
    for feature, positions in zip(encoder.features, sample.rows.positions.T, strict=True):
        gain_nats = max(compute_information_gain(build_contingency_table(positions, sample.classes)), 0)
        benign_range = _format_benign_range(feature, show_payloads)
        is_masked = feature.name in masked_features
        reports.append(FeatureReport(feature.name, gain_nats / np.log(2), benign_range, is_masked))
    return reports


def _format_ngram_content(spec: NgramSpec, payload: pa.Array, start: int) -> str:
    """Return the n-gram at position `start` of the one-row column `payload`, in the alphabet of `spec`."""
    if spec.column == TOKENS:
        return " ".join(map(str, np.frombuffer(payload[0].as_py(), "<u4")[start : start + spec.size]))
    offsets, data, byte_map, size, _ = spec.prepare_input(payload)
    return repr(byte_map[data[offsets[0] + start :][:size]].tobytes())[2:-1]


def _format_ngram_spec(spec: NgramSpec) -> str:
    unit = "token" if spec.column == TOKENS else "byte"
    return f"{spec.size} {unit}{'s' if spec.size > 1 else ''}{_ALPHABET_SUFFIXES[spec.alphabet]}"


def _find_associated_class(matching_classes: np.ndarray, class_sizes: np.ndarray) -> int:
    """Return the class index that an n-gram indicates, from the classes of the rows that contain it.

    That is benign if the n-gram is at least as frequent among benign rows as among attacks, and otherwise the
    attack family with the most matching rows.
    """
    counts = np.bincount(matching_classes, minlength=len(class_sizes))
    is_benign = counts[0] * class_sizes[1:].sum() >= counts[1:].sum() * class_sizes[0]
    return 0 if is_benign else 1 + int(counts[1:].argmax())


def _build_ngram_reports(
    bundle: Bundle, table: pa.Table, sample: LabelledExamples, show_payloads: bool
) -> list[NgramReport]:
    """Describe the highest-ranked n-grams. `sample` is the encoding of `table`."""
    vocabulary, rows = bundle.scorer.encoder.vocabulary, to_single_batch(table)
    matches = vocabulary.match_ngrams(rows, with_start_positions=True) if show_payloads else None
    bags, class_sizes, reports = sample.rows.bags, np.bincount(sample.classes), []
    for ngram_id in range(min(MAX_RANKED_ROWS, len(vocabulary))):
        spec = vocabulary.specs[vocabulary.spec_indices[ngram_id]]
        match_indices = np.flatnonzero(bags.ngram_ids == ngram_id)
        row_indices = np.searchsorted(bags.offsets, match_indices, side="right") - 1
        associated_class = content = None
        if len(row_indices) and len(class_sizes) > 1:
            class_index = _find_associated_class(sample.classes[row_indices], class_sizes)
            associated_class = bundle.classes[class_index]
        if matches and len(row_indices):
            starts = matches.start_positions[match_indices]
            contents = Counter(
                _format_ngram_content(spec, rows[spec.column].slice(row, 1), start)
                for row, start in zip(row_indices[:_MAX_OCCURRENCES], starts, strict=False)
            )
            content = contents.most_common(1)[0][0]
        gain = max(0.0, float(vocabulary.gain[ngram_id]))
        reports.append(NgramReport(spec.column, _format_ngram_spec(spec), gain, associated_class, content))
    return reports


def _build_node_reports(
    bundle: Bundle, tree: Artifact, models_by_node: dict[str, Artifact]
) -> list[NodeReport]:
    model_names = {node: model.summary["model"] for node, model in models_by_node.items()}
    if len(bundle.classes) == 1:
        model_names[ROOT] = "distance from normal"
    statistics = tree.details["nodes"]
    return [
        NodeReport(
            name=node,
            benign_count=statistics[node]["benign"],
            attack_count=statistics[node]["attacks"],
            purity=statistics[node]["purity"],
            model=model_names.get(node),
            is_fused=node in bundle.scorer.models,
        )
        for node in bundle.scorer.tree.list_nodes()
    ]


def _build_weighted_traffic(
    held_out: LabelledPredictions, benign: tuple[np.ndarray, np.ndarray], label_counts: dict[str, int]
) -> LabelledPredictions:
    """Return the `benign` (scores, weights), and the held-out attacks scaled to the dataset's label mix."""
    benign_scores, benign_weights = benign
    benign_classes = np.zeros(len(benign_scores), np.int64)
    benign_rows = LabelledPredictions(benign_scores, benign_classes, benign_classes, benign_weights)
    attacks = held_out.filter(held_out.is_attack)
    scale = (sum(label_counts.values()) - label_counts[BENIGN]) / max(attacks.counts.sum(), 1)
    return LabelledPredictions.concatenate([benign_rows, replace(attacks, counts=attacks.counts * scale)])


def build_report_files(
    spec: DetectorSpec,
    bundle: Bundle,
    bundle_files: dict[str, bytes],
    parents: Sequence[Artifact],
    held_out: LabelledPredictions,
    benign: tuple[np.ndarray, np.ndarray],
    warnings: list[str],
) -> dict[str, bytes]:
    """Return the content of REPORT_FILE and SETTINGS_FILE, by file name.

    `parents` are the dataset, the tree and the models, in that order. `benign` contains the scores and
    weights from which the threshold was computed.
    """
    dataset, tree, *models = parents
    models_by_node = {model.details["node"]: model for model in models}
    root_model, encoder, details = models_by_node[ROOT], bundle.scorer.encoder, dataset.details
    table = read_training_sample(dataset, SAMPLE_ROWS)
    sample = LabelledExamples.encode([table], encoder, bundle.classes)
    masked_features = root_model.details["hiddenFeatures"]
    data = ReportData(
        version=json.loads(bundle_files["bundle.json"])["version"],
        classes=bundle.classes,
        threshold=bundle.threshold,
        target_false_positive_rate=spec.false_positive_rate,
        warnings=warnings + details["tally"]["warnings"],
        held_out=held_out,
        traffic=_build_weighted_traffic(held_out, benign, details["records"]),
        dataset=details | dataset.summary | {"labels": details["records"], "splits": details["rows"]},
        nodes=_build_node_reports(bundle, tree, models_by_node),
        features=_build_feature_reports(encoder, sample, masked_features, spec.show_payloads),
        ngrams=_build_ngram_reports(bundle, table, sample, spec.show_payloads),
        candidates=root_model.details["candidates"],
    )
    settings = {
        name: {key: value for key, value in parent.manifest["spec"].items() if key not in ("sources", "node")}
        for name, parent in {"dataset": dataset, "tree": tree, "model": root_model}.items()
    }
    return {REPORT_FILE: render_report(data), SETTINGS_FILE: to_json(settings)}
