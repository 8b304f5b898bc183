"""Reconciles one namespace: read a snapshot, plan, apply the changes, write the statuses.

All persistent state is stored in the cluster, so the process may be killed at any point.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from idscore.api.status import StageStatus
from idsoperator import metrics
from idsoperator.api_client import ApiError, KubernetesClient, ListTooLargeError
from idsoperator.config import OperatorConfig
from idsoperator.kinds import (
    EVENT,
    MANAGED_KINDS,
    NAMESPACE,
    SPARK_APPLICATION,
    STAGE_KINDS,
    JsonObject,
    ObjectKind,
    get_kind,
)
from idsoperator.leader_election import NotLeaderError
from idsoperator.objects.events import build_events
from idsoperator.objects.metadata import MANAGED_SELECTOR, OWNER_LABEL, get_label
from idsoperator.planning.diff import ObjectChange
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.plan import build_error_statuses, plan_namespace

IDLE_RESYNC_SECONDS = 300
ACTIVE_RESYNC_SECONDS = 10
# Applies separately to a reconcile's changes and to its statuses. The next reconcile writes the remainder.
WRITE_BUDGET_SECONDS = 10
# A transient failure that lasts this long, such as a 500 from a broken admission webhook, is reported.
TRANSIENT_FAILURE_TIMEOUT = timedelta(minutes=1)
# The object was modified or deleted after it was read. The resulting event triggers another reconcile.
STALE_OBJECT_CODES = {HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND}

TransientFailures = dict[str, datetime]
"""The time of the first consecutive transient failure of each change, by the change's description."""

log = logging.getLogger(__name__)


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def reconcile_namespace(
    client: KubernetesClient,
    config: OperatorConfig,
    namespace: str,
    clock: Callable[[], datetime] = _get_current_time,
    transient_failures: TransientFailures | None = None,
    term_start_time: datetime | None = None,
) -> float | None:
    """Reconcile `namespace`. Return the seconds until the next reconcile, or None if it does not exist.

    `transient_failures` is updated in place, and must be passed to the next call for the same namespace.
    `term_start_time` is when this replica became the leader.
    """
    try:
        snapshot = _read_snapshot(client, config, namespace, clock())
    except ListTooLargeError as error:
        _report_list_too_large(client, namespace, error, clock())
        raise
    resources = [body for kind in STAGE_KINDS for body in snapshot.list_objects(kind)] if snapshot else []
    metrics.RESOURCES.update_counts(namespace, resources)
    if snapshot is None:
        return None
    snapshot = replace(snapshot, term_start_time=term_start_time)
    if transient_failures is None:
        transient_failures = {}
    try:
        plan = plan_namespace(snapshot)
        if api_errors := _apply_changes(client, plan.changes, transient_failures, snapshot.now):
            plan = plan_namespace(replace(snapshot, api_errors=api_errors))
    except Exception as error:
        if not isinstance(error, ApiError | NotLeaderError):
            _write_statuses(client, build_error_statuses(error, snapshot), snapshot.now)
        raise
    _write_statuses(client, plan.statuses, snapshot.now)
    resync_seconds = IDLE_RESYNC_SECONDS if plan.is_settled and not plan.statuses else ACTIVE_RESYNC_SECONDS
    if plan.requeue_time:
        return min(resync_seconds, max(1, (plan.requeue_time - clock()).total_seconds()))
    return resync_seconds


def _read_snapshot(
    client: KubernetesClient, config: OperatorConfig, name: str, now: datetime
) -> NamespaceSnapshot | None:
    try:
        namespace = client.get(NAMESPACE, None, name)
    except ApiError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return None
        raise
    objects: dict[ObjectKind, list[JsonObject]] = {kind: client.list(kind, name) for kind in STAGE_KINDS}
    for kind in MANAGED_KINDS:
        try:
            objects[kind] = client.list(kind, name, MANAGED_SELECTOR)
        except ApiError as error:
            if (kind, error.code) != (SPARK_APPLICATION, HTTPStatus.NOT_FOUND):
                raise
    return NamespaceSnapshot(namespace, objects, config, now)


