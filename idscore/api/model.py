"""ClusterModel: the model of one node of a tree."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from idscore.api.common import ApiModel, ObjectReference, StageSpec, SuspendMixin
from idscore.api.compute import LabelKey, LabelValue, PodResources, Toleration
from idscore.api.deep_models import CnnSettings, FcSettings, LstmSettings
from idscore.api.retention import DeletionPolicyMixin

ROOT = "root"
NODE_PATTERN = r"^(root|[0-9]{1,2}(-[0-9]{1,2}){0,7})$"

_ESTIMATOR_FILES = Path(__file__).parents[1].glob("models/estimators/[a-z]*.py")
CANDIDATE_NAMES = tuple(sorted(file.stem.replace("_", "-") for file in _ESTIMATOR_FILES))
"""One name per estimator module. The modules are not imported, so the operator does not need numpy."""
if TYPE_CHECKING:
    CandidateName = str
else:
    CandidateName = Literal[CANDIDATE_NAMES]
SelectionMethod = Literal["all", "information-gain", "forest", "wolves"]


class FeatureSelectionSettings(ApiModel):
    """Settings of the selection of behavioural features."""

    method: SelectionMethod = Field(
        default="information-gain", description="How the root node selects the behavioural features."
    )
    keep: int | None = Field(
        default=None,
        ge=1,
        description="Maximum number of selected features. Unset: determined by the method.",
    )
    pack: int = Field(
        default=10,
        ge=3,
        le=100,
        description="For 'wolves': the number of feature sets evaluated in each round.",
    )
    rounds: int = Field(
        default=25, ge=1, le=1000, description="For 'wolves': the maximum number of search rounds."
    )


class SaeElmSettings(ApiModel):
    """Settings of the sparse autoencoder and its extreme learning machine."""

    code_units: int = Field(default=64, ge=1, le=1024, description="Width of the autoencoder's code.")
    sparsity: float = Field(default=0.25, gt=0, lt=1, description="Target mean activation of the code units.")
    hidden_units: int = Field(default=512, ge=1, le=4096, description="Width of the random layer.")


class FuzzySettings(ApiModel):
    """Settings of the fuzzy c-means classifier."""

    clusters: int = Field(
        default=64, ge=2, le=256, description="Maximum number of clusters. Each cluster has one label."
    )
    fuzzifier: float = Field(default=1.2, ge=1.01, le=4, description="Higher values give softer memberships.")


class ModelTemplate(StageSpec):
    """Training settings that the models of a tree share."""

    RUNTIME_FIELDS: ClassVar[set[str]] = {"gpus", "resources", "node_selector", "tolerations", "tree_ref"}

    candidates: list[CandidateName] = Field(
        default=["network", "content", "boosted"],
        min_length=1,
        max_length=len(CANDIDATE_NAMES),
        description="The model types that each node trains, and selects from on its validation rows.",
    )
    budget: int = Field(
        default=2000,
        ge=1,
        description="Training budget that a node's candidates share, in billions of multiply-adds.",
    )
    selection: FeatureSelectionSettings = Field(
        default=FeatureSelectionSettings(), description="Feature selection."
    )
    sae_elm: SaeElmSettings = Field(
        default=SaeElmSettings(), description="The candidate `sae-elm`: autoencoder and ELM."
    )
    fuzzy: FuzzySettings = Field(default=FuzzySettings(), description="The candidate `fuzzy`: fuzzy c-means.")
    fc: FcSettings = Field(default=FcSettings(), description="The candidate `fc`: fully connected layers.")
    cnn: CnnSettings = Field(default=CnnSettings(), description="The candidate `cnn`: convolutions.")
    lstm: LstmSettings = Field(default=LstmSettings(), description="The candidate `lstm`: recurrent layers.")
    epochs: int = Field(default=12, ge=1, le=1000, description="Number of training epochs of a network.")
    seed: int = Field(default=0, ge=0, lt=2**31, description="Random seed for initial weights and batches.")
    gpus: int = Field(
        default=0, ge=0, le=1, description="1 requests an nvidia.com/gpu for each training pod."
    )
    resources: PodResources = Field(default=PodResources(), description="The size of each training pod.")
    node_selector: dict[LabelKey, LabelValue] = Field(
        default={}, max_length=16, description="Labels that a node must have to run a training pod."
    )
    tolerations: list[Toleration] = Field(
        default=[], max_length=16, description="Taints that training pods tolerate."
    )


class ModelSpec(ModelTemplate, DeletionPolicyMixin, SuspendMixin):
    """The spec of a ClusterModel."""

    tree_ref: ObjectReference = Field(description="The ClusterTree that the node belongs to.")
    node: str = Field(pattern=NODE_PATTERN, description="'root', or a path of child indices such as 2-0.")
