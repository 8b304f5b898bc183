"""The input of the report. It contains payload data only if the Detector sets showPayloads."""

from dataclasses import dataclass
from typing import Any

from idscore.evaluation.predictions import LabelledPredictions


@dataclass(frozen=True)
class NodeReport:
    """One node of the cluster tree. Counts are of distinct training rows."""

    name: str
    benign_count: int
    attack_count: int
    purity: float
    model: str | None
    """The names of the node's models, or None if it uses its parent's."""
    is_fused: bool
    """Whether fusion selected the node."""


@dataclass(frozen=True)
class FeatureReport:
    """One row of the feature table."""

    name: str
    gain: float
    """Information gain about the class, in bits."""
    benign_range: str
    is_masked: bool
    """Whether feature selection excluded the feature."""


@dataclass(frozen=True)
class NgramReport:
    """One row of the n-gram table."""

    column: str
    description: str
    """The n-gram's size and alphabet."""
    gain: float
    """Information gain about attack versus benign, in bits."""
    associated_class: str | None
    content: str | None
    """The n-gram's bytes or tokens, or None if payloads are not shown or the sample lacks the n-gram."""


@dataclass(frozen=True)
class ReportData:
    """The input data of the report renderer."""

    version: str
    classes: list[str]
    threshold: float
    target_false_positive_rate: float
    warnings: list[str]
    held_out: LabelledPredictions
    traffic: LabelledPredictions
    """The held-out and frequent rows, weighted to represent all the dataset's records."""
    dataset: dict[str, Any]
    """The dataset artifact's summary and details."""
    nodes: list[NodeReport]
    """Parents before children."""
    features: list[FeatureReport]
    ngrams: list[NgramReport]
    """The highest-ranked n-grams, in rank order."""
    candidates: dict[str, dict[str, Any]]
    """The root's training metadata, by model type."""
