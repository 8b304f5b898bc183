"""A resource's planned state, and its conversion to status conditions."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Self

from idscore.api.status import Condition, StageStatus

BLOCKED_TIMEOUT = timedelta(minutes=5)
MAX_MESSAGE_LENGTH = 1500


class ResourcePhase(IntEnum):
    """The phase of a resource, in order of increasing severity."""

    READY = 0
    WORKING = 1
    SUSPENDED = 2
    """Changes are pending, but spec.suspend is set."""
    BLOCKED = 3
    """Blocked by a possibly transient cause. Reported as Stalled after BLOCKED_TIMEOUT."""
    STALLED = 4


@dataclass(frozen=True)
class ResourceState:
    """A phase, with the reason and message of the resource's conditions."""

    phase: ResourcePhase
    reason: str
    message: str

    def prefix_message(self, resource_name: str) -> Self:
        """Return a copy whose message starts with `resource_name`, for a dependent resource to report."""
        return replace(self, message=f"{resource_name}: {self.message}")


def apply_conditions[Status: StageStatus](
    status: Status, state: ResourceState, generation: int, now: datetime
) -> Status:
    """Return a copy of `status` with the Ready, Reconciling and Stalled conditions for `state`."""
    blocked_since = (status.blocked_since or now) if state.phase is ResourcePhase.BLOCKED else None
    has_timed_out = blocked_since is not None and now - blocked_since >= BLOCKED_TIMEOUT
    is_stalled = state.phase is ResourcePhase.STALLED or has_timed_out
    is_ready = state.phase is ResourcePhase.READY
    transition_times = {
        f"{condition.type}={condition.status}": condition.last_transition_time
        for condition in status.conditions
    }
    condition_values = {"Ready": is_ready, "Reconciling": not (is_ready or is_stalled), "Stalled": is_stalled}
    conditions = [
        Condition.model_validate(
            {
                "type": name,
                "status": str(value),
                "reason": state.reason,
                "message": state.message[:MAX_MESSAGE_LENGTH] if value or name == "Ready" else "",
                "observedGeneration": generation,
                "lastTransitionTime": transition_times.get(f"{name}={value}", now),
            }
        )
        for name, value in condition_values.items()
    ]
    return status.model_copy(
        update={"observed_generation": generation, "conditions": conditions, "blocked_since": blocked_since}
    )
