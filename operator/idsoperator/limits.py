"""Per-tenant limits: the chart's values, overridden by Namespace annotations, which tenants cannot edit."""

import logging
from functools import lru_cache

from pydantic import ValidationError

from idscore.api.common import GROUP
from idsoperator.config import OperatorConfig, TenantLimits
from idsoperator.kinds import JsonObject

LIMIT_PREFIX = f"limits.{GROUP}/"

log = logging.getLogger(__name__)


def get_tenant_limits(namespace: JsonObject, config: OperatorConfig) -> TenantLimits:
    """Return `config.limits` with the annotations of `namespace` applied. Log and ignore invalid ones."""
    metadata = namespace["metadata"]
    overrides = tuple(
        (key.removeprefix(LIMIT_PREFIX), value)
        for key, value in metadata.get("annotations", {}).items()
        if key.startswith(LIMIT_PREFIX)
    )
    return _apply_overrides(metadata["name"], config.limits, overrides)


@lru_cache(maxsize=4096)  # Logs an invalid annotation once instead of in every reconcile.
def _apply_overrides(
    namespace: str, limits: TenantLimits, overrides: tuple[tuple[str, str], ...]
) -> TenantLimits:
    for name, raw_value in overrides:
        value = raw_value.replace(",", " ").split() if name == "tolerationKeys" else raw_value.strip()
        try:
            limits = TenantLimits.model_validate(limits.to_json_dict() | {name: value})
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            log.warning("%s: ignoring the annotation %s%s: %s", namespace, LIMIT_PREFIX, name, cause)
    return limits
