"""Runs the commands of each comparison, and prints their times, peak memory and ratios."""

import argparse
import os
import platform
import shutil
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from benchmarks.comparisons import COMPARISONS, ToolComparison
from benchmarks.inputs import BenchmarkWorkspace
from benchmarks.timing import Command, CommandUsage, compute_median_usage, measure_command

ROOT = Path(__file__).resolve().parents[1]
SHORT_COMMAND_REPEAT_FACTOR = 5
CLOCK_LABELS = {"cpu_seconds": "CPU", "wall_seconds": "wall"}


def measure_comparison(
    comparison: ToolComparison, output_directory: Path, repeats: int
) -> list[CommandUsage]:
    """Return the median usage of idscore, then of each baseline. Runs alternate to spread system noise."""

    def run_once(command: Command) -> CommandUsage:
        output_directory.mkdir()
        usage = measure_command(command)
        shutil.rmtree(output_directory)  # Argus would append to its last output.
        return usage

    commands = [comparison.command, *(baseline.command for baseline in comparison.baselines)]
    # Fills numba's cache and the page cache, which the baselines also use.
    for command in commands if comparison.is_short else [comparison.warm_up_command or comparison.command]:
        run_once(command)
    repeats *= SHORT_COMMAND_REPEAT_FACTOR if comparison.is_short else 1
    rounds = [[run_once(command) for command in commands] for _ in range(repeats)]
    return [compute_median_usage(usages) for usages in zip(*rounds, strict=True)]


def build_result_table(
    comparison: ToolComparison, idscore_usage: CommandUsage, baseline_usages: list[CommandUsage]
) -> Table:
    """Return a table of the times, peak memory, time ratios and target outcomes."""

    def format_usage(usage: CommandUsage) -> list[str]:
        return [f"{usage.cpu_seconds:.2f}", f"{usage.wall_seconds:.2f}", f"{usage.peak_rss_bytes / 1e6:,.0f}"]

    names = "CPU s", "Wall s", "Peak MB", "CPU ratio", "Wall ratio", "Target"
    columns = (Column(name, justify="right") for name in names)
    table = Table(Column(no_wrap=True), *columns, title=comparison.title, title_justify="left")
    table.add_row("idscore", *format_usage(idscore_usage))
    for baseline, usage in zip(comparison.baselines, baseline_usages, strict=True):
        ratios = {clock: getattr(usage, clock) / getattr(idscore_usage, clock) for clock in CLOCK_LABELS}
        outcome = "met" if ratios[baseline.clock] >= baseline.target else "missed"
        target_cell = f"{CLOCK_LABELS[baseline.clock]} {baseline.target:g}: {outcome}"
        table.add_row(
            baseline.name, *format_usage(usage), *(f"{ratio:.2f}" for ratio in ratios.values()), target_cell
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS), help="comparisons to run"
    )
    parser.add_argument("--size", type=float, default=1.0, help="fraction of the full input size (default 1)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each command (default 3)")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="the public data sets")
    parser.add_argument("--inputs", type=Path, default=ROOT / "build/bench", help="keeps the tiled inputs")
    parser.add_argument("--models", type=Path, help="keeps trained models for later runs (default: none)")
    arguments = parser.parse_args()
    if arguments.size <= 0 or arguments.repeats < 1:
        parser.error(f"--size={arguments.size} and --repeats={arguments.repeats} must both be above 0")
    if not arguments.data.is_dir():
        parser.error(f"--data={arguments.data} is not a directory; docs/performance.md lists the data sets")

    console = Console(highlight=False, width=100)
    console.print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}.")
    console.print(f"Medians of {arguments.repeats}. A ratio is the peer's time over idscore's.")
    arguments.inputs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.inputs) as temporary_directory:
        models, output_directory = (
            arguments.models or Path(temporary_directory),
            Path(temporary_directory, "output"),
        )
        models.mkdir(parents=True, exist_ok=True)
        workspace = BenchmarkWorkspace(
            arguments.data, arguments.inputs, models, output_directory, arguments.size
        )
        for name in arguments.only:
            with console.status(f"Timing {name}", refresh_per_second=1):
                comparison = COMPARISONS[name](workspace)
                usages = measure_comparison(comparison, output_directory, arguments.repeats)
            console.print(build_result_table(comparison, usages[0], usages[1:]))
            console.print(comparison.summarize(usages), markup=False)


if __name__ == "__main__":
    main()
