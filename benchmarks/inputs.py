"""Benchmark inputs and models, generated once from the public data sets."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.accuracy.data import LabelledPaths, read_sources
from benchmarks.encoding import fit_default_encoder
from benchmarks.tiles import tile_captures, tile_rows, truncate_capture
from benchmarks.timing import Command, measure_command
from idscore.clustering.projection import RowProjector
from idscore.features.labelled_examples import get_attack_mask
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import BENIGN

IDSCORE = [sys.executable, "-m", "idscore"]
TRAINING_TILES = {"byte_count": 10**8, "first_tile": 10_000}
"""Tiles at other addresses and times than any timed capture's."""
PART_COUNT = 8
PAYLOAD = "src_payload"


def _write_parts(table: pa.Table, row_count: int, directory: Path) -> None:
    """Write `row_count` shuffled rows of `table`, repeated as needed, as PART_COUNT Parquet files."""
    directory.mkdir()
    order = np.random.default_rng(0).permutation(max(row_count, len(table)))[:row_count] % len(table)
    for index, part in enumerate(np.array_split(order, PART_COUNT)):
        pq.write_table(table.take(part), directory / f"part-{index}.parquet", use_dictionary=False)


def _create_if_missing(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        temporary_path = path.with_suffix(".unfinished")
        shutil.rmtree(temporary_path, ignore_errors=True)
        write(temporary_path)
        temporary_path.replace(path)
    return path


@dataclass(frozen=True)
class BenchmarkWorkspace:
    """The directories of a benchmark run. The `prepare_` methods create missing files and return paths."""

    data_directory: Path
    """The public data sets."""
    input_directory: Path
    """Persists between runs."""
    model_directory: Path
    """A model that is missing here is trained, by the code being timed."""
    output_directory: Path
    """Emptied after each command."""
    size_fraction: float
    """Fraction of the full input size."""

    def scale_count(self, full_count: int) -> int:
        return max(round(full_count * self.size_fraction), 1)

    def prepare_capture(self, byte_count: int, first_tile: int = 0) -> Path:
        samples = sorted(self.data_directory.glob("captures/mixed/*.gz"))
        name = f"mixed-{byte_count}-from-{first_tile}.pcap" if first_tile else f"mixed-{byte_count}.pcap"
        return _create_if_missing(
            self.input_directory / name, lambda path: tile_captures(samples, path, byte_count, first_tile)
        )

    def prepare_attack_capture(self) -> Path:
        """Return a capture of web attacks unseen in training: about one per hundred timed flows."""
        capture = self.data_directory / "benchmarks/csic2010/test-attack.pcap.gz"
        return _create_if_missing(
            self.input_directory / f"attacks-{self.size_fraction}.pcap",
            lambda path: truncate_capture(capture, path, self.size_fraction),
        )

    def get_nsl_kdd_path(self, part: str) -> Path:
        return self.data_directory / f"benchmarks/nsl-kdd/KDD{part}+.txt.gz"

    def prepare_table(self, row_count: int, *parts: str) -> Path:
        path = self.input_directory / f"nsl-kdd-{'-'.join(parts).lower()}-{row_count}.csv"
        return _create_if_missing(
            path, lambda path: tile_rows([self.get_nsl_kdd_path(part) for part in parts], path, row_count)
        )

    def prepare_labelled_captures(self) -> LabelledPaths:
        """Return the training sources: tiled benign traffic, CSIC 2010, and ten malware families."""
        data_set_directory = self.data_directory / "benchmarks"
        malware = sorted(data_set_directory.glob("ustc-tfc2016/malware/*.pcap.gz"))
        return [
            (BENIGN, self.prepare_capture(**TRAINING_TILES)),
            (BENIGN, data_set_directory / "csic2010/train-benign.pcap.gz"),
            ("web-attack", data_set_directory / "csic2010/train-attack.pcap.gz"),
            *((path.name.split(".")[0], path) for path in malware),
        ]

    def prepare_payloads(self, byte_count: int) -> Path:
        """Return a directory with about `byte_count` bytes of client payloads from the training sources."""

        def write_payloads(directory: Path) -> None:
            flows = to_single_batch(read_sources(self.prepare_labelled_captures(), host_windows=False))
            table = pa.table({PAYLOAD: flows[PAYLOAD].fill_null(b""), "is_attack": get_attack_mask(flows)})
            _write_parts(table, round(byte_count / table[PAYLOAD].nbytes * len(table)), directory)

        return _create_if_missing(self.input_directory / f"payloads-{byte_count}", write_payloads)

    def prepare_points(self, row_count: int) -> Path:
        """Return a directory of NSL-KDD rows in the tree stage's projection, one column per dimension."""

        def write_points(directory: Path) -> None:
            table = to_single_batch(
                read_sources([(None, self.get_nsl_kdd_path(part)) for part in ("Train", "Test")])
            )
            encoder = fit_default_encoder(table)
            axes = RowProjector(encoder).project(encoder.encode(table)).T
            _write_parts(
                pa.table({f"x{index}": axis for index, axis in enumerate(axes)}), row_count, directory
            )

        return _create_if_missing(self.input_directory / f"points-{row_count}", write_points)

    def prepare_model(self, name: str, train_command: Command) -> Path:
        """Return the model's path. If it is missing, run `train_command` with the path appended."""
        return _create_if_missing(
            self.model_directory / name, lambda path: measure_command([*train_command, path])
        )

    def prepare_capture_model(self) -> Path:
        sources = [f"{label}={path}" for label, path in self.prepare_labelled_captures()]
        return self.prepare_model("captures", [*IDSCORE, "train", *sources, "--out"])