def _iterate_within_write_budget[Item](items: list[Item]) -> Iterator[Item]:
    deadline = time.monotonic() + WRITE_BUDGET_SECONDS
    return (item for item in items if time.monotonic() < deadline)


def _apply_changes(
    client: KubernetesClient,
    changes: list[ObjectChange],
    transient_failures: TransientFailures,
    now: datetime,
) -> dict[str | None, str]:
    """Apply `changes`, continuing after a rejection. Return the errors to report, by owner uid."""
    api_errors, previous_failures = {}, dict(transient_failures)
    transient_failures.clear()
    for change in _iterate_within_write_budget(changes):
        metadata, owner_uid = change.body["metadata"], get_label(change.body, OWNER_LABEL)
        action = f"{change.verb} {change.body['kind']} {metadata['name']}"
        try:
            getattr(client, change.verb)(change.body)
            log.info("%s: %s", metadata["namespace"], action)
        except ApiError as error:
            if change.verb != "create" and error.code in STALE_OBJECT_CODES:
                continue
            is_transient = error.is_transient or error.code == HTTPStatus.NOT_FOUND
            if error.code == HTTPStatus.CONFLICT and (
                existing := _find_conflicting_object(client, change.body)
            ):
                if get_label(existing, OWNER_LABEL) == owner_uid:
                    continue
                # The existing object's owner was deleted and recreated, so garbage collection will remove it.
                is_transient = get_label(existing, OWNER_LABEL) is not None
            log.warning("%s: cannot %s: %s", metadata["namespace"], action, error)
            if is_transient:
                transient_failures[action] = previous_failures.get(action, now)
            if not is_transient or now - transient_failures[action] >= TRANSIENT_FAILURE_TIMEOUT:
                api_errors[owner_uid] = f"Cannot {action}: {error}"
    return api_errors


def _find_conflicting_object(client: KubernetesClient, body: JsonObject) -> JsonObject | None:
    """Return the operator-managed object with the same kind and name as `body`, if any."""
    metadata = body["metadata"]
    candidates = client.list(get_kind(body), metadata["namespace"], MANAGED_SELECTOR)
    return next((item for item in candidates if item["metadata"]["name"] == metadata["name"]), None)


def _write_statuses(
    client: KubernetesClient, statuses: list[tuple[JsonObject, StageStatus]], now: datetime
) -> None:
    for resource, status in _iterate_within_write_budget(statuses):
        _write_status(client, resource, status, now)


def _write_status(client: KubernetesClient, resource: JsonObject, status: StageStatus, now: datetime) -> None:
    namespace, name = resource["metadata"]["namespace"], resource["metadata"]["name"]
    try:
        client.replace_status(resource, status.to_json_dict())
        for event in build_events(resource, status, now):
            client.create(event)
    except ApiError as error:
        if error.is_transient:
            log.warning("%s: transient error writing the status of %s: %s", namespace, name, error)
        elif error.code not in STALE_OBJECT_CODES:
            log.error("%s: cannot report the status of %s: %s", namespace, name, error)


def _report_list_too_large(
    client: KubernetesClient, namespace: str, error: ListTooLargeError, now: datetime
) -> None:
    """Create a warning Event, since no status can be planned. Its fixed name prevents duplicates."""
    event = EVENT.build_object(
        {"name": "idscore-too-large", "namespace": namespace},
        involvedObject={
            "apiVersion": "v1",
            "kind": NAMESPACE.name,
            "name": namespace,
            "namespace": namespace,
        },
        type="Warning",
        reason="TooLarge",
        message=f"idscore has stopped reconciling this namespace. {error} Delete some of those objects.",
        source={"component": "idscore-operator"},
        lastTimestamp=now.isoformat(),
    )
    with suppress(ApiError):
        client.create(event)
