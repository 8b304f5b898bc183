"""A training loop that resumes from a checkpoint with bit-identical results."""

import time
from collections.abc import Iterator
from itertools import islice

import safetensors.torch
import torch

from idscore.models.checkpoints import INTERVAL_SECONDS, TrainingCheckpoints, shutdown_requested


def iterate_resumable_steps[Batch](
    batches: Iterator[Batch],
    step_count: int,
    optimizer: torch.optim.Optimizer,
    dropout_rng: torch.Generator,
    checkpoints: TrainingCheckpoints,
) -> Iterator[tuple[int, Batch]]:
    """Yield (step, batch) for the remaining steps, and save the training state periodically and at shutdown.

    `batches` must be deterministic: on resume, the batches of completed steps are regenerated and skipped.
    """
    state_checkpoint = checkpoints.get_substep("state")
    first_step, last_save_time, is_saved_for_shutdown = 0, time.monotonic(), False
    if data := state_checkpoint.load():
        first_step = _restore_state(safetensors.torch.load(data), step_count, optimizer, dropout_rng)
    if first_step:
        checkpoints.record_resume(f"at step {first_step} of {step_count}")
    for step, batch in enumerate(islice(batches, first_step, step_count), first_step):
        yield step, batch
        is_urgent = shutdown_requested.is_set() and not is_saved_for_shutdown
        if checkpoints.directory and (is_urgent or time.monotonic() - last_save_time >= INTERVAL_SECONDS):
            state = _build_state(step + 1, step_count, optimizer, dropout_rng)
            state_checkpoint.save(safetensors.torch.save(state))
            last_save_time, is_saved_for_shutdown = time.monotonic(), is_saved_for_shutdown or is_urgent


def _list_parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _build_state(
    completed_steps: int, step_count: int, optimizer: torch.optim.Optimizer, dropout_rng: torch.Generator
) -> dict[str, torch.Tensor]:
    state = {"steps": torch.tensor([completed_steps, step_count]), "dropout": dropout_rng.get_state()}
    for index, parameter in enumerate(_list_parameters(optimizer)):
        for name, tensor in {"weights": parameter, **optimizer.state.get(parameter, {})}.items():
            state[f"{index}.{name}"] = tensor.detach().cpu().contiguous().clone()
    return state


@torch.no_grad()
def _restore_state(
    state: dict[str, torch.Tensor],
    step_count: int,
    optimizer: torch.optim.Optimizer,
    dropout_rng: torch.Generator,
) -> int:
    """Restore `state` and return its completed steps, or return 0 if its step count or shapes differ."""
    completed_steps, saved_step_count = state["steps"].tolist()
    parameters = _list_parameters(optimizer)
    parameter_states = [
        {key.partition(".")[2]: tensor for key, tensor in state.items() if key.startswith(f"{index}.")}
        for index in range(len(parameters))
    ]
    pairs = list(zip(parameters, parameter_states, strict=True))
    if saved_step_count != step_count or any(
        not tensors or tensors["weights"].shape != parameter.shape for parameter, tensors in pairs
    ):
        return 0
    for parameter, tensors in pairs:
        parameter.copy_(tensors.pop("weights"))
        # A fused optimizer stores all its state, including the step count, on the parameter's device.
        optimizer.state[parameter] = {
            name: tensor.to(parameter.device, copy=True) for name, tensor in tensors.items()
        }
    dropout_rng.set_state(state["dropout"])
    return completed_steps
