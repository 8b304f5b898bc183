"""Builds a detector from many flows with payloads, and prints each stage's wall time and peak memory.

Spark runs in its local-cluster mode: a standalone master and workers inside the driver's JVM, and each
executor in a separate JVM with one core, all on this machine's loopback. Models and the detector never
use Spark, so they are built once. Memory is the resident sets of the process and all its descendants,
summed ten times a second, so pages that they share count more than once.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.scale_input import FLOWS_PER_HOUR, write_captures
from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.tree import TreeSpec
from idscore.engines.base import Engine
from idscore.engines.local import LocalEngine
from idscore.stages.dataset.build import build_dataset
from idscore.stages.detector.build import build_detector
from idscore.stages.pipeline import build_models, open_repository
from idscore.stages.tree import build_tree

FLOW_COUNT = 1_400_000
INPUT_DIRECTORY = Path("build/bench").absolute()
STAGES = ("dataset", "tree", "models", "detector")
_PARENT = {"name": "scale"}


@dataclass
class PipelineMeasurement:
    """The wall time and peak memory of each stage of one pipeline run."""

    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    files: list[Any] = field(default_factory=list)
    """The file lists of the dataset and tree manifests, with checksums."""
    notes: list[str] = field(default_factory=list)

    def measure[Result](self, stage: str, function: Callable[[], Result]) -> Result:
        """Return the result of `function`, and record its wall time and peak memory under `stage`."""
        stop_event, sizes = threading.Event(), [_read_total_rss()]

        def sample_memory() -> None:
            while not stop_event.wait(0.1):
                sizes.append(_read_total_rss())

        threading.Thread(target=sample_memory, daemon=True).start()
        start, result = time.perf_counter(), function()
        stop_event.set()
        self.seconds[stage], self.peak_bytes[stage] = time.perf_counter() - start, max(sizes)
        return result


def _read_total_rss() -> int:
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def _start_engine(executor_count: int, directory: Path) -> Iterator[Engine]:
    if not executor_count:
        yield LocalEngine()
        return
    import pyspark
    from pyspark.sql import SparkSession

    from idscore.engines.spark import SparkEngine

    # Workers write under SPARK_HOME, so it is set to a temporary directory.
    for name in ("bin", "jars", "python"):
        (directory / name).symlink_to(Path(pyspark.__file__).with_name(name))
    (directory / "RELEASE").touch()
    os.environ |= {"SPARK_HOME": str(directory), "SPARK_SCALA_VERSION": "2.13", "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings: dict[str, Any] = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    settings |= {"spark.executor.memory": "512m", "spark.log.level": "ERROR"}
    settings["spark.scheduler.minRegisteredResourcesRatio"] = 1
    settings["spark.cores.max"] = executor_count
    master = f"local-cluster[{executor_count},1,512]"
    with SparkSession.builder.master(master).config(map=settings).getOrCreate() as session:
        yield SparkEngine(session)


def measure_pipeline(captures: list[Path], executor_count: int) -> PipelineMeasurement:
    """Run the stages with default specs. An `executor_count` of 0 selects the local engine."""
    run, sources = PipelineMeasurement(), [{"url": str(path), "label": path.stem} for path in captures]
    with tempfile.TemporaryDirectory(dir=captures[0].parent.parent) as directory:
        spec = DatasetSpec.model_validate({"storage": {"url": f"{directory}/store"}, "sources": sources})
        tree_spec, repository = (
            TreeSpec.model_validate({"datasetRef": _PARENT}),
            open_repository(spec.storage),
        )
        with _start_engine(executor_count, Path(directory)) as engine:
            dataset = run.measure("dataset", lambda: build_dataset(spec, repository, engine))
            tree = run.measure("tree", lambda: build_tree(tree_spec, dataset, repository, engine))
        run.files = [artifact.manifest["files"] for artifact in (dataset, tree)]
        if not executor_count:
            detector_spec = DetectorSpec.model_validate({"treeRef": _PARENT})
            models = run.measure("models", lambda: build_models(tree_spec.model_template, tree, repository))
            detector = run.measure(
                "detector", lambda: build_detector(detector_spec, tree, models, repository)
            )
            run.notes = [
                "{records:,} flows, {rows:,} distinct rows, {attacks:,} attacks.".format_map(dataset.summary),
                f"{len(models)} models; the root leaves {models[0].summary.get('unusedRows', 0):,} rows.",
                "Held out: recall {recall:.2%}, false positives {falsePositiveRate:.3%}.".format_map(
                    detector.summary
                ),
            ]
    return run


def measure_in_subprocess(captures: list[Path], executor_count: int) -> PipelineMeasurement:
    """Run `measure_pipeline` in a new process, so that no memory or JVM remains from an earlier run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_pipeline, captures, executor_count).result()


def prepare_captures(size_fraction: float) -> list[Path]:
    """Return labelled captures with about `size_fraction` * FLOW_COUNT flows, writing them if missing."""
    flow_count = max(round(FLOW_COUNT * size_fraction / FLOWS_PER_HOUR), 1) * FLOWS_PER_HOUR
    return write_captures(INPUT_DIRECTORY / f"scale-{flow_count}", flow_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help=f"1 is {FLOW_COUNT:,} flows.")
    parser.add_argument("--executors", type=int, nargs="+", default=[0, 1, 2], help="0 is the local engine.")
    options = parser.parse_args()
    captures, runs = prepare_captures(options.size), []
    print(
        f"{sum(path.stat().st_size for path in captures) / 1e9:.2f} GB of captures, {os.cpu_count()} cores.\n"
    )
    print(f"| Engine | {' | '.join(STAGES)} | all |\n{'|---' * (len(STAGES) + 2)}|")
    for executor_count in options.executors:
        runs.append(run := measure_in_subprocess(captures, executor_count))
        costs = [(run.seconds.get(stage), run.peak_bytes.get(stage, 0)) for stage in STAGES]
        costs.append((None if executor_count else sum(run.seconds.values()), max(run.peak_bytes.values())))
        cells = [f"{seconds:.0f} s, {size / 1e9:.1f} GB" if seconds else "" for seconds, size in costs]
        name = (
            f"Spark, {executor_count} executor{'s' * (executor_count > 1)}"
            if executor_count
            else "Local threads"
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("", *(note for run in runs for note in run.notes), sep="\n")
    if any(run.files != runs[0].files for run in runs):
        raise SystemExit("The engines wrote different files.")
    if len(runs) > 1:
        print("Every engine wrote the same dataset and tree, byte for byte.")


if __name__ == "__main__":
    main()
