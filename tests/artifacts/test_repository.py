import json
from pathlib import Path

import pytest

from idscore.artifacts.repository import Artifact, ArtifactRepository
from idscore.errors import IdscoreError
from idscore.storage.router import Storage


def commit_file(attempt, content=b"one"):
    return attempt.commit([attempt.write("file", content)], {}, {})


@pytest.fixture
def repository(tmp_path):
    return ArtifactRepository(Storage(), str(tmp_path))


def test_artifact_is_reused_only_after_commit_with_same_spec_and_inputs(repository):
    def start_attempt(seed=0, input_ref="a"):
        return repository.start_attempt("trees", {"seed": seed}, [input_ref])

    start_attempt().write("file", b"uncommitted")
    assert start_attempt().find_completed_artifact() is None
    commit_file(start_attempt())
    assert start_attempt().find_completed_artifact().read("file") == b"one"
    assert start_attempt(seed=1).find_completed_artifact() is None
    assert start_attempt(input_ref="b").find_completed_artifact() is None


def test_concurrent_attempts_do_not_overwrite_each_other(repository):
    artifacts = [commit_file(repository.start_attempt("trees", {}, []), data) for data in (b"one", b"two")]
    assert [repository.open(artifact.ref).read("file") for artifact in artifacts] == [b"one", b"two"]


@pytest.mark.parametrize("corrupt_file", ["file", "manifest"])
def test_reading_corrupt_artifact_raises_checksum_error(repository, corrupt_file):
    artifact = commit_file(repository.start_attempt("trees", {}, []))
    path = Path(artifact.url if corrupt_file == "manifest" else artifact.get_file_url("file"))
    path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(IdscoreError, match=f"{path}: damaged"):
        repository.open(artifact.ref).read("file")


def test_export_replaces_previous_export_and_preserves_unrelated_files(repository, tmp_path):
    def export_artifact(directory, content=b"one"):
        commit_file(repository.start_attempt("detectors", {}, []), content).export(Storage(), str(directory))

    output_directory = tmp_path / "out"
    for content in (b"one", b"two"):
        export_artifact(output_directory, content)
    export_artifact(output_directory / "old", b"backup")
    assert Artifact.open(Storage(), str(output_directory)).read("file") == b"two"
    assert len(list(output_directory.glob("*/file"))) == 1
    (output_directory / "manifest.json").write_text('{"formatVersion": 1, "unrelated": 1}')
    with pytest.raises(IdscoreError, match="not an idscore manifest"):
        export_artifact(output_directory)
    assert "unrelated" in (output_directory / "manifest.json").read_text()


def test_moved_export_opens_unless_format_version_is_newer(repository, tmp_path):
    commit_file(repository.start_attempt("detectors", {}, [])).export(Storage(), f"{tmp_path}/out")
    moved_directory = (tmp_path / "out").rename(tmp_path / "moved")
    artifact = Artifact.open(Storage(), str(moved_directory))
    assert artifact.read("file") == b"one"
    (moved_directory / "manifest.json").write_text(json.dumps(artifact.manifest | {"formatVersion": 99}))
    with pytest.raises(IdscoreError, match="format 99 by a newer idscore"):
        Artifact.open(Storage(), str(moved_directory))


def test_export_replaces_generated_report_and_preserves_edited_report(repository, tmp_path):
    def export_report(content):
        attempt = repository.start_attempt("detectors", {}, [])
        artifact = attempt.commit([attempt.write("report.html", content)], {}, {})
        return Path(artifact.export(Storage(), str(tmp_path / "out")))

    report_path = tmp_path / "out/report.html"
    assert export_report(b"one") == export_report(b"two") == report_path
    assert report_path.read_bytes() == b"two"
    report_path.write_bytes(b"two, edited")
    assert export_report(b"three").read_bytes() == b"three"
    assert report_path.read_bytes() == b"two, edited"
