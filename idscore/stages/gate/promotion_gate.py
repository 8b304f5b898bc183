"""The promotion gate: whether a new model may replace the serving model. An inconclusive result fails."""

from dataclasses import dataclass, field, replace

import numpy as np

from idscore.api.gate import GateSettings
from idscore.api.stage_request import GateResult
from idscore.artifacts.repository import Artifact, ArtifactRepository
from idscore.detection.bundle import Bundle
from idscore.errors import NotFoundError
from idscore.evaluation.loss_and_threshold import compute_threshold
from idscore.evaluation.paired_test import PairedAlerts, get_loss_lower_bound, get_rate_upper_bound
from idscore.features.splitting import HOLDOUT
from idscore.records.schema import BENIGN
from idscore.stages.detector.build import score_holdout
from idscore.stages.gate import synthetic_attacks
from idscore.stages.gate.shared_holdout import GateModel, PairedScores, SharedHoldout
from idscore.stages.tree import open_parent_dataset

MIN_BENIGN_ROWS = 20
MIN_FAMILY_ROWS = 10
MIN_DETECTED_ATTACKS = 30
"""If the serving model detects fewer labelled attacks, synthetic attacks are compared too."""
MIN_STABLE_RECALL = 0.75
"""A synthetic attack type with lower recall is near the decision boundary, so recall varies by seed."""
_MANUAL_REVIEW_ADVICE = "Compare the two with `idscore evaluate`, then overrule the gate"
_MAX_REASON_BYTES = 900


@dataclass
class _GateReport:
    """The messages that the gate's checks accumulate."""

    regressions: list[str] = field(default_factory=list)
    inconclusive_reasons: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """Sentences with metrics and caveats."""

    def to_result(self, serving_version: str) -> GateResult:
        """Return a result that passes if there is no regression and no inconclusive check."""
        failures = self.regressions or self.inconclusive_reasons
        heading = "Worse" if self.regressions else "Cannot tell"
        conclusion = f"{heading}: {'; '.join(failures)}" if failures else "No worse"
        advice = [_MANUAL_REVIEW_ADVICE] if self.inconclusive_reasons and not self.regressions else []
        message = " ".join(f"{sentence}." for sentence in (conclusion, *advice, *self.details))
        reason = message.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        return GateResult(passed=not failures, against=serving_version, reason=reason)


def _format_names(names: list[str]) -> str:
    """Join and truncate user-defined `names`, which have any length, to fit a pod's termination message."""
    truncated_names = ["".join(filter(str.isprintable, name))[:32] for name in names[:3]]
    return ", ".join(truncated_names) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def load_gate_model(detector: Artifact, repository: ArtifactRepository) -> GateModel:
    """Load the bundle of `detector`, with its dataset if `repository` still has all of its files."""
    try:
        dataset = open_parent_dataset(repository.open(detector.manifest["inputs"][0]), repository)
        # A bucket's lifecycle rule deletes files individually, so a dataset can be incomplete.
        is_complete = len(dataset.storage.list(dataset.get_file_url(""))) >= len(dataset.list_files())
    except NotFoundError:
        is_complete = False
    target_rate = detector.manifest["spec"]["falsePositiveRate"]
    return GateModel(Bundle.load(detector.read), dataset if is_complete else None, target_rate)


def run_gate(
    settings: GateSettings,
    new: Artifact,
    serving: Artifact,
    new_repository: ArtifactRepository,
    serving_repository: ArtifactRepository,
) -> GateResult:
    """Compare the detectors `new` and `serving`, whose datasets are in the respective repositories."""
    version = serving.summary["version"]
    if new.summary["version"] == version:
        return GateResult(passed=True, against=version, reason="It is the serving model.")
    if not settings.enabled:
        return GateResult(passed=True, against=version, reason="The gate is off, so nothing was compared.")
    serving_model = load_gate_model(serving, serving_repository)
    return compare_models(settings, serving_model, load_gate_model(new, new_repository))


