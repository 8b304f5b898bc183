"""The commands and common mistakes of a first-time user."""

import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from idscore.api.sources import ReaderSettings
from idscore.ingest.files.non_data_files import NON_DATA_FILE_REASON, find_non_data_files
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.tables import run_idscore


def test_version_option_prints_version():
    assert run_idscore("--version").stdout == f"idscore {version('idscore')}\n"


def test_model_as_last_argument_reports_argument_order(model, synthetic_directory):
    assert (
        "Pass the model as the first argument"
        in run_idscore("detect", synthetic_directory / "live.pcap", model, status=1).stderr
    )


def test_detect_summary_names_attackers_and_cases_directory_is_private(model, synthetic_directory, tmp_path):
    summary = run_idscore(
        "detect", model, synthetic_directory / "live.pcap", "--cases", tmp_path / "cases", umask=0
    ).stderr
    assert (tmp_path / "cases").stat().st_mode & 0o777 == 0o700
    assert f"port-scan from {LIVE_ATTACKERS['port-scan']}, " in summary and "Warning" not in summary


@pytest.mark.parametrize("is_archive", [False, True])
def test_non_data_files_next_to_captures_are_counted_and_skipped(
    model, synthetic_directory, tmp_path, is_archive
):
    def read_statistics(path):
        statistics = ReadStatistics()
        list(read_batches(Storage(), resolve_inputs(Storage(), [str(path)]), ReaderSettings(), statistics))
        return statistics

    capture, directory = synthetic_directory / "train/port-scan.pcap", tmp_path / "captures"
    shutil.copytree(model, directory / "model")
    (directory / "README.md").write_text(
        "Taken at the office, on Monday\nby port mirror, on the core switch\n"
    )
    non_data_file_count = sum(path.is_file() for path in directory.rglob("*"))
    shutil.copy(capture, directory / "notes")  # The content, not the name, determines the format.
    shutil.copy(synthetic_directory / "train/beacon.pcap", directory)
    statistics = read_statistics(
        shutil.make_archive(tmp_path / "all", "tar", directory) if is_archive else directory
    )
    assert statistics.skipped[NON_DATA_FILE_REASON] == non_data_file_count
    assert (
        statistics.packet_count
        == read_statistics(capture).packet_count + read_statistics(directory / "beacon.pcap").packet_count
    )


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.pcap b.pcapng.gz c.pcap1 info.txt SHA256SUMS Thumbs.db", "info.txt SHA256SUMS Thumbs.db"),
        ("KDDTrain+.txt README.txt", "README.txt"),
        ("a.pcap flows.txt flows.csv", ""),
        ("notes.txt", ""),
    ],
)
def test_find_non_data_files_excludes_possible_traffic_files(names, expected):
    assert find_non_data_files(names.split()) == set(expected.split())


def test_compilation_notice_is_printed_once():
    script = (
        "import numba; from idscore.cli.console import register_compilation_notice;"
        "register_compilation_notice();"
        "numba.njit(lambda: 1)(); numba.njit(lambda: 2)()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stderr.count("Compiling for this machine") == 1
