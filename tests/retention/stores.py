"""Stub artifacts, and fault injection between storage calls."""

from dataclasses import replace

from idscore.artifacts.repository import ArtifactRepository
from idscore.storage.router import Storage


def build_artifact(repository, claim, kind, name, parent=None, **spec):
    """Claim a stub artifact with the manifest field `kind`, and reuse or commit it as a stage does."""
    inputs = [parent.ref] if parent else []
    attempt = replace(repository, claim=claim).start_attempt(kind, {"name": name, **spec}, inputs)
    if completed := attempt.find_completed_artifact():
        return completed
    return attempt.commit(attempt.write_files({"a/rows": b"1", "b": b"2"}), {}, {})


def build_pipeline_artifacts(repository, claim, name):
    """Return a stub (dataset, tree, model, detector), each with its parent as input."""
    dataset = build_artifact(repository, claim, "datasets", name)
    tree = build_artifact(repository, claim, "trees", name, dataset)
    model = build_artifact(repository, claim, "models", name, tree)
    return dataset, tree, model, build_artifact(repository, claim, "detectors", name, tree)


def is_complete(artifact):
    """Return True if the manifest of `artifact` and all the files that it lists exist."""
    existing_urls = {entry.url for entry in artifact.storage.list(artifact.directory)}
    return {artifact.url, *map(artifact.get_file_url, artifact.list_files())} <= existing_urls


def list_file_urls(repository, directory=""):
    """Return the URLs of all files under `directory` (default: the repository's root)."""
    return [entry.url for entry in repository.storage.list(directory or repository.url)]


class InjectedCrashError(Exception):
    """Simulates the termination of a process."""


def raise_crash():
    raise InjectedCrashError


def inject_interruption(repository, call_index, callback):
    """Return a proxy of `repository` that runs `callback` just before storage call `call_index`."""
    call_indices = iter(range(10**6))

    def wrap_method(name):
        def forward_call(self, *arguments):
            if next(call_indices) == call_index:
                callback()
            return getattr(repository.storage, name)(*arguments)

        return forward_call

    methods = {name: wrap_method(name) for name in ("list", "read", "write", "delete")}
    return ArtifactRepository(type("InterruptedStorage", (Storage,), methods)(), repository.url)
