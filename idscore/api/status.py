"""The status that the operator reports for each resource."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from idscore.api.common import VERSION_PATTERN, ApiModel, StorageSpec
from idscore.api.retention import RetentionStatus
from idscore.api.stage_request import (
    ArtifactRef,
    DatasetSummary,
    DetectorSummary,
    ModelSummary,
    StageSummary,
    TreeSummary,
)

MAX_HISTORY = 10


class Condition(ApiModel):
    """A Kubernetes status condition."""

    type: Literal["Ready", "Reconciling", "Stalled"] = Field(
        description="Exactly one is true. Stalled requires manual action."
    )
    status: Literal["True", "False"] = Field(description="Whether the condition is true.")
    reason: str = Field(description="The state in one word.")
    message: str = Field(description="The state in a sentence, with any action to take.")
    observed_generation: int = Field(description="The generation of the spec that the condition describes.")
    last_transition_time: datetime = Field(description="When the condition's status last changed.")


class StageStatus(ApiModel):
    """Status fields that all four resources share."""

    observed_generation: int = Field(
        default=-1, description="The generation of the spec that was last reconciled."
    )
    conditions: list[Condition] = Field(default=[], description="Ready, Reconciling and Stalled.")
    blocked_since: datetime | None = Field(
        default=None, description="Since when a possibly transient problem has blocked the resource."
    )
    run_key: str | None = Field(
        default=None, description="A hash of the spec, parents and storage that produced the summary."
    )
    storage: StorageSpec | None = Field(default=None, description="Where the summary's artifact is stored.")
    summary: StageSummary | None = None
    retention: RetentionStatus | None = Field(
        default=None, description="Garbage collection of superseded artifacts."
    )


LAST_RUN_DESCRIPTION = "The last run that succeeded."


class DatasetStatus(StageStatus):
    """The status of an IDSDataset."""

    summary: DatasetSummary | None = Field(default=None, description=LAST_RUN_DESCRIPTION)
    last_scan: datetime | None = Field(
        default=None, description="When the last successful run began to scan for files."
    )
    next_scan: datetime | None = Field(default=None, description="The time of the next scheduled scan.")
    rescan_key: str | None = Field(
        default=None, description="A hash of the rescan annotation that was last applied."
    )


class TreeStatus(StageStatus):
    """The status of a ClusterTree."""

    summary: TreeSummary | None = Field(default=None, description=LAST_RUN_DESCRIPTION)
    models: str | None = Field(default=None, description="Trained and desired ClusterModels, such as 3/4.")
    devices: str | None = Field(default=None, description="The devices that trained the models.")


class ModelStatus(StageStatus):
    """The status of a ClusterModel."""

    summary: ModelSummary | None = Field(default=None, description=LAST_RUN_DESCRIPTION)


class DetectorRelease(ApiModel):
    """A model version that was selected for serving."""

    version: str = Field(
        pattern=VERSION_PATTERN, description="The model version, as in alerts and spec.version."
    )
    artifact: ArtifactRef = Field(description="The manifest's path, relative to the storage URL.")
    storage: StorageSpec = Field(description="Where the artifact is stored.")
    since: datetime = Field(description="When the version was last selected for serving.")
    reason: str = Field(description="Why the version was selected.")
    recall: float | None = Field(default=None, description="Fraction of its held-out attacks that alert.")
    false_positive_rate: float = Field(description="Fraction of its held-out benign records that alert.")


class DetectorStatus(StageStatus):
    """The status of a Detector."""

    summary: DetectorSummary | None = Field(default=None, description="The newest model, serving or not.")
    gate_key: str | None = Field(
        default=None,
        description="A hash of the gate settings and the version that the summary was evaluated against.",
    )
    history: list[DetectorRelease] = Field(
        default=[],
        description=f"The version selected for serving, then up to {MAX_HISTORY - 1} earlier versions.",
    )
    recall: str | None = Field(default=None, description="The serving version's recall, in percent.")
    false_positives: str | None = Field(
        default=None, description="The serving version's false-positive rate, in percent."
    )
    serving: str | None = Field(default=None, description="The version that a ready pod runs now.")
    address: str | None = Field(default=None, description="The in-cluster URL of the Detector's Service.")
