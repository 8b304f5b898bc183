"""IDSDataset: labelled, deduplicated and split records, with their fitted encoder."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from idscore.api.common import ApiModel, StageSpec, StorageSpec, SuspendMixin
from idscore.api.compute import EngineSettingsMixin
from idscore.api.feedback import CaseLocation, Verdict
from idscore.api.retention import DeletionPolicyMixin
from idscore.api.schedule import Schedule
from idscore.api.sources import ReaderSettings, SourceSpec


class NgramTypeSettings(ApiModel):
    """The size and alphabet of one type of payload n-gram."""

    size: int = Field(ge=1, le=8, description="Length of an n-gram in bytes.")
    alphabet: Literal["bytes", "digits", "shape"] = Field(
        default="bytes",
        description="'digits' maps every digit to 0. 'shape' also maps every letter to a or A.",
    )


class NgramSettings(ApiModel):
    """Settings of the n-gram features."""

    kinds: list[NgramTypeSettings] = Field(
        default=[NgramTypeSettings(size=4, alphabet="digits"), NgramTypeSettings(size=8, alphabet="shape")],
        min_length=1,
        max_length=4,
        description="The n-gram types counted in the payload of each direction.",
    )
    token_sizes: list[Annotated[int, Field(ge=1, le=4)]] = Field(
        default=[1, 2, 4],
        min_length=1,
        max_length=4,
        description="Lengths of the n-grams of host data, in tokens.",
    )
    vocabulary: int = Field(
        default=24_576,
        ge=1,
        le=262_144,
        description="Maximum number of n-grams, selected by information gain.",
    )


class SplitSettings(ApiModel):
    """Settings of the split into training, validation and holdout rows."""

    method: Literal["time", "random"] = Field(
        default="time", description="'time' holds out the latest rows of each label, if rows have timestamps."
    )
    periods: int = Field(
        default=20,
        ge=1,
        le=40,
        description="For the split by time: benign rows are held out at the end of this many periods.",
    )
    validation: float = Field(
        default=0.1, gt=0, le=0.4, description="Fraction of rows used to select and fuse models."
    )
    holdout: float = Field(
        default=0.15, gt=0, le=0.4, description="Fraction of benign rows used to set the threshold."
    )
    attack_holdout: float = Field(
        default=0.05, ge=0, le=0.4, description="Fraction of attacks used to measure recall."
    )


class DatasetSpec(StageSpec, DeletionPolicyMixin, SuspendMixin, EngineSettingsMixin, ReaderSettings):
    """The spec of an IDSDataset."""

    RUNTIME_FIELDS: ClassVar[set[str]] = {"storage", "schedule", *EngineSettingsMixin.model_fields}

    storage: StorageSpec = Field(description="Where this pipeline stores its artifacts.")
    sources: list[SourceSpec] = Field(min_length=1, max_length=256, description="The traffic to train on.")
    cases: list[CaseLocation] = Field(
        default=[],
        max_length=64,
        description="Locations of cases, in addition to those under the storage's state/. Records of "
        "incidents that no verdict clears are excluded from the benign rows.",
    )
    verdicts: list[Verdict] = Field(
        default=[], max_length=1000, description="Verdicts on incidents. They override every other label."
    )
    verdicts_from: str | None = Field(
        default=None,
        min_length=1,
        description="A table of additional verdicts, with the columns incident_id and verdict.",
    )
    features: Literal["both", "behavioural", "content"] = Field(
        default="both", description="The features that models use. 'content' means n-grams."
    )
    keep_to: Literal["zeek", "suricata", "argus"] | None = Field(
        default=None,
        description="Use only the columns that this tool's logs supply, so that the detector can score "
        "those logs.",
    )
    ngrams: NgramSettings = Field(default=NgramSettings(), description="Features extracted from payloads.")
    split: SplitSettings = Field(
        default=SplitSettings(), description="How rows are split for training, validation and holdout."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Random seed for the split.")
    schedule: Schedule | None = Field(
        default=None,
        description="On a cluster, when to scan for new source files: five cron fields in UTC, such as 0 3 "
        "* * *.",
    )
