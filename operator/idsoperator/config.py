"""The operator's configuration, which the administrator sets through the chart. No spec can override it."""

from typing import Any, Literal

from pydantic import Field, IPvAnyNetwork

from idscore.api.common import ApiModel
from idscore.api.compute import CPU_PATTERN, MEMORY_PATTERN, PodResources

CONFIG_VARIABLE = "IDSCORE_OPERATOR"


class ImageConfig(ApiModel):
    """The container images of Spark stages, model training, and all other workloads."""

    spark: str
    trainer: str
    service: str


class TenantLimits(ApiModel):
    """The resource limits of one tenant, documented in charts/idscore/values.yaml."""

    parallel_training: int = Field(default=4, ge=1)
    max_cpu: str = Field(default="16", pattern=CPU_PATTERN, coerce_numbers_to_str=True)
    max_memory: str = Field(default="64Gi", pattern=MEMORY_PATTERN)
    max_executors: int = Field(default=16, ge=1)
    max_gpus: int = Field(default=1, ge=0)
    max_replicas: int = Field(default=8, ge=1)
    max_resources: int = Field(default=20, ge=1, le=9999)
    max_models: int = Field(default=400, ge=1, le=9999)
    sweep_memory: str = Field(default="512Mi", pattern=MEMORY_PATTERN)
    toleration_keys: tuple[str, ...] = ("nvidia.com/gpu",)
    total_cpu: str | None = Field(default=None, pattern=r"^[1-9][0-9]{0,5}$", coerce_numbers_to_str=True)
    total_memory: str | None = Field(default=None, pattern=r"^[1-9][0-9]{0,5}[MGT]i$")
    total_gpus: int | None = Field(default=None, ge=0, le=999)

    @property
    def max_pod_resources(self) -> PodResources:
        """The maximum CPU and memory of one pod."""
        return PodResources(cpu=self.max_cpu, memory=self.max_memory)


class NetworkPolicyConfig(ApiModel):
    """The settings of each tenant's NetworkPolicies. Peers and rules use the NetworkPolicy syntax."""

    enabled: bool = True
    monitoring_namespace: str = "monitoring"
    scoring_from: list[dict[str, Any]] = Field(default=[])
    denied_cidrs: list[IPvAnyNetwork] = Field(default=[])
    api_server_cidrs: list[IPvAnyNetwork] = Field(default=[])
    api_server_ports: list[int] = Field(default=[443, 6443], min_length=1)
    extra_egress: list[dict[str, Any]] = Field(default=[])


class OperatorConfig(ApiModel):
    """The JSON document in the environment variable CONFIG_VARIABLE."""

    images: ImageConfig
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"]
    image_pull_secrets: list[str]
    spark_driver_role: str
    limits: TenantLimits = TenantLimits()
    network: NetworkPolicyConfig = NetworkPolicyConfig()
