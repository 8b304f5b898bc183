"""Detects whether a table is a log in approximate time order or a shuffled sample."""

import numpy as np
import pyarrow as pa

from idscore.records.arrow_conversion import to_float64

_MAX_SAMPLE_ROWS = 4096
_MIN_SAMPLE_ROWS = 20
_MIN_CORRELATION = 0.5


class TimeOrderCheck:
    """Computes the rank correlation of time and row index over evenly spaced rows of one file."""

    def __init__(self) -> None:
        self.row_count = 0
        self._stride = 1
        self._sampled_times = np.zeros((2, 0))

    def add_batch(self, batch: pa.RecordBatch) -> None:
        """Sample the start and end times of the file's next batch. Ignore a batch without `start`."""
        names = batch.schema.names
        if "start" not in names:
            return
        # Some meters write a flow when it starts, and some when it ends.
        end_name = "end" if "end" in names else "start"
        times = np.stack([to_float64(batch["start"]), to_float64(batch[end_name])])
        first_index = -self.row_count % self._stride
        self._sampled_times = np.hstack([self._sampled_times, times[:, first_index :: self._stride]])
        self.row_count += batch.num_rows
        while self._sampled_times.shape[1] > _MAX_SAMPLE_ROWS:
            self._sampled_times, self._stride = self._sampled_times[:, ::2], self._stride * 2

    @property
    def is_shuffled(self) -> bool:
        """True if neither start nor end times correlate with the row index. False for too few rows."""
        correlations = []
        for times in self._sampled_times:
            _, ranks = np.unique(times[~np.isnan(times)], return_inverse=True)
            if len(ranks) >= _MIN_SAMPLE_ROWS and ranks.any():
                correlations.append(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1])
        return bool(max(correlations, default=1) < _MIN_CORRELATION)
