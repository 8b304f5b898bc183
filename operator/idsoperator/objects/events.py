"""Builds the Events that `kubectl describe` shows."""

from collections.abc import Iterator
from datetime import datetime

from idscore.api.status import DetectorStatus, StageStatus
from idsoperator.kinds import EVENT, JsonObject

NORMAL_REASONS = {
    *("Ready", "Pinned", "Suspended", "Waiting", "Queued", "Starting", "Running", "Scanning", "Training"),
    *("Updating", "Deploying", "HandingOver", "Deleting", "ParentNotFound"),
}


def build_events(resource: JsonObject, status: StageStatus, now: datetime) -> list[JsonObject]:
    """Return the Events for the change from the stored status of `resource` to `status`.

    There is one for a changed condition, one for a promoted version, and one per warning of a new summary.
    """
    metadata = resource["metadata"]
    identifiers = {key: metadata[key] for key in ("name", "namespace", "uid")}
    return [
        EVENT.build_object(
            {"generateName": f"{resource['kind'].lower()}-", "namespace": metadata["namespace"]},
            involvedObject={"apiVersion": resource["apiVersion"], "kind": resource["kind"], **identifiers},
            type=event_type,
            reason=reason,
            message=message,
            source={"component": "idscore-operator"},
            firstTimestamp=now.isoformat(),
            lastTimestamp=now.isoformat(),
        )
        for event_type, reason, message in _describe_status_changes(resource.get("status", {}), status)
    ]


def _describe_status_changes(old_status: JsonObject, status: StageStatus) -> Iterator[tuple[str, str, str]]:
    """Yield the type, reason and message of each Event."""
    old_conditions = {entry["type"]: entry for entry in old_status.get("conditions", [])}
    condition = next(entry for entry in status.conditions if entry.status == "True")
    old_condition = old_conditions.get(condition.type, {})
    if (old_condition.get("status"), old_condition.get("reason")) != (condition.status, condition.reason):
        is_warning = condition.type == "Stalled" or condition.reason not in NORMAL_REASONS
        yield "Warning" if is_warning else "Normal", condition.reason, condition.message
    if status.summary and status.summary.artifact != old_status.get("summary", {}).get("artifact"):
        yield from (("Warning", "StageWarning", warning) for warning in status.summary.warnings)
    if isinstance(status, DetectorStatus) and status.history:
        release = status.history[0]
        if release.version != (old_status.get("history") or [{}])[0].get("version"):
            yield "Normal", "Promoted", f"Version {release.version} is promoted. {release.reason}"
