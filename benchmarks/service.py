"""Times a real `idscore serve` on loopback, with the demo's model and synthetic traffic."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.table import Column, Table

from benchmarks.inputs import IDSCORE
from benchmarks.timing import measure_command
from benchmarks.traffic import CaptureReplayer, ScoreRequestBody, build_request_bodies
from idscore.storage.router import Storage
from idscore.synthetic.demo import write_demo

CPU_METRIC = "process_cpu_seconds_total"


class BenchmarkClient:
    """An HTTP client of `idscore serve` on loopback."""

    def __init__(self, port: int) -> None:
        self._http = HTTPConnection("127.0.0.1", port)

    def reconnect(self) -> None:
        """Close the connection, which the server may have timed out. The next request reopens it."""
        self._http.close()

    def get(self, path: str) -> str:
        self._http.request("GET", path)
        return self._http.getresponse().read().decode()

    def score(self, body: ScoreRequestBody) -> bytes:
        headers = {"Authorization": "Bearer bench", "Content-Type": body.media_type}
        self._http.request("POST", "/v1/score", body.content, headers)
        response = self._http.getresponse()
        if response.status != 200:
            raise SystemExit(f"{body.title}: {response.read().decode()}")
        return response.read()

    def read_metric_totals(self, *names: str) -> np.ndarray:
        samples = [
            sample
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
        ]
        return np.array([sum(sample.value for sample in samples if sample.name == name) for name in names])


@contextmanager
def run_service(model: Path, work_directory: Path) -> Iterator[BenchmarkClient]:
    """Run `idscore serve` in `work_directory` and yield a client once it is ready."""
    options = ["--input", "in", "--sink", "out", "--flush-after", "3600", "--port", "0"]
    log, environment = work_directory / "log", os.environ | {"IDSCORE_TOKEN": "bench"}
    with (
        log.open("wb") as log_file,
        subprocess.Popen(
            [*IDSCORE, "serve", model, *options], stderr=log_file, env=environment, cwd=work_directory
        ) as process,
    ):
        try:
            while not (port := re.search(r" port (\d+)\n", log.read_text())):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            service = BenchmarkClient(int(port[1]))
            while service.get("/readyz") != "ok":
                time.sleep(0.1)
            yield service
        finally:
            process.terminate()


def time_requests(service: BenchmarkClient, body: ScoreRequestBody, seconds: float) -> list[str]:
    """Send `body` sequentially for `seconds`, and return the table row of throughput and latency."""
    flow_count = len(json.loads(service.score(body))["records"])
    [start_cpu_seconds], times = service.read_metric_totals(CPU_METRIC), [time.perf_counter()]
    while times[-1] < times[0] + seconds:
        service.score(body)
        times.append(time.perf_counter())
    request_count = len(times) - 1
    cpu_seconds = service.read_metric_totals(CPU_METRIC)[0] - start_cpu_seconds
    rates = [flow_count * request_count / span for span in (times[-1] - times[0], cpu_seconds)]
    latencies = np.percentile(np.diff(times), [50, 99], method="higher") * 1000
    return [
        body.title,
        *(f"{value:,.0f}" for value in (flow_count, request_count, *rates)),
        *(f"{ms:.1f}" for ms in latencies),
    ]


def time_polling(
    service: BenchmarkClient, sensor: CaptureReplayer, work_directory: Path, file_count: int
) -> list[str]:
    """Return the table row for a backlog of captures, timed from the end of the first file."""
    # The newest file is not read until its settle delay ends.
    for index in range(file_count + 2):
        Storage().write(f"{work_directory}/backlog/{index}.pcap", sensor.generate_capture(index))
    service.reconnect()
    (work_directory / "in").mkdir(exist_ok=True)
    (work_directory / "backlog").rename(work_directory / "in/sensor")

    def wait_for_files(min_file_count: int) -> np.ndarray:
        names = ("idscore_files_total", "idscore_records_total", CPU_METRIC)
        while (totals := service.read_metric_totals(*names))[0] < min_file_count:
            time.sleep(0.2)
        return np.append(totals, time.perf_counter())

    initial_totals = wait_for_files(1)
    read_file_count, flow_count, cpu_seconds, wall_seconds = wait_for_files(file_count + 1) - initial_totals
    rates = flow_count / wall_seconds, flow_count / cpu_seconds
    return [
        "following",
        *(f"{value:,.0f}" for value in (flow_count / read_file_count, read_file_count, *rates)),
        "",
        "",
    ]


def prepare_demo_model(work_directory: Path, model_path: Path | None) -> Path:
    """Write the demo's captures. Return `model_path`, or a model trained on them if it is None."""
    write_demo(work_directory)
    if not model_path:
        sources = [f"{path.stem}={path}" for path in sorted((work_directory / "train").iterdir())]
        measure_command([*IDSCORE, "train", *sources, "--out", work_directory / "model"])
    return (model_path or work_directory / "model").resolve()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for each kind of request (default 20)")
    parser.add_argument("--files", type=int, default=200, help="captures to follow (default 200)")
    parser.add_argument("--model", type=Path, help="a model of captures (default: train the demo's)")
    arguments = parser.parse_args()
    headings = ("Flows in each", "Count", "Flows/s", "Flows/CPU s", "p50 ms", "p99 ms")
    table = Table("", *(Column(heading, justify="right") for heading in headings))
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        model = prepare_demo_model(work_directory, arguments.model)
        bodies, sensor = (
            build_request_bodies(work_directory / "live.pcap", work_directory),
            CaptureReplayer(work_directory / "live.pcap"),
        )
        with run_service(model, work_directory) as service:
            for body in bodies:
                table.add_row(*time_requests(service, body, arguments.seconds))
            table.add_row(*time_polling(service, sensor, work_directory, arguments.files))
    Console(highlight=False).print(table)


if __name__ == "__main__":
    main()
