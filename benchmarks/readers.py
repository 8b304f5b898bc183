"""The CPU time and memory of each reader and writer, on a small and a large input.

Each line is measured in a separate process, after a warm-up run that excludes imports and compilation.
Readers run with default settings, so host windows are included where a table has addresses and times.
pyarrow only parses. Few of Suricata's events are flows, and a capture's records are its flows.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, json, parquet

from benchmarks.reader_inputs import INPUTS
from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from idscore.writers.table_writer import write_table

SMALL_BYTES, LARGE_BYTES = 100_000, 30_000_000
OUTPUTS = ("write.parquet", "write.csv", "write.jsonl")
_LINE = "{:28}{:>10}{:>10}{:>10}{:>12}{:>9}{:>11}"


def _measure_cpu_time(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.process_time()
    function(*arguments)
    return time.process_time() - start_time


def _read_peak_megabytes() -> int:
    """Return the peak RSS from /proc, because getrusage includes the parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000


def _read_input(path: Path, on_batch: Callable[[pa.RecordBatch], object] = len) -> ReadStatistics:
    storage, statistics = Storage(), ReadStatistics()
    # The table is also its labelsFrom file, so each row is a label rule.
    source = SourceSpec(url=str(path), labels_from=str(path)) if "labelsFrom" in path.name else None
    for batch in read_batches(
        storage, resolve_inputs(storage, [str(path)]), ReaderSettings(), statistics, source
    ):
        on_batch(batch)
    return statistics


def _build_baseline_reader(path: Path) -> Callable[[], object] | None:
    """Return a pyarrow reader for `path` or None. It infers types and loads the whole table unconverted."""
    if path.suffix == ".parquet":
        return lambda: parquet.ParquetFile(path).read(use_threads=False)
    if path.suffix == ".jsonl":
        return lambda: json.read_json(path, json.ReadOptions(use_threads=False))
    if {".csv", ".tsv"} & set(path.suffixes):
        is_zeek = path.suffix == ".tsv"
        options = csv.ReadOptions(use_threads=False, skip_rows=8 * is_zeek, autogenerate_column_names=is_zeek)
        return lambda: csv.read_csv(path, options, csv.ParseOptions(delimiter="\t" if is_zeek else ","))
    return None


def _time_reader(small: Path, large: Path) -> tuple[float, float, int, int, float | None]:
    _read_input(small)
    statistics: list[ReadStatistics] = []
    times = (
        _measure_cpu_time(_read_input, small),
        _measure_cpu_time(lambda: statistics.append(_read_input(large))),
    )
    peak_megabytes, baseline = _read_peak_megabytes(), _build_baseline_reader(large)
    return (
        *times,
        statistics[0].record_count,
        peak_megabytes,
        _measure_cpu_time(baseline) if baseline else None,
    )


def _time_writer(small: Path, large: Path, output_path: Path) -> tuple[float, float, int, int, None]:
    times = []
    for path in (small, small, large):
        batches: list[pa.RecordBatch] = []
        row_count = _read_input(path, batches.append).record_count
        times.append(_measure_cpu_time(write_table, Storage(), str(output_path), batches, pa.schema([])))
    return times[1], times[2], row_count, _read_peak_megabytes(), None


def _prepare_input(name: str, size: int, data_directory: Path, directory: Path) -> Path:
    path = directory / f"{size}-{name}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=directory) as temporary_path:
            INPUTS[name](data_directory, size, Path(temporary_path, name))
            Path(temporary_path, name).rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.readers", description=__doc__)
    parser.add_argument("--only", default="", help="a pattern of the lines' names")
    parser.add_argument("--size", type=float, default=1, help="fraction of the large input's 30 MB")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--inputs", type=Path, default=Path("build/bench/readers"))
    arguments = parser.parse_args()
    arguments.inputs.mkdir(parents=True, exist_ok=True)
    print(_LINE.format("", "small, ms", "large, s", "records", "records/s", "peak MB", "pyarrow, s"))
    for name in filter(re.compile(arguments.only).search, [*INPUTS, *OUTPUTS]):
        paths = [
            _prepare_input("argus.csv" if name in OUTPUTS else name, size, arguments.data, arguments.inputs)
            for size in (SMALL_BYTES, int(LARGE_BYTES * arguments.size))
        ]
        with (
            multiprocessing.get_context("spawn").Pool(1) as pool,
            tempfile.TemporaryDirectory() as output_directory,
        ):
            job = (
                (_time_writer, [*paths, Path(output_directory, name)])
                if name in OUTPUTS
                else (_time_reader, paths)
            )
            small_seconds, large_seconds, row_count, peak_megabytes, baseline_seconds = pool.apply(*job)
        cells = (
            f"{small_seconds * 1000:.0f}",
            f"{large_seconds:.2f}",
            f"{row_count:,}",
            f"{row_count / large_seconds:,.0f}",
            peak_megabytes,
        )
        print(_LINE.format(name, *cells, f"{baseline_seconds:.2f}" if baseline_seconds else ""), flush=True)


if __name__ == "__main__":
    main()
