"""The meter's time and memory as the capture grows."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.meter.crafting import TcpConnectionBuilder, build_pcap

# Peak memory is read from VmHWM, because getrusage inherits the parent process's peak.
MEASUREMENT_SCRIPT = """
import json, re, sys, time
from idscore.api.sources import ReaderSettings
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage

for path in sys.argv[1:]:
    statistics, start_time = ReadStatistics(), time.process_time()
    for _ in read_batches(Storage(), resolve_inputs(Storage(), [path]), ReaderSettings(), statistics):
        pass
seconds = time.process_time() - start_time
peak_mib = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
counts = {"packets": statistics.packet_count, "flows": statistics.record_count}
print(json.dumps(counts | {"seconds": seconds, "MiB": peak_mib}))
"""
CONNECTIONS_PER_SECOND = 250


def write_capture(path, duration_seconds):
    """Write complete TCP connections at a constant rate, each from a new client address."""
    marker = bytes([10, 254, 253, 252])
    packets = TcpConnectionBuilder(hosts=("10.254.253.252", "192.0.2.1")).build_session(b"q" * 60, b"r" * 200)
    header, session_bytes = build_pcap([], 101), build_pcap(packets, 101)[24:]
    client_address_offsets = [
        offset for offset in range(len(session_bytes)) if session_bytes.startswith(marker, offset)
    ]
    timestamp_offsets = np.cumsum([0, *(16 + len(packet) for packet in packets[:-1])])
    block = np.tile(np.frombuffer(session_bytes, np.uint8), (CONNECTIONS_PER_SECOND, 1))
    with path.open("wb") as file:
        file.write(header)
        for second in range(duration_seconds):
            addresses = (
                (10 << 24) + second * CONNECTIONS_PER_SECOND + np.arange(CONNECTIONS_PER_SECOND)
            ).astype(">u4")
            for offset in client_address_offsets:
                block[:, offset : offset + 4] = addresses.view(np.uint8).reshape(-1, 4)
            for offset in timestamp_offsets:
                block[:, offset : offset + 4] = np.array([1_700_000_000 + second], "<u4").view(np.uint8)
            file.write(block.data)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_metering_takes_linear_time_and_constant_memory(tmp_path):
    warmup_path, capture_path = tmp_path / "warm.pcap", tmp_path / "steady.pcap"
    write_capture(warmup_path, 1)

    def measure_capture(duration_seconds):
        write_capture(capture_path, duration_seconds)
        command = [sys.executable, "-c", MEASUREMENT_SCRIPT, warmup_path, capture_path]
        metrics = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        capture_path.unlink()
        assert metrics["flows"] == duration_seconds * CONNECTIONS_PER_SECOND
        return metrics

    measure_capture(1)  # Compile first, so that the compiler's memory is not measured.
    short_metrics, long_metrics = measure_capture(1000), measure_capture(10_000)
    print(short_metrics, long_metrics)
    assert long_metrics["seconds"] < 15 * short_metrics["seconds"]
    assert long_metrics["MiB"] < 1.15 * short_metrics["MiB"]