def compare_models(settings: GateSettings, serving: GateModel, new: GateModel) -> GateResult:
    """Test `new` against `serving` for more false positives and lower recall, on rows unseen by both."""
    report, holdout = _GateReport(), SharedHoldout(serving, new)
    readable_dataset = holdout.new_dataset or holdout.serving_dataset
    if readable_dataset is None:
        report.inconclusive_reasons.append(_describe_missing_inputs(serving, new))
        return report.to_result(serving.bundle.version)
    # This check uses the old labels: the new labels favour a model that was trained to ignore an attack.
    if families := holdout.find_families_relabelled_benign(MIN_FAMILY_ROWS):
        report.regressions.append(f"it learnt most of {_format_names(families)} as benign")
    scores = holdout.score()
    is_benign = scores.labels == BENIGN
    if is_benign.sum() < MIN_BENIGN_ROWS:
        report.inconclusive_reasons.append(
            f"{is_benign.sum()} benign rows are new to both models, and {MIN_BENIGN_ROWS} are needed "
            "(add recent traffic, or keep the serving dataset's seed and split)"
        )
        return report.to_result(serving.bundle.version)
    thresholds = _compute_thresholds(serving, new, scores.serving[is_benign])
    _check_false_positives(report, settings, new.false_positive_rate, scores, thresholds)
    labelled_alerts = _check_labelled_attacks(report, settings, new.false_positive_rate, scores, thresholds)
    if labelled_alerts.before.sum() < MIN_DETECTED_ATTACKS:
        scores_by_type = synthetic_attacks.score_synthetic_attacks(serving, new, readable_dataset)
        synthetic_alerts = _check_synthetic_attacks(report, settings, scores_by_type, thresholds)
        if not (synthetic_alerts.after.any() or labelled_alerts.after.any()):
            report.inconclusive_reasons.append(
                "it alerts on no attack, labelled or synthetic (label some, or use novelty)"
            )
    if not holdout.serving_dataset and (families := _find_dropped_families(serving, new, scores)):
        report.inconclusive_reasons.append(
            f"no rows that both models read hold {_format_names(families)}, which it did not learn"
        )
    report.details += _list_caveats(serving, new)
    return report.to_result(serving.bundle.version)


def _describe_missing_inputs(serving: GateModel, new: GateModel) -> str:
    """Return the reason why neither dataset has rows that both models can read."""
    missing_inputs = _format_names(new.list_missing_inputs(serving))
    serving_reason = "its dataset is gone"
    if serving.dataset:
        serving_reason = f"its rows lack {_format_names(serving.list_missing_inputs(new))}"
    return f"the new rows lack {missing_inputs}, which the serving model reads, and {serving_reason}"


@dataclass(frozen=True)
class _GateThresholds:
    """The alert thresholds at which the two models are compared."""

    serving: float
    """Set for the new falsePositiveRate, because changing that rate is a deliberate trade-off."""
    new: float
    new_lower_bound: float
    """The lowest new threshold that another sample of benign rows could plausibly have produced."""

    def apply(self, serving_scores: np.ndarray, new_scores: np.ndarray) -> PairedAlerts:
        """Return the alert masks for the two models' scores of the same rows."""
        return PairedAlerts(
            serving_scores > self.serving, new_scores > self.new, new_scores > self.new_lower_bound
        )


def _compute_thresholds(
    serving: GateModel, new: GateModel, serving_benign_scores: np.ndarray
) -> _GateThresholds:
    """Return the thresholds. `serving_benign_scores` are used only if the serving dataset is missing."""
    target_rate = new.false_positive_rate
    serving_threshold, lower_bound = serving.bundle.threshold, new.bundle.threshold
    if serving.false_positive_rate != target_rate and serving.dataset:
        _, scores, weights = score_holdout(serving.bundle.scorer, serving.dataset)
        serving_threshold = compute_threshold(scores, target_rate, weights)
    elif serving.false_positive_rate != target_rate:
        serving_threshold = compute_threshold(serving_benign_scores, target_rate)
    if new.dataset:
        holdout, scores, weights = score_holdout(new.bundle.scorer, new.dataset)
        max_rate = get_rate_upper_bound(target_rate, int((~holdout.is_attack).sum()))
        lower_bound = compute_threshold(scores, max_rate, weights)
    return _GateThresholds(serving_threshold, new.bundle.threshold, min(lower_bound, new.bundle.threshold))


def _check_false_positives(
    report: _GateReport,
    settings: GateSettings,
    target_rate: float,
    scores: PairedScores,
    thresholds: _GateThresholds,
) -> None:
    """Report a regression if the new model has significantly more false positives than `settings` allow."""
    alerts = thresholds.apply(scores.serving, scores.new).take(scores.labels == BENIGN)
    report.details.append(f"Alerts, serving -> new: benign rows {alerts}")
    tolerated_count = settings.extra_false_positives * target_rate * len(alerts.after)
    if get_loss_lower_bound(~alerts.before, ~alerts.after) > tolerated_count:
        report.regressions.append("more false positives")


