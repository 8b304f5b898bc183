"""Builds the Job or SparkApplication for one attempt at a stage. Retries are planned by the operator."""

from dataclasses import dataclass, field

from idscore.api.common import DEFAULT_DEADLINE_SECONDS
from idscore.api.compute import PodResources, SparkSettings
from idscore.api.stage_request import STAGE_REQUEST_VARIABLE, StageRequest
from idsoperator.config import OperatorConfig
from idsoperator.kinds import JOB, SPARK_APPLICATION, JsonObject
from idsoperator.objects.metadata import RUN_LABEL, build_child_labels, build_child_metadata
from idsoperator.objects.pods import (
    GPU_RESOURCE,
    build_environment,
    build_pod_template,
    build_resource_requirements,
)
from idsoperator.objects.service_accounts import DRIVER_ACCOUNT, WORKER_ACCOUNT

SPARK_VERSION = "4.3.0"
SPARK_MAIN_FILE = "local:///opt/idscore/idscore/cli/driver.py"
MIN_HEAP_MEBIBYTES = 512
SPARK_CONF = {
    "spark.ui.enabled": "false",
    # Otherwise any pod in the cluster could submit tasks to an executor that has the tenant's credentials.
    "spark.authenticate": "true",
    "spark.network.crypto.enabled": "true",
}


@dataclass(frozen=True)
class WorkloadSpec:
    """A stage request and the settings of the pods that run it."""

    request: StageRequest
    image: str
    resources: PodResources
    gpu_count: int = 0
    placement: JsonObject = field(default_factory=dict)
    """A Job's nodeSelector and tolerations."""
    deadline_seconds: int = DEFAULT_DEADLINE_SECONDS
    """Set on the pod, so that the kubelet enforces it and scheduling time does not count."""


def build_workload(
    owner: JsonObject, name: str, workload_spec: WorkloadSpec, config: OperatorConfig
) -> JsonObject:
    """Return a SparkApplication if `workload_spec.resources` is SparkSettings, else a Job."""
    labels = {**build_child_labels(owner), RUN_LABEL: name}
    metadata = build_child_metadata(owner, name)
    if isinstance(workload_spec.resources, SparkSettings):
        return SPARK_APPLICATION.build_object(
            metadata, spec=_build_spark_spec(workload_spec, workload_spec.resources, labels, config)
        )
    return JOB.build_object(metadata, spec=_build_job_spec(workload_spec, labels, config))


def _build_stage_environment(workload_spec: WorkloadSpec) -> list[JsonObject]:
    request_json = workload_spec.request.model_dump_json(exclude_none=True)
    return build_environment(
        workload_spec.request.storage, workload_spec.resources.cores, {STAGE_REQUEST_VARIABLE: request_json}
    )


def _build_job_spec(
    workload_spec: WorkloadSpec, labels: dict[str, str], config: OperatorConfig
) -> JsonObject:
    container = {
        "name": "stage",
        "image": workload_spec.image,
        "args": ["stage"],
        "env": _build_stage_environment(workload_spec),
        "resources": build_resource_requirements(workload_spec.resources, workload_spec.gpu_count),
    }
    template = build_pod_template(config, labels, container, restartPolicy="Never")
    template["spec"] |= {"activeDeadlineSeconds": workload_spec.deadline_seconds, **workload_spec.placement}
    if workload_spec.gpu_count:
        toleration = {"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
        template["spec"]["tolerations"] = [*workload_spec.placement.get("tolerations", []), toleration]
    return {
        "backoffLimit": 0,
        # A drained or preempted pod is replaced, and does not count as an attempt.
        "podFailurePolicy": {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
        },
        "template": template,
    }


def _build_spark_spec(
    workload_spec: WorkloadSpec, spark: SparkSettings, labels: dict[str, str], config: OperatorConfig
) -> JsonObject:
    # Stages run in Python, so most of a pod's memory is allocated outside the Java heap.
    heap_mebibytes = max(MIN_HEAP_MEBIBYTES, spark.mebibytes // 3)
    pod_settings = {
        "cores": spark.cores,
        "coreRequest": spark.cpu,
        "memory": f"{heap_mebibytes}m",
        "memoryOverhead": f"{spark.mebibytes - heap_mebibytes}m",
        "labels": labels,
    }
    # Pod templates do not need the Spark Operator's webhook, unlike the application's env and volumes.
    driver_template = build_pod_template(
        config,
        labels,
        {"name": "spark-kubernetes-driver", "env": _build_stage_environment(workload_spec)},
        serviceAccountName=DRIVER_ACCOUNT,
        automountServiceAccountToken=True,
        activeDeadlineSeconds=workload_spec.deadline_seconds,
    )
    executor_template = build_pod_template(
        config,
        labels,
        {"name": "spark-kubernetes-executor", "env": build_environment(workload_spec.request.storage, 1, {})},
    )
    return {
        "type": "Python",
        "mode": "cluster",
        "sparkVersion": SPARK_VERSION,
        "image": workload_spec.image,
        "imagePullPolicy": config.image_pull_policy,
        "mainApplicationFile": SPARK_MAIN_FILE,
        "sparkConf": SPARK_CONF,
        "restartPolicy": {"type": "Never"},
        "driver": {**pod_settings, "serviceAccount": DRIVER_ACCOUNT, "template": driver_template},
        # Spark 4.0 ignores a template's serviceAccountName, and would give executors the driver's account.
        "executor": {
            **pod_settings,
            "instances": spark.executors,
            "serviceAccount": WORKER_ACCOUNT,
            "template": executor_template,
        },
    }
