"""Detector: a tree's models fused into a bundle, and the service that runs it."""

from typing import ClassVar, Literal

from pydantic import Field

from idscore.api.common import VERSION_PATTERN, ObjectReference, StageSpec, SuspendMixin
from idscore.api.compute import PodResources
from idscore.api.gate import GateSettings
from idscore.api.retention import DeletionPolicyMixin
from idscore.api.serving import ServingSettings


class DetectorSpec(StageSpec, DeletionPolicyMixin, SuspendMixin, ServingSettings):
    """The spec of a Detector."""

    RUNTIME_FIELDS: ClassVar[set[str]] = {"tree_ref", "resources", "gate", "version"} | (
        set(ServingSettings.model_fields) - {"show_payloads"}
    )

    tree_ref: ObjectReference = Field(description="The ClusterTree whose models are fused.")
    false_positive_rate: float = Field(
        default=0.001, gt=0, lt=1, description="Fraction of benign records that may alert."
    )
    fusion: Literal["learned", "zscore"] = Field(
        default="learned",
        description="How the models on a row's tree path are combined. 'zscore' is the rule of BDHDLS.",
    )
    novelty: bool = Field(
        default=True,
        description="Include the distance from normal traffic in the score, to detect unknown attacks.",
    )
    gate: GateSettings = Field(
        default=GateSettings(), description="The criteria that a new model must meet before it is served."
    )
    version: str | None = Field(
        default=None,
        pattern=VERSION_PATTERN,
        description="On a cluster, serve this version regardless of the gate: a version in status.history, "
        "or the newest. Unset: the newest model is served once it passes the gate against the "
        "serving model.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="Random seed for the centroids of normal traffic."
    )
    resources: PodResources = Field(default=PodResources(), description="The size of the Detector's pods.")