def _check_labelled_attacks(
    report: _GateReport,
    settings: GateSettings,
    target_rate: float,
    scores: PairedScores,
    thresholds: _GateThresholds,
) -> PairedAlerts:
    """Report losses of overall and per-family recall, and return the alerts on the labelled attacks."""
    alerts, is_attack = thresholds.apply(scores.serving, scores.new), scores.labels != BENIGN
    # On drifted traffic, the serving model's recall is inflated by a high false-positive rate. So on recent
    # rows, its alerts count only above the threshold that matches the new model's rate.
    is_recent_benign = scores.is_recent & ~is_attack
    if (
        is_recent_benign.any()
        and (recent_rate := max(target_rate, alerts.after[is_recent_benign].mean())) < 1
    ):
        recent_threshold = compute_threshold(scores.serving[is_recent_benign], recent_rate)
        is_counted = ~scores.is_recent | (scores.serving > recent_threshold)
        alerts = replace(alerts, before=alerts.before & is_counted)
    alerts = alerts.take(is_attack)
    report.details[-1] += f"; labelled attacks {alerts}" if is_attack.any() else ""
    if alerts.has_significant_loss(settings.recall_loss) or alerts.has_severe_loss(settings.recall_loss):
        report.regressions.append("it misses more attacks")
    families, family_indices, row_counts = np.unique(
        scores.labels[is_attack], return_inverse=True, return_counts=True
    )
    tolerance, regressed_families = settings.family_recall_loss, {}
    for index in np.flatnonzero(row_counts >= MIN_FAMILY_ROWS):
        family_alerts = alerts.take(family_indices == index)
        if family_alerts.has_significant_loss(tolerance) or family_alerts.has_total_loss(tolerance):
            regressed_families[families[index]] = str(family_alerts)
    if regressed_families:
        alert_counts = ", ".join([*regressed_families.values()][:3])
        report.regressions.append(
            f"it misses more of {_format_names(list(regressed_families))} ({alert_counts})"
        )
    return alerts


def _check_synthetic_attacks(
    report: _GateReport,
    settings: GateSettings,
    scores_by_type: dict[str, synthetic_attacks.ScorePair],
    thresholds: _GateThresholds,
) -> PairedAlerts:
    """Report losses of recall on synthetic attacks, and return the alerts pooled over all attack types."""
    alerts_by_type = {name: thresholds.apply(*scores) for name, scores in scores_by_type.items()}
    report.details[-1] += "".join(f"; synthetic {name} {alerts}" for name, alerts in alerts_by_type.items())
    pooled_alerts = thresholds.apply(*map(np.concatenate, zip(*scores_by_type.values(), strict=True)))
    regressed_types = [
        name
        for name, alerts in alerts_by_type.items()
        if alerts.before.mean() >= MIN_STABLE_RECALL
        and alerts.has_significant_loss(settings.family_recall_loss)
    ]
    if regressed_types or pooled_alerts.has_severe_loss(settings.family_recall_loss):
        report.regressions.append(f"it misses more synthetic {' and '.join(regressed_types) or 'attacks'}")
    return pooled_alerts


def _find_dropped_families(serving: GateModel, new: GateModel, scores: PairedScores) -> list[str]:
    """Return the serving model's families that are in neither the new model nor the compared rows."""
    families = set(serving.bundle.classes) - set(new.bundle.classes) - set(scores.labels)
    if serving.dataset:
        holdout_counts = serving.dataset.details["rows"][HOLDOUT]
        families = {family for family in families if holdout_counts.get(family, 0) >= MIN_FAMILY_ROWS}
    return sorted(families)


def _list_caveats(serving: GateModel, new: GateModel) -> list[str]:
    serving_settings, new_settings = (
        (settings.flows.idle_timeout, settings.flows.active_timeout, settings.layouts)
        for settings in (serving.bundle.reader_settings, new.bundle.reader_settings)
    )
    caveats = {
        "The serving model's threshold was set for the new falsePositiveRate": (
            serving.false_positive_rate != new.false_positive_rate
        ),
        "The serving model's dataset is gone, so it may have trained on these rows": not serving.dataset,
        "Timeouts or layouts differ, and each row is as its own dataset read it": (
            serving_settings != new_settings
        ),
    }
    return [message for message, is_applicable in caveats.items() if is_applicable]
