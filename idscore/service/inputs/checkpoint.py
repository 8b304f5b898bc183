"""A stream's position and state: one file, which is replaced after its incidents are in the outbox."""

import io
import json
import zipfile
from typing import Any, Self

from pydantic import Field

from idscore.api.common import ApiModel
from idscore.api.sources import ReaderSettings
from idscore.artifacts.service_state import STATE_VERSION, StateFile
from idscore.ingest.sources.file_tracker import compute_digest
from idscore.service.state_migration import migrate_checkpoint
from idscore.service.state_store import StateError, StateStore, check_state_version

_FIELDS_MEMBER = "progress.json"
_SNAPSHOT_MEMBERS = {"snapshot": "snapshot", "previous_snapshot": "snapshot_before"}


class StreamCheckpoint(ApiModel):
    """The state for resuming one stream. The field names, in camelCase, are stored keys."""

    format_version: int = STATE_VERSION
    stream: str
    reader_settings: ReaderSettings
    incident_window: int
    """With `reader_settings`, the settings under which the snapshots were taken."""
    last_active_time: float
    is_flushed: bool = True
    cursor: Any = None
    """The source's position, which only the source interprets."""
    sent_digests: frozenset[str] | None = None
    """The incidents that were sent since the last chunk began, or None if that chunk cannot be replaced."""
    snapshot: bytes = Field(default=b"", exclude=True)
    previous_snapshot: bytes = Field(default=b"", exclude=True)
    """The snapshot from before the last chunk."""

    def copy_with(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def save(self, state: StateStore) -> None:
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            archive.writestr(_FIELDS_MEMBER, self.model_dump_json())
            for field_name, member in _SNAPSHOT_MEMBERS.items():
                archive.writestr(member, getattr(self, field_name))
        state.check_ownership()
        state.write(self._get_path(), output.getvalue())

    def delete(self, state: StateStore) -> None:
        state.delete(self._get_path())

    def _get_path(self) -> str:
        return StateFile.CHECKPOINT.get_path(f"{compute_digest(self.stream.encode())}.zip")


def _load_checkpoint(state: StateStore, path: str) -> StreamCheckpoint:
    url = f"{state.url}/{path}"
    try:
        with zipfile.ZipFile(io.BytesIO(state.read(path) or b"")) as archive:
            fields = json.loads(archive.read(_FIELDS_MEMBER))
            check_state_version(url, fields["formatVersion"])
            if fields["formatVersion"] == 1:
                fields = migrate_checkpoint(fields)
            snapshots = {field_name: archive.read(member) for field_name, member in _SNAPSHOT_MEMBERS.items()}
            return StreamCheckpoint.model_validate(fields).copy_with(**snapshots)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise StateError(f"{url}: the checkpoint is damaged; delete it to read its stream again") from error


def load_checkpoints(state: StateStore) -> list[StreamCheckpoint]:
    """Return every stream's checkpoint. Raise StateError if one is damaged or has a newer format."""
    names = state.list_names(StateFile.CHECKPOINT)
    return [_load_checkpoint(state, StateFile.CHECKPOINT.get_path(name)) for name in names]
