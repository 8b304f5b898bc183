"""Decides when a stream's windows of event time close.

The result depends on the sequence of records alone, never on the wall clock or on how they were batched.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from idscore.records.arrow_conversion import to_numpy

SECOND = 1_000_000
NO_TIME = -(2**62)
CLOCK_BLOCK_RECORDS = 4096
"""The clock covers the last two blocks, and records without times have a block as their window."""

_MAX_FUTURE_OFFSET = 86_400 * SECOND


def get_event_times(batch: pa.RecordBatch, *column_names: str) -> np.ndarray:
    """Return each row's first non-null value among `column_names` in microseconds, or NO_TIME."""
    times = np.full(batch.num_rows, NO_TIME)
    for name in column_names:
        if name in batch.schema.names:
            values = to_numpy(batch[name].cast(pa.int64()), NO_TIME).astype(np.int64, copy=False)
            times = np.where(times == NO_TIME, values, times)
    return times


@dataclass
class StreamClock:
    """The latest time among a stream's recent records, in microseconds.

    It forgets older records, because after one time far in the future no window would close again.
    """

    record_count: int = 0
    previous_block_time: int = NO_TIME
    current_block_time: int = NO_TIME

    @property
    def now(self) -> int:
        return max(self.previous_block_time, self.current_block_time)

    def advance(self, times: np.ndarray) -> np.ndarray:
        """Consume the times of the next records, and return the clock's value at each of them."""
        clock_times, start = np.empty_like(times), 0
        while start < len(times):
            if self.record_count % CLOCK_BLOCK_RECORDS == 0:
                self.previous_block_time, self.current_block_time = self.current_block_time, NO_TIME
            stop = min(len(times), start + CLOCK_BLOCK_RECORDS - self.record_count % CLOCK_BLOCK_RECORDS)
            clock_times[start:stop] = np.maximum(np.maximum.accumulate(times[start:stop]), self.now)
            self.current_block_time = max(self.current_block_time, int(times[start:stop].max()))
            self.record_count += stop - start
            start = stop
        return clock_times

    def to_dict(self) -> dict[str, int]:
        """Return the fields under their keys in a checkpoint."""
        return {
            "records": self.record_count,
            "last_block": self.previous_block_time,
            "this_block": self.current_block_time,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, int]) -> StreamClock:
        """Invert `to_dict`."""
        return cls(stored_fields["records"], stored_fields["last_block"], stored_fields["this_block"])


@dataclass(frozen=True)
class EventTimeWindows:
    """Fixed windows, each identified by its start. All values are microseconds."""

    length: int
    grace_period: int
    """The delay between a window's end and its closing, since flows are written after their last packet."""

    def get_window_starts(self, times: np.ndarray) -> np.ndarray:
        return np.where(times == NO_TIME, NO_TIME, times // self.length * self.length)

    def find_closing_records(self, previous_time: int, clock_times: np.ndarray) -> np.ndarray:
        """Return a mask of the records at which the grace period of some window ends."""
        return np.diff((np.r_[previous_time, clock_times] - self.grace_period) // self.length) != 0

    def is_closed(self, window_start: int, now: int) -> bool:
        has_ended = window_start + self.length + self.grace_period <= now
        return has_ended or window_start > now + _MAX_FUTURE_OFFSET
