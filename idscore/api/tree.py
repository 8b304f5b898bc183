"""ClusterTree: a dataset's training rows, clustered into a tree."""

from typing import ClassVar, Literal

from pydantic import Field

from idscore.api.common import ObjectReference, StageSpec, SuspendMixin
from idscore.api.compute import EngineSettingsMixin
from idscore.api.model import ModelTemplate
from idscore.api.retention import DeletionPolicyMixin

MAX_NODES = 128


class TreeSpec(StageSpec, DeletionPolicyMixin, SuspendMixin, EngineSettingsMixin):
    """The spec of a ClusterTree."""

    RUNTIME_FIELDS: ClassVar[set[str]] = {"dataset_ref", "model_template", *EngineSettingsMixin.model_fields}

    dataset_ref: ObjectReference = Field(description="The IDSDataset to cluster.")
    method: Literal["kmeans", "fuzzy"] = Field(
        default="kmeans", description="The clustering algorithm of every level: k-means or fuzzy c-means."
    )
    fuzzifier: float = Field(
        default=1.2, ge=1.01, le=4, description="For fuzzy c-means: higher values give softer memberships."
    )
    clusters: int = Field(default=6, ge=1, le=64, description="Number of clusters directly below the root.")
    max_depth: int = Field(
        default=3, ge=0, le=8, description="Maximum number of levels below the root. 0 builds only the root."
    )
    max_nodes: int = Field(
        default=16, ge=1, le=MAX_NODES, description="Maximum number of nodes, including the root."
    )
    purity: float = Field(
        default=0.95,
        ge=0.5,
        le=1,
        description="A cluster whose class-balanced purity is below this value is split.",
    )
    min_rows: int = Field(
        default=500, ge=2, description="Minimum number of distinct training rows in a cluster."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Random seed for the initial centroids.")
    model_template: ModelTemplate = Field(
        default=ModelTemplate(),
        description="The template of the ClusterModel created for the root and for each mixed node.",
    )
