"""The `idscore train` command."""

import shlex
from typing import Annotated

import typer

from idscore.cli.arguments import LabelledPathsArgument, split_label


def train_detector(
    paths: LabelledPathsArgument,
    out: Annotated[
        str, typer.Option(metavar="MODEL", help="The output directory or URL. An existing model is replaced.")
    ],
    false_positive_rate: Annotated[
        float, typer.Option(help="Fraction of benign records that may alert: 0.01 is 1%.")
    ] = 0.001,
    seed: Annotated[int, typer.Option(help="Random seed for the split, the clusters and the models.")] = 0,
    keep_to: Annotated[
        str | None,
        typer.Option(
            metavar="zeek|suricata|argus", help="Use only the columns that this tool's logs supply."
        ),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Store every stage's artifacts here, so that a later run reuses them."
        ),
    ] = None,
    cases: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="Cases from `detect --cases`, or the state of `serve`. "
            "Their incidents are excluded from the benign rows unless cleared. May be repeated.",
        ),
    ] = None,
    verdicts: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table with the columns incident_id and verdict.")
    ] = None,
) -> None:
    """Train a detector with default settings.

    Normal traffic alone is enough. Omit the capture that you want to analyse, or the model trains on it too.

    \b
      idscore train benign=quiet-week/ --out model
      idscore train benign=quiet-week/ scan=nmap.pcap --out model
      idscore train flows-with-a-label-column.csv --out model
    """
    from idscore.artifacts.repository import check_export_directory
    from idscore.cli.build_summary import print_build_summary
    from idscore.cli.console import console, show_progress_bars
    from idscore.progress import track_progress
    from idscore.sdk.operations import train_default_pipeline
    from idscore.storage.router import Storage

    storage = Storage.from_environment()
    existing_model = check_export_directory(storage, out)
    sources = [split_label(path) for path in paths]
    settings = {"false_positive_rate": false_positive_rate, "seed": seed, "keep_to": keep_to}
    with (
        show_progress_bars(),
        track_progress("Building the detector", None),
        train_default_pipeline(sources, store, **settings, cases=cases or [], verdicts=verdicts) as (
            manifests,
            artifacts,
        ),
    ):
        (detector,) = artifacts.detectors.values()
        report_url = detector.export(storage, out)
    print_build_summary(manifests, artifacts, report_url)
    destination = f"{out}, in place of the earlier one" if existing_model else out
    console.print(f"The detector is in {destination}. Run it with: idscore detect {shlex.quote(out)} PATH")
