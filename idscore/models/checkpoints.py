"""Training checkpoints in the store, from which a killed training run resumes.

A checkpoint only saves time: if it cannot be written or read, it is skipped and its work is repeated. It
contains library-specific state, so its name starts with the idscore release, and other releases ignore it.
"""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

from idscore.errors import IdscoreError
from idscore.storage.router import Storage, join_url

INTERVAL_SECONDS = 30.0
"""The interval between two checkpoints of a network."""
MIN_STEP_SECONDS = 1.0
"""By default, the result of a faster step is not saved."""
_CHECKSUM_BYTES = 32

shutdown_requested = threading.Event()
"""Set when the process is about to exit. Each network then saves its state immediately."""

log = logging.getLogger(__name__)


@cache
def _get_release() -> str:
    from importlib.metadata import version

    return version("idscore")


@dataclass(frozen=True)
class TrainingCheckpoints:
    """The checkpoints of one training step and its substeps. Nothing is saved if `directory` is None."""

    storage: Storage = field(default_factory=Storage)
    directory: str | None = None
    step: tuple[str, ...] = ()
    """The device type, then the names of the nested steps."""
    stored_names: set[str] = field(default_factory=set)
    resumed_steps: list[str] = field(default_factory=list)
    """Descriptions of the steps restored from an earlier run. All substeps share this list."""
    min_step_seconds: float = MIN_STEP_SECONDS

    @classmethod
    def open(
        cls, storage: Storage, directory: str, device: str, min_step_seconds: float = MIN_STEP_SECONDS
    ) -> Self:
        """Open the checkpoints in `directory` for the type of `device`.

        A GPU and a CPU differ in rounding and in random numbers, so neither resumes from the other.
        """
        names = {entry.url.rpartition("/")[2] for entry in storage.list(directory)}
        stored_names = {name for name in names if name.startswith(f"{_get_release()}_")}
        for release in sorted({name.partition("_")[0] for name in names - stored_names}):
            log.warning(
                "%s: ignoring the checkpoints of idscore %s, without deleting them", directory, release
            )
        step = (device.partition(":")[0],)
        return cls(storage, directory, step, stored_names, min_step_seconds=min_step_seconds)

    def get_substep(self, *names: str) -> Self:
        """Return the checkpoints of the nested step `names`."""
        return replace(self, step=(*self.step, *names))

    def save(self, data: bytes) -> None:
        """Write `data` as this step's checkpoint. A storage error is only logged."""
        if self.directory:
            try:
                self.storage.write(join_url(self.directory, self._name), self._compute_checksum(data) + data)
                self.stored_names.add(self._name)
            except IdscoreError as error:
                log.warning("Training continues without a checkpoint: %s", error)

    def load(self) -> bytes | None:
        """Return this step's checkpoint, or None if it is missing, unreadable or corrupt."""
        if not self.directory or self._name not in self.stored_names:
            return None
        try:
            content = self.storage.read(join_url(self.directory, self._name))
        except IdscoreError as error:
            log.warning("Ignoring a checkpoint: %s", error)
            return None
        checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._compute_checksum(data):
            log.warning("Ignoring checkpoint %s: checksum mismatch", self._name)
            return None
        return data

    def record_resume(self, position: str = "") -> None:
        """Log and record that this step was resumed, optionally at `position` within the step."""
        description = " ".join([*self.step[1:], position]).strip()
        self.resumed_steps.append(description)
        log.warning("Resumed from a checkpoint: %s", description)

    def load_or_compute(self, compute: Callable[[], bytes]) -> bytes:
        """Return this step's saved result, or call `compute` and save its result if it was slow."""
        if (data := self.load()) is not None:
            self.record_resume()
            return data
        start_time = time.monotonic()
        data = compute()
        if time.monotonic() - start_time >= self.min_step_seconds:
            self.save(data)
        return data

    def load_or_compute_indices(self, compute: Callable[[], list[int]]) -> list[int]:
        """Apply `load_or_compute` to a step whose result is a list of integers."""
        return json.loads(self.load_or_compute(lambda: json.dumps(compute()).encode()))

    def clear(self) -> None:
        """Delete this release's checkpoints of all steps. A storage error is only logged."""
        try:
            for name in self.stored_names:
                self.storage.delete(join_url(self.directory or "", name))
        except IdscoreError as error:
            log.warning("Cannot delete the checkpoints: %s", error)

    @property
    def _name(self) -> str:
        return f"{_get_release()}_{'.'.join(self.step)}.checkpoint"

    def _compute_checksum(self, data: bytes) -> bytes:
        return hashlib.sha256(f"{self._name} ".encode() + data).digest()
