"""Training sources, table layouts and reader settings."""

import re
from typing import Literal

from pydantic import Field, field_validator

from idscore.api.common import ApiModel
from idscore.api.flows import FlowSettings

_TIME_ZONE_HELP = "An IANA name such as Europe/Prague, or an offset such as -05:00."


class SourceSpec(ApiModel):
    """One source of training records, and how its records are labelled."""

    url: str = Field(min_length=1, description="A file, or a prefix whose files form one stream.")
    label: str | None = Field(
        default=None,
        min_length=1,
        description="The label of the source's records. Normal traffic is 'benign'.",
    )
    labels_from: str | None = Field(
        default=None,
        min_length=1,
        description="A table of addresses, ports, times and labels, or a Suricata eve.json. Matching "
        "records take its label, and other records keep their own.",
    )
    labels_time_zone: str = Field(
        default="UTC",
        description=f"The time zone of timestamps in labelsFrom that have none. {_TIME_ZONE_HELP}",
    )
    split: Literal["train", "validation", "holdout"] | None = Field(
        default=None,
        description="Assigns all rows of the source to this split. Other sources then contribute no "
        "held-out rows to it.",
    )
    all_alerts: bool = Field(
        default=False, description="Also label records from Suricata's reputation and informational alerts."
    )


class TableLayout(ApiModel):
    """A table format. Column names are normalized: lower case, with _ for other characters."""

    name: str = Field(min_length=1, description="The layout's name in messages.")
    recognised_by: list[str] = Field(
        default=[],
        description="A header that has all these columns, before or after renaming, matches this layout.",
    )
    header: list[str] = Field(
        default=[],
        description="The columns of a file without a header. Trailing label columns may be absent.",
    )
    first_row: str = Field(
        default="",
        description="A regular expression for the start of the first row, with cells joined by commas.",
    )
    keys: dict[str, Literal["number", "text", "boolean"]] = Field(
        default={},
        description="For JSON: the keys to read, with dots for nesting. Empty: all keys that occur.",
    )
    where: dict[str, str] = Field(
        default={}, description="Only rows with these column values are read as records."
    )
    rename: dict[str, str] = Field(
        default={}, description="New column names, such as src_ip, start or label."
    )
    labels: list[str] = Field(default=[], description="Label columns, the most specific first.")
    categories: list[str] = Field(default=[], description="Columns that are categorical, not numeric.")
    withhold: list[str] = Field(default=[], description="Columns excluded from models. * is a wildcard.")
    scale: dict[str, float] = Field(
        default={}, description="Multipliers by column, for example to convert to seconds."
    )
    day_first: bool | None = Field(
        default=None,
        description="Whether 01/02/2024 is in February. Unset: inferred from the dates, which must be "
        "unambiguous.",
    )
    time_zone: str = Field(
        default="UTC", description=f"The time zone of timestamps that have none. {_TIME_ZONE_HELP}"
    )
    meter: Literal["argus", "suricata", "zeek"] | None = Field(
        default=None,
        description="The tool that wrote the table. Its conventions are normalized to idscore's flow "
        "columns.",
    )

    @field_validator("first_row")
    @classmethod
    def _validate_first_row_pattern(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return pattern


class ReaderSettings(ApiModel):
    """Settings for reading records. A bundle stores them, so that detection reads input as training did."""

    flows: FlowSettings = Field(default=FlowSettings(), description="How packets are aggregated into flows.")
    host_windows: bool = Field(
        default=True,
        description="Add features over each host's recent flows, if records have addresses and timestamps.",
    )
    layouts: list[TableLayout] = Field(
        default=[], max_length=32, description="Custom table layouts, tried before the built-in layouts."
    )
    categories: list[str] = Field(
        default=[],
        description="Table columns that are categorical, regardless of the values in their first rows.",
    )
