import itertools
from dataclasses import replace

import pytest

from idscore.api.retention import GarbageCollectionRequest
from idscore.retention.garbage_collection import collect_garbage
from tests.retention.stores import (
    InjectedCrashError,
    build_artifact,
    build_pipeline_artifacts,
    inject_interruption,
    is_complete,
    list_file_urls,
    raise_crash,
)


def build_request(retained_artifacts=(), lineage_artifacts=(), owner="uid-a"):
    """Return a request that treats the claims of `owner` before timestamp 100 as expired."""
    return GarbageCollectionRequest(
        owners=[owner],
        before=100,
        keep=[artifact.ref.rpartition("/")[0] for artifact in retained_artifacts],
        lineages=[artifact.ref for artifact in lineage_artifacts],
    )


def test_collection_deletes_superseded_artifacts_and_retains_history_and_serving_lineage(repository):
    oldest, serving, newest = (
        build_pipeline_artifacts(repository, f"uid-a.{timestamp}", timestamp) for timestamp in range(3)
    )
    request = build_request([*newest, serving[3], oldest[3]], [newest[3], serving[3]])
    assert collect_garbage(request, repository).artifacts == 4
    assert all(map(is_complete, [*newest, *serving[:2], serving[3], oldest[3]]))
    assert not any(list_file_urls(repository, artifact.directory) for artifact in [*oldest[:3], serving[2]])


@pytest.mark.parametrize("claim", ["local", "uid-b.1", "uid-a.100"])
def test_collection_retains_artifacts_claimed_by_local_foreign_or_later_run(repository, claim):
    shared_artifact = build_artifact(repository, "uid-a.1", "datasets", "shared")
    foreign_artifact = build_artifact(repository, claim, "datasets", "foreign")
    assert build_artifact(repository, claim, "datasets", "shared").reused
    assert collect_garbage(build_request(), repository).artifacts == 0
    assert is_complete(shared_artifact) and is_complete(foreign_artifact)


def test_shared_artifact_is_deleted_when_last_claim_is_released(repository):
    for claim in ("uid-a.1", "uid-b.1"):
        build_artifact(repository, claim, "datasets", "shared")
    assert collect_garbage(build_request(), repository).shared == 1
    assert collect_garbage(build_request(owner="uid-b"), repository).artifacts == 1
    assert not list_file_urls(repository)


def test_collection_retains_artifact_without_claim(repository):
    artifact = build_artifact(repository, "uid-a.1", "datasets", "copied")
    repository.storage.delete(f"{artifact.directory}/claim-uid-a.1")
    collect_garbage(build_request(), repository)
    assert is_complete(artifact)


@pytest.mark.parametrize("active_claim", [None, "uid-b.1", "uid-a.100"])
def test_collection_deletes_abandoned_attempts_unless_a_claim_is_active(repository, active_claim):
    def abandon_attempt(name, claim):
        attempt = replace(repository, claim=claim).start_attempt("models", {"name": name}, [])
        attempt.write("partial.parquet", b"1")
        repository.storage.write(f"{attempt.checkpoint_directory}/cpu.trial.network.checkpoint", b"1")

    abandon_attempt("incomplete", "uid-a.1")
    abandon_attempt("retained", "uid-a.1")
    artifact = build_artifact(repository, "uid-a.2", "models", "retained")
    if active_claim:
        abandon_attempt("retained", active_claim)
    collect_garbage(build_request([artifact]), repository)
    urls = list_file_urls(repository)
    orphaned_urls = [url for url in urls if url.endswith(("partial.parquet", ".checkpoint"))]
    assert len(orphaned_urls) == (3 if active_claim else 0)
    assert is_complete(artifact) and urls == list_file_urls(repository, artifact.directory)


def test_repeated_builds_by_one_owner_retain_only_latest_claim(repository):
    for timestamp in range(3):
        build_artifact(repository, f"uid-a.{timestamp}", "datasets", "same")
    claim_names = [url.rpartition("/")[2] for url in list_file_urls(repository) if "claim-" in url[-20:]]
    assert claim_names == ["claim-uid-a.2"]


@pytest.mark.parametrize("claim", ["uid-a.100", "uid-b.1"])
def test_build_concurrent_with_collection_gets_complete_artifact(repository, claim):
    reuse_flags = set()
    for call_index in itertools.count():
        subrepository, artifacts = replace(repository, url=f"{repository.url}/{call_index}"), []
        build_artifact(subrepository, "uid-a.1", "datasets", "old")

        def rebuild_artifact(subrepository=subrepository, artifacts=artifacts):
            artifacts.append(build_artifact(subrepository, claim, "datasets", "old"))

        collect_garbage(build_request(), inject_interruption(subrepository, call_index, rebuild_artifact))
        if not artifacts:
            break
        assert is_complete(artifacts[0])
        reuse_flags.add(artifacts[0].reused)
    assert reuse_flags == {True, False}


def test_interrupted_collection_leaves_no_dangling_manifest_and_completes_on_retry(repository):
    for call_index in itertools.count():
        artifact = build_artifact(repository, "uid-a.1", "datasets", "old")
        try:
            collect_garbage(build_request(), inject_interruption(repository, call_index, raise_crash))
            break
        except InjectedCrashError:
            assert is_complete(artifact) or artifact.url not in list_file_urls(repository)
        collect_garbage(build_request(), repository)
        assert not list_file_urls(repository)
    assert call_index > 8
