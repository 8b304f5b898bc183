"""Comparisons of idscore with baseline tools. To add one, write a builder and register it in COMPARISONS."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.parquet as pq

from benchmarks.accuracy.reference import TUNED_PARAMETERS
from benchmarks.inputs import IDSCORE, BenchmarkWorkspace
from benchmarks.timing import Command, CommandUsage
from idscore.api.dataset import NgramSettings
from idscore.api.tree import TreeSpec

CAPTURE_BYTES = 3 * 10**9
TABLE_ROWS = 4 * 10**6
PAYLOAD_BYTES = 200 * 10**6
POINT_COUNT = 10**6
TRAINING_ROWS = 125_973
SMALL_CAPTURE = "captures/formats/zeek-wikipedia.pcap"


@dataclass(frozen=True)
class BaselineTool:
    """A third-party command that idscore is timed against."""

    name: str
    command: Command
    target: float
    """Minimum ratio of the baseline's time to idscore's time."""
    clock: Literal["cpu_seconds", "wall_seconds"] = "cpu_seconds"


@dataclass(frozen=True)
class ToolComparison:
    """An idscore command and the baseline commands that process the same input."""

    title: str
    command: Command
    baselines: list[BaselineTool]
    summarize: Callable[[Sequence[CommandUsage]], str] = lambda usages: ""
    """Summarizes the output of the commands. The first element is idscore's."""
    warm_up_command: Command | None = None
    """Replaces a slow `command` in the untimed first run."""
    is_short: bool = False
    """Short commands have noisy timings, so they get more runs, and the baselines get a warm-up run."""


def _build_baseline_command(script: str, *arguments: object) -> Command:
    return [sys.executable, Path(__file__).parent / f"peers/{script}.py", *map(str, arguments)]


def _build_step_command(module: str, *arguments: object) -> Command:
    return [sys.executable, "-m", "benchmarks.steps", module, *map(str, arguments)]


def _build_argus_command(capture: Path, output: Path) -> Command:
    cache_directory = Path.home() / ".cache/idscore/argus/usr/sbin"
    program = shutil.which("argus", path=f"{os.environ['PATH']}:/usr/sbin:{cache_directory}")
    if not program:
        raise SystemExit("Argus is not installed: run make bench")
    # -X drops the machine's configuration, -P 0 opens no port, and -r reads a file, not an interface.
    return [program, "-X", "-P", "0", "-r", capture, "-U", "1024", "-J", "-Z", "-A", "-w", output]


def _extract_idscore_summary(usages: Sequence[CommandUsage]) -> str:
    return " ".join(line for line in usages[0].stderr.splitlines() if line.startswith(("Read ", "Found ")))


def build_flows_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare `idscore flows` with Argus and NFStream."""
    capture = workspace.prepare_capture(workspace.scale_count(CAPTURE_BYTES))
    return ToolComparison(
        f"idscore flows, {capture.stat().st_size / 1e6:,.0f} MB of mixed traffic",
        [*IDSCORE, "flows", capture, "--out", workspace.output_directory / "flows.parquet"],
        [
            BaselineTool(
                "Argus", _build_argus_command(capture, workspace.output_directory / "flows.argus"), target=4
            ),
            BaselineTool("NFStream", _build_baseline_command("nfstream_flows", capture), target=20),
        ],
        _extract_idscore_summary,
    )


def build_detect_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare `idscore detect` with Argus. The tiles are benign, so a small attack capture adds alerts."""
    capture = workspace.prepare_capture(workspace.scale_count(CAPTURE_BYTES))
    return ToolComparison(
        f"idscore detect, {capture.stat().st_size / 1e6:,.0f} MB of mixed traffic",
        [*IDSCORE, "detect", workspace.prepare_capture_model(), workspace.prepare_attack_capture(), capture],
        [
            BaselineTool(
                "Argus, metering",
                _build_argus_command(capture, workspace.output_directory / "flows.argus"),
                target=2,
            )
        ],
        _extract_idscore_summary,
    )


