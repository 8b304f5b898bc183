"""Settings common to all pods: the restricted Pod Security level, a read-only root and no API token."""

from typing import Any

from idscore.api.common import ObjectReference, StorageSpec
from idscore.api.compute import PodResources
from idsoperator.config import OperatorConfig
from idsoperator.kinds import JsonObject
from idsoperator.objects.service_accounts import WORKER_ACCOUNT

GPU_RESOURCE = "nvidia.com/gpu"


def escape_variable_references(value: str) -> str:
    """Escape `$` in an argument or variable, so that a spec cannot expand a secret through $(NAME)."""
    return value.replace("$", "$$")


def build_environment(storage: StorageSpec, thread_count: int, variables: dict[str, str]) -> list[JsonObject]:
    """Return a container's `env`: `variables`, OMP_NUM_THREADS, and the credentials for `storage`."""
    # By default, libraries start one thread per core of the node, regardless of the pod's CPU request.
    variables = {**variables, "OMP_NUM_THREADS": str(thread_count)}
    entries: list[JsonObject] = [
        {"name": name, "value": escape_variable_references(value)} for name, value in variables.items()
    ]
    return entries + _build_credential_variables(storage)


def _build_credential_variables(storage: StorageSpec) -> list[JsonObject]:
    secret = storage.secret_ref
    if not secret:
        return []
    if not storage.is_azure:
        return [build_secret_variable(secret, key) for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    # One of the two keys is required, but the operator cannot read the Secret. The pod reports a missing key.
    optional_variables = [
        build_secret_variable(secret, f"AZURE_STORAGE_{key}", optional=True) for key in ("KEY", "SAS_TOKEN")
    ]
    return [build_secret_variable(secret, "AZURE_STORAGE_ACCOUNT"), *optional_variables]


def build_secret_variable(secret: ObjectReference, key: str, **options: bool) -> JsonObject:
    """Return an `env` entry that reads `key` from `secret`. `options` are added to the secretKeyRef."""
    # Not envFrom: with all of its keys imported, a Secret could set PYTHONPATH or JAVA_TOOL_OPTIONS.
    return {"name": key, "valueFrom": {"secretKeyRef": {"name": secret.name, "key": key, **options}}}


def build_resource_requirements(resources: PodResources, gpu_count: int = 0) -> JsonObject:
    """Return requests and limits in the API server's canonical form, so unchanged objects compare equal."""
    cpu_quantity = f"{resources.millicores}m" if resources.millicores % 1000 else str(resources.cores)
    memory_quantity = (
        f"{resources.mebibytes}Mi" if resources.mebibytes % 1024 else f"{resources.mebibytes // 1024}Gi"
    )
    limits = (
        {"memory": memory_quantity, GPU_RESOURCE: str(gpu_count)}
        if gpu_count
        else {"memory": memory_quantity}
    )
    return {"requests": {"cpu": cpu_quantity, "memory": memory_quantity}, "limits": limits}


def build_pod_template(
    config: OperatorConfig, labels: dict[str, str], container: JsonObject, **fields: Any
) -> JsonObject:
    """Return a restricted pod template for `container`. `fields` add to or override the pod spec."""
    restricted_container = {
        **container,
        "imagePullPolicy": config.image_pull_policy,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {
        "serviceAccountName": WORKER_ACCOUNT,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [restricted_container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
        **fields,
    }
    if config.image_pull_secrets:
        spec["imagePullSecrets"] = [{"name": name} for name in config.image_pull_secrets]
    return {"metadata": {"labels": labels}, "spec": spec}
