"""Selects the version that a Detector serves: `history[0]`, which only the gate or `spec.version` changes."""

from datetime import datetime

from idscore.api.common import StorageSpec
from idscore.api.detector import DetectorSpec
from idscore.api.status import MAX_HISTORY, DetectorRelease, DetectorStatus
from idsoperator.planning.conditions import ResourcePhase, ResourceState

PINNED_MESSAGE = "spec.version selected it."
NO_GATE_RESULT_MESSAGE = "The pod returned no gate result. Do the images match the operator?"


def get_gate_baseline(
    status: DetectorStatus, spec: DetectorSpec, storage: StorageSpec
) -> DetectorRelease | None:
    """Return the release that a model built in `storage` is gated against, or None if there is none.

    A pod can access only one store, so a release in another store cannot be the baseline.
    """
    if spec.gate.enabled and status.history and _is_same_store(status.history[0].storage, storage):
        return status.history[0]
    return None


def is_awaiting_gate(status: DetectorStatus) -> bool:
    """Return True if the latest built version differs from the serving version."""
    return bool(status.summary and status.history and status.summary.version != status.history[0].version)


def compute_next_history(
    status: DetectorStatus, spec: DetectorSpec, is_built: bool, now: datetime
) -> list[DetectorRelease]:
    """Return the release history, with the version to serve first.

    `is_built` means that `status.summary` is current, including its gate result unless a version is pinned.
    """
    history = [_refresh_release(release, status) for release in status.history]
    if spec.version:
        candidates = [*history, _build_latest_release(status, PINNED_MESSAGE, now)]
        selected = next(
            (release for release in candidates if release and release.version == spec.version), None
        )
        selected = selected and selected.model_copy(update={"reason": PINNED_MESSAGE, "since": now})
    else:
        reason = is_built and _get_promotion_reason(status, spec)
        selected = _build_latest_release(status, reason, now) if reason else None
    if not selected or (history and history[0].version == selected.version):
        return history
    return [selected, *(release for release in history if release.version != selected.version)][:MAX_HISTORY]


def check_pinned_version(status: DetectorStatus, spec: DetectorSpec) -> ResourceState | None:
    """Return an UnknownVersion state if `spec.version` is neither in the history nor the latest build."""
    versions = [release.version for release in status.history]
    if status.summary and status.summary.version not in versions:
        versions.append(status.summary.version)
    # The check is skipped before the first build, which may produce the pinned version.
    if not spec.version or not versions or spec.version in versions:
        return None
    serving_note = f"{versions[0]} goes on serving" if status.history else "No version is serving"
    hint = f"Remove spec.version, or set it to one of: {', '.join(versions)}."
    message = f"There is no version {spec.version}. {serving_note}. {hint}"
    return ResourceState(ResourcePhase.STALLED, "UnknownVersion", message)


def get_release_state(status: DetectorStatus, spec: DetectorSpec) -> ResourceState:
    """Return the state of a Detector whose build and rollout are complete."""
    serving, latest = status.history[0], status.summary
    assert latest
    if spec.version:
        message = f"Serving {serving.version}, which spec.version pins. The newest model is {latest.version}."
        return ResourceState(ResourcePhase.READY, "Pinned", message)
    if is_awaiting_gate(status):
        message = (
            f"Version {latest.version} did not pass the gate, so {serving.version} goes on serving. "
            f"{latest.gate.reason if latest.gate else NO_GATE_RESULT_MESSAGE} "
            f'Change the data, the spec or spec.gate; or set spec.version to "{serving.version}" to keep '
            f'the old one, or to "{latest.version}" to overrule the gate.'
        )
        return ResourceState(ResourcePhase.STALLED, "HeldBack", message)
    message = " ".join([f"Serving {serving.version}.", serving.reason, *latest.warnings])
    return ResourceState(ResourcePhase.READY, "Ready", message)


def _get_promotion_reason(status: DetectorStatus, spec: DetectorSpec) -> str | None:
    assert status.summary and status.storage
    if not status.history:
        return "There was no other model to compare it with."
    if not spec.gate.enabled:
        return "The gate was off."
    serving_version, gate_result = status.history[0].version, status.summary.gate
    if not get_gate_baseline(status, spec, status.storage):
        return f"The storage changed, so the gate could not compare it with {serving_version}."
    if gate_result and gate_result.passed and gate_result.against == serving_version:
        return f"It passed the gate against {serving_version}."
    return None


def _build_latest_release(status: DetectorStatus, reason: str, now: datetime) -> DetectorRelease | None:
    summary = status.summary
    if not (summary and summary.artifact and status.storage):
        return None
    return DetectorRelease(
        version=summary.version,
        artifact=summary.artifact,
        storage=status.storage,
        since=now,
        reason=reason,
        recall=summary.recall,
        false_positive_rate=summary.false_positive_rate,
    )


def _refresh_release(release: DetectorRelease, status: DetectorStatus) -> DetectorRelease:
    """Return `release`, updated if its version was rebuilt in another store or its store's Secret changed."""
    latest = _build_latest_release(status, release.reason, release.since)
    if latest and latest.version == release.version:
        return latest
    if status.storage and _is_same_store(release.storage, status.storage):
        return release.model_copy(update={"storage": status.storage})
    return release


def _is_same_store(first: StorageSpec, second: StorageSpec) -> bool:
    def normalize_location(storage: StorageSpec) -> tuple[str, str]:
        return storage.url.rstrip("/"), (storage.endpoint or "").rstrip("/")

    return normalize_location(first) == normalize_location(second)
