"""The ClusterModel stage: select and train one node's model. Clusters warm-start from the root's models."""

from dataclasses import replace

import numpy as np
import safetensors.numpy

from idscore.api.model import ModelTemplate
from idscore.api.stage_request import ModelSummary
from idscore.artifacts.repository import Artifact, ArtifactRepository, to_safetensors
from idscore.errors import InputError
from idscore.evaluation.loss_and_threshold import compute_log_loss
from idscore.features.encoder import Encoder
from idscore.features.sampling import SamplingResult, StratifiedSampler
from idscore.features.splitting import MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION, TRAIN, VALIDATION
from idscore.models.base import TrainingTask, is_payload_required
from idscore.models.checkpoints import TrainingCheckpoints
from idscore.models.feature_selection.registry import select_masked_features
from idscore.models.node_ensemble import NodeEnsemble
from idscore.stages.tree import list_node_files, open_parent_dataset

SELECTED_MODEL, TRIAL_MODELS = "chosen", "trials"
"""Stored file name prefixes of the selected ensemble and of the root's candidate models."""
_VALIDATION_FILE = "validation.safetensors"
MAX_TRAINING_BYTES, MAX_VALIDATION_BYTES = 384 << 20, 96 << 20
"""Limits on encoded rows. A node with more uses a sample. Training needs several times as much memory."""
LARGE_ROWS, LARGE_PAYLOAD_ROWS = 262_144, 65_536
"""Training row counts, without and with payloads, above which MAX_TRAINING_BYTES is divided among the
clusters, because there are many and they are seldom fused."""
MIN_BUDGET_DIVISOR = 8


def build_model(
    spec: ModelTemplate, node: str, tree: Artifact, root: Artifact | None, repository: ArtifactRepository
) -> Artifact:
    """Return the model artifact for `node` of `tree`, and train it unless `repository` already has it.

    `root` is the root node's model, or None if `node` is the root.
    """
    parent_refs = [parent.ref for parent in (tree, root) if parent]
    attempt = repository.start_attempt("models", spec.get_identity_fields() | {"node": node}, parent_refs)
    if completed := attempt.find_completed_artifact():
        return completed
    if node not in tree.details["nodes"]:
        raise InputError(f"the tree has no node '{node}', expected one of {', '.join(tree.details['nodes'])}")
    # Imported lazily, so that a run that reuses its artifacts does not load torch.
    from idscore.models.training.devices import get_device_name, select_device
    from idscore.models.training.ensemble_selection import select_ensemble

    dataset = open_parent_dataset(tree, repository)
    encoder = Encoder.load(dataset.read, is_payload_required(spec.candidates))
    class_count = len(dataset.details["classes"])
    large_row_count = LARGE_PAYLOAD_ROWS if len(encoder.vocabulary) else LARGE_ROWS
    is_large = sum(dataset.details["rows"][TRAIN].values()) > large_row_count
    training_sample, validation_sample = _sample_node_rows(
        create_sampler(dataset, encoder), tree, node, root, is_large
    )
    train, validation = training_sample.examples, validation_sample.examples
    # An explicit validation split can contain a family that is not in training, which no model can predict.
    learnable = validation.take(np.flatnonzero(validation.classes < class_count))
    task = TrainingTask(
        train, learnable, encoder, class_count, spec, spec.budget * 1e9, select_device(), is_root=not root
    )
    warm_start = NodeEnsemble.load(root.read, TRIAL_MODELS) if root else None
    checkpoints = TrainingCheckpoints.open(attempt.storage, attempt.checkpoint_directory, task.device)
    masked_features = (
        warm_start.masked_features
        if warm_start
        else checkpoints.get_substep("selection").load_or_compute_indices(
            lambda: select_masked_features(task)
        )
    )
    selection = select_ensemble(
        replace(task, checkpoints=checkpoints, is_large=is_large), masked_features, warm_start
    )

    logits = selection.trials.predict_logits(validation.rows)
    files = selection.ensemble.dump(SELECTED_MODEL) | ({} if root else selection.trials.dump(TRIAL_MODELS))
    files[_VALIDATION_FILE] = to_safetensors(
        {"keys": validation.keys, "logits": logits, "limits": validation_sample.max_keys}
    )
    summary = ModelSummary(
        rows=len(train) + training_sample.omitted_row_count,
        unused_rows=training_sample.omitted_row_count + validation_sample.omitted_row_count or None,
        model=" + ".join(selection.ensemble.members) or "none",
        device=get_device_name(task.device),
        validation_loss=round(compute_log_loss(logits, validation.is_attack, validation.weights), 6),
        resumed=", ".join(sorted(checkpoints.resumed_steps))[:300] or None,
    )
    masked_names = [encoder.features[index].name for index in selection.ensemble.masked_features]
    details = {"node": node, "candidates": selection.training_metadata, "hiddenFeatures": masked_names}
    model = attempt.commit(attempt.write_files(files), summary.to_json_dict(), details)
    checkpoints.clear()
    return model


def _sample_node_rows(
    sampler: StratifiedSampler, tree: Artifact, node: str, root: Artifact | None, is_large: bool
) -> tuple[SamplingResult, SamplingResult]:
    """Return the samples of the training rows and of the validation rows of `node`."""
    training_tables, validation_tables = (
        map(tree.read_table, list_node_files(tree, node, split)) for split in (TRAIN, VALIDATION)
    )
    divisor = max(len(tree.summary["modelNodes"]) - 1, MIN_BUDGET_DIVISOR) if root and is_large else 1
    training_sample = sampler.sample(training_tables, MAX_TRAINING_BYTES / divisor)
    if root:
        # Fusion needs every node's logits for the same rows, so a cluster uses the root's sample.
        return training_sample, sampler.sample(validation_tables, np.inf, load_validation_limits(root))
    return training_sample, sampler.sample(validation_tables, MAX_VALIDATION_BYTES)


def create_sampler(dataset: Artifact, encoder: Encoder) -> StratifiedSampler:
    """Return a sampler for the classes of `dataset` that always includes its frequent rows."""
    record_count = sum(dataset.details["records"].values())
    frequent_count = max(MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION * record_count)
    return StratifiedSampler(encoder, dataset.details["classes"], frequent_count)


def load_validation_limits(root: Artifact) -> np.ndarray:
    """Return each class's maximum row key in the validation sample of the model `root`."""
    return safetensors.numpy.load(root.read(_VALIDATION_FILE))["limits"]


def load_validation_logits(model: Artifact, keys: np.ndarray) -> np.ndarray:
    """Return the logits that `model` predicted for the validation rows `keys` before it trained on them."""
    arrays = safetensors.numpy.load(model.read(_VALIDATION_FILE))
    order = arrays["keys"].argsort()
    return arrays["logits"][order[np.searchsorted(arrays["keys"], keys, sorter=order)]]
