"""The Detector stage: fuse the tree's models, add novelty, set the threshold, and write the bundle."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from idscore.api.detector import DetectorSpec
from idscore.api.model import ROOT
from idscore.api.sources import ReaderSettings
from idscore.api.stage_request import DetectorSummary, truncate_warnings
from idscore.artifacts.repository import Artifact, ArtifactRepository
from idscore.clustering.projection import RowProjector
from idscore.clustering.tree import ClusterHierarchy
from idscore.detection.bundle import Bundle
from idscore.detection.evidence import payload_spans
from idscore.detection.fusion import FUSION_CLASSES
from idscore.detection.novelty import model as novelty
from idscore.detection.scorer import NoveltyBlend, Scorer, compute_novelty_ceiling
from idscore.evaluation.loss_and_threshold import compute_threshold
from idscore.evaluation.predictions import LabelledPredictions
from idscore.features.encoder import Encoder
from idscore.features.labelled_examples import LabelledExamples, get_attack_mask
from idscore.features.splitting import CLEARED, FREQUENT, HOLDOUT, TRAIN, VALIDATION
from idscore.models.node_ensemble import NodeEnsemble, has_payload_model
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import BENIGN, LABEL
from idscore.stages.dataset.partition_reader import read_benign_sample, read_split, read_training_sample
from idscore.stages.detector.report_builder import SAMPLE_ROWS, build_report_files
from idscore.stages.model import (
    SELECTED_MODEL,
    create_sampler,
    load_validation_limits,
    load_validation_logits,
)
from idscore.stages.tree import open_parent_dataset

MIN_FALSE_POSITIVES = 3
"""With fewer held-out benign rows above the threshold, the false-positive rate estimate is unreliable."""
MAX_HOLDOUT_ROWS = 2_000_000
"""Limit on benign rows, and separately on attacks. Rows are in random order, so a prefix is unbiased."""


def build_detector(
    spec: DetectorSpec, tree: Artifact, models: Sequence[Artifact], repository: ArtifactRepository
) -> Artifact:
    """Return the detector for `models` of `tree`, and build it unless `repository` already has it."""
    parent_refs = [tree.ref, *sorted(model.ref for model in models)]
    attempt = repository.start_attempt("detectors", spec.get_identity_fields(), parent_refs)
    if completed := attempt.find_completed_artifact():
        return completed
    dataset = open_parent_dataset(tree, repository)
    scorer = _fit_scorer(spec, dataset, tree, {model.details["node"]: model for model in models})
    holdout, benign_scores, benign_weights = score_holdout(scorer, dataset)
    threshold = compute_threshold(benign_scores, spec.false_positive_rate, benign_weights)
    is_attack, recall = holdout.is_attack, None
    if is_attack.any():
        recall = float(np.average(holdout.scores[is_attack] > threshold, weights=holdout.counts[is_attack]))
    bundle = Bundle(
        scorer,
        dataset.details["classes"],
        threshold,
        ReaderSettings.model_validate(dataset.details["reading"]),
        _compute_cluster_fractions(tree, scorer),
        _estimate_ngram_log_odds(dataset, scorer.encoder),
    )
    files, parents = bundle.dump(), [dataset, tree, *models]
    benign_count = int((~is_attack).sum())
    warnings = _check_cleared_rows(bundle, dataset) + _check_holdout_metrics(spec, benign_count, recall)
    summary = DetectorSummary(
        version=json.loads(files["bundle.json"])["version"],
        threshold=threshold,
        recall=recall,
        false_positive_rate=float(np.average(benign_scores > threshold, weights=benign_weights)),
        unused_rows=sum(dataset.details["rows"][HOLDOUT].values()) - len(is_attack) or None,
        warnings=truncate_warnings(warnings),
    )
    details = {"fusedNodes": list(scorer.models)}
    files |= build_report_files(
        spec, bundle, files, parents, holdout, (benign_scores, benign_weights), summary.warnings
    )
    return attempt.commit(attempt.write_files(files), summary.to_json_dict(), details)


def _fit_scorer(spec: DetectorSpec, dataset: Artifact, tree: Artifact, models: dict[str, Artifact]) -> Scorer:
    """Fit the fusion of `models`, which are keyed by node, and the novelty model."""
    encoder, classes = Encoder.load(dataset.read), dataset.details["classes"]
    hierarchy = ClusterHierarchy.load(tree.read)
    sampler, max_keys = create_sampler(dataset, encoder), load_validation_limits(models[ROOT])
    validation = sampler.sample(read_split(dataset, VALIDATION), np.inf, max_keys).examples
    points = RowProjector(encoder).project(validation.rows)
    node_indices = hierarchy.route_points(points)
    node_logits = {
        node: load_validation_logits(models[node], validation.keys[node_indices[node]])
        for node in hierarchy.list_nodes()
        if node in models
    }
    fusion = FUSION_CLASSES[spec.fusion].fit(
        node_logits, node_indices, points, validation.is_attack, validation.effective_weights
    )
    novelty_model = None
    if spec.novelty or len(classes) == 1:
        benign_tables = read_benign_sample(dataset, TRAIN, novelty.SAMPLE_ROWS)
        benign_examples = LabelledExamples.encode(benign_tables, encoder, classes)
        calibration_rows = validation.rows.take(np.flatnonzero(~validation.is_attack))
        novelty_model = novelty.NoveltyModel.fit(
            benign_examples, calibration_rows, encoder, dataset.details["assumedBenign"], spec.seed
        )
    ensembles = {
        node: NodeEnsemble.load(models[node].read, SELECTED_MODEL) for node in fusion.parameters_by_node
    }
    encoder = replace(encoder, includes_payload_prefixes=has_payload_model(ensembles.values()))
    selected_logits = {node: logits for node, logits in node_logits.items() if node in ensembles}
    fused_logits = fusion.fuse(selected_logits, node_indices, points)
    blend = NoveltyBlend(compute_novelty_ceiling(fused_logits[validation.is_attack]))
    return Scorer(encoder, hierarchy, ensembles, fusion, novelty_model, blend)


def _compute_cluster_fractions(tree: Artifact, scorer: Scorer) -> dict[str, float]:
    """Return each leaf's fraction of the benign training records."""
    record_counts = {leaf: tree.details["nodes"][leaf]["benignRecords"] for leaf in scorer.tree.list_leaves()}
    total_count = max(sum(record_counts.values()), 1)
    return {leaf: record_count / total_count for leaf, record_count in record_counts.items()}


