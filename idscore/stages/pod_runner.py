"""Execution of the single stage that the operator requests from a pod."""

from dataclasses import replace
from typing import Any

from idscore.api.stage_request import DetectorSummary, StageRequest
from idscore.artifacts.repository import Artifact
from idscore.engines.base import Engine
from idscore.engines.local import LocalEngine
from idscore.errors import InputError, NotFoundError
from idscore.stages.dataset.build import build_dataset
from idscore.stages.detector.build import build_detector
from idscore.stages.gate.promotion_gate import run_gate
from idscore.stages.model import build_model
from idscore.stages.pipeline import open_repository
from idscore.stages.tree import build_tree


def create_engine(name: str) -> Engine:
    """Return the engine `name`, "local" or "spark". Raise InputError if PySpark is needed and missing."""
    if name == "local":
        return LocalEngine()
    try:
        from idscore.engines.spark import SparkEngine
    except ModuleNotFoundError as error:
        raise InputError(f"Spark needs {error.name}: install idscore with its `spark` extra") from error
    return SparkEngine.connect()


def run_stage(request: StageRequest) -> Artifact:
    """Build or reuse the artifact of the stage whose spec is set in `request`."""
    repository = replace(open_repository(request.storage), claim=request.claim)
    parents = [repository.open(ref) for ref in request.parents]
    if request.dataset:
        return build_dataset(request.dataset, repository, create_engine(request.engine))
    if request.tree:
        return build_tree(request.tree, parents[0], repository, create_engine(request.engine))
    if request.model:
        root = parents[1] if len(parents) > 1 else None
        return build_model(request.model, request.model.node, parents[0], root, repository)
    if request.detector:
        return build_detector(request.detector, parents[0], parents[1:], repository)
    raise InputError("the stage request has no spec, expected dataset, tree, model or detector")


def build_stage_result(request: StageRequest, artifact: Artifact) -> dict[str, Any]:
    """Return the summary of `artifact`, with the gate's result if `request` names a serving detector.

    The gate runs on every call, because its result is not part of the artifact.
    """
    if not (request.detector and request.serving):
        return artifact.summary
    repository = open_repository(request.storage)
    try:
        serving = repository.open(request.serving)
        gate_result = run_gate(request.detector.gate, artifact, serving, repository, repository)
    except NotFoundError as error:
        raise InputError(
            f"the gate cannot compare the new model with the serving model: {error}. "
            "Restore that file, or set gate.enabled to false until the new model serves"
        ) from error
    return DetectorSummary.model_validate(artifact.summary | {"gate": gate_result}).to_json_dict()
