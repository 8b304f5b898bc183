"""The interface that every estimator implements.

An estimator is a module in estimators/ with `fit_model(task) -> Classifier` and
`load_model(data) -> Classifier`. Importing it and calling `load_model` must not import torch, so that
detection starts quickly. It may set these flags to True:

- READS_BYTES: its models read `rows.payload_prefixes`.
- NEEDS_ONNXRUNTIME: its models run on onnxruntime.
- CAN_DECIDE_FAMILY: its family logits are cheap, and reliable enough that an ensemble skips its other members
  for a row on which one family has a decisive margin.
"""

import importlib.util
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from idscore.api.model import CANDIDATE_NAMES, ModelTemplate
from idscore.errors import InputError, NewerFormatError
from idscore.features.encoder import EncodedRows, Encoder
from idscore.features.labelled_examples import LabelledExamples
from idscore.models.checkpoints import TrainingCheckpoints


class Classifier(Protocol):
    """A fitted model."""

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        """Return the (rows,) log-odds of an attack. A row's value must not depend on its batch."""

    def predict_family_logits(self, rows: EncodedRows) -> np.ndarray | None:
        """Return the (rows, classes - 1) family logits given an attack, or None if the model has none."""

    def dump(self) -> bytes:
        """Serialize the model for its estimator's `load_model`."""


class MultiHeadClassifier(ABC):
    """Base class of a model that computes the attack logit and the family logits in one forward pass."""

    @abstractmethod
    def predict_outputs(self, rows: EncodedRows) -> np.ndarray:
        """Return (rows, classes): the log-odds of an attack, then a logit for each attack family."""

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        return self.predict_outputs(rows)[:, 0]

    def predict_family_logits(self, rows: EncodedRows) -> np.ndarray | None:
        return self.predict_outputs(rows)[:, 1:]


@dataclass(frozen=True)
class TrainingTask:
    """The inputs for training one candidate at one node."""

    train: LabelledExamples
    validation: LabelledExamples
    """For early stopping and hyperparameter selection. May be empty or contain a single class."""
    encoder: Encoder
    class_count: int
    """Benign is class 0. A node's rows need not contain every class."""
    spec: ModelTemplate
    budget: float
    """The training budget, in multiply-adds."""
    device: str = "cpu"
    root_model: Classifier | None = None
    """Below the root: the root's model from the same estimator, for a warm start."""
    is_root: bool = True
    """Only the root's models predict families."""
    is_large: bool = False
    """The dataset is large enough that an estimator should use its faster mode, if it has one."""
    trial_model: Classifier | None = None
    """The first fit, whose hyperparameters to reuse. Set when the root's selected model is refitted with
    the validation rows included in `train`."""
    training_metadata: dict[str, Any] = field(default_factory=dict)
    """JSON values that `fit_model` records for the report."""
    checkpoints: TrainingCheckpoints = field(default_factory=TrainingCheckpoints)


class EstimatorModule(Protocol):
    """A module in estimators/."""

    fit_model: Callable[[TrainingTask], Classifier]
    load_model: Callable[[bytes], Classifier]


def import_estimator(name: str) -> EstimatorModule:
    """Return the module of the estimator `name`, a value of `modelTemplate.candidates`.

    Raise NewerFormatError if `name` is unknown, and InputError if its runtime is not installed.
    """
    if name not in CANDIDATE_NAMES:
        raise NewerFormatError(
            f"the model's estimator {name!r} is not supported by this version: expected one of "
            f"{', '.join(CANDIDATE_NAMES)}. Upgrade idscore"
        )
    module = importlib.import_module(f"idscore.models.estimators.{name.replace('-', '_')}")
    if getattr(module, "NEEDS_ONNXRUNTIME", False) and not importlib.util.find_spec("onnxruntime"):
        raise InputError(
            f"the estimator {name!r} needs onnxruntime, which is not installed and has no build for "
            "Python 3.15. Install idscore on Python 3.14 to train or load this estimator"
        )
    return cast(EstimatorModule, module)


def check_estimators_available(names: Iterable[str]) -> None:
    """Raise InputError if this installation cannot train or load one of the estimators `names`."""
    for name in names:
        import_estimator(name)


def is_payload_required(names: Iterable[str]) -> bool:
    """Return True if any of the estimators `names` reads payload bytes."""
    return any(getattr(import_estimator(name), "READS_BYTES", False) for name in names)


def can_decide_family(name: str) -> bool:
    """Return True if the estimator `name` sets CAN_DECIDE_FAMILY."""
    return getattr(import_estimator(name), "CAN_DECIDE_FAMILY", False)


def fit_or_restore(
    task: TrainingTask, estimator_name: str, fit_model: Callable[[TrainingTask], Classifier] | None = None
) -> Classifier:
    """Fit a model, or restore it and `task.training_metadata` from an earlier run's checkpoint.

    `fit_model`, if provided, replaces the estimator's function of that name.
    """
    fitted_models: list[Classifier] = []

    def fit_and_serialize() -> bytes:
        fitted_models.append((fit_model or import_estimator(estimator_name).fit_model)(task))
        return json.dumps(task.training_metadata).encode() + b"\n" + fitted_models[0].dump()

    metadata, _, data = task.checkpoints.load_or_compute(fit_and_serialize).partition(b"\n")
    if fitted_models:
        return fitted_models[0]
    task.training_metadata.update(json.loads(metadata))
    return import_estimator(estimator_name).load_model(data)
