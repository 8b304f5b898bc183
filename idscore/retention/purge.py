"""Finds idscore's files below a URL, by their names and content, and deletes only those."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from idscore.artifacts.repository import check_format_version
from idscore.artifacts.service_state import (
    OWNER_PATH,
    STATE_VERSION,
    StateFile,
    find_state_file_type,
    get_segment_alert_count,
)
from idscore.errors import InputError, NewerFormatError
from idscore.feedback.case_store import INDEX_FILE_NAME, read_case_file
from idscore.retention.artifact_inventory import ArtifactInventory, build_inventories, get_file_name
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage, canonicalize_url, join_url

_SERVICE_PREFIX = re.compile(r"state/[^/]+/[^/]+/|")
"""The prefix of a service's state in a store. The purged URL may also be a state directory."""
_TEMPORARY_FILE_NAME = re.compile(r"\.[0-9a-f]{32}")
_LOCATION_ROLES = {"sources": "source", "cases": "cases", "inputs": "input", "sinks": "sink"}


def list_tenant_locations(spec: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each location of tenant data that `spec` names, with its role."""
    for key, role in _LOCATION_ROLES.items():
        for item in spec.get(key, []):
            if item["url"] != "-" and not item["url"].lower().startswith(("http://", "https://")):
                yield canonicalize_url(item["url"]), role
            if "labelsFrom" in item:
                yield canonicalize_url(item["labelsFrom"]), "labels"
    if "verdictsFrom" in spec:
        yield canonicalize_url(spec["verdictsFrom"]), "verdicts"


def is_under_prefix(url: str, prefix: str) -> bool:
    return f"{url}/".startswith(f"{prefix}/")


def _classify_state_path(path: str) -> tuple[str, StateFile | None]:
    """Return the service's prefix in the relative `path`, and the type of state file that follows it."""
    prefix = _SERVICE_PREFIX.findall(path)[0]
    path = path.removeprefix(prefix)
    # `detect --cases` writes a directory of cases by itself.
    return prefix, StateFile.CASE if StateFile.CASE.name_pattern.fullmatch(path) else find_state_file_type(
        path
    )


@dataclass
class PurgePlan:
    """The files below `root` that idscore wrote, and those that it did not."""

    storage: Storage
    root: str
    tenant_locations: dict[str, str]
    """The role of each location of tenant data, by URL."""
    inventories: list[ArtifactInventory] = field(default_factory=list)
    files_by_category: dict[str, list[FileEntry]] = field(default_factory=lambda: defaultdict(list))
    """The files to delete."""
    remaining_files: list[FileEntry] = field(default_factory=list)
    undelivered_alert_count: int = 0
    """Alerts in an outbox, or that a sink rejected."""

    @classmethod
    def from_url(
        cls, storage: Storage, url: str, tenant_locations: Iterable[tuple[str, str]] = ()
    ) -> PurgePlan:
        """Build the plan without changing any file. Raise NewerFormatError for a file in a newer format."""
        plan = cls(storage, canonicalize_url(url), dict(tenant_locations))
        entries = storage.list(plan.root)
        plan._find_artifacts(entries)
        plan._find_state(entries)
        deleted_urls = {entry.url for group in plan.files_by_category.values() for entry in group}
        plan.remaining_files = [entry for entry in entries if entry.url not in deleted_urls]
        return plan

    def _find_artifacts(self, entries: list[FileEntry]) -> None:
        inventories = build_inventories(self.storage, self.root, entries)
        for directory, inventory in inventories.items():
            inventory.check_format_version()
            for manifest in inventory.read_manifests([*inventory.manifests, *inventory.tombstones]):
                self.tenant_locations |= (
                    list_tenant_locations(manifest["spec"]) if directory.startswith("datasets/") else {}
                )
        for directory, inventory in inventories.items():
            # An artifact that contains a dataset's source is tenant data, so all of it is retained.
            is_referenced = any(is_under_prefix(prefix, inventory.url) for prefix in self.tenant_locations)
            if not is_referenced and (contents := inventory.list_deletable_files()):
                self.inventories.append(inventory)
                self.files_by_category[directory.partition("/")[0]] += contents

    def _find_state(self, entries: list[FileEntry]) -> None:
        files = [(entry, *_classify_state_path(entry.url.removeprefix(f"{self.root}/"))) for entry in entries]
        services = {
            prefix
            for entry, prefix, file_type in files
            if file_type is StateFile.OWNER and self._is_owner_file(entry)
        }
        # An owner file identifies its directory as a service's, so it is deleted last.
        for entry, prefix, file_type in sorted(files, key=lambda file: file[2] is StateFile.OWNER):
            if file_type is StateFile.CASE and prefix not in services:
                self._check_case_format_version(entry)
            if file_type and (file_type is StateFile.CASE or prefix in services):
                self.files_by_category[file_type.category].append(entry)
                self.undelivered_alert_count += file_type is StateFile.REJECTED_ALERT
                if file_type is StateFile.OUTBOX_SEGMENT:
                    self.undelivered_alert_count += get_segment_alert_count(entry.url)
        if state_files := self.files_by_category.pop(StateFile.OWNER.category, None):
            self.files_by_category[StateFile.OWNER.category] = state_files

    def _is_owner_file(self, entry: FileEntry) -> bool:
        try:
            owner = json.loads(self.storage.read(entry.url)) if entry.size < 4096 else {}
            if is_owner_file := owner.keys() >= {"formatVersion", "generation", "process"}:
                check_format_version(entry.url, owner["formatVersion"], STATE_VERSION)
        except ValueError, AttributeError, TypeError:
            return False
        return is_owner_file

    def _check_case_format_version(self, entry: FileEntry) -> None:
        """Check only index files, which are small and have the version of their records."""
        try:
            if INDEX_FILE_NAME.fullmatch(get_file_name(entry)):
                read_case_file(self.storage, entry.url)
        except NewerFormatError:
            raise
        except InputError:
            pass  # A damaged case file is deleted too.

    def execute(self) -> None:
        """Delete the files, with manifests and owner files last, so an interrupted purge can be rerun."""
        if "://" not in self.root:
            self._remove_temporary_files()
        deleted_urls = {entry.url for group in self.files_by_category.values() for entry in group}
        for inventory in self.inventories:
            inventory.tombstones += list(inventory.write_tombstones())
            for entry in sorted(inventory.list_deletable_files(), key=inventory.tombstones.__contains__):
                self.storage.delete(entry.url)
                deleted_urls.discard(entry.url)
        for entry in (
            entry for group in self.files_by_category.values() for entry in group if entry.url in deleted_urls
        ):
            self.storage.delete(entry.url)
        if "://" not in self.root:
            self._remove_empty_directories()

    def _list_managed_directories(self) -> Iterator[Path]:
        """Yield the local directories that idscore created, deepest first, empty ones included."""
        roots = {inventory.url for inventory in self.inventories}
        roots |= {
            entry.url.rpartition("/")[0]
            for name in ("cases", "outbox")
            for entry in self.files_by_category.get(name, [])
        }
        for entry in self.files_by_category.get("state", []):
            if entry.url.endswith(f"/{OWNER_PATH}"):
                names = [file_type.directory for file_type in StateFile if file_type.directory]
                roots |= {join_url(entry.url.rpartition("/")[0], name) for name in names}
        return (Path(directory) for top in roots for directory, _, _ in os.walk(top, topdown=False))

    def _remove_temporary_files(self) -> None:
        """Delete the hidden files that a killed writer left, which may contain payloads."""
        for path in [path for directory in self._list_managed_directories() for path in directory.iterdir()]:
            if _TEMPORARY_FILE_NAME.fullmatch(path.name):
                self.storage.delete(str(path))

    def _remove_empty_directories(self) -> None:
        for deepest in list(self._list_managed_directories()):
            for directory in (deepest, *deepest.parents):
                if Path(self.root) in directory.parents and str(directory) not in self.tenant_locations:
                    with contextlib.suppress(OSError):
                        directory.rmdir()
