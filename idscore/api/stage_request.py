"""The request that the operator passes to a stage's pod, and the results that the pod returns."""

from typing import Annotated, Literal

from pydantic import Field

from idscore.api.common import VERSION_PATTERN, ApiModel, StorageSpec
from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.model import NODE_PATTERN, ModelSpec
from idscore.api.retention import LOCAL_CLAIM, GarbageCollectionRequest
from idscore.api.tree import MAX_NODES, TreeSpec

STAGE_REQUEST_VARIABLE = "IDSCORE_WORK"

ArtifactRef = Annotated[
    str, Field(pattern=r"^(datasets|trees|models|detectors)/[0-9a-f]{16}/manifest-[0-9a-f]{16}\.json$")
]
"""A manifest's path, relative to the storage URL."""

ShortMessage = Annotated[str, Field(max_length=300)]


def truncate_warnings(warnings: list[str]) -> list[str]:
    """Return the first 5 `warnings`, truncated to 300 bytes each, to fit a termination message.

    An artifact's details retain the complete warnings.
    """
    return [warning.encode()[:300].decode(errors="ignore") for warning in warnings[:5]]


class StageRequest(ApiModel):
    """A request to run the stage whose spec field is set."""

    storage: StorageSpec
    dataset: DatasetSpec | None = None
    tree: TreeSpec | None = None
    model: ModelSpec | None = None
    detector: DetectorSpec | None = None
    parents: list[ArtifactRef] = Field(default=[])
    """The input artifacts.

    For a tree: the dataset. For a model: the tree, then (below the root) the root's model. For a detector:
    the tree, then every model.
    """
    serving: ArtifactRef | None = None
    """For a detector: the serving bundle that the gate compares the new bundle with."""
    claim: str = Field(default=LOCAL_CLAIM, pattern=r"^(local|[-0-9a-z]+\.[0-9]+)$")
    """The run's owner and the time at which it was planned: <uid>.<Unix time>."""
    sweep: GarbageCollectionRequest | None = None
    """If set, the pod runs this garbage collection instead of a stage."""
    engine: Literal["local", "spark"] = "local"


class StageSummary(ApiModel):
    """The result of a successful stage."""

    artifact: ArtifactRef | None = Field(
        default=None, description="The manifest's path, relative to the storage URL."
    )
    warnings: list[ShortMessage] = Field(default=[], max_length=5, description="Warnings from the run.")


class DatasetSummary(StageSummary):
    """The result of the dataset stage."""

    records: int = Field(description="Number of records read.")
    rows: int = Field(description="Number of distinct labelled rows retained.")
    attacks: int = Field(description="Number of rows that are attacks.")
    dropped: int = Field(description="Number of records excluded, not counting duplicates.")
    features: int = Field(description="Number of behavioural features.")
    ngrams: int = Field(description="Number of n-grams in the vocabulary.")


class TreeSummary(StageSummary):
    """The result of the tree stage."""

    nodes: int = Field(description="Number of nodes, including the root.")
    depth: int = Field(description="Number of levels below the root.")
    model_nodes: list[Annotated[str, Field(pattern=NODE_PATTERN)]] = Field(
        max_length=MAX_NODES, description="The nodes that get a model, the root first."
    )


class ModelSummary(StageSummary):
    """The result of the model stage."""

    rows: int = Field(description="Number of training rows in the node.")
    unused_rows: int | None = Field(
        default=None,
        description="Training and validation rows excluded from the node's sample to limit memory.",
    )
    model: ShortMessage = Field(description="The selected model types.")
    device: ShortMessage = Field(description="The training device: cpu, or the GPU's name.")
    validation_loss: float = Field(description="Cross-entropy on the node's validation rows.")
    resumed: ShortMessage | None = Field(
        default=None, description="What was restored from an earlier pod's checkpoints."
    )


class GateResult(ApiModel):
    """The result of comparing a new model with the serving model."""

    passed: bool = Field(description="Whether the new model may serve.")
    against: str = Field(
        pattern=VERSION_PATTERN, description="The version that the new model was compared with."
    )
    reason: str = Field(max_length=900, description="The compared metrics and their interpretation.")


class DetectorSummary(StageSummary):
    """The result of the detector stage."""

    version: str = Field(pattern=VERSION_PATTERN, description="The model version, as in alerts.")
    gate: GateResult | None = Field(
        default=None, description="The gate's result. Unset if there was no other model to compare with."
    )
    threshold: float = Field(description="A record alerts if its score is above this value.")
    recall: float | None = Field(default=None, description="Fraction of held-out attacks that alert.")
    false_positive_rate: float = Field(description="Fraction of held-out benign records that alert.")
    unused_rows: int | None = Field(
        default=None, description="Held-out rows that were not scored, to limit memory."
    )


class FailureMessage(ApiModel):
    """The termination message of a failed pod. A successful pod writes its stage summary instead."""

    error: str = Field(max_length=900)
    retryable: bool
