"""Immutable artifacts, addressed by a hash of their spec and inputs.

A build attempt writes its files under a unique directory and writes the manifest last, so a killed or
concurrent attempt never corrupts a completed artifact:

    <store>/<kind>/<id>/<attempt>/<file>
    <store>/<kind>/<id>/manifest-<checksum of the manifest>.json

A run that builds or reuses an artifact first writes a claim file in the artifact's directory, which stops
other owners' garbage collection from deleting it. The claim records the format version, so that an
incomplete artifact has one too.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from idscore.api.retention import LOCAL_CLAIM
from idscore.errors import IdscoreError, InputError, NewerFormatError, NotFoundError, UnavailableError
from idscore.storage.router import Storage, join_url

FORMAT_VERSION = 1
"""Version of the artifact format and of the meaning of its values. CONTRIBUTING.md says when to raise it."""
EXPORTED_MANIFEST = "manifest.json"
REPORT_FILE = "report.html"
_MANIFEST_KEYS = {"kind", "attempt", "files", "summary", "details"}
_MANIFEST_NAME = re.compile(r"manifest(?:-(?P<checksum>[0-9a-f]{16}))?\.json")


def check_format_version(url: str, version: int, max_version: int = FORMAT_VERSION) -> None:
    """Raise NewerFormatError if `version`, read from the file at `url`, exceeds `max_version`."""
    if version > max_version:
        raise NewerFormatError(
            f"{url}: written in format {version} by a newer idscore; "
            f"this version reads up to format {max_version}, so upgrade it"
        )


def to_json(value: Any) -> bytes:
    """Serialize `value` deterministically, with sorted keys. NaN and infinity raise ValueError."""
    return json.dumps(value, sort_keys=True, indent=1, allow_nan=False).encode()


def to_safetensors(arrays: dict[str, np.ndarray]) -> bytes:
    """Serialize `arrays`, which need not be contiguous, in the safetensors format."""
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def to_parquet(table: pa.Table) -> bytes:
    """Serialize `table` as zstd-compressed Parquet, with dictionary encoding for non-binary columns."""
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    dictionary_columns = [column.name for column in table.schema if column.type != pa.binary()]
    pq.write_table(table, sink, compression="zstd", use_dictionary=dictionary_columns, write_statistics=False)
    return sink.getvalue().to_pybytes()


def compute_checksum(data: bytes) -> str:
    """Return the SHA-256 digest of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class ArtifactFile:
    """A manifest's entry for one file. `size` is in bytes."""

    name: str
    size: int
    sha256: str

    def to_dict(self) -> dict[str, Any]:
        """Return the entry as stored in a manifest. The keys are part of the artifact format."""
        return {"name": self.name, "size": self.size, "sha256": self.sha256}


