"""Files with a newer formatVersion are rejected by name and left unmodified."""

import io
import json
import re
import zipfile
from datetime import date

import pyarrow.parquet as pq
import pytest

from idscore.api.manifests import load_manifests
from idscore.api.retention import GarbageCollectionRequest
from idscore.artifacts.repository import Artifact, compute_checksum, to_parquet
from idscore.detection.bundle import Bundle
from idscore.engines.local import LocalEngine
from idscore.errors import IdscoreError
from idscore.feedback.case_expiry import expire_payloads
from idscore.feedback.case_store import read_records
from idscore.feedback.rules import load_feedback
from idscore.models.node_ensemble import NodeEnsemble
from idscore.retention.garbage_collection import collect_garbage
from idscore.retention.purge import PurgePlan
from idscore.service.state_store import StateError
from tests.released.stored import BUCKET, STATE, STORE, SteppedService, repository, storage


def set_newer_version(data):
    fields = json.loads(data)
    assert fields["formatVersion"]
    return json.dumps(fields | {"formatVersion": 99}).encode()


def find_first_path(release_directory, pattern):
    return min(release_directory.glob(pattern))


def expect_version_error(name, error_class=IdscoreError):
    return pytest.raises(error_class, match=f"{re.escape(name)}: written in format 99 by a newer idscore")


@pytest.fixture
def bundle(expected):
    return Bundle.open(storage, expected["detectors"]["office"]["url"])


@pytest.mark.parametrize("artifact_type", ["datasets", "trees", "models", "detectors"])
@pytest.mark.parametrize("stage", ["finished", "marked", "unfinished"])
def test_newer_artifact_is_rejected_and_not_collected(release_directory, artifact_type, stage, caplog):
    manifest = find_first_path(release_directory, f"ids/{artifact_type}/*/manifest-*")
    artifact_directory, data = manifest.parent, set_newer_version(manifest.read_bytes())
    claim = (
        set_newer_version((artifact_directory / "claim-local").read_bytes()) if stage == "unfinished" else b""
    )
    for path in (manifest, artifact_directory / "claim-local"):
        path.unlink()
    (artifact_directory / "claim-uid-a.1").write_bytes(claim)
    name = "claim-uid-a.1"
    if stage != "unfinished":
        checksum_prefix = compute_checksum(data)[:16]
        name = (
            f"manifest-{checksum_prefix}.json"
            if stage == "finished"
            else f"doomed-{checksum_prefix}-{'0' * 12}"
        )
        (artifact_directory / name).write_bytes(data)
    before = storage.list(STORE)
    assert collect_garbage(GarbageCollectionRequest(owners=["uid-a"]), repository).artifacts == 0
    assert f"{name}: written in format 99" in caplog.text and storage.list(STORE) == before
    with expect_version_error(name):
        PurgePlan.from_url(storage, STORE)
    if stage == "finished":
        with expect_version_error(name):
            repository.open(f"{artifact_type}/{artifact_directory.name}")


def test_newer_exported_model_is_rejected_and_not_overwritten(release_directory):
    manifest, url = release_directory / "exported/fc/manifest.json", f"{BUCKET}/exported/fc"
    manifest.write_bytes(set_newer_version(manifest.read_bytes()))
    before = storage.list(url)
    with expect_version_error("fc/manifest.json"):
        Bundle.open(storage, url)
    with expect_version_error("fc/manifest.json"):
        Artifact.open(storage, f"{BUCKET}/exported/cnn").export(storage, url)
    assert storage.list(url) == before


def test_unknown_model_type_is_rejected():
    with pytest.raises(IdscoreError, match="estimator 'later' is not supported by this version"):
        NodeEnsemble.load(lambda name: b'{"weights": {"later": [1, 1]}, "hidden": []}', "models/root")


def test_newer_service_state_is_rejected_and_unmodified(release_directory, bundle):
    owner = find_first_path(release_directory, "ids/state/**/owner.json")
    owner.write_bytes(set_newer_version(owner.read_bytes()))
    before = storage.list(STATE)
    with expect_version_error("owner.json", StateError):
        SteppedService(bundle)
    with expect_version_error("owner.json"):
        PurgePlan.from_url(storage, STORE)
    assert storage.list(STATE) == before


def test_newer_stream_checkpoint_is_rejected_and_unmodified(release_directory, bundle):
    path, buffer = find_first_path(release_directory, "ids/state/**/streams/*"), io.BytesIO()
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(buffer, "w") as modified:
        modified.writestr("progress.json", set_newer_version(original.read("progress.json")))
    path.write_bytes(buffer.getvalue())
    with expect_version_error(path.name, StateError):
        SteppedService(bundle)
    assert path.read_bytes() == buffer.getvalue()


def test_newer_case_files_are_rejected_and_unmodified(release_directory):
    for path in list(release_directory.glob("ids/state/**/*.parquet")):
        table = pq.read_table(path)
        assert table.schema.metadata[b"idscore.formatVersion"]
        data = to_parquet(table.replace_schema_metadata({"idscore.formatVersion": "99"}))
        path.unlink()
        path.with_name(f"{path.name.partition('-')[0]}-{compute_checksum(data)[:32]}.parquet").write_bytes(
            data
        )
    cases, before = f"{STATE}/cases", storage.list(STATE)
    with expect_version_error(".parquet"):
        load_feedback(
            load_manifests([release_directory / "pipeline.yaml"]).datasets["office"],
            repository,
            LocalEngine(),
        )
    with expect_version_error(".parquet"):
        PurgePlan.from_url(storage, cases)
    (expired,) = (entry.url for entry in before if "/expired-" in entry.url)
    with expect_version_error(expired):
        list(read_records(storage, expired.replace("/expired-", "/records-")))
    (error,) = expire_payloads(storage, cases, date.max)
    assert "format 99" in str(error) and storage.list(STATE) == before
