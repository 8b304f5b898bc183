"""The service's state directory in the store, and which process owns it."""

import json
import uuid

from idscore.artifacts.repository import check_format_version
from idscore.artifacts.service_state import OWNER_PATH, STATE_VERSION, StateFile, find_state_file_type
from idscore.errors import IdscoreError, NewerFormatError, NotFoundError
from idscore.storage.router import Storage, join_url


class StateError(IdscoreError):
    """The state is damaged, has a newer format, or is owned by another process. The service must stop."""


def check_state_version(url: str, version: int) -> None:
    """Raise StateError if the file at `url` has a `version` that this release cannot read."""
    try:
        check_format_version(url, version, STATE_VERSION)
    except NewerFormatError as error:
        raise StateError(str(error)) from error


class StateStore:
    """Claims the directory at `url` on construction. The previous owner stops at its next `check_ownership`.

    Plain S3 has no locks. Since the newest process is the owner, a restart never waits for a lease.
    """

    def __init__(self, storage: Storage, url: str) -> None:
        self.storage, self.url = storage, url
        self.cases_url = join_url(url, StateFile.CASE.directory)
        owner_url, claim = join_url(url, OWNER_PATH), {"formatVersion": STATE_VERSION, "generation": 0}
        stored_claim = self.read(OWNER_PATH)
        try:
            previous_claim = json.loads(stored_claim) if stored_claim else claim
            check_state_version(owner_url, previous_claim["formatVersion"])
            self.generation: int = previous_claim["generation"] + 1
        except (ValueError, KeyError, TypeError) as error:
            raise StateError(f"{owner_url}: the file is damaged") from error
        self._claim = json.dumps(
            claim | {"generation": self.generation, "process": uuid.uuid4().hex}
        ).encode()
        self.write(OWNER_PATH, self._claim)

    def check_ownership(self) -> None:
        if self.read(OWNER_PATH) != self._claim:
            raise StateError(f"{self.url}: another service has claimed this state, or it was deleted")

    def list_names(self, file_type: StateFile) -> list[str]:
        entries = self.storage.list(join_url(self.url, file_type.directory))
        return [entry.url.rpartition("/")[2] for entry in entries]

    def read(self, path: str) -> bytes | None:
        """Return the content of the file at the relative `path`, or None if it does not exist."""
        try:
            return self.storage.read(join_url(self.url, path))
        except NotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        """Replace the file at the relative `path` atomically. A path outside the layout is a ValueError."""
        if not find_state_file_type(path):
            raise ValueError(f"state path {path!r} matches no StateFile, so a purge would not remove it")
        self.storage.write(join_url(self.url, path), data)

    def delete(self, path: str) -> None:
        self.storage.delete(join_url(self.url, path))