def build_score_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare `idscore score` with pyarrow and LightGBM."""
    row_count, train_path = workspace.scale_count(TABLE_ROWS), workspace.get_nsl_kdd_path("Train")
    table = workspace.prepare_table(row_count, "Test", "Train")
    idscore_model = workspace.prepare_model("nsl-kdd", [*IDSCORE, "train", train_path, "--out"])
    baseline_model = workspace.prepare_model(
        "lightgbm.json", _build_baseline_command("lightgbm_score", "fit", train_path)
    )
    return ToolComparison(
        f"idscore score, {row_count:,} NSL-KDD rows",
        [*IDSCORE, "score", idscore_model, table, "--out", workspace.output_directory / "scores.parquet"],
        [
            BaselineTool(
                "pyarrow + LightGBM",
                _build_baseline_command("lightgbm_score", "predict", table, baseline_model),
                target=2,
            )
        ],
    )


def check_same_ngrams(usages: Sequence[CommandUsage]) -> str:
    """Return a summary line, or exit if the commands printed different n-grams."""
    idscore_ngrams, *baseline_ngrams = (usage.stdout.split() for usage in usages)
    if not idscore_ngrams or any(ngrams != idscore_ngrams for ngrams in baseline_ngrams):
        raise SystemExit("The commands selected different n-grams, so their times are not comparable")
    return f"All sides chose the same {len(idscore_ngrams):,} n-grams, in the same order."


def build_ngrams_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare n-gram counting and selection with CountVectorizer and PySpark."""
    byte_count, max_ngrams = workspace.scale_count(PAYLOAD_BYTES), NgramSettings().vocabulary
    directory = workspace.prepare_payloads(byte_count)
    # Spark is compared by wall time because it is the only baseline that uses every core.
    return ToolComparison(
        f"Counting and choosing 3-grams, {byte_count / 1e6:,.0f} MB of payloads",
        _build_step_command("ngrams", directory, max_ngrams),
        [
            BaselineTool(
                "CountVectorizer", _build_baseline_command("sklearn_ngrams", directory, max_ngrams), target=50
            ),
            BaselineTool(
                "PySpark",
                _build_baseline_command("spark_ngrams", directory, max_ngrams),
                target=50,
                clock="wall_seconds",
            ),
        ],
        check_same_ngrams,
    )


def compute_mean_l1_distance(points: np.ndarray, centroids: np.ndarray) -> float:
    """Return the mean L1 distance from each point to its nearest centroid."""
    return float(np.min([np.abs(points - centroid).sum(axis=1) for centroid in centroids], axis=0).mean())


def build_kmeans_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare the tree stage's k-means with MLlib's."""
    row_count, cluster_count = workspace.scale_count(POINT_COUNT), TreeSpec.model_fields["clusters"].default
    directory = workspace.prepare_points(row_count)

    def compare_objectives(usages: Sequence[CommandUsage]) -> str:
        points = np.column_stack([axis.to_numpy() for axis in pq.read_table(directory).columns])
        idscore_distance, baseline_distance = (
            compute_mean_l1_distance(points, np.array(json.loads(usage.stdout))) for usage in usages
        )
        outcome = "met" if idscore_distance <= baseline_distance else "missed"
        distances = f"idscore {idscore_distance:.1f}, MLlib {baseline_distance:.1f}"
        return f"Mean L1 distance to the nearest centre: {distances}: {outcome}."

    dimension_count = len(pq.ParquetDataset(directory).schema)
    return ToolComparison(
        f"k-means, {row_count:,} rows, {dimension_count} axes, {cluster_count} clusters",
        _build_step_command("kmeans", directory, cluster_count),
        [
            BaselineTool(
                "MLlib",
                _build_baseline_command("spark_kmeans", directory, cluster_count),
                target=5,
                clock="wall_seconds",
            )
        ],
        compare_objectives,
    )


def build_train_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare `idscore train` with ten LightGBM fits."""
    # Only idscore drops duplicate rows, so the table is never tiled beyond TRAINING_ROWS.
    row_count = min(workspace.scale_count(TRAINING_ROWS), TRAINING_ROWS)
    table, command = (
        workspace.prepare_table(row_count, "Train"),
        [*IDSCORE, "train", "--out", workspace.output_directory / "model"],
    )
    baseline_command = _build_baseline_command("lightgbm_train", table, json.dumps(TUNED_PARAMETERS), 10)
    return ToolComparison(
        f"idscore train, {row_count:,} NSL-KDD rows",
        [*command, table],
        [BaselineTool("10 tuned LightGBM fits", baseline_command, target=1, clock="wall_seconds")],
        warm_up_command=[*command, workspace.prepare_table(min(row_count, 10_000), "Train")],
    )


def build_help_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare the startup time of `idscore --help` with that of a minimal typer script."""
    baseline = BaselineTool(
        "A typer script", _build_baseline_command("typer_help", "--help"), target=0.5, clock="wall_seconds"
    )
    return ToolComparison("idscore --help", [*IDSCORE, "--help"], [baseline], is_short=True)


def build_small_detect_comparison(workspace: BenchmarkWorkspace) -> ToolComparison:
    """Compare `idscore detect` on a small capture with the startup time of pyarrow and numba."""
    return ToolComparison(
        "idscore detect, a small capture",
        [*IDSCORE, "detect", workspace.prepare_capture_model(), workspace.data_directory / SMALL_CAPTURE],
        [
            BaselineTool(
                "pyarrow + numba", _build_baseline_command("numba_start"), target=0.5, clock="wall_seconds"
            )
        ],
        _extract_idscore_summary,
        is_short=True,
    )


COMPARISONS: dict[str, Callable[[BenchmarkWorkspace], ToolComparison]] = {
    "flows": build_flows_comparison,
    "detect": build_detect_comparison,
    "score": build_score_comparison,
    "ngrams": build_ngrams_comparison,
    "kmeans": build_kmeans_comparison,
    "train": build_train_comparison,
    "help": build_help_comparison,
    "small-detect": build_small_detect_comparison,
}
