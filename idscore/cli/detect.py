"""idscore detect"""

import heapq
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idscore.cli.arguments import ModelArgument, PathsArgument, open_model
from idscore.cli.import_gc import pause_garbage_collection
from idscore.errors import IdscoreError, InputError

if TYPE_CHECKING:
    from idscore.alerts.formats.registry import Formatter
    from idscore.alerts.incident import Incident
    from idscore.api.serving import ServingSettings

MAX_LISTED_INCIDENTS = 10
MIN_ANOMALY_WARNING_RECORDS = 100


class _IncidentPrinter:
    """Writes and counts incidents as they close. An error in a file is reported, and reading continues."""

    def __init__(self, format_incident: Formatter) -> None:
        self._format_incident = format_incident
        self.incident_counts: Counter[str] = Counter()
        self.record_counts: Counter[str] = Counter()
        self.largest_incidents: list[Incident] = []
        self.error_count = 0

    def write(self, incident_batches: Iterator[list[Incident]]) -> None:
        from idscore.cli.console import console

        try:
            for incidents in incident_batches:
                sys.stdout.buffer.writelines(map(self._format_incident, incidents))
                sys.stdout.buffer.flush()
                for incident in incidents:
                    self.incident_counts[incident.family] += 1
                    self.record_counts[incident.family] += incident.flow_count
                self.largest_incidents = heapq.nlargest(
                    MAX_LISTED_INCIDENTS,
                    [*self.largest_incidents, *incidents],
                    lambda item: (item.flow_count, item.score),
                )
        except IdscoreError as error:
            self.error_count += 1
            console.print(f"Error: {error}", style="red")

    def print_summary(self, suppressed_counts: dict[str, int]) -> None:
        from idscore.cli.console import console, format_count

        def format_sizes(incident_count: int, record_count: int) -> str:
            return f"{format_count(incident_count, 'incident')} of {format_count(record_count, 'record')}"

        total = (
            format_sizes(self.incident_counts.total(), self.record_counts.total())
            if self.incident_counts
            else "no incident"
        )
        console.print(f"Found {total}.")
        for family, records in self.record_counts.most_common():
            console.print(f"  {family}: {format_sizes(self.incident_counts[family], records)}.")
        for rule, records in suppressed_counts.items():
            console.print(f"Suppressed by {rule}: {format_count(records, 'record')}.")
        if self.largest_incidents:
            console.print("The largest, each with its highest-scoring record:")
        for incident in self.largest_incidents:
            console.print(f"  {_describe_incident(incident)}")


def _describe_incident(incident: Incident) -> str:
    from idscore.cli.console import format_count

    peak = incident.peak
    source = f" from {incident.source}" if incident.source else ""
    target = f" to {peak['dst_ip']}" if peak.get("dst_ip") else ""
    return (
        f"{incident.family}{source}, {format_count(incident.flow_count, 'record')}. "
        f"Score {incident.score:.1f}{target}: {next(iter(peak['evidence']), '')}"
    )


def _build_serving_settings(manifest: Path | None, window: int | None) -> ServingSettings:
    from idscore.api.serving import ServingSettings

    serving = ServingSettings()
    if manifest:
        from idscore.api.manifests import load_serving_settings

        serving = load_serving_settings(manifest)
    return serving.model_copy(update={"incident_window": window}) if window else serving


def _handle_pipe_interrupt(signal_number: int, frame: object) -> None:
    """Keep reading: Ctrl-C also stops the sniffer, so the pipe will end and open incidents can be printed."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.write(sys.stderr.fileno(), b"Reading to the end of the pipe. Ctrl-C again drops the open incidents.\n")


def detect_incidents(
    model: ModelArgument,
    paths: PathsArgument,
    window: Annotated[
        int | None, typer.Option(min=1, max=86_400, help="Seconds of traffic in one incident.")
    ] = None,
    stream: Annotated[
        str | None,
        typer.Option(help="The stream's name, in alerts and their ids.", show_default="its directory"),
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(help="A Detector, whose suppress, showPayloads and incidentWindow apply.")
    ] = None,
    cases: Annotated[
        str | None, typer.Option(help="Store alerting records, with payloads, in this directory.")
    ] = None,
    alert_format: Annotated[str, typer.Option("--format", help="The alert format.")] = "eve",
) -> None:
    """Print incidents as Suricata EVE alerts, one a line.

    An incident groups one source's alerting records. Its family is a label from training, or 'anomaly'
    for traffic that only differs from normal. A summary of the largest is printed on standard error.
    """
    with pause_garbage_collection():
        from idscore.alerts.formats.registry import load_formatter
        from idscore.cli.console import (
            print_read_statistics,
            print_warning,
            register_compilation_notice,
            show_read_progress,
        )
        from idscore.detection.stream_detector import StreamDetector
        from idscore.feedback.case_store import ANOMALY
        from idscore.ingest.sources.file_chunks import iter_chunks
        from idscore.ingest.sources.listing import STDIN, resolve_inputs
        from idscore.sdk.operations import derive_stream_name
        from idscore.storage.filesystem import create_private_directory
        from idscore.storage.router import Storage, canonicalize_url

    printer = _IncidentPrinter(load_formatter(alert_format))
    serving = _build_serving_settings(manifest, window)
    storage = Storage.from_environment()
    bundle = open_model(storage, model, paths)
    entries = resolve_inputs(storage, [canonicalize_url(path) for path in paths])
    if cases:
        create_private_directory(cases)
    name = stream or derive_stream_name(entries)
    detector = StreamDetector(
        bundle, storage, name, serving, bundle.reader_settings, cases and canonicalize_url(cases)
    )
    register_compilation_notice()
    if STDIN in paths:
        signal.signal(signal.SIGINT, _handle_pipe_interrupt)
    # On a terminal, a bar would draw over the alerts.
    with nullcontext() if sys.stdout.isatty() else show_read_progress(entries) as on_bytes:
        for chunk in iter_chunks(storage, entries):
            printer.write(detector.read(chunk, on_bytes))
    printer.write(detector.finish())
    print_read_statistics(detector.statistics)
    printer.print_summary({rule.name: detector.suppressed_counts[rule.name] for rule in serving.suppress})
    if printer.record_counts[ANOMALY] > max(
        detector.statistics.record_count / 2, MIN_ANOMALY_WARNING_RECORDS
    ):
        print_warning(
            "Most records are anomalies. Unless they are all attacks, train on this network's own traffic."
        )
    if printer.error_count:
        raise InputError("not everything could be read and scored: see the errors above")
