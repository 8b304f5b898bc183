"""Analysts' verdicts on incidents, and the locations of stored cases."""

from pydantic import Field

from idscore.api.common import ApiModel

INCIDENT_PATTERN = r"^[0-9a-f]{24}$"


class Verdict(ApiModel):
    """An analyst's label for one incident."""

    incident: str = Field(pattern=INCIDENT_PATTERN, description="The alert's incident_id.")
    label: str = Field(
        min_length=1,
        max_length=200,
        description="'benign' clears the incident. Any other value is the attack family.",
    )


class CaseLocation(ApiModel):
    """A location of stored cases."""

    url: str = Field(
        min_length=1, description="A directory or prefix that is searched recursively for cases."
    )
