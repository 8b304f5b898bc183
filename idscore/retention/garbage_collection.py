"""Deletion of unreferenced artifacts that only the requesting owners have claimed.

A build writes a claim and then looks for a manifest without a tombstone. The collector writes tombstones and
then looks for new claims. The later of the two sees the earlier one's write, so no lock is needed: either the
collector backs off, or the build creates the artifact again, under names that the collector has not listed.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from idscore.api.retention import GarbageCollectionRequest, GarbageCollectionResult
from idscore.artifacts.repository import ArtifactRepository, parse_claim
from idscore.errors import NewerFormatError, NotFoundError
from idscore.retention.artifact_inventory import (
    ARTIFACT_KINDS,
    ArtifactInventory,
    build_inventories,
    get_file_name,
)
from idscore.storage.base import FileEntry
from idscore.storage.router import canonicalize_url, join_url

log = logging.getLogger(__name__)


def collect_garbage(
    request: GarbageCollectionRequest, repository: ArtifactRepository
) -> GarbageCollectionResult:
    """Delete the artifacts of `request.owners`, except those in `request.keep` and `request.lineages`."""
    storage, root_url = repository.storage, canonicalize_url(repository.url)
    retained_directories = set(request.keep)
    for ref in request.lineages:
        retained_directories.update(_list_lineage_directories(ref, repository))
    entries = [entry for prefix in ARTIFACT_KINDS for entry in storage.list(join_url(root_url, prefix))]
    collector = _GarbageCollector(request)
    for directory, inventory in build_inventories(storage, root_url, entries).items():
        if not any(map(collector.is_expired_claim, inventory.claims)):
            continue
        try:
            inventory.check_format_version()
        except NewerFormatError as error:
            log.warning("%s. The artifact is retained", error)
            continue
        if directory in retained_directories:
            collector.delete_orphaned_files(inventory)
        else:
            collector.release_artifact(inventory)
    return GarbageCollectionResult(
        artifacts=collector.deleted_count, bytes=collector.deleted_bytes, shared=collector.shared_count
    )


def _list_lineage_directories(ref: str, repository: ArtifactRepository) -> list[str]:
    """Return the directories of the artifact `ref` and of the tree and dataset that it was built from."""
    try:
        parent_refs = [] if ref.startswith("datasets/") else repository.open(ref).manifest["inputs"][:1]
    except NotFoundError:
        parent_refs = []
    directories = [ref.rpartition("/")[0]]
    for parent_ref in parent_refs:
        directories += _list_lineage_directories(parent_ref, repository)
    return directories


@dataclass
class _GarbageCollector:
    """The deletions of one request, with counts of deleted artifacts and bytes, and of shared artifacts."""

    request: GarbageCollectionRequest
    deleted_count: int = 0
    deleted_bytes: int = 0
    shared_count: int = 0

    def is_expired_claim(self, claim: FileEntry) -> bool:
        """Return True if `claim` is from a run of a requesting owner that the operator saw terminate."""
        owner, timestamp = parse_claim(get_file_name(claim))
        cutoff_time = self.request.before
        return owner in self.request.owners and (cutoff_time is None or timestamp < cutoff_time)

    def delete_orphaned_files(self, inventory: ArtifactInventory) -> None:
        """Delete a retained artifact's abandoned attempts and checkpoints, unless a build may be running."""
        if inventory.list_orphaned_files(inventory.read_manifests(inventory.manifests)):
            # The writer of any file in the first listing has a claim in the second listing.
            current = inventory.list_again()
            manifests = current.read_manifests(current.manifests)
            if all(map(self.is_expired_claim, current.claims)) and 0 < len(manifests) == len(
                current.manifests
            ):
                self._delete_files(inventory, inventory.list_orphaned_files(manifests))

    def release_artifact(self, inventory: ArtifactInventory) -> None:
        """Delete the artifact if all its claims have expired. Otherwise delete only the expired claims."""
        if not all(map(self.is_expired_claim, inventory.claims)):
            self.shared_count += 1
            self._delete_files(inventory, filter(self.is_expired_claim, inventory.claims))
            return
        tombstones = list(inventory.write_tombstones())
        if all(map(self.is_expired_claim, inventory.list_again().claims)):
            inventory.tombstones += tombstones
            self._delete_files(inventory, inventory.list_deletable_files())
            self.deleted_count += bool(inventory.manifests)
        else:
            self.shared_count += 1
            self._delete_files(inventory, tombstones)

    def _delete_files(self, inventory: ArtifactInventory, entries: Iterable[FileEntry]) -> None:
        for entry in entries:
            inventory.storage.delete(entry.url)
            self.deleted_bytes += entry.size
