"""The row that `idscore score`, the Python API and HTTP scoring return for each record."""

import pyarrow as pa

from idscore.detection.bundle import Bundle
from idscore.records.arrow_conversion import from_column_dict, from_numpy, to_column_dict

EMPTY_SCORE_SCHEMA = pa.schema(
    {"score": pa.float64(), "alert": pa.bool_(), "family": pa.string(), "cluster": pa.string()}
)
_DEFAULT_IDENTIFIERS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "start", "end", "source_file")


def build_score_batch(
    bundle: Bundle, batch: pa.RecordBatch, identifiers: pa.RecordBatch | None = None
) -> pa.RecordBatch:
    """Score `batch`, and return the columns of EMPTY_SCORE_SCHEMA followed by those of `identifiers`.

    By default the identifiers are the batch's addresses, ports, protocol, times and file.
    """
    if identifiers is None:
        names = batch.schema.names
        identifiers = batch.select([name for name in _DEFAULT_IDENTIFIERS if name in names])
    predictions = bundle.score(batch)
    columns = {"score": from_numpy(predictions.score), "alert": from_numpy(predictions.alert)}
    columns |= {"family": predictions.family, "cluster": predictions.cluster}
    return from_column_dict(columns | to_column_dict(identifiers))
