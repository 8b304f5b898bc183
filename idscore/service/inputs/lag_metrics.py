"""Gauges of the backlog and of idle times. Ages are computed at each scrape, so they grow during a stall."""

import math
from collections.abc import Callable, Sequence

from idscore.service.inputs.stream_processor import StreamProcessor
from idscore.service.metrics import ServiceMetrics

MAX_EXPORTED_STREAMS = 500
"""Only the most recently active streams get a series, since any writer to an input can create streams."""


def _to_label_value(name: str) -> str:
    """Escape a directory name that is not valid UTF-8, which a label requires."""
    return name.encode(errors="backslashreplace").decode()


class LagMetrics:
    """Updates the gauges of `metrics` from the streams' backlogs and checkpoints."""

    def __init__(
        self, metrics: ServiceMetrics, input_urls: Sequence[str], clock: Callable[[], float]
    ) -> None:
        self._metrics, self._clock = metrics, clock
        self._start_time, self._input_urls = clock(), input_urls
        self._exported_streams: set[str] = set()

    def update(self, processors: dict[str, StreamProcessor]) -> None:
        metrics, backlogs = (
            self._metrics,
            [processor.source.get_backlog() for processor in processors.values()],
        )
        metrics.unread_files.labels("waiting").set(sum(backlog.pending_count for backlog in backlogs))
        metrics.unread_files.labels("set_aside").set(sum(backlog.deferred_count for backlog in backlogs))
        earliest_time = min((backlog.earliest_ready_time for backlog in backlogs), default=math.inf)
        metrics.lag_seconds.set_function(self._create_age_callback(earliest_time))

        # The checkpoints of an input that has left the spec are retained, and are not exported.
        active_times = {
            name: processor.checkpoint.last_active_time
            for name, processor in processors.items()
            if name in self._input_urls or name.rpartition("/")[0] in self._input_urls
        }
        for url in self._input_urls:
            times = (time for name, time in active_times.items() if url in (name, name.rpartition("/")[0]))
            callback = self._create_age_callback(max(times, default=self._start_time))
            metrics.input_idle_seconds.labels(url).set_function(callback)
        exported = set(sorted(active_times, key=active_times.__getitem__)[-MAX_EXPORTED_STREAMS:])
        for name in self._exported_streams - exported:
            metrics.stream_idle_seconds.remove(_to_label_value(name))
        for name in exported:
            callback = self._create_age_callback(active_times[name])
            metrics.stream_idle_seconds.labels(_to_label_value(name)).set_function(callback)
        self._exported_streams = exported

    def _create_age_callback(self, start_time: float) -> Callable[[], float]:
        return lambda: max(0, self._clock() - start_time)
