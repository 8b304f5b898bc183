"""The `idscore score` command."""

from idscore.cli.arguments import ModelArgument, OutputTableOption, PathsArgument, open_model
from idscore.cli.import_gc import pause_garbage_collection


def score_files(model: ModelArgument, paths: PathsArgument, out: OutputTableOption) -> None:
    """Write a row for every record: its score, whether it alerts, and its most likely family."""
    with pause_garbage_collection():
        import pyarrow as pa

        import idscore.detection.bundle  # noqa: F401 (open_model would import it later)
        from idscore.cli.console import console, print_read_statistics, show_read_progress
        from idscore.detection.score_rows import EMPTY_SCORE_SCHEMA, build_score_batch
        from idscore.ingest.sources.listing import resolve_inputs
        from idscore.reader.record_reader import read_batches
        from idscore.records.arrow_conversion import to_numpy
        from idscore.records.read_statistics import ReadStatistics
        from idscore.storage.router import Storage
        from idscore.writers.table_writer import check_output_is_not_input, write_table

    storage, statistics, alert_count = Storage.from_environment(), ReadStatistics(), 0
    bundle, entries = open_model(storage, model, paths), resolve_inputs(storage, paths)

    def score_and_count_alerts(batch: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal alert_count
        scores = build_score_batch(bundle, batch)
        alert_count += int(to_numpy(scores["alert"], 0).sum())
        return scores

    check_output_is_not_input(out, entries)
    with show_read_progress(entries) as advance:
        batches = read_batches(storage, entries, bundle.reader_settings, statistics, on_bytes=advance)
        write_table(storage, out, map(score_and_count_alerts, batches), EMPTY_SCORE_SCHEMA)
    print_read_statistics(statistics)
    console.print(f"{alert_count:,} of them passed the threshold. Scores are in {out}.")
