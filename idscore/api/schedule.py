"""Cron schedules, in UTC."""

from datetime import UTC, datetime
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field


def get_next_scheduled_time(schedule: str, after: datetime) -> datetime:
    """Return the first UTC time later than `after` that matches the cron expression `schedule`."""
    return next(CronSim(schedule, after.astimezone(UTC)))


def _validate_schedule(schedule: str) -> str:
    """Return `schedule`. Raise ValueError if it is malformed or matches no date."""
    try:
        get_next_scheduled_time(schedule, datetime.now(UTC))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "it matches no date"
        raise ValueError(f"not a cron schedule such as '0 3 * * *': {cause}") from error
    return schedule


Schedule = Annotated[
    str, Field(pattern=r"^\S+( +\S+){4}$", max_length=200), AfterValidator(_validate_schedule)
]
