"""Scoring of synthetic attacks with each model's reader settings, for a gate with too few labelled ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.artifacts.repository import Artifact
from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.features.deduplication import compute_row_keys
from idscore.features.splitting import HOLDOUT
from idscore.meter.flow_schema import FLOW_SCHEMA
from idscore.reader.record_reader import decode_bytes
from idscore.records.arrow_conversion import (
    build_finite_array,
    from_column_dict,
    is_string_type,
    to_column_dict,
    to_float64,
    to_single_batch,
    to_string_array,
)
from idscore.records.protocol_constants import TCP
from idscore.records.read_statistics import ReadStatistics
from idscore.stages.dataset.partition_reader import read_benign_sample
from idscore.stages.gate.shared_holdout import GateModel
from idscore.synthetic.gate_attacks import build_gate_captures

OUTLIER_ROWS = 400
MIN_SUPPLIED_FRACTION = 2 / 3
"""The minimum fraction of a model's columns that generated flows must supply to represent an attack."""

# Log representations of the generated flows' states: Zeek's history, and Argus's state and direction.
_LOG_STATE_COLUMNS = ("history", "argus_state", "dir")
_LOG_VALUES_BY_STATE = {
    "S0": ("S", "S_", "->"),
    "REJ": ("Sr", "S_RA", "->"),
    "RSTO": ("ShR", "SR_SA", "->"),
    "RSTR": ("ShADadr", "SPA_SRPA", "->"),
    "SF": ("ShADadFf", "FSPA_FSPA", "->"),
}
_UNIDIRECTIONAL_UDP_VALUES = ("D", "INT", "->")
_SERVICES_BY_PREFIX = {b"POST ": "http", b"\x16\x03": "ssl"}
_SUPPLIED_COLUMNS = {
    *FLOW_SCHEMA.names,
    *HOST_COLUMNS,
    *_LOG_STATE_COLUMNS,
    "service",
    "protocol_name",
    "packets",
    "bytes",
}

ScorePair = tuple[np.ndarray, np.ndarray]
"""The serving model's and the new model's scores for the same rows."""


def _derive_log_columns(flows: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns that Zeek, Suricata and Argus logs have in addition to those of `flows`."""
    tcp_mask = to_float64(flows["protocol"]) == TCP
    state_values = [
        _LOG_VALUES_BY_STATE.get(state, _LOG_VALUES_BY_STATE["SF"]) if is_tcp else _UNIDIRECTIONAL_UDP_VALUES
        for state, is_tcp in zip(flows["state"].to_pylist(), tcp_mask, strict=True)
    ]
    services = [
        next((name for prefix, name in _SERVICES_BY_PREFIX.items() if payload.startswith(prefix)), None)
        for payload in flows["src_payload"].to_pylist()
    ]
    return {
        **dict(zip(_LOG_STATE_COLUMNS, map(to_string_array, zip(*state_values, strict=True)), strict=True)),
        **{
            name: build_finite_array(to_float64(flows[f"src_{name}"]) + to_float64(flows[f"dst_{name}"]))
            for name in ("packets", "bytes")
        },
        "protocol_name": to_string_array(["tcp" if is_tcp else "udp" for is_tcp in tcp_mask]),
        "service": to_string_array(services),
    }


def _score_capture(model: GateModel, capture: bytes, benign_rows: pa.RecordBatch) -> np.ndarray:
    """Return the maximum score of each connection in `capture`, which timeouts may split into many flows."""
    batches = decode_bytes(capture, "synthetic", model.bundle.reader_settings, ReadStatistics())
    flows = to_single_batch(pa.Table.from_batches(batches))
    # Columns that cannot be derived from packets, such as Zeek's local_orig, are copied from benign rows.
    columns = to_column_dict(benign_rows.take(np.arange(len(flows)) % len(benign_rows)))
    for name, column in (_derive_log_columns(flows) | to_column_dict(flows)).items():
        if name not in columns or is_string_type(column.type) == is_string_type(columns[name].type):
            columns[name] = column
    _, connection_indices = np.unique(compute_row_keys(flows, ["src_ip", "src_port"], 0), return_inverse=True)
    scores = np.full(connection_indices.max() + 1, -np.inf)
    np.maximum.at(scores, connection_indices, model.score_rows(from_column_dict(columns)))
    return scores


def _score_outliers(serving: GateModel, new: GateModel, benign_rows: pa.RecordBatch) -> ScorePair:
    """Score copies of `benign_rows` in which half of the values are replaced by out-of-range values."""
    rng, rows = np.random.default_rng(0), benign_rows.take(np.arange(OUTLIER_ROWS) % len(benign_rows))
    columns = to_column_dict(rows)
    for name, input_type in sorted((serving.input_types | new.input_types).items()):
        is_replaced = rng.random(len(rows)) < 0.5
        if input_type == "numeric":
            values = to_float64(rows[name])
            extremes = (np.abs(np.nan_to_num(values)).max() + 1) * 10 ** rng.uniform(1, 3, len(rows))
            columns[name] = build_finite_array(np.where(is_replaced, extremes, values))
        else:
            unseen_values = [rng.bytes(256) if input_type == "payload" else "synthetic" for _ in is_replaced]
            columns[name] = pc.if_else(is_replaced, pa.array(unseen_values, rows[name].type), rows[name])
    return serving.score_rows(from_column_dict(columns)), new.score_rows(from_column_dict(columns))


def _can_score_flows(model: GateModel) -> bool:
    supplied_count = len(model.input_types.keys() & _SUPPLIED_COLUMNS)
    return supplied_count >= MIN_SUPPLIED_FRACTION * len(model.input_types)


def score_synthetic_attacks(serving: GateModel, new: GateModel, dataset: Artifact) -> dict[str, ScorePair]:
    """Return the scores by attack type: outliers and, if flows supply both models' inputs, scans and beacons.

    Both models must be able to read the rows of `dataset`.
    """
    tables = [table[:OUTLIER_ROWS] for table in read_benign_sample(dataset, HOLDOUT, OUTLIER_ROWS)]
    benign_rows = to_single_batch(pa.concat_tables(reversed(tables))[:OUTLIER_ROWS])
    scores_by_type = {}
    if _can_score_flows(serving) and _can_score_flows(new):
        for attack_type, capture in build_gate_captures().items():
            scores_by_type[attack_type] = (
                _score_capture(serving, capture, benign_rows),
                _score_capture(new, capture, benign_rows),
            )
    return scores_by_type | {"outliers": _score_outliers(serving, new, benign_rows)}
