"""The layout of a service's state directory. The service writes only these files; a purge deletes them."""

import re
from enum import Enum

STATE_VERSION = 2
"""The version of the format of checkpoints, the outbox and sink cursors."""


class StateFile(Enum):
    """A type of file: its directory, a pattern for its path there, and its category in a purge's summary."""

    CASE = (
        "cases",
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}/((records|incidents|expired)-[0-9a-f]{32}\.parquet|judged-[0-9a-f]{24})",
        "cases",
    )
    OUTBOX_SEGMENT = "outbox", r"[0-9]{8}-[0-9]{12}-[0-9]+", "outbox"
    REJECTED_ALERT = "rejected", r"[0-9a-f]{16}/[0-9T]+Z-[0-9a-f]{16}\.jsonl", "rejected"
    CHECKPOINT = "streams", r"[0-9a-f]{20}\.zip", "state"
    SINK_CURSOR = "cursors", r"[0-9a-f]{16}", "state"
    OWNER = "", r"owner\.json", "state"

    def __init__(self, directory: str, name_pattern: str, category: str) -> None:
        self.directory, self.name_pattern, self.category = directory, re.compile(name_pattern), category

    def get_path(self, name: str) -> str:
        """Return the path, relative to the state directory, of the file `name` of this type."""
        return f"{self.directory}/{name}" if self.directory else name


OWNER_PATH = "owner.json"


def find_state_file_type(path: str) -> StateFile | None:
    """Return the type of the file at `path`, relative to the state directory, or None if it has none."""
    for file_type in StateFile:
        prefix = file_type.get_path("")
        if path.startswith(prefix) and file_type.name_pattern.fullmatch(path, len(prefix)):
            return file_type
    return None


def get_segment_alert_count(segment_name: str) -> int:
    """Return the number of incidents in an outbox segment, which is the last part of its name."""
    return int(segment_name.rpartition("-")[2])
