"""A tenant's service accounts. Only the Spark driver's account has RBAC permissions."""

from functools import partial

from idsoperator.config import OperatorConfig
from idsoperator.kinds import ROLE_BINDING, SERVICE_ACCOUNT, JsonObject
from idsoperator.objects.metadata import build_tenant_metadata

WORKER_ACCOUNT = "idscore-worker"
DRIVER_ACCOUNT = "idscore-spark-driver"


def build_service_accounts(namespace: str, config: OperatorConfig) -> list[JsonObject]:
    """Return the worker and Spark driver ServiceAccounts of `namespace`, and the driver's RoleBinding."""
    build_metadata = partial(build_tenant_metadata, namespace)
    return [
        SERVICE_ACCOUNT.build_object(build_metadata(WORKER_ACCOUNT), automountServiceAccountToken=False),
        SERVICE_ACCOUNT.build_object(build_metadata(DRIVER_ACCOUNT), automountServiceAccountToken=False),
        ROLE_BINDING.build_object(
            build_metadata(DRIVER_ACCOUNT),
            roleRef={
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": config.spark_driver_role,
            },
            subjects=[{"kind": "ServiceAccount", "name": DRIVER_ACCOUNT, "namespace": namespace}],
        ),
    ]
