"""Reassembles the payload prefix of each flow direction. Where packets overlap, the first copy is retained.

A side allocates a payload block on its first payload byte, and a bitmap block only while it has gaps.
"""

import numpy as np

from idscore.jit.primitives import StructuredRecord, compile_helper, compile_inline, copy_bytes
from idscore.meter.dtypes import NONE, FlowTable


@compile_inline
def store_payload(
    table: FlowTable,
    side: StructuredRecord,
    stream_offset: int,
    data: np.ndarray,
    data_offset: int,
    length: int,
    max_length: int,
) -> None:
    """Copy `length` bytes from `data[data_offset]` to `stream_offset` in the payload of `side`.

    Bytes that are already stored, and bytes at stream offsets from `max_length` on, are skipped.
    """
    overlap_length = max(0, side.contiguous_length - stream_offset)
    stream_offset, data_offset = stream_offset + overlap_length, data_offset + overlap_length
    length = min(length - overlap_length, max_length - stream_offset)
    if length <= 0:
        return
    if side.block == NONE:
        side.block = _allocate_block(table)
    if stream_offset == side.buffered_length and side.bitmap_block == NONE:
        copy_bytes(
            table.blocks, get_block_offset(table, side.block) + stream_offset, data, data_offset, length
        )
        side.contiguous_length = side.buffered_length = stream_offset + length
    else:
        _store_out_of_order(table, side, stream_offset, data[data_offset : data_offset + length])


@compile_helper
def _store_out_of_order(
    table: FlowTable, side: StructuredRecord, stream_offset: int, segment: np.ndarray
) -> None:
    block, bitmap = (
        table.blocks[get_block_offset(table, side.block) :],
        table.blocks[_ensure_bitmap(table, side) :],
    )
    for i in range(side.buffered_length, stream_offset + len(segment)):
        block[i] = bitmap[i] = 0
    for i in range(len(segment)):
        if not bitmap[stream_offset + i]:
            block[stream_offset + i], bitmap[stream_offset + i] = segment[i], 1
    side.buffered_length = max(side.buffered_length, stream_offset + len(segment))
    while side.contiguous_length < side.buffered_length and bitmap[side.contiguous_length]:
        side.contiguous_length += 1
    if side.contiguous_length == side.buffered_length:
        _free_block(table, side.bitmap_block)
        side.bitmap_block = NONE


@compile_helper
def shift_payload(table: FlowTable, side: StructuredRecord, shift_bytes: int, max_length: int) -> None:
    """Move the stored payload up by `shift_bytes`, after finding that the stream starts that much earlier."""
    if side.block == NONE or shift_bytes == 0:
        return
    block, bitmap = (
        table.blocks[get_block_offset(table, side.block) :],
        table.blocks[_ensure_bitmap(table, side) :],
    )
    side.contiguous_length, side.buffered_length = 0, min(side.buffered_length + shift_bytes, max_length)
    for i in range(side.buffered_length - 1, -1, -1):
        block[i], bitmap[i] = (
            (block[i - shift_bytes], bitmap[i - shift_bytes]) if i >= shift_bytes else (0, 0)
        )


@compile_helper
def _ensure_bitmap(table: FlowTable, side: StructuredRecord) -> int:
    """Allocate the bitmap block of `side` if it has none, and return its offset in `table.blocks`."""
    if side.bitmap_block == NONE:
        side.bitmap_block = _allocate_block(table)
        for i in range(side.contiguous_length):
            table.blocks[get_block_offset(table, side.bitmap_block) + i] = 1
    return get_block_offset(table, side.bitmap_block)


@compile_inline
def release_blocks(table: FlowTable, side: StructuredRecord) -> None:
    """Return the payload and bitmap blocks of `side` to the free list."""
    if side.block != NONE:
        _free_block(table, side.block)
    if side.bitmap_block != NONE:
        _free_block(table, side.bitmap_block)


@compile_inline
def get_block_offset(table: FlowTable, block: int) -> int:
    """Return the byte offset in `table.blocks` of the block with index `block`."""
    return block * table.meter[0].block_size


@compile_inline
def _allocate_block(table: FlowTable) -> int:
    meter = table.meter[0]
    if meter.free_blocks:
        meter.free_blocks -= 1
        return table.free_blocks[meter.free_blocks]
    meter.blocks_used += 1
    return meter.blocks_used - 1


@compile_inline
def _free_block(table: FlowTable, block: int) -> None:
    meter = table.meter[0]
    table.free_blocks[meter.free_blocks] = block
    meter.free_blocks += 1
