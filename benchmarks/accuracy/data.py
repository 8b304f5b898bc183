"""The public data sets as training and test sources. The label is None if the file has a label column."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN
from idscore.storage.router import Storage

LabelledPaths = list[tuple[str | None, Path]]


@dataclass(frozen=True)
class BenchmarkDataSet:
    """The training and test sources of one public data set."""

    train: LabelledPaths
    test: LabelledPaths
    false_positive_rate: float
    """The false-positive rate at which misses are counted."""


def read_sources(sources: LabelledPaths, host_windows: bool = True) -> pa.Table:
    """Read all `sources` into one table."""
    storage, reader_settings = Storage(), ReaderSettings(host_windows=host_windows)
    streams = [
        (SourceSpec(url=str(path), label=label), resolve_inputs(storage, [str(path)]))
        for label, path in sources
    ]
    batches = [
        batch
        for source, files in streams
        for batch in read_batches(storage, files, reader_settings, ReadStatistics(), source)
    ]
    return pa.concat_tables(map(pa.table, batches))


def _prepare_ustc(directory: Path, work_directory: Path) -> BenchmarkDataSet:
    """Split USTC-TFC2016, which has no official split: a random 20% of the flows are the test set."""
    train, test = work_directory / "ustc-train.parquet", work_directory / "ustc-test.parquet"
    if not test.exists():
        files = sorted(directory.glob("*/*.pcap.gz"))
        labelled: LabelledPaths = [
            (BENIGN if path.parent.name == BENIGN else path.name.split(".")[0], path) for path in files
        ]
        flows = read_sources(labelled, host_windows=False)
        flows = flows.drop_columns(["src_ip", "dst_ip", "src_port", "start", "end", "source_file"])
        is_test = np.random.default_rng(0).random(len(flows)) < 0.2
        pq.write_table(flows.filter(~is_test), train)
        pq.write_table(flows.filter(is_test), test)
    return BenchmarkDataSet([(None, train)], [(None, test)], 0.001)


def _prepare_adfa(archive: Path, work_directory: Path) -> BenchmarkDataSet:
    """Split ADFA-LD: training traces with attack runs 1 to 7, validation traces with runs 8 to 10."""
    root = work_directory / "ADFA-LD"
    if not root.exists():
        with tarfile.open(archive) as tar:
            tar.extractall(work_directory, filter="data")
    train: LabelledPaths = [(BENIGN, root / "Training_Data_Master")]
    test: LabelledPaths = [(BENIGN, root / "Validation_Data_Master")]
    for run_directory in sorted((root / "Attack_Data_Master").iterdir()):
        family, run_number = run_directory.name.rsplit("_", 1)
        (train if int(run_number) <= 7 else test).append((family, run_directory))
    return BenchmarkDataSet(train, test, 0.05)


def prepare_data_sets(directory: Path, work_directory: Path) -> dict[str, BenchmarkDataSet]:
    """Return the data sets by name. Derived files are written to `work_directory`."""

    def build_table_data_set(train: str, test: str, rate: float) -> BenchmarkDataSet:
        return BenchmarkDataSet([(None, directory / train)], [(None, directory / test)], rate)

    def list_csic_sources(split: str) -> LabelledPaths:
        return [(label, directory / f"csic2010/{split}-{label}.pcap.gz") for label in (BENIGN, "attack")]

    return {
        "NSL-KDD": build_table_data_set("nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd/KDDTest+.txt.gz", 0.05),
        "UNSW-NB15": build_table_data_set("unsw-nb15/train.csv.gz", "unsw-nb15/test.csv.gz", 0.01),
        "CICIDS2017": build_table_data_set("cicids2017/train.csv.gz", "cicids2017/test.csv.gz", 0.001),
        "CTU-13": build_table_data_set("ctu13/train.binetflow.gz", "ctu13/test.binetflow.gz", 0.001),
        "CSIC 2010": BenchmarkDataSet(list_csic_sources("train"), list_csic_sources("test"), 0.001),
        "USTC-TFC2016": _prepare_ustc(directory / "ustc-tfc2016", work_directory),
        "ADFA-LD": _prepare_adfa(directory / "adfa-ld/ADFA-LD.tar.xz", work_directory),
    }
