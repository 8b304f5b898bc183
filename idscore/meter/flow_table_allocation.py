"""Allocates and grows the flow table."""

import os

import numpy as np

from idscore.api.flows import FlowSettings
from idscore.meter.dtypes import FIRST_SLOT, FLOW, HEADER_RESERVE_BYTES, METER, SECOND, SIDE, FlowTable
from idscore.meter.kernels import GROUP_HEADROOM, MAX_BATCH_FLOWS

INITIAL_SLOT_COUNT, INITIAL_BLOCK_BYTES = 300_000, 256 << 20
"""These reserve only virtual memory: the operating system maps a page on its first write."""


def allocate_flow_table(
    settings: FlowSettings, min_flow_count: int = 0, min_block_count: int = 0
) -> FlowTable:
    """Return an empty table for at least `min_flow_count` flows and `min_block_count` blocks."""
    meter = np.zeros(1, METER)
    meter["idle_timeout"] = min(settings.idle_timeout, 2**32) * SECOND
    meter["active_timeout"] = min(settings.active_timeout, 2**32) * SECOND
    meter["payload_bytes"] = settings.payload_bytes
    meter["max_open_flows"] = settings.max_open_flows
    meter["block_size"] = block_size = settings.payload_bytes + HEADER_RESERVE_BYTES
    meter["seed"] = int.from_bytes(os.urandom(7))
    meter["slots_used"] = FIRST_SLOT
    slot_count = (
        max(min_flow_count, min(settings.max_open_flows + MAX_BATCH_FLOWS, INITIAL_SLOT_COUNT))
        + FIRST_SLOT
        + GROUP_HEADROOM
    )
    block_count = (
        max(min_block_count, min(2 * slot_count, INITIAL_BLOCK_BYTES // block_size)) + GROUP_HEADROOM
    )
    table = FlowTable(
        meter=meter,
        buckets=np.zeros(min(4 << (settings.max_open_flows - 1).bit_length(), 1 << 25), np.uint32),
        flows=np.zeros(slot_count, FLOW),
        sides=np.zeros(2 * slot_count, SIDE),
        blocks=np.empty(block_count * block_size, np.uint8),
        free_blocks=np.empty(block_count, np.int32),
    )
    table.flows["queue_previous"][:FIRST_SLOT] = table.flows["queue_next"][:FIRST_SLOT] = range(FIRST_SLOT)
    return table


def grow_flow_table(table: FlowTable) -> FlowTable:
    """Double each array of `table` that the next packet group could overflow, and return the new table."""
    meter = table.meter[0]
    if meter["open_flows"] + meter["ended_flows"] + FIRST_SLOT + GROUP_HEADROOM > len(table.flows):
        table = table._replace(flows=_double_array(table.flows), sides=_double_array(table.sides))
    if meter["blocks_used"] - meter["free_blocks"] + GROUP_HEADROOM > len(table.free_blocks):
        table = table._replace(
            blocks=_double_array(table.blocks), free_blocks=_double_array(table.free_blocks)
        )
    return table


def _double_array(array: np.ndarray) -> np.ndarray:
    doubled = np.empty(2 * len(array), array.dtype)
    doubled.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return doubled
