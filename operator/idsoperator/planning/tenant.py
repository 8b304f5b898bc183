"""Plans a tenant's per-namespace objects. They outlive the tenant label, because Detectors keep serving."""

from datetime import datetime, timedelta

from idsoperator.kinds import NETWORK_POLICY, RESOURCE_QUOTA
from idsoperator.limits import get_tenant_limits
from idsoperator.objects.metadata import DESIRED_HASH_ANNOTATION, get_annotation, is_deleted
from idsoperator.objects.network_policies import build_network_policies
from idsoperator.objects.quota import COUNT_QUOTA_NAME, build_compute_quotas, build_count_quota
from idsoperator.objects.service_accounts import build_service_accounts
from idsoperator.planning.diff import ObjectChange, diff_object
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot

# The Kubernetes quota controller discovers new kinds every 30 s. A quota on an undiscovered kind rejects
# every object of that kind until the controller's next full resync, five minutes later.
QUOTA_DISCOVERY_DELAY = timedelta(seconds=45)


def get_count_quota_due_time(snapshot: NamespaceSnapshot) -> datetime | None:
    """Return the future time at which the count quota may be created, or None if it need not wait.

    A new leader delays the creation, because the CRDs may have been installed just before it started.
    """
    if snapshot.term_start_time and not snapshot.get_object(RESOURCE_QUOTA, COUNT_QUOTA_NAME):
        due_time = snapshot.term_start_time + QUOTA_DISCOVERY_DELAY
        return due_time if due_time > snapshot.now else None
    return None


def plan_tenant(snapshot: NamespaceSnapshot) -> list[ObjectChange]:
    """Return the changes to the namespace's service accounts, network policies and quotas."""
    namespace = snapshot.namespace["metadata"]["name"]
    limits = get_tenant_limits(snapshot.namespace, snapshot.config)
    desired_objects = [
        *build_service_accounts(namespace, snapshot.config),
        *build_network_policies(namespace, snapshot.config.network),
        *build_compute_quotas(namespace, limits),
        *([] if get_count_quota_due_time(snapshot) else [build_count_quota(namespace, limits)]),
    ]
    desired_keys = {(body["kind"], body["metadata"]["name"]) for body in desired_objects}
    obsolete_objects = [
        body
        for kind in (NETWORK_POLICY, RESOURCE_QUOTA)
        for body in snapshot.list_objects(kind)
        if (kind.name, body["metadata"]["name"]) not in desired_keys
        and get_annotation(body, DESIRED_HASH_ANNOTATION)
        and not is_deleted(body)
    ]
    changes = [change for body in desired_objects for change in diff_object(snapshot, body)]
    return changes + [ObjectChange("delete", body) for body in obsolete_objects]
