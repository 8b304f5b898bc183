"""Adds the host-window features to records that have addresses and times."""

from typing import TYPE_CHECKING

from idscore.enrichment.base import Enricher
from idscore.records.arrow_conversion import to_column_dict
from idscore.records.schema import ColumnRole, Records
from idscore.records.snapshots import Arrays

if TYPE_CHECKING:
    from idscore.enrichment.host_windows import HostWindows


class HostWindowEnricher(Enricher):
    """Allocates its table of hosts, and loads the compiled code, on first use."""

    snapshot_key = "windows"

    def __init__(self) -> None:
        self._windows: HostWindows | None = None

    def enrich(self, records: Records) -> Records:
        if not {"src_ip", "dst_ip", "start"}.issubset(records.batch.schema.names):
            return records
        features = self._get_windows().compute_features(to_column_dict(records.batch))
        return records.add_columns(features, ColumnRole.FEATURE)

    def take_snapshot(self) -> Arrays:
        return self._windows.take_snapshot() if self._windows else {}

    def restore(self, snapshot: Arrays) -> None:
        self._get_windows().restore(snapshot)

    def _get_windows(self) -> HostWindows:
        from idscore.enrichment.host_windows import HostWindows

        self._windows = self._windows or HostWindows()
        return self._windows
