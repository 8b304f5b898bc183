"""The `idscore run` command."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idscore.errors import InputError

if TYPE_CHECKING:
    from idscore.api.manifests import Manifests
    from idscore.artifacts.repository import Artifact, ArtifactRepository

EXIT_HELD_BACK = 3


class EngineName(StrEnum):
    """The values of `--engine`."""

    local = "local"
    spark = "spark"


def _open_baseline(specs: Manifests, url: str) -> tuple[Artifact, ArtifactRepository, ArtifactRepository]:
    """Return the detector at `url`, the repository of `specs`, and the detector's dataset repository."""
    from idscore.artifacts.repository import ArtifactRepository
    from idscore.detection.bundle import open_detector_artifact
    from idscore.stages.pipeline import open_repository

    if len(specs.detectors) != 1:
        raise InputError(
            f"--against needs manifests with one Detector, and these have {len(specs.detectors)}"
        )
    (detector,) = specs.detectors.values()
    repository = open_repository(specs.datasets[specs.trees[detector.tree_ref.name].dataset_ref.name].storage)
    baseline = open_detector_artifact(repository.storage, url)
    store_match = re.fullmatch(r"(.*/)?detectors/[0-9a-f]{16}", baseline.directory)
    return (
        baseline,
        repository,
        ArtifactRepository(repository.storage, store_match[1] or ".") if store_match else repository,
    )


def run_manifests(
    manifests: Annotated[
        list[Path], typer.Argument(metavar="MANIFEST", help="Manifest files or directories, as for kubectl.")
    ],
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Store artifacts here instead of at spec.storage.url.")
    ] = None,
    engine: Annotated[EngineName, typer.Option(help="The engine for datasets and trees.")] = EngineName.local,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="BUNDLE",
            help="Gate the new detector against one that an earlier run printed. "
            f"Exits with {EXIT_HELD_BACK} if it fails the gate.",
        ),
    ] = None,
) -> None:
    """Build the resources in the manifests without a cluster, and print the location of each detector.

    Stages that an earlier run finished are not run again.
    """
    from idscore.api.manifests import load_manifests
    from idscore.cli.build_summary import print_build_summary
    from idscore.cli.console import console, show_progress_bars
    from idscore.stages.gate.promotion_gate import run_gate
    from idscore.stages.pipeline import run_pipeline
    from idscore.stages.pod_runner import create_engine

    specs = load_manifests(manifests, store and (store if "://" in store else str(Path(store).absolute())))
    baseline = None if against is None else _open_baseline(specs, against)
    with show_progress_bars():
        artifacts = run_pipeline(specs, create_engine(engine))
    print_build_summary(specs, artifacts)
    for name, detector in artifacts.detectors.items():
        print(detector.directory)
        if baseline:
            gate_result = run_gate(specs.detectors[name].gate, detector, *baseline)
            outcome = "Passed" if gate_result.passed else "Held back by"
            console.print(f"\n{outcome} the gate against {gate_result.against}", style="bold")
            console.print(gate_result.reason)
            if not gate_result.passed:
                raise typer.Exit(EXIT_HELD_BACK)