@dataclass(frozen=True)
class Artifact:
    """Read access to the files that a manifest lists."""

    storage: Storage
    url: str
    """URL of the manifest."""
    manifest: dict[str, Any]
    reused: bool = False
    """True if an earlier run built the artifact."""

    @classmethod
    def open(cls, storage: Storage, url: str) -> Artifact:
        """Open the artifact at `url`, which is a manifest or a directory that contains one."""
        name_match = _MANIFEST_NAME.fullmatch(url.rsplit("/", 1)[-1])
        if not name_match:
            manifest_urls = _list_manifests(storage, url)
            if not manifest_urls:
                raise NotFoundError(f"{url}: no model found (no manifest); create one with `idscore train`")
            return cls.open(storage, manifest_urls[0])
        data = storage.read(url)
        if name_match["checksum"] and not compute_checksum(data).startswith(name_match["checksum"]):
            raise IdscoreError(f"{url}: damaged: its content does not match the checksum in its name")
        try:
            manifest = json.loads(data)
            version = int(manifest["formatVersion"])
            if version <= FORMAT_VERSION and not manifest.keys() >= _MANIFEST_KEYS:
                raise KeyError(url)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{url}: not an idscore manifest") from error
        check_format_version(url, version)
        return cls(storage, url, manifest)

    @property
    def directory(self) -> str:
        """URL of the directory that contains the manifest."""
        return self.url.rpartition("/")[0] or "."

    @property
    def ref(self) -> str:
        """Path of the manifest relative to the store: <kind>/<id>/<manifest name>."""
        return "/".join(self.url.split("/")[-3:])

    @property
    def summary(self) -> dict[str, Any]:
        """The stage's summary, with `ref` under the key "artifact"."""
        return {**self.manifest["summary"], "artifact": self.ref}

    @property
    def details(self) -> dict[str, Any]:
        """Stage-specific metadata for later stages."""
        return self.manifest["details"]

    @property
    def report_url(self) -> str | None:
        """URL of the HTML report, or None if the artifact has no report."""
        return self.get_file_url(REPORT_FILE) if REPORT_FILE in self.manifest["files"] else None

    def list_files(self, prefix: str = "") -> list[str]:
        """Return the sorted names of the files that start with `prefix`."""
        return sorted(name for name in self.manifest["files"] if name.startswith(prefix))

    def get_file_url(self, name: str) -> str:
        """Return the URL of the file `name`."""
        return join_url(self.directory, self.manifest["attempt"], name)

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise IdscoreError if its checksum does not match."""
        url = self.get_file_url(name)
        data = self.storage.read(url)
        if compute_checksum(data) != self.manifest["files"][name]["sha256"]:
            raise IdscoreError(f"{url}: damaged: its content does not match its manifest's checksum")
        return data

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read `columns` (default: all) of the Parquet file `name`."""
        import pyarrow.parquet as pq

        return pq.ParquetFile(pa.BufferReader(self.read(name))).read(columns, use_threads=False)

    def export(self, storage: Storage, directory: str) -> str | None:
        """Copy the artifact to `directory`, which is then relocatable, and return the report's URL, if any.

        A previous export in `directory` stays complete until the new manifest is written. The report is also
        copied to the top level of `directory`, unless an unrelated file has that name.
        """
        previous = check_export_directory(storage, directory)
        attempt_name = f"files-{compute_checksum(to_json(self.manifest['files']))[:16]}"
        manifest_url = join_url(directory, EXPORTED_MANIFEST)
        exported = Artifact(storage, manifest_url, self.manifest | {"attempt": attempt_name})
        for name in self.list_files():
            storage.write(exported.get_file_url(name), self.read(name))
        report_url = join_url(directory, REPORT_FILE)
        is_available = _delete_generated_report(storage, report_url, [self, previous] if previous else [self])
        storage.write(exported.url, to_json(exported.manifest))
        if previous and previous.manifest["attempt"] != attempt_name:
            for name in previous.list_files():
                storage.delete(previous.get_file_url(name))
        if is_available and self.report_url:
            storage.write(report_url, self.read(REPORT_FILE))
            return report_url
        return exported.report_url


def _delete_generated_report(storage: Storage, url: str, artifacts: Sequence[Artifact]) -> bool:
    """Delete `url` if it is identical to a report of `artifacts`. Return True if `url` is now unused."""
    report_checksums = [
        artifact.manifest["files"][REPORT_FILE]["sha256"] for artifact in artifacts if artifact.report_url
    ]
    try:
        if compute_checksum(storage.read(url)) not in report_checksums:
            return False
    except IdscoreError as error:
        return isinstance(error, NotFoundError)
    storage.delete(url)
    return True


def check_export_directory(storage: Storage, directory: str) -> Artifact | None:
    """Return the artifact previously exported to `directory`, if any.

    Raise IdscoreError if `directory` is not writable, or an export would overwrite an unrelated file.
    """
    probe_url = join_url(directory, f".{uuid.uuid4().hex}")
    storage.write(probe_url, b"")
    storage.delete(probe_url)
    try:
        return Artifact.open(storage, join_url(directory, EXPORTED_MANIFEST))
    except NotFoundError:
        return None


def _list_manifests(storage: Storage, directory: str) -> list[str]:
    if exported := storage.list(join_url(directory, EXPORTED_MANIFEST)):
        return [exported[0].url]
    urls = [entry.url for entry in storage.list(directory)]
    urls = [url for url in urls if _MANIFEST_NAME.fullmatch(url.rsplit("/", 1)[-1])]
    if (artifact_count := len({url.rpartition("/")[0] for url in urls})) > 1:
        raise InputError(
            f"{directory}: contains {artifact_count} artifacts, expected the directory of one detector"
        )
    return urls


