"""Load Kubernetes manifests for a run without a cluster."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from idscore.api.common import API_VERSION, GROUP
from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.serving import ServingSettings
from idscore.api.tree import TreeSpec
from idscore.errors import InputError

DEFAULT_NAME = "default"


@dataclass
class Manifests:
    """The specs of each resource kind, keyed by resource name."""

    datasets: dict[str, DatasetSpec] = field(default_factory=dict)
    trees: dict[str, TreeSpec] = field(default_factory=dict)
    detectors: dict[str, DetectorSpec] = field(default_factory=dict)


class _ManifestMetadata(BaseModel):
    name: str = ""


class _ManifestObject(BaseModel):
    """The envelope of a Kubernetes object, or of a List of objects."""

    apiVersion: str
    kind: str
    metadata: _ManifestMetadata = _ManifestMetadata()
    spec: Any = None
    items: list[_ManifestObject] | None = None


def format_validation_error(error: ValidationError, prefix: str = "") -> str:
    """Return one "field.path: message" per error, joined by semicolons. `prefix` precedes each path."""
    return "; ".join(
        f"{prefix}{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
    )


def _read_manifest_objects(paths: Sequence[Path]) -> Iterator[tuple[Path, _ManifestObject]]:
    """Yield (file, object) for every object in the files and directories `paths`, expanding Lists."""
    for input_path in paths:
        manifest_paths = [
            path for path in sorted(input_path.glob("*")) if path.suffix in (".yaml", ".yml", ".json")
        ]
        for path in manifest_paths if input_path.is_dir() else [input_path]:
            try:
                documents = list(yaml.safe_load_all(path.read_bytes()))
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from error
            except yaml.YAMLError as error:
                raise InputError(f"{path}: not valid YAML: {error}") from error
            try:
                objects = [_ManifestObject.model_validate(document) for document in documents if document]
            except ValidationError as error:
                raise InputError(
                    f"{path}: not a Kubernetes manifest: {format_validation_error(error)}"
                ) from error
            yield from ((path, item) for parent in objects for item in parent.items or [parent])


def _resolve_url(base_directory: Path, url: str) -> str:
    """Make a local path absolute, relative to `base_directory`. Return URLs and "-" unchanged."""
    return url if "://" in url or url == "-" else os.path.abspath(base_directory / Path(url).expanduser())


def _resolve_dataset_urls(spec: DatasetSpec, base_directory: Path, store: str | None) -> DatasetSpec:
    """Return `spec` with absolute local paths. `store`, if set, replaces the storage URL."""
    resolve = partial(_resolve_url, base_directory)
    fields = spec.to_json_dict()
    fields["storage"] = spec.storage.copy_with_url(store or resolve(spec.storage.url))
    for source in fields["sources"]:
        source.update({key: resolve(source[key]) for key in ("url", "labelsFrom") if key in source})
    fields["cases"] = [{"url": resolve(case.url)} for case in spec.cases]
    fields["verdictsFrom"] = spec.verdicts_from and resolve(spec.verdicts_from)
    return DatasetSpec.model_validate(fields)


def load_manifests(paths: Sequence[Path], store: str | None = None) -> Manifests:
    """Load and validate the specs in the files or directories `paths`.

    Relative paths in a spec are resolved against its manifest's directory. Objects of other API groups, such
    as Secrets, are ignored. `store`, if set, replaces the storage URL of every dataset.
    """
    manifests = _load_specs(paths, store)
    _check_references(manifests, paths)
    return manifests


def load_serving_settings(path: Path | str) -> ServingSettings:
    """Return the serving settings of the only Detector at `path`. Its parents need not be present."""
    path = Path(path)
    detectors = _load_specs([path], None).detectors
    if len(detectors) != 1:
        raise InputError(f"{path}: expected one Detector, but found {', '.join(detectors) or 'none'}")
    (detector,) = detectors.values()
    fields = detector.model_dump(mode="json", exclude_none=True, include=set(ServingSettings.model_fields))
    for input_or_sink in (*fields["inputs"], *fields["sinks"]):
        input_or_sink["url"] = _resolve_url(path if path.is_dir() else path.parent, input_or_sink["url"])
    return ServingSettings.model_validate(fields)


def _load_specs(paths: Sequence[Path], store: str | None) -> Manifests:
    """Parse the idscore specs in `paths`, without checking the references between them."""
    manifests = Manifests()
    specs_by_kind: dict[str, tuple[Any, dict[str, Any]]] = {
        "IDSDataset": (DatasetSpec, manifests.datasets),
        "ClusterTree": (TreeSpec, manifests.trees),
        "Detector": (DetectorSpec, manifests.detectors),
    }
    for path, document in _read_manifest_objects(paths):
        if not document.apiVersion.startswith(GROUP):
            continue
        kind, name = document.kind, document.metadata.name
        location = f"{path}: {kind} {name}"
        if document.apiVersion != API_VERSION or kind not in specs_by_kind or not name:
            raise InputError(f"{location}: expected a named {' or '.join(specs_by_kind)} of {API_VERSION}")
        spec_class, specs = specs_by_kind[kind]
        if name in specs:
            raise InputError(f"{location}: defined twice; run one namespace's manifests at a time")
        try:
            specs[name] = spec_class.model_validate(document.spec or {}, by_name=False)
        except ValidationError as error:
            raise InputError(f"{location}: {format_validation_error(error, 'spec.')}") from error
        if spec_class is DatasetSpec:
            specs[name] = _resolve_dataset_urls(specs[name], path.parent, store)
    return manifests


def _check_references(manifests: Manifests, paths: Sequence[Path]) -> None:
    """Raise InputError if `manifests` has no dataset, or a spec refers to a missing parent."""
    joined_paths = ", ".join(map(str, paths))
    if not manifests.datasets:
        raise InputError(f"{joined_paths}: no IDSDataset found; expected at least one")
    for name, tree in manifests.trees.items():
        if tree.dataset_ref.name not in manifests.datasets:
            raise InputError(
                f"{joined_paths}: ClusterTree {name} needs the IDSDataset {tree.dataset_ref.name}"
            )
    for name, detector in manifests.detectors.items():
        if detector.tree_ref.name not in manifests.trees:
            raise InputError(
                f"{joined_paths}: Detector {name} needs the ClusterTree {detector.tree_ref.name}"
            )


def build_default_manifests(
    sources: Sequence[tuple[str | None, str]],
    store: str,
    false_positive_rate: float,
    seed: int,
    keep_to: str | None,
    cases: Sequence[str] = (),
    verdicts: str | None = None,
) -> Manifests:
    """Return the default specs of one pipeline that trains on `sources`, which are (label, path) pairs.

    `store` is the artifact URL. The other parameters are the options of `idscore train`.
    """
    parent_ref = {"name": DEFAULT_NAME}
    source_specs = [{"label": label, "url": path} for label, path in sources]
    try:
        dataset = DatasetSpec.model_validate(
            {"storage": {"url": store}, "sources": source_specs, "seed": seed, "keepTo": keep_to}
            | {"cases": [{"url": url} for url in cases], "verdictsFrom": verdicts}
        )
        tree = TreeSpec.model_validate(
            {"datasetRef": parent_ref, "seed": seed, "modelTemplate": {"seed": seed}}
        )
        detector = DetectorSpec.model_validate(
            {"treeRef": parent_ref, "falsePositiveRate": false_positive_rate, "seed": seed}
        )
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from error
    dataset = _resolve_dataset_urls(dataset, Path.cwd(), None)
    return Manifests({DEFAULT_NAME: dataset}, {DEFAULT_NAME: tree}, {DEFAULT_NAME: detector})
