"""The `idscore flows` command."""

from idscore.cli.arguments import OutputTableOption, PathsArgument
from idscore.cli.import_gc import pause_garbage_collection


def export_flows(paths: PathsArgument, out: OutputTableOption) -> None:
    """Run only the flow meter, and write a row for every flow."""
    with pause_garbage_collection():
        import idscore.meter.flow_meter  # noqa: F401 (the reader would import it later)
        from idscore.api.sources import ReaderSettings
        from idscore.cli.console import print_read_statistics, show_read_progress
        from idscore.ingest.sources.listing import resolve_inputs
        from idscore.reader.record_reader import read_batches
        from idscore.records.read_statistics import ReadStatistics
        from idscore.sdk.operations import build_flow_output_schema, to_flow_output
        from idscore.storage.router import Storage
        from idscore.writers.table_writer import check_output_is_not_input, write_table

    storage, statistics = Storage.from_environment(), ReadStatistics()
    entries = resolve_inputs(storage, paths)
    check_output_is_not_input(out, entries)
    with show_read_progress(entries) as advance:
        batches = read_batches(storage, entries, ReaderSettings(), statistics, on_bytes=advance)
        write_table(storage, out, map(to_flow_output, batches), build_flow_output_schema(), statistics)
    print_read_statistics(statistics)