@dataclass(frozen=True)
class BuildAttempt:
    """An artifact that is being written. Tasks receive it and return the ArtifactFiles that they wrote."""

    storage: Storage
    directory: str
    recipe: dict[str, Any]
    """The manifest fields whose hash is the artifact id."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def find_completed_artifact(self) -> Artifact | None:
        """Return the artifact with this id, if an earlier attempt completed it and it has no tombstone."""
        names = [entry.url.rpartition("/")[2] for entry in self.storage.list(self.directory)]
        tombstone_checksums = {name.split("-")[1] for name in names if name.startswith("doomed-")}
        for name in names:
            name_match = _MANIFEST_NAME.fullmatch(name)
            if name_match and name_match["checksum"] and name_match["checksum"] not in tombstone_checksums:
                with suppress(NotFoundError):
                    return replace(Artifact.open(self.storage, join_url(self.directory, name)), reused=True)
        return None

    @property
    def checkpoint_directory(self) -> str:
        """URL of the directory for training checkpoints, which all attempts of the artifact share."""
        return join_url(self.directory, "checkpoints")

    def get_file_url(self, name: str) -> str:
        """Return the URL of the file `name` in this attempt's directory."""
        return join_url(self.directory, self.name, name)

    def write(self, name: str, data: bytes) -> ArtifactFile:
        """Write `data` to the file `name` and return its manifest entry."""
        self.storage.write(self.get_file_url(name), data)
        return ArtifactFile(name, len(data), compute_checksum(data))

    def write_files(self, contents: dict[str, bytes]) -> list[ArtifactFile]:
        """Write `contents`, keyed by file name, and return their manifest entries."""
        return [self.write(name, data) for name, data in contents.items()]

    def create_draft(self, files: Sequence[ArtifactFile]) -> Artifact:
        """Return an uncommitted Artifact through which a stage's later steps can read `files`."""
        manifest = {"attempt": self.name, "files": {file.name: file.to_dict() for file in files}}
        return Artifact(self.storage, join_url(self.directory, "draft"), manifest)

    def commit(
        self, files: Sequence[ArtifactFile], summary: dict[str, Any], details: dict[str, Any]
    ) -> Artifact:
        """Write the manifest that lists `files`, which completes the artifact."""
        manifest = self.recipe | self.create_draft(files).manifest | {"summary": summary, "details": details}
        data = to_json(manifest)
        url = join_url(self.directory, f"manifest-{compute_checksum(data)[:16]}.json")
        self.storage.write(url, data)
        return Artifact(self.storage, url, json.loads(data))


def parse_claim(claim: str) -> tuple[str, int]:
    """Return the owner and the timestamp (0 if absent) of `claim`: `[claim-]<owner>[.<timestamp>]`."""
    owner, _, timestamp = claim.removeprefix("claim-").partition(".")
    return owner, int(timestamp or 0)


@dataclass(frozen=True)
class ArtifactRepository:
    """The artifacts under the storage URL `url`. `claim` identifies the run that uses them."""

    storage: Storage
    url: str
    claim: str = LOCAL_CLAIM

    def open(self, ref: str) -> Artifact:
        """Open the artifact whose manifest path, relative to the repository, is `ref`."""
        return Artifact.open(self.storage, join_url(self.url, ref))

    def start_attempt(self, kind: str, spec: dict[str, Any], inputs: Sequence[Any]) -> BuildAttempt:
        """Claim the artifact id that `kind`, `spec` and `inputs` hash to, and return a new attempt for it.

        `kind` is the manifest field of that name: "datasets", "trees", "models" or "detectors".
        """
        recipe = {"formatVersion": FORMAT_VERSION, "kind": kind, "spec": spec, "inputs": list(inputs)}
        directory = join_url(self.url, kind, compute_checksum(to_json(recipe))[:16])
        self._write_claim(directory)
        return BuildAttempt(self.storage, directory, recipe)

    def _write_claim(self, directory: str) -> None:
        """Write the claim and delete its owner's older claims, which scheduled scans would accumulate."""
        owner, timestamp = parse_claim(self.claim)
        claim_name = f"claim-{self.claim}"
        names = [entry.url.rpartition("/")[2] for entry in self.storage.list(directory)]
        try:
            if claim_name not in names:
                content = to_json({"formatVersion": FORMAT_VERSION})
                self.storage.write(join_url(directory, claim_name), content)
            for name in names:
                if re.fullmatch(rf"claim-{owner}\.[0-9]+", name) and parse_claim(name)[1] < timestamp:
                    self.storage.delete(join_url(directory, name))
        except IdscoreError as error:
            # A local run may reuse artifacts from a read-only store.
            if self.claim != LOCAL_CLAIM or isinstance(error, UnavailableError):
                raise
