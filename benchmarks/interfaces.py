"""Times scoring through each interface, on 1 flow, 1,000 flows and `--flows` flows."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.table import Column, Table

import idscore
from benchmarks.inputs import IDSCORE
from benchmarks.service import CPU_METRIC, BenchmarkClient, prepare_demo_model, run_service
from benchmarks.timing import measure_command
from benchmarks.traffic import CaptureReplayer, ScoreRequestBody, to_arrow_stream
from idscore.service.http.scoring import ARROW_MEDIA_TYPE

REQUEST_FLOWS = 10_000
"""Flows per HTTP request. More would exceed the service's default limits."""


def generate_flows(work_directory: Path, flow_count: int) -> pa.Table:
    """Return `flow_count` flows from replays of the demo's live capture."""
    sensor, flows_per_capture = (
        CaptureReplayer(work_directory / "live.pcap"),
        len(idscore.flows(work_directory / "live.pcap")),
    )
    (work_directory / "captures").mkdir()
    for index in range(flow_count // flows_per_capture + 1):
        (work_directory / f"captures/{index}.pcap").write_bytes(sensor.generate_capture(index))
    return idscore.flows(work_directory / "captures")[:flow_count]


def measure_mean_cpu(function: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Return the mean CPU seconds per call of `function`, over one second and at least one call."""
    call_count, start_cpu_seconds, deadline = 0, clock(), time.perf_counter() + 1
    while not call_count or time.perf_counter() < deadline:
        function()
        call_count += 1
    return (clock() - start_cpu_seconds) / call_count


def measure_http_cpu(service: BenchmarkClient, flows: pa.Table) -> float:
    """Return the service's CPU seconds to score `flows` over HTTP."""
    starts = range(0, len(flows), REQUEST_FLOWS)
    bodies = [
        ScoreRequestBody("Arrow", ARROW_MEDIA_TYPE, to_arrow_stream(flows.slice(offset, REQUEST_FLOWS)))
        for offset in starts
    ]
    service.reconnect()
    return measure_mean_cpu(
        lambda: list(map(service.score, bodies)), lambda: service.read_metric_totals(CPU_METRIC)[0]
    )


def measure_polling_cpu(service: BenchmarkClient, work_directory: Path, file: Path, copy_count: int) -> float:
    """Return the CPU seconds per backlog file, including incidents, checkpoints and a directory sink."""
    (backlog := work_directory / "backlog").mkdir()
    for index in range(copy_count + 1):  # The newest file is not read until its settle delay ends.
        (backlog / f"{index}.parquet").hardlink_to(file)
    (work_directory / "in").mkdir(exist_ok=True)
    service.reconnect()
    file_count, start_cpu_seconds = service.read_metric_totals("idscore_files_total", CPU_METRIC)
    backlog.rename(work_directory / "in" / file.stem)
    while (totals := service.read_metric_totals("idscore_files_total", CPU_METRIC))[
        0
    ] < file_count + copy_count:
        time.sleep(1)
    return (totals[1] - start_cpu_seconds) / copy_count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--flows", type=int, default=200_000, help="in the largest input (default 200,000)")
    parser.add_argument("--model", type=Path, help="a model of captures (default: train the demo's)")
    arguments = parser.parse_args()
    sizes, cpu_times = (1, 1000, arguments.flows), dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as directory:
        model = prepare_demo_model(work_directory := Path(directory), arguments.model)
        all_flows, detector = generate_flows(work_directory, arguments.flows), idscore.load(model)
        detector.score(all_flows[:1000].to_pandas())
        with run_service(model, work_directory) as service:
            pq.write_table(all_flows[:1000], work_directory / "warm.parquet")
            measure_polling_cpu(service, work_directory, work_directory / "warm.parquet", 1)
            for size in sizes:
                flows, file = all_flows[:size], work_directory / f"{size}.parquet"
                pq.write_table(flows, file, compression="lz4")
                command = [*IDSCORE, "score", model, file, "--out", work_directory / "out.parquet"]
                for name, cpu_seconds in {
                    "Command, Parquet": measure_command(command).cpu_seconds,
                    "Python, Parquet": measure_mean_cpu(partial(detector.score, file)),
                    "Python, Arrow": measure_mean_cpu(partial(detector.score, flows)),
                    "Python, pandas": measure_mean_cpu(partial(detector.score, flows.to_pandas())),
                    "HTTP, Arrow": measure_http_cpu(service, flows),
                    "Following, Parquet": measure_polling_cpu(
                        service, work_directory, file, 1 if size > 1000 else 50
                    ),
                }.items():
                    cpu_times.setdefault(name, []).append(cpu_seconds)
    table = Table("CPU ms, by flows", *(Column(f"{size:,}", justify="right") for size in sizes), box=None)
    for name, seconds in cpu_times.items():
        table.add_row(name, *(f"{1000 * value:,.1f}" for value in seconds))
    Console(highlight=False).print(table)


if __name__ == "__main__":
    main()
