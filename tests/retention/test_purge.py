import itertools
import os
from pathlib import Path

from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.shuffle import SCRATCH_DIRECTORY
from idscore.feedback.case_store import INDEX_FILE_NAME
from idscore.retention.purge import PurgePlan
from idscore.service.state_store import StateStore
from idscore.storage.router import Storage, join_url
from tests.retention.stores import (
    InjectedCrashError,
    build_artifact,
    build_pipeline_artifacts,
    inject_interruption,
    is_complete,
    list_file_urls,
    raise_crash,
)
from tests.tables import run_idscore, write_manifest

HEX_ID = "0123456789abcdef"
CASE_INDEX_PATH = f"2030-01-01/incidents-{HEX_ID * 2}.parquet"
FOREIGN_PATHS = [
    "alerts/20300101T000000Z-0123456789abcdef.jsonl",
    "datasets/monday.pcap",
    f"datasets/{HEX_ID}/0123456789ab/rows.parquet",
    f"datasets/{HEX_ID}/manifest-{HEX_ID}.json",
    "models/mine.onnx",
    "state/other/tool/owner.json",
    f"state/other/tool/cursors/{HEX_ID}",
    "state/acme/web/notes.txt",
]


def populate_repository(repository):
    """Write artifacts, service state and foreign files, and return the sorted URLs of the foreign files."""
    storage = repository.storage
    sources = [{"url": "s3://acme/x", "labelsFrom": "s3://acme/y"}]
    dataset = build_artifact(repository, "uid-a.1", "datasets", "d", sources=sources)
    build_artifact(repository, "local", "detectors", "d", dataset)
    attempt = repository.start_attempt("models", {}, [])
    attempt.write("partial.parquet", b"1")
    storage.write(join_url(attempt.checkpoint_directory, "cpu.selection.checkpoint"), b"1")
    state = StateStore(storage, join_url(repository.url, "state/acme/web"))
    assert INDEX_FILE_NAME.fullmatch(CASE_INDEX_PATH.partition("/")[2])
    for name in ("outbox/00000001-000000000000-7", f"cursors/{HEX_ID}", f"streams/{HEX_ID}0123.zip"):
        state.write(name, b"1")
    expired_path = CASE_INDEX_PATH.replace("incidents", "expired")
    for name in (CASE_INDEX_PATH, expired_path, f"2030-01-01/judged-{HEX_ID}01234567"):
        state.write(f"cases/{name}", b"1")
    foreign_urls = [join_url(repository.url, path) for path in FOREIGN_PATHS]
    foreign_urls.append(dataset.get_file_url("my-notes.txt"))
    for url in foreign_urls:
        storage.write(url, b"{}")
    return sorted(foreign_urls)


def test_confirmed_purge_deletes_only_idscore_files_and_lists_foreign_files(repository):
    foreign_urls = populate_repository(repository)
    initial_urls = list_file_urls(repository)
    result = run_idscore("purge", repository.url, status=1, input="")
    assert "--yes" in result.stderr and "7 alerts" in result.stderr
    assert list_file_urls(repository) == initial_urls
    result = run_idscore("purge", f"{repository.url}/", "--yes")
    assert list_file_urls(repository) == foreign_urls
    reported_locations = {tuple(line.split("\t")[1:]) for line in result.stdout.splitlines()}
    assert reported_locations == {
        ("source", "s3://acme/x"),
        ("labels", "s3://acme/y"),
        *(("foreign", url) for url in foreign_urls),
    }
    assert not PurgePlan.from_url(repository.storage, repository.url).files_by_category


def test_purge_interrupted_at_any_storage_call_completes_on_retry(repository):
    for call_index in itertools.count():
        foreign_urls = populate_repository(repository)
        plan = PurgePlan.from_url(repository.storage, repository.url)
        plan.storage = inject_interruption(repository, call_index, raise_crash).storage
        for inventory in plan.inventories:
            inventory.storage = plan.storage
        try:
            plan.execute()
            break
        except InjectedCrashError:
            PurgePlan.from_url(repository.storage, repository.url).execute()
        assert list_file_urls(repository) == foreign_urls
        repository.storage.delete(next(url for url in foreign_urls if url.endswith("my-notes.txt")))
    assert call_index > 20


def test_purge_retains_artifact_used_as_source(repository):
    dataset, *_ = build_pipeline_artifacts(repository, "local", "old")
    build_artifact(repository, "local", "datasets", "new", sources=[{"url": dataset.get_file_url("a/rows")}])
    PurgePlan.from_url(repository.storage, repository.url).execute()
    assert is_complete(dataset)
    assert list_file_urls(repository) == list_file_urls(repository, dataset.directory)


def test_purge_plan_excludes_nested_repository(repository):
    nested_repository = ArtifactRepository(repository.storage, join_url(repository.url, "other"))
    artifact = build_artifact(nested_repository, "local", "datasets", "nested")
    assert not PurgePlan.from_url(repository.storage, repository.url).files_by_category
    assert is_complete(artifact)


def test_purge_by_manifest_retains_and_lists_sources_and_sinks(tmp_path):
    repository = ArtifactRepository(Storage(), str(tmp_path / "store"))
    dataset, *_ = build_pipeline_artifacts(repository, "local", "one")
    Path(dataset.get_file_url(f"a/.{HEX_ID * 2}")).write_bytes(b"an interrupted write")
    repository.storage.write(join_url(repository.url, "datasets/monday.pcap"), b"1")
    sinks = {"sinks": [{"url": "s3://acme/alerts/"}, {"url": "https://hook.example.org/secret"}]}
    manifest = write_manifest(tmp_path / "m.yaml", [{"url": "store/datasets/"}], detector=sinks)
    result = run_idscore("purge", manifest, "--yes")
    assert result.stdout.splitlines() == [
        f"left\tsource\t{repository.url}/datasets (1 file here)",
        "left\tsink\ts3://acme/alerts",
    ]
    assert os.listdir(repository.url) == ["datasets"]
    assert os.listdir(f"{repository.url}/datasets") == ["monday.pcap"]


def test_purge_deletes_scratch_files_with_any_name(repository):
    """Packs contain complete captures, and an abandoned Spark task can write after its attempt commits."""
    uncommitted = repository.start_attempt("datasets", {}, [])
    committed = build_artifact(repository, "local", "datasets", "d")
    for name in ("pack-0-0-0", "0-0.arrow-003-0"):
        for attempt in (uncommitted, committed):
            repository.storage.write(attempt.get_file_url(f"{SCRATCH_DIRECTORY}/{name}"), b"payload")
    PurgePlan.from_url(repository.storage, repository.url).execute()
    assert not list_file_urls(repository)
