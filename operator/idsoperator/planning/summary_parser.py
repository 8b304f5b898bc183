"""Parses a stage's summary from a termination message, which is untrusted: the pod reads hostile traffic."""

from typing import Any

from idscore.api.model import ROOT
from idscore.api.stage_request import ModelSummary, StageSummary, TreeSummary
from idsoperator.kinds import StageKind

NO_GPU_WARNING = (
    "A GPU was asked for and not found, so it trained on the CPU. Check the driver and the trainer image."
)


def parse_summary(kind: StageKind, message: str, gpu_count: int) -> StageSummary:
    """Return the summary in `message`. Raise ValueError if it cannot be stored or used by the next stage.

    A model's summary gains a warning if `gpu_count` GPUs were requested and it was trained on the CPU.
    """
    summary = kind.summary_class.model_validate_json(message)
    if not (summary.artifact or "").startswith(f"{kind.stage}s/"):
        raise ValueError(f"artifact must start with {kind.stage}s/")
    if not _is_storable(summary.model_dump()):
        raise ValueError("every number must be finite, with a magnitude below 2**63")
    if isinstance(summary, TreeSummary):
        nodes = summary.model_nodes
        if nodes[:1] != [ROOT] or len(set(nodes)) < len(nodes):
            raise ValueError(f"modelNodes must start with {ROOT} and contain no duplicates")
    if isinstance(summary, ModelSummary) and gpu_count and summary.device == "cpu":
        # Added here, because an artifact does not record whether a GPU was requested.
        return summary.model_copy(update={"warnings": [NO_GPU_WARNING, *summary.warnings[:4]]})
    return summary


def _is_storable(value: Any) -> bool:
    """Return False if `value` contains a NaN or overflows int64: the API server would reject the status."""
    if isinstance(value, dict):
        return _is_storable(list(value.values()))
    if isinstance(value, list):
        return all(map(_is_storable, value))
    return not isinstance(value, int | float) or abs(value) < 2**63
