"""Runs the flow meter on in-memory captures."""

import io

import pyarrow as pa

from idscore.api.flows import FlowSettings
from idscore.meter.flow_meter import FlowMeter
from idscore.meter.flow_schema import FLOW_SCHEMA
from idscore.records.read_statistics import ReadStatistics
from tests.meter.crafting import build_pcap


def concat_flow_batches(batches):
    batch = pa.concat_batches([pa.RecordBatch.from_pylist([], FLOW_SCHEMA), *batches])
    batch.validate(full=True)
    return batch


def meter_files(files, **settings):
    """Return the flows of `files` (bytes or streams) as one batch, and the ReadStatistics.

    Assert that every packet is either in a flow or counted as skipped.
    """
    statistics = ReadStatistics()
    meter = FlowMeter(FlowSettings(**settings), statistics)
    streams = [io.BytesIO(file) if isinstance(file, bytes) else file for file in files]
    batches = [batch for stream in streams for batch in meter.read(stream, "test.pcap")]
    flows = concat_flow_batches([*batches, *meter.finish()])
    metered_packet_count = sum(flows["src_packets"].to_pylist()) + sum(flows["dst_packets"].to_pylist())
    assert metered_packet_count + statistics.skipped.total() == statistics.packet_count
    return flows, statistics


def meter_packets(packets, link_type=101, snap_length=None, **settings):
    return meter_files([build_pcap(packets, link_type, snap_length=snap_length)], **settings)[0].to_pylist()


def meter_single_flow(packets, link_type=101, **options):
    (flow,) = meter_packets(packets, link_type, **options)
    return flow


def get_fields(flow, *names):
    return tuple(flow[name] for name in names)