def _estimate_ngram_log_odds(dataset: Artifact, encoder: Encoder) -> np.ndarray:
    if not len(encoder.vocabulary):
        return np.zeros(0, np.float32)
    sample = LabelledExamples.encode(
        [read_training_sample(dataset, SAMPLE_ROWS)], encoder, dataset.details["classes"]
    )
    return payload_spans.compute_ngram_log_odds(sample, len(encoder.vocabulary))


def _predict_split(scorer: Scorer, dataset: Artifact, split: str) -> LabelledPredictions:
    """Score the first MAX_HOLDOUT_ROWS benign rows and the first MAX_HOLDOUT_ROWS attacks of `split`."""
    predictions, remaining_counts = [], np.full(2, MAX_HOLDOUT_ROWS)
    for table in read_split(dataset, split):
        binary_labels = get_attack_mask(to_single_batch(table.select([LABEL]))).astype(np.intp)
        ranks = np.where(binary_labels, binary_labels.cumsum(), (1 - binary_labels).cumsum())
        is_selected = ranks <= remaining_counts[binary_labels]
        remaining_counts -= np.bincount(binary_labels[is_selected], minlength=2)
        examples = LabelledExamples.encode(
            [table.filter(is_selected)], scorer.encoder, dataset.details["classes"]
        )
        output = scorer.score(examples.rows)
        predictions.append(
            LabelledPredictions(output.scores, output.classes, examples.classes, examples.counts)
        )
        if not remaining_counts.any():
            break
    return LabelledPredictions.concatenate(predictions)


def score_holdout(scorer: Scorer, dataset: Artifact) -> tuple[LabelledPredictions, np.ndarray, np.ndarray]:
    """Return the predictions for the holdout split, then the benign scores and weights for a threshold."""
    holdout, frequent = (_predict_split(scorer, dataset, split) for split in (HOLDOUT, FREQUENT))
    return holdout, *weight_benign_scores(holdout, frequent, dataset.details["records"][BENIGN])


def weight_benign_scores(
    holdout: LabelledPredictions, frequent: LabelledPredictions, benign_record_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the benign scores, and weights that sum to `benign_record_count`.

    `frequent` rows are expected to recur unchanged, so their weights are their counts. The benign rows of
    `holdout` are a sample of all other benign records, so their counts are scaled.
    """
    is_benign = ~holdout.is_attack
    scale = (benign_record_count - frequent.counts.sum()) / holdout.counts[is_benign].sum()
    scores = np.r_[holdout.scores[is_benign], frequent.scores]
    return scores, np.r_[holdout.counts[is_benign] * scale, frequent.counts]


def _check_cleared_rows(bundle: Bundle, dataset: Artifact) -> list[str]:
    """Return a warning if any row with a benign verdict still alerts."""
    if not dataset.list_files(f"{CLEARED}/"):
        return []
    is_alert = _predict_split(bundle.scorer, dataset, CLEARED).scores > bundle.threshold
    warning = (
        f"Cleared rows that still alert: {is_alert.sum():,} of {len(is_alert):,}. The model cannot "
        "distinguish them from attacks or outliers, so add a suppression rule for them."
    )
    return [warning] if is_alert.any() else []


def _check_holdout_metrics(spec: DetectorSpec, benign_count: int, recall: float | None) -> list[str]:
    """Return warnings if `benign_count` held-out rows are too few for the target rate, or `recall` is low."""
    warnings, target_rate = [], spec.false_positive_rate
    if benign_count * target_rate < MIN_FALSE_POSITIVES:
        expected_rate = (int(benign_count * target_rate) + 1) / (benign_count + 1)
        warnings.append(
            f"{benign_count:,} held-out benign rows are too few to calibrate a false-positive rate of "
            f"{100 * target_rate:g}%: expect about {100 * expected_rate:.2g}%, which could be wrong by a "
            "factor of three. Add benign traffic."
        )
    if recall is not None and recall < 0.5:
        warnings.append(
            "Most held-out attacks do not alert. Look for attacks among the benign traffic, "
            "or raise falsePositiveRate."
        )
    return warnings
