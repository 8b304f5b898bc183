"""Compute resources and scheduling settings of a stage's pods. Local runs ignore them."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from idscore.api.common import ApiModel, build_cel_validation

MIN_SPARK_MEBIBYTES = 1024
SPARK_MEMORY_MESSAGE = "a Spark pod needs at least 1Gi of memory"
EXISTS_WITH_VALUE_MESSAGE = "the operator Exists takes no value"
CPU_PATTERN = r"^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$"
MEMORY_PATTERN = r"^([1-9][0-9]{0,2}Gi|[1-9][0-9]{0,5}Mi)$"


def _parse_mebibytes(memory: str) -> int:
    """Convert a quantity such as 4Gi or 1536Mi to MiB."""
    return int(memory[:-2]) * (1024 if memory.endswith("Gi") else 1)


class PodResources(ApiModel):
    """The CPU and memory of a pod."""

    cpu: str = Field(
        default="1",
        pattern=CPU_PATTERN,
        description="CPU request of each pod, such as 2 or 500m.",
    )
    memory: str = Field(
        default="4Gi",
        pattern=MEMORY_PATTERN,
        description="Memory request and limit of each pod, such as 4Gi or 1536Mi.",
    )

    @property
    def millicores(self) -> int:
        return int(self.cpu[:-1]) if self.cpu.endswith("m") else int(self.cpu) * 1000

    @property
    def cores(self) -> int:
        """The CPU request rounded up: the number of tasks or threads that a pod runs concurrently."""
        return -(-self.millicores // 1000)

    @property
    def mebibytes(self) -> int:
        return _parse_mebibytes(self.memory)


class SparkSettings(PodResources):
    """The size and number of a SparkApplication's pods."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_validation(
            f"!has(self.memory) || !quantity(self.memory).isLessThan(quantity('{MIN_SPARK_MEBIBYTES}Mi'))",
            SPARK_MEMORY_MESSAGE,
        )
    )

    executors: int = Field(default=2, ge=1, le=256, description="Number of executor pods.")

    @field_validator("memory")
    @classmethod
    def _validate_minimum_memory(cls, memory: str) -> str:
        """Reject a `memory` too small for both the JVM and Python."""
        if _parse_mebibytes(memory) < MIN_SPARK_MEBIBYTES:
            raise ValueError(SPARK_MEMORY_MESSAGE)
        return memory


class EngineSettingsMixin(ApiModel):
    """Adds the choice of data-parallel engine, and the pod size for each engine, to a spec."""

    engine: Literal["spark", "local"] = Field(
        default="spark",
        description="On a cluster, 'spark' builds the artifact in a SparkApplication. 'local' builds the "
        "same artifact in one Job, and does not need the Spark Operator.",
    )
    spark: SparkSettings = Field(default=SparkSettings(), description="The pods of the 'spark' engine.")
    resources: PodResources = Field(default=PodResources(), description="The pod size of the 'local' engine.")

    @property
    def pod_resources(self) -> PodResources:
        """The pod size of the selected engine."""
        return self.spark if self.engine == "spark" else self.resources


_LABEL_NAME_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LabelKey = Annotated[
    str, Field(pattern=rf"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_LABEL_NAME_PATTERN}$", max_length=317)
]
LabelValue = Annotated[str, Field(pattern=rf"^({_LABEL_NAME_PATTERN})?$", max_length=63)]


class Toleration(ApiModel):
    """A Kubernetes toleration of a node taint."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_validation(
            "self.?operator.orValue('') != 'Exists' || !has(self.value) || self.value == ''",
            EXISTS_WITH_VALUE_MESSAGE,
        )
    )

    key: LabelKey = Field(description="The taint's key. The administrator must allow this key.")
    operator: Literal["Equal", "Exists"] = Field(
        default="Equal", description="Exists tolerates the key with any value."
    )
    value: LabelValue | None = Field(default=None, description="For Equal: the taint's value.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(
        default=None, description="The taint's effect. Unset: any."
    )

    @model_validator(mode="after")
    def _reject_value_with_exists(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError(EXISTS_WITH_VALUE_MESSAGE)
        return self
