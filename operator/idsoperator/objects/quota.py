"""The ResourceQuotas that limit a tenant's resource counts and, optionally, its total compute."""

from idscore.api.common import GROUP
from idsoperator.config import TenantLimits
from idsoperator.kinds import MODEL, RESOURCE_QUOTA, STAGE_KINDS, JsonObject
from idsoperator.objects.metadata import build_tenant_metadata
from idsoperator.objects.pods import GPU_RESOURCE

BINARY_UNITS = ["Mi", "Gi", "Ti", "Pi"]
COUNT_QUOTA_NAME = "idscore-resources"


def build_count_quota(namespace: str, limits: TenantLimits) -> JsonObject:
    """Return the quota on custom resource counts, which bounds how many objects the operator watches."""
    hard_limits = {
        f"count/{kind.plural}.{GROUP}": _format_count(
            limits.max_models if kind is MODEL else limits.max_resources
        )
        for kind in STAGE_KINDS
    }
    return RESOURCE_QUOTA.build_object(
        build_tenant_metadata(namespace, COUNT_QUOTA_NAME), spec={"hard": hard_limits}
    )


def build_compute_quotas(namespace: str, limits: TenantLimits) -> list[JsonObject]:
    """Return the quota on total CPU, memory and GPUs, or an empty list if `limits` sets no total.

    Quantities are in the API server's canonical form, so that an unchanged quota compares equal.
    """
    hard_limits = {}
    if limits.total_cpu:
        hard_limits["requests.cpu"] = _format_count(int(limits.total_cpu))
    if limits.total_memory:
        hard_limits["requests.memory"] = _format_memory(
            int(limits.total_memory[:-2]), limits.total_memory[-2:]
        )
    if limits.total_gpus is not None:
        hard_limits[f"requests.{GPU_RESOURCE}"] = str(limits.total_gpus)
    return (
        [RESOURCE_QUOTA.build_object(build_tenant_metadata(namespace, "idscore"), spec={"hard": hard_limits})]
        if hard_limits
        else []
    )


def _format_count(amount: int) -> str:
    return str(amount) if amount % 1000 else f"{amount // 1000}k"


def _format_memory(amount: int, unit: str) -> str:
    return (
        f"{amount}{unit}"
        if amount % 1024
        else f"{amount // 1024}{BINARY_UNITS[BINARY_UNITS.index(unit) + 1]}"
    )
