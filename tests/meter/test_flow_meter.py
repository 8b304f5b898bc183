"""FlowMeter on a stream: read and file boundaries, pipes, output order, maxOpenFlows and snapshots."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

from idscore.api.flows import FlowSettings
from idscore.errors import InputError
from idscore.meter import flow_table_allocation
from idscore.meter.flow_meter import FlowMeter
from idscore.records.read_statistics import ReadStatistics
from tests.meter.crafting import (
    CLIENT,
    TcpConnectionBuilder,
    build_ip_packet,
    build_pcap,
    build_pcapng,
    build_tcp_segment,
    build_udp_packet,
)
from tests.meter.metering import concat_flow_batches, get_fields, meter_files, meter_packets
from tests.meter.traffic import HOST_PAIRS, generate_mixed_traffic, meter_corrupt_capture

ROOT = Path(__file__).parents[2]
HYPOTHESIS_SETTINGS = settings(derandomize=True, deadline=None, max_examples=40)
SEEDS = st.integers(0, 10**6)


class ShortReadStream(io.BytesIO):
    """A stream whose reads return at most one of `read_sizes` bytes."""

    def __init__(self, content, read_sizes):
        super().__init__(content)
        self.read_sizes = read_sizes

    def readinto1(self, buffer):
        return super().readinto1(buffer[: self.read_sizes[self.tell() % len(self.read_sizes)]])


def generate_packets(seed, hosts=None):
    return [
        (seconds, packet)
        for seconds, host_pair, packet in generate_mixed_traffic(seed)
        if hosts in (None, host_pair)
    ]


def read_capture(meter, capture):
    return concat_flow_batches(meter.read(io.BytesIO(capture), "test.pcap"))


def create_meter(**settings):
    return FlowMeter(FlowSettings(**settings), ReadStatistics())


@HYPOTHESIS_SETTINGS
@given(
    SEEDS, st.sampled_from([build_pcap, build_pcapng]), st.lists(st.integers(1, 700), min_size=1, max_size=5)
)
def test_flows_are_independent_of_read_sizes(seed, build_capture, read_sizes):
    capture = build_capture(generate_packets(seed))
    assert meter_files([ShortReadStream(capture, read_sizes)]) == meter_files([capture])


@HYPOTHESIS_SETTINGS
@given(SEEDS, st.lists(st.integers(0, 150), max_size=4), st.sampled_from([16, 1000]), st.booleans())
def test_flows_are_independent_of_file_boundaries_and_restarts(
    seed, split_indices, max_open_flows, should_restart
):
    packets, meter, batches = generate_packets(seed), create_meter(max_open_flows=max_open_flows), []
    for start, end in zip([0, *sorted(split_indices)], [*sorted(split_indices), None], strict=True):
        batches.append(read_capture(meter, build_pcap(packets[start:end])))
        if should_restart:
            snapshot_file = io.BytesIO()
            np.savez(snapshot_file, **meter.take_snapshot())
            meter = create_meter(max_open_flows=max_open_flows)
            meter.restore(dict(np.load(io.BytesIO(snapshot_file.getvalue()))))
    assert (
        concat_flow_batches([*batches, *meter.finish()])
        == meter_files([build_pcap(packets)], max_open_flows=max_open_flows)[0]
    )


@HYPOTHESIS_SETTINGS
@given(SEEDS)
def test_sharding_by_address_pair_gives_the_same_flows(seed):
    sharded_flows = [flow for hosts in HOST_PAIRS for flow in meter_packets(generate_packets(seed, hosts))]
    assert sorted(sharded_flows, key=repr) == sorted(meter_packets(generate_packets(seed)), key=repr)


def test_flow_continues_across_rotated_files():
    packets = [(i, packet) for i, packet in enumerate(TcpConnectionBuilder().build_session())]
    assert meter_files([build_pcap(packets[:4]), build_pcapng(packets[4:])])[0].to_pylist() == meter_packets(
        packets
    )


def test_closed_flow_is_emitted_after_linger_and_idle_flow_after_idle_timeout():
    meter = create_meter()
    assert (
        len(read_capture(meter, build_pcap([build_udp_packet(), *TcpConnectionBuilder().build_session()])))
        == 0
    )
    protocols_by_second = {
        second: read_capture(meter, build_pcap([(second, b"")]))["protocol"].to_pylist()
        for second in range(1, 130)
    }
    assert {second: flows for second, flows in protocols_by_second.items() if flows} == {13: [6], 123: [17]}


def test_idle_flows_expire_after_backward_clock_jump():
    packets = [(10**6, build_udp_packet())] + [(second, b"") for second in range(130)]
    assert len(read_capture(create_meter(), build_pcap(packets))) == 1


def test_pipe_input_yields_ended_flows_before_eof():
    read_fd, write_fd = os.pipe()
    with open(read_fd, "rb") as source, ThreadPoolExecutor() as pool, open(write_fd, "wb", 0) as sink:
        sink.write(build_pcap([*TcpConnectionBuilder().build_session(), (20, build_udp_packet())]))
        first_batch = pool.submit(next, create_meter().read(source, "-")).result(timeout=300)
    assert first_batch["state"].to_pylist() == ["SF"]


def build_syn_flood(packet_count):
    return [
        build_ip_packet(6, build_tcp_segment((1024 + i % 60_000, 1 + i // 60_000), "S", i, 0), "10.0.0.1")
        for i in range(packet_count)
    ]


def test_syn_flood_evicts_oldest_flows_with_warning_and_no_loss():
    active_connection, packets = TcpConnectionBuilder(), []
    for syn in build_syn_flood(500):
        packets += [syn, active_connection.send_from_client("A", b"x")]
    flows, statistics = meter_files([build_pcap(packets)], max_open_flows=16)
    flood_ports = [flow["src_port"] for flow in flows.to_pylist() if flow["src_ip"] != CLIENT]
    assert flood_ports == list(range(1024, 1524))
    assert len(flows) == 501
    (warning,) = statistics.warnings
    assert "More than 16 flows" in warning


def test_file_input_yields_full_batches():
    meter = create_meter(max_open_flows=16)
    batches = list(meter.read(io.BytesIO(build_pcap(build_syn_flood(40_016))), "test.pcap"))
    assert [len(batch) for batch in batches] == [32_000, 8_000]


def test_flow_table_growth_does_not_change_flows(monkeypatch):
    packets = [build_udp_packet(b"%d" % port, ports=(port, 53)) for port in range(2000, 2300)]
    expected = meter_packets(packets)
    monkeypatch.setattr(flow_table_allocation, "INITIAL_SLOT_COUNT", 4)
    monkeypatch.setattr(flow_table_allocation, "INITIAL_BLOCK_BYTES", 1)
    assert meter_packets(packets) == expected


def test_snapshot_size_depends_only_on_open_flows_and_payload():
    def measure_snapshot_bytes(packets):
        meter = create_meter()
        read_capture(meter, build_pcap(packets))
        return sum(array.nbytes for array in meter.take_snapshot().values())

    assert measure_snapshot_bytes([]) < 2000
    assert measure_snapshot_bytes(build_syn_flood(100)) - measure_snapshot_bytes([]) < 100 * 500
    assert (
        measure_snapshot_bytes([build_udp_packet(b"12345")]) - measure_snapshot_bytes([build_udp_packet(b"")])
        == 5
    )


def test_snapshot_with_reordered_fields_is_restored_by_name():
    meter, restored_meter = create_meter(), create_meter()
    read_capture(meter, build_pcap([build_udp_packet(b"12345")]))
    snapshot = meter.take_snapshot()
    for name in ("meter", "flows", "sides"):
        snapshot[name] = repack_fields(snapshot[name][list(reversed(snapshot[name].dtype.names))])
    restored_meter.restore(snapshot)
    assert concat_flow_batches(restored_meter.finish()) == concat_flow_batches(meter.finish())


def test_snapshot_with_different_payload_bytes_is_rejected():
    with pytest.raises(InputError, match="payloadBytes"):
        create_meter(payload_bytes=10).restore(create_meter().take_snapshot())


def test_flows_before_corrupt_record_are_retained():
    meter, batches = create_meter(), []
    with pytest.raises(InputError):
        for batch in meter.read(
            io.BytesIO(
                build_pcap([*TcpConnectionBuilder().build_session(), (20, build_udp_packet())]) + b"\xff" * 20
            ),
            "x",
        ):
            batches.append(batch)
    assert [
        get_fields(flow, "protocol") for flow in concat_flow_batches([*batches, *meter.finish()]).to_pylist()
    ] == [
        (6,),
        (17,),
    ]


def test_cached_kernels_run_without_importing_scipy_or_pandas():
    capture = build_pcap(generate_packets(0))
    flows, _ = meter_files([capture])
    script = """if True:
        import sys
        import idscore.meter.flow_schema, idscore.meter.pcap_headers
        assert "numba" not in sys.modules
        from idscore.api.flows import FlowSettings
        from idscore.meter.flow_meter import FlowMeter
        from idscore.records.read_statistics import ReadStatistics
        meter = FlowMeter(FlowSettings(), ReadStatistics())
        print(sum(map(len, [*meter.read(sys.stdin.buffer, "-"), *meter.finish()])))
        assert not {"pandas", "scipy.linalg"} & set(sys.modules)
    """
    assert int(subprocess.check_output([sys.executable, "-c", script], input=capture, cwd=ROOT)) == len(flows)


def test_corrupt_captures_account_for_every_packet():
    for seed in range(100):
        meter_corrupt_capture(seed)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_fuzzed_captures_cause_no_out_of_bounds_access(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.meter.traffic", "600"]
    subprocess.run(command, env=environment, cwd=ROOT, check=True, timeout=3600)


@pytest.mark.parametrize("array_name", ["flows", "sides"])
def test_corrupt_snapshot_is_rejected(array_name):
    meter = create_meter()
    read_capture(meter, build_pcap([build_udp_packet()]))
    snapshot = meter.take_snapshot()
    snapshot[array_name][:] = 0x7F
    with pytest.raises(InputError, match="damaged"):
        create_meter().restore(snapshot)
