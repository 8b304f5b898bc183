"""Operations that the commands share with the Python API. Nothing here prints or writes a result."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from idscore.ingest.sources.registry import find_source_class
from idscore.records.schema import LABEL

if TYPE_CHECKING:
    from idscore.api.manifests import Manifests
    from idscore.stages.pipeline import PipelineArtifacts
    from idscore.storage.base import FileEntry


@contextmanager
def train_default_pipeline(
    sources: Sequence[tuple[str | None, str]], store: str | None, **settings: Any
) -> Iterator[tuple[Manifests, PipelineArtifacts]]:
    """Run the default pipeline on (label, path) pairs. With no `store`, its artifacts are deleted on exit."""
    from idscore.api.manifests import build_default_manifests
    from idscore.engines.local import LocalEngine
    from idscore.stages.pipeline import run_pipeline

    with tempfile.TemporaryDirectory(prefix="idscore-") as temporary_directory:
        manifests = build_default_manifests(sources, store or temporary_directory, **settings)
        yield manifests, run_pipeline(manifests, LocalEngine())


def build_flow_output_schema() -> pa.Schema:
    """Return the schema that `flows` writes when there are no flows."""
    from idscore.meter.flow_schema import FLOW_SCHEMA

    return FLOW_SCHEMA.append(pa.field("community_id", pa.string()))


def to_flow_output(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return the batch as `flows` writes it: with Community IDs, and without a capture's empty labels."""
    from idscore.enrichment.community_id import add_community_ids

    batch = add_community_ids(batch)
    return batch.drop_columns([LABEL]) if "src_payload" in batch.schema.names else batch


def derive_stream_name(entries: Sequence[FileEntry]) -> str:
    """Return the entries' common directory, or a registered source's URL, as the service names a stream."""
    if len(entries) == 1 and find_source_class(entries[0].url):
        return entries[0].url
    levels = zip(*(entry.url.split("/")[:-1] for entry in entries), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "-"
