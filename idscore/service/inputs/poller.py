"""Polls the inputs, creates a processor for each of their streams, and gives each a time slice."""

import logging
import time
from collections.abc import Callable

from idscore.errors import IdscoreError, UnavailableError
from idscore.ingest.sources.base import Source, SourceContext
from idscore.ingest.sources.directory import DirectorySource, list_streams
from idscore.ingest.sources.registry import find_source_class
from idscore.service.inputs.checkpoint import StreamCheckpoint, load_checkpoints
from idscore.service.inputs.lag_metrics import LagMetrics
from idscore.service.inputs.stream_processor import ServiceContext, StreamProcessor
from idscore.storage.base import FileEntry
from idscore.storage.router import canonicalize_url

log = logging.getLogger(__name__)

STREAM_RETENTION_SECONDS = 7 * 86_400
"""How long the checkpoint of a stream that is no longer listed is retained after its last chunk."""


class InputPoller:
    """Schedules the streams of all inputs on one thread. `clock` returns Unix seconds."""

    def __init__(self, context: ServiceContext, clock: Callable[[], float] = time.time) -> None:
        self._context, self._clock = context, clock
        self._input_urls = sorted({canonicalize_url(spec.url) for spec in context.serving.inputs})
        output_urls = [context.state.url, *(sink.url for sink in context.serving.sinks)]
        # The service's alerts and state are not traffic, and an input inside another is listed separately.
        self._excluded_urls = [*self._input_urls, *map(canonicalize_url, output_urls)]
        self._source_context = SourceContext(
            context.state.storage, context.serving.flush_after, self._report_loss
        )
        self._processors = {
            checkpoint.stream: self._create_processor(checkpoint, clock())
            for checkpoint in load_checkpoints(context.state)
        }
        self._reachable_streams: set[str] = set()
        self._lag_metrics = LagMetrics(context.metrics, self._input_urls, clock)
        self._lag_metrics.update(self._processors)

    def poll(self) -> bool:
        """List the inputs and read for about one poll interval. Return True if more chunks may be ready.

        An error of one input is raised at the end, after the other inputs have been processed.
        """
        previously_reachable, self._reachable_streams = self._reachable_streams, set()
        self._context.state.check_ownership()
        listings, listing_errors = self._list_inputs()
        now, errors = self._clock(), list(listing_errors.values())
        for name in listings.keys() - self._processors.keys():
            self._processors[name] = self._create_processor(self._context.create_checkpoint(name, now), now)
        processors = {
            name: processor
            for name, processor in self._processors.items()
            if name not in listing_errors and name.rpartition("/")[0] not in listing_errors
        }
        self._reachable_streams = set(processors)
        for name, processor in processors.items():
            if isinstance(processor.source, DirectorySource):
                processor.source.entries = listings.get(name, [])
            processor.poll(now, after_outage=name not in previously_reachable)
        self._lag_metrics.update(self._processors)

        busy = list(processors.values())
        while busy := [item for item in busy if self._run_time_slice(item, now, len(busy), errors)]:
            if self._clock() - now >= self._context.serving.poll_interval:
                break
        for name, processor in processors.items():
            processor.save_checkpoint()
            checkpoint = processor.checkpoint
            is_expired = now - checkpoint.last_active_time > STREAM_RETENTION_SECONDS
            if name not in listings and checkpoint.is_flushed and is_expired:
                checkpoint.delete(self._context.state)
                del self._processors[name]
        self._lag_metrics.update(self._processors)
        if errors:
            raise errors[0]
        return bool(busy)

    def _create_processor(self, checkpoint: StreamCheckpoint, now: float) -> StreamProcessor:
        source_class = find_source_class(checkpoint.stream)
        if source_class and checkpoint.stream not in self._input_urls:
            source_class = Source  # The input has left the spec, so its stream is only flushed.
        source = (source_class or DirectorySource)(checkpoint.stream, self._source_context, now)
        return StreamProcessor(self._context, source, checkpoint)

    def _report_loss(self, chunk_name: str) -> None:
        log.error("%s: was removed before it was read", chunk_name)
        self._context.metrics.files.labels("vanished").inc()

    def _run_time_slice(
        self, processor: StreamProcessor, now: float, stream_count: int, errors: list[IdscoreError]
    ) -> bool:
        """Read for 1/`stream_count` of a poll interval. Return True if more chunks may be ready."""
        deadline = self._clock() + self._context.serving.poll_interval / stream_count
        try:
            self._context.heartbeat.record_or_stop()
            while processor.process_next_chunk(now):
                if self._clock() >= deadline:
                    return True
                self._context.heartbeat.record_or_stop()
        except UnavailableError as error:
            errors.append(error)
        finally:
            processor.release_detector()
        return False

    def _list_inputs(self) -> tuple[dict[str, list[FileEntry]], dict[str, IdscoreError]]:
        """Return the files by stream, and the error of each input that could not be listed."""
        listings: dict[str, list[FileEntry]] = {}
        errors = {}
        for url in self._input_urls:
            self._context.heartbeat.record_or_stop()
            if find_source_class(url):
                listings[url] = []
                continue
            try:
                listings |= list_streams(self._context.state.storage, url, self._excluded_urls)
            except IdscoreError as error:
                errors[url] = error
        return listings, errors
