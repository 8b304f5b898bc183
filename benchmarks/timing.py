"""Measures the time and memory of commands, including startup."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

Command = Sequence[str | Path]
STOPWATCH = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class CommandUsage:
    """The CPU seconds, wall seconds, peak memory and output of a command."""

    cpu_seconds: float
    wall_seconds: float
    peak_rss_bytes: float = 0
    """Peak resident bytes, summed over its processes, including memory-mapped files."""
    stdout: str = ""
    stderr: str = ""


def _sample_descendants(process: subprocess.Popen[bytes]) -> tuple[float, int]:
    """Sample the descendants of `process` until it exits. Return their CPU seconds and peak RSS in bytes."""
    root, cpu_seconds_by_pid, peak_rss_bytes = psutil.Process(process.pid), {}, 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
            return sum(cpu_seconds_by_pid.values()), peak_rss_bytes
        rss_bytes = 0
        for child in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                cpu_seconds_by_pid[child.pid] = sum(child.cpu_times()[:2])
                rss_bytes += child.memory_info().rss
        peak_rss_bytes = max(peak_rss_bytes, rss_bytes)


def measure_command(command: Command) -> CommandUsage:
    """Run `command` and return its usage. CPU time is user plus system, over all threads and processes.

    The kernel's rusage omits processes that are never waited for, such as Spark's JVM and its workers.
    Sampling includes them, so the larger of the two values is used.
    """
    with tempfile.TemporaryDirectory() as directory:
        report_path, stdout_path, stderr_path = (Path(directory, name) for name in ("report", "out", "err"))
        with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
            process = subprocess.Popen(
                [*STOPWATCH, report_path, *command], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
            sampled_cpu_seconds, sampled_rss_bytes = _sample_descendants(process)
        outputs = [path.read_text(errors="replace") for path in (stdout_path, stderr_path)]
        if process.returncode:
            raise SystemExit(f"{shlex.join(map(str, command))} failed:\n{outputs[1]}")
        cpu_seconds, wall_seconds, peak_rss_bytes = map(float, report_path.read_text().split())
    return CommandUsage(
        max(cpu_seconds, sampled_cpu_seconds), wall_seconds, max(peak_rss_bytes, sampled_rss_bytes), *outputs
    )


def compute_median_usage(usages: Sequence[CommandUsage]) -> CommandUsage:
    """Return the median times and memory, with the output of the last run."""
    cpu_seconds, wall_seconds, peak_rss_bytes = (
        median(getattr(usage, name) for usage in usages)
        for name in ("cpu_seconds", "wall_seconds", "peak_rss_bytes")
    )
    return CommandUsage(cpu_seconds, wall_seconds, peak_rss_bytes, usages[-1].stdout, usages[-1].stderr)
