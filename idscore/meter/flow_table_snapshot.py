"""Saves the open flows of a flow table as named arrays, and restores them.

The array names and field names are part of the checkpoint format. Fields are loaded by name, so a release
with a different record layout can load the same snapshot.
"""

import numpy as np

from idscore.api.flows import FlowSettings
from idscore.errors import InputError
from idscore.meter.dtypes import (
    FIRST_SLOT,
    FLOW,
    HEADER_RESERVE_BYTES,
    LINGERING,
    NONE,
    OPEN,
    RECORDED_SIZE_COUNT,
    SIDE,
    FlowTable,
)
from idscore.meter.flow_schema import compute_offsets
from idscore.meter.flow_table_allocation import allocate_flow_table
from idscore.meter.kernels import insert_restored_flows, list_open_slots, pack_blocks

_STORED_METER_NAMES = {
    "payload_bytes": "payload_bytes",
    "last_time": "last_time",
    "clock_time": "now",
    "clock_offset": "stepped_back",
    "outlier_count": "strays",
    "tick": "tick",
    "serial": "serial",
}
"""Field name to stored name, for every METER field that is saved."""

_STORED_FLOW_NAMES = {
    "next_slot": "chain",
    "queue_previous": "older",
    "queue_next": "newer",
    "size_count": "sizes_seen",
    "originator": "opener",
    "last_payload_sender": "last_talker",
    "has_corrupt_time": "misdated",
}
_STORED_SIDE_NAMES = {
    "first_time": "first",
    "last_time": "last",
    "base_seq": "base",
    "next_seq": "next",
    "bitmap_block": "marks",
    "contiguous_length": "have",
    "buffered_length": "reach",
}
"""Field name to stored name. The other FLOW and SIDE fields are stored under their field names."""


def _rename_fields(dtype: np.dtype, new_names: dict[str, str]) -> np.dtype:
    """Return a dtype with the layout of the aligned `dtype`, and its fields renamed by `new_names`."""
    return np.dtype([(new_names.get(name, name), dtype[name]) for name in dtype.names or ()], align=True)


_STORED_METER = np.dtype([(stored_name, "i8") for stored_name in _STORED_METER_NAMES.values()])
_STORED_FLOW = _rename_fields(FLOW, _STORED_FLOW_NAMES)
_STORED_SIDE = _rename_fields(SIDE, _STORED_SIDE_NAMES)


def snapshot_flow_table(table: FlowTable) -> dict[str, np.ndarray]:
    """Return the clock, the open flows and the buffered payloads of `table`, under their stored names."""
    slots = np.empty(table.meter["open_flows"][0], np.int32)
    list_open_slots(table, slots)
    sides = table.sides.reshape(-1, 2)[slots].ravel()
    blocks, offsets = _list_allocated_blocks(sides)
    packed = np.empty(offsets[-1], np.uint8)
    pack_blocks(table, blocks, offsets, packed)
    return {
        "meter": np.array(table.meter[list(_STORED_METER_NAMES)].tolist(), _STORED_METER),
        "flows": table.flows[slots].view(_STORED_FLOW),
        "sides": sides.view(_STORED_SIDE),
        "payloads": packed,
    }


def restore_flow_table(settings: FlowSettings, snapshot: dict[str, np.ndarray]) -> FlowTable:
    """Rebuild the flow table from `snapshot`. Raise InputError if it is invalid or `settings` differ."""
    saved_payload_bytes = int(snapshot["meter"]["payload_bytes"][0])
    if saved_payload_bytes != settings.payload_bytes:
        raise InputError(
            f"The flow table snapshot has payloadBytes={saved_payload_bytes}, "
            f"expected {settings.payload_bytes}."
        )
    flows = _copy_fields_by_name(snapshot["flows"], _STORED_FLOW).view(FLOW)
    sides = _copy_fields_by_name(snapshot["sides"], _STORED_SIDE).view(SIDE)
    blocks, offsets = _list_allocated_blocks(sides)
    if not _is_valid_snapshot(flows, sides, settings) or offsets[-1] != len(snapshot["payloads"]):
        raise InputError(
            "The flow table snapshot is damaged: a field is out of range, or the array lengths disagree "
            f"(flows={len(flows)}, sides={len(sides)}, payloads={len(snapshot['payloads'])})."
        )
    block_count = 0
    for field in ("block", "bitmap_block"):
        side_indices = np.flatnonzero(sides[field] != NONE)
        sides[field][side_indices] = block_count + np.arange(len(side_indices))
        block_count += len(side_indices)
    table = allocate_flow_table(settings, len(flows), len(blocks))
    for field, stored_name in _STORED_METER_NAMES.items():
        table.meter[field] = snapshot["meter"][stored_name]
    table.meter["slots_used"] = end_slot = FIRST_SLOT + len(flows)
    table.meter["blocks_used"] = len(blocks)
    table.flows[FIRST_SLOT:end_slot], table.sides[2 * FIRST_SLOT : 2 * end_slot] = flows, sides
    insert_restored_flows(table, offsets, snapshot["payloads"].copy())
    return table


def _is_valid_snapshot(flows: np.ndarray, sides: np.ndarray, settings: FlowSettings) -> bool:
    """Return True if every value used as an index is in range. Compiled code has no bounds checks."""
    block_capacity = np.where(sides["block"] == NONE, 0, settings.payload_bytes + HEADER_RESERVE_BYTES)
    ranges = [
        (flows["queue"], OPEN, LINGERING),
        (flows["originator"], NONE, 1),
        (flows["first_sender"], 0, 1),
        (flows["size_count"], 0, RECORDED_SIZE_COUNT),
        (sides["port"], 0, 65535),
        (sides["contiguous_length"], 0, sides["buffered_length"]),
        (sides["buffered_length"], 0, block_capacity),
    ]
    return len(sides) == 2 * len(flows) and all(
        ((minimum <= values) & (values <= maximum)).all() for values, minimum, maximum in ranges
    )


def _list_allocated_blocks(sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the payload blocks, then the bitmap blocks, and their offsets when packed."""
    blocks = np.concatenate([sides["block"], sides["bitmap_block"]])
    is_allocated = blocks != NONE
    return blocks[is_allocated], compute_offsets(np.tile(sides["buffered_length"], 2)[is_allocated], np.int64)


def _copy_fields_by_name(records: np.ndarray, dtype: np.dtype) -> np.ndarray:
    converted = np.zeros(len(records), dtype)
    converted[:] = records[list(dtype.names or ())]
    return converted
