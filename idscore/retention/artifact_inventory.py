"""Classification of the files in each artifact's directory, and their deletion order."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from idscore.artifacts.repository import check_format_version, compute_checksum
from idscore.engines.shuffle import SCRATCH_DIRECTORY
from idscore.errors import NotFoundError
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage, join_url

ARTIFACT_KINDS = ("detectors", "models", "trees", "datasets")
"""Children first, so that an interrupted deletion leaves no artifact without its parents."""
_STAGE_FILE_SUFFIXES = (".parquet", ".arrow", ".json", ".safetensors", ".model", ".html")
"""Suffixes of the files that stages write. An abandoned attempt has no manifest that lists its files."""
# Each group after `directory` is named after a field of ArtifactInventory.
_ARTIFACT_PATH = re.compile(
    rf"(?P<directory>(?:{'|'.join(ARTIFACT_KINDS)})/[0-9a-f]{{16}})/(?:"
    r"(?P<claims>claim-(?:local|[-0-9a-z]+\.[0-9]+))"
    r"|(?P<manifests>manifest-[0-9a-f]{16}\.json)"
    r"|(?P<tombstones>doomed-[0-9a-f]{16}-[0-9a-f]{12})"
    r"|(?P<checkpoints>checkpoints/[^/]+\.checkpoint)"
    r"|(?P<files>[0-9a-f]{12}/.+))"
)


def get_file_name(entry: FileEntry) -> str:
    """Return the last path component of `entry.url`."""
    return entry.url.rpartition("/")[2]


@dataclass
class ArtifactInventory:
    """The files in the artifact directory `url` whose names match idscore's naming patterns."""

    storage: Storage
    url: str
    claims: list[FileEntry] = field(default_factory=list)
    manifests: list[FileEntry] = field(default_factory=list)
    tombstones: list[FileEntry] = field(default_factory=list)
    """Copies of manifests that are being deleted. Builds do not reuse a manifest that has a tombstone."""
    checkpoints: list[FileEntry] = field(default_factory=list)
    files: list[FileEntry] = field(default_factory=list)

    def list_again(self) -> ArtifactInventory:
        """Return a new inventory from the current listing of the same directory."""
        root_url, *path_components = self.url.rsplit("/", 2)
        inventories = build_inventories(self.storage, root_url, self.storage.list(self.url))
        return inventories.get("/".join(path_components), ArtifactInventory(self.storage, self.url))

    def check_format_version(self) -> None:
        """Raise NewerFormatError if a newer release wrote the artifact.

        The format version is part of the artifact id, so the first file that records it is sufficient.
        """
        for entry in (*self.claims, *self.manifests, *self.tombstones):
            with suppress(ValueError, KeyError, TypeError):
                check_format_version(entry.url, int(json.loads(self._read_or_empty(entry))["formatVersion"]))
                return

    def read_manifests(self, entries: Iterable[FileEntry]) -> list[dict[str, Any]]:
        """Parse the manifests or tombstones `entries`, skipping those that fail their checksum."""
        manifests = []
        for entry in entries:
            data = self._read_or_empty(entry)
            if compute_checksum(data)[:16] in get_file_name(entry):
                manifests.append(json.loads(data))
        return manifests

    def list_orphaned_files(self, manifests: list[dict[str, Any]]) -> list[FileEntry]:
        """Return checkpoints, scratch files, and the files of attempts with no manifest in `manifests`."""
        committed_prefixes = tuple(join_url(self.url, manifest["attempt"], "") for manifest in manifests)

        def is_orphaned(url: str) -> bool:
            path_in_attempt = url.removeprefix(f"{self.url}/").partition("/")[2]
            is_scratch = path_in_attempt.startswith(f"{SCRATCH_DIRECTORY}/")
            return is_scratch or (
                url.endswith(_STAGE_FILE_SUFFIXES) and not url.startswith(committed_prefixes)
            )

        return [*self.checkpoints, *(entry for entry in self.files if is_orphaned(entry.url))]

    def list_deletable_files(self) -> list[FileEntry]:
        """Return the files that idscore wrote, in deletion order: none without a claim or valid manifest."""
        manifests = self.read_manifests([*self.manifests, *self.tombstones])
        if not (manifests or self.claims):
            return []
        committed_urls = {
            join_url(self.url, manifest["attempt"], name)
            for manifest in manifests
            for name in manifest["files"]
        }
        committed_files = [entry for entry in self.files if entry.url in committed_urls]
        orphaned_files = self.list_orphaned_files(manifests)
        return [*self.manifests, *committed_files, *orphaned_files, *self.tombstones, *self.claims]

    def write_tombstones(self) -> Iterator[FileEntry]:
        """Write a tombstone for each manifest and yield its entry."""
        for entry in self.manifests:
            if data := self._read_or_empty(entry):
                checksum = get_file_name(entry).removeprefix("manifest-").removesuffix(".json")
                url = join_url(self.url, f"doomed-{checksum}-{uuid.uuid4().hex[:12]}")
                self.storage.write(url, data)
                yield FileEntry(url, len(data), "", 0)

    def _read_or_empty(self, entry: FileEntry) -> bytes:
        try:
            return self.storage.read(entry.url)
        except NotFoundError:
            return b""


def build_inventories(
    storage: Storage, root_url: str, entries: Iterable[FileEntry]
) -> dict[str, ArtifactInventory]:
    """Group `entries` into inventories, keyed by <kind>/<id> and in the order of ARTIFACT_KINDS.

    `root_url` is the store's URL in the form that the entries' URLs start with.
    """
    inventories: dict[str, ArtifactInventory] = {}
    for entry in entries:
        if path_match := _ARTIFACT_PATH.fullmatch(entry.url.removeprefix(f"{root_url}/")):
            directory = path_match["directory"]
            if directory not in inventories:
                inventories[directory] = ArtifactInventory(storage, join_url(root_url, directory))
            getattr(inventories[directory], str(path_match.lastgroup)).append(entry)
    return dict(sorted(inventories.items(), key=lambda item: ARTIFACT_KINDS.index(item[0].partition("/")[0])))
