"""Rules that prevent expected, benign traffic from creating incidents."""

import ipaddress
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from idscore.api.common import ApiModel, build_cel_validation

CONDITION_FIELDS = ("sources", "destinations", "ports", "families")
NO_CONDITION_MESSAGE = "it would hide everything: give sources, destinations, ports or families"


def _validate_cidr_range(cidr_range: str) -> str:
    """Return `cidr_range` without surrounding whitespace. Raise ValueError if it is invalid."""
    # Host bits are rejected as ambiguous: 10.0.0.5/8 could mean one host or the whole /8.
    ipaddress.ip_network(cidr_range.strip(), strict=True)
    return cidr_range.strip()


def normalize_family_name(name: str) -> str:
    """Return `name` without case and punctuation, so that Port Scan, port_scan and PortScan are equal."""
    return "".join(filter(str.isalnum, name.casefold()))


Port = Annotated[int, Field(ge=0, le=65_535)]
CidrRange = Annotated[str, Field(min_length=2, max_length=49), AfterValidator(_validate_cidr_range)]


class SuppressionRule(ApiModel):
    """A rule that suppresses the records that match all of its conditions."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_validation(
            " || ".join(f"(has(self.{name}) && size(self.{name}) > 0)" for name in CONDITION_FIELDS),
            NO_CONDITION_MESSAGE,
        )
    )

    name: str = Field(
        min_length=1,
        max_length=63,
        description="The name under which the count of suppressed records is reported.",
    )
    sources: list[CidrRange] = Field(
        default=[], max_length=256, description="Addresses or CIDR ranges that opened the connection."
    )
    destinations: list[CidrRange] = Field(
        default=[], max_length=256, description="Addresses or CIDR ranges of the connection's destination."
    )
    ports: list[Port] = Field(default=[], max_length=256, description="Destination ports.")
    families: list[str] = Field(
        default=[],
        max_length=64,
        description="Attack families, including anomaly. Case and punctuation are ignored.",
    )
    until: datetime | None = Field(
        default=None, description="Traffic that ends after this time alerts again. A time zone is required."
    )

    @field_validator("until", mode="before")
    @classmethod
    def _parse_aware_datetime(cls, value: Any) -> datetime | None:
        """Parse `value` and require a time zone, so that local runs validate as the API server does."""
        timestamp = value
        with suppress(ValueError):
            timestamp = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else value
        if timestamp is not None and not (isinstance(timestamp, datetime) and timestamp.tzinfo):
            raise ValueError("expected a date, a time and its zone, such as 2030-01-31T18:00:00Z")
        return timestamp

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        if not any(getattr(self, name) for name in CONDITION_FIELDS):
            raise ValueError(NO_CONDITION_MESSAGE)
        return self


def _validate_unique_names(rules: list[SuppressionRule]) -> list[SuppressionRule]:
    names = [rule.name for rule in rules]
    if duplicate_names := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"duplicate rule name {duplicate_names[0]!r}")
    return rules


SuppressionRules = Annotated[
    list[SuppressionRule],
    AfterValidator(_validate_unique_names),
    Field(
        json_schema_extra=build_cel_validation(
            "self.all(a, self.exists_one(b, a.name == b.name))", "two rules share a name"
        )
    ),
]
