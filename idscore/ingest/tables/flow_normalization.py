"""Converts the columns of Argus, Suricata and Zeek to the names and units of idscore's flow meter."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.ingest.tables.timestamp_parser import from_microseconds
from idscore.ingest.tables.value_parsers import convert_distinct_values, parse_protocols
from idscore.meter.flow_schema import CONNECTION_STATES
from idscore.records.arrow_conversion import (
    CATEGORY,
    build_dictionary_array,
    build_finite_array,
    build_masked_array,
    map_distinct_values,
    to_float64,
)
from idscore.records.protocol_constants import ACK, FIN, ICMP, ICMP6, ICMP_COUNTERPART, RST, SYN, TCP, UDP

type Columns = dict[str, pa.Array]

ETHERNET_HEADER_BYTES = 14
# By default, Argus writes a state name instead of TCP flags. These flags give the equivalent conn_state.
_ARGUS_FLAGS_BY_STATE = {
    "REQ": "S_",
    "INT": "S_",
    "ACC": "S_SA",
    "CON": "SA_SA",
    "EST": "SA_SA",
    "FIN": "FSA_FSA",
    "CLO": "FSA_FSA",
    "RST": "SA_SRA",
}


def _get_values(columns: Columns, name: str) -> np.ndarray:
    """Return the column `name` as float64, or all NaN if there is no such column."""
    row_count = len(next(iter(columns.values())))
    return to_float64(columns[name]) if name in columns else np.full(row_count, np.nan)


def _infer_connection_states(
    protocols: np.ndarray, src_flags: np.ndarray, dst_flags: np.ndarray, has_reply: np.ndarray
) -> pa.Array:
    """Approximate Zeek's conn_state from each side's cumulative TCP flags, whose order is unknown."""
    src_bits, dst_bits = (np.nan_to_num(flags).astype(np.int64) for flags in (src_flags, dst_flags))
    src_syn, src_fin, src_rst = (src_bits & flag != 0 for flag in (SYN, FIN, RST))
    dst_syn, dst_fin, dst_rst = (dst_bits & flag != 0 for flag in (SYN, FIN, RST))
    rules = [
        ((protocols == UDP) & has_reply, "SF"),
        (protocols == UDP, "S0"),
        (protocols != TCP, "OTH"),
        (src_syn & ~dst_syn & dst_rst, "REJ"),
        (src_syn & ~dst_syn & src_rst, "RSTOS0"),
        (src_syn & ~dst_syn & src_fin, "SH"),
        (src_syn & ~has_reply, "S0"),
        (~src_syn & dst_syn & dst_rst, "RSTRH"),
        (~src_syn & dst_syn & dst_fin & ~src_fin, "SHR"),
        (src_fin & dst_fin, "SF"),
        (dst_rst, "RSTR"),
        (src_rst & has_reply, "RSTO"),
        (src_syn & src_fin, "S2"),
        (src_syn & dst_fin, "S3"),
        (src_syn & dst_syn, "S1"),
    ]
    state_codes = np.select(
        [condition for condition, _ in rules],
        [CONNECTION_STATES.index(state) for _, state in rules],
        CONNECTION_STATES.index("OTH"),
    )
    return build_dictionary_array(state_codes, list(CONNECTION_STATES))


def _set_ports(columns: Columns, icmp_types: np.ndarray, icmp_codes: np.ndarray) -> None:
    """Set missing ports to 0. For ICMP, use the type, and the counterpart type or else the code."""
    protocols = _get_values(columns, "protocol")
    is_icmp = np.isin(protocols, (ICMP, ICMP6))
    counterpart_types = ICMP_COUNTERPART[
        (protocols == ICMP6).astype(int), np.nan_to_num(icmp_types).astype(int) % 256
    ]
    icmp_dst_ports = np.where(counterpart_types < 0, icmp_codes, counterpart_types)
    for name, icmp_ports in (("src_port", icmp_types), ("dst_port", icmp_dst_ports)):
        if name in columns:
            ports = np.where(is_icmp, icmp_ports, to_float64(columns[name]))
            columns[name] = build_finite_array(np.nan_to_num(ports), np.int32)


def _subtract_ethernet_headers(columns: Columns, name: str, packet_counts: np.ndarray) -> None:
    """Convert the byte counts in the column `name` from frame bytes to IP bytes."""
    ip_bytes = _get_values(columns, name) - ETHERNET_HEADER_BYTES * packet_counts
    columns[name] = build_finite_array(np.maximum(ip_bytes, 0))


def _normalize_argus(columns: Columns) -> None:
    total_packets, src_bytes = _get_values(columns, "packets"), _get_values(columns, "src_bytes")
    dst_bytes = _get_values(columns, "bytes") - src_bytes
    columns.setdefault("dst_bytes", build_finite_array(dst_bytes))
    if "src_packets" in columns:
        src_packets = to_float64(columns["src_packets"])
        columns.setdefault("dst_packets", build_finite_array(total_packets - src_packets))
    else:
        # CTU-13 has only the total packet count. It is divided equally among the sides that sent bytes.
        src_packets = np.select(
            [dst_bytes == 0, src_bytes == 0], [total_packets, 0], np.ceil(total_packets / 2)
        )
    _subtract_ethernet_headers(columns, "src_bytes", src_packets)
    _subtract_ethernet_headers(columns, "dst_bytes", total_packets - src_packets)
    _subtract_ethernet_headers(columns, "bytes", total_packets)
    # For ICMP, the source port is code * 256 + type, and the destination port is an identifier.
    src_ports, is_icmp4 = _get_values(columns, "src_port"), _get_values(columns, "protocol") == ICMP
    _set_ports(
        columns, src_ports % 256, np.where(is_icmp4, src_ports // 256, _get_values(columns, "dst_port"))
    )


def _parse_hex_flags(cell: str) -> float | None:
    return int(cell, 16) if re.fullmatch("[0-9a-fA-F]{1,4}", cell) else None


def _normalize_suricata(columns: Columns) -> None:
    flag_columns = [columns.pop(f"tcp_tcp_flags_{direction}", None) for direction in ("ts", "tc")]
    if flag_columns[0] is not None and flag_columns[1] is not None:
        src_flags, dst_flags = (map_distinct_values(column, _parse_hex_flags) for column in flag_columns)
        protocols, has_reply = _get_values(columns, "protocol"), _get_values(columns, "dst_packets") > 0
        columns["state"] = _infer_connection_states(protocols, src_flags, dst_flags, has_reply)
    for side in ("src", "dst"):
        _subtract_ethernet_headers(columns, f"{side}_bytes", _get_values(columns, f"{side}_packets"))
    _set_ports(columns, _get_values(columns, "icmp_type"), _get_values(columns, "icmp_code"))
    for name in ("icmp_type", "icmp_code"):
        columns.pop(name, None)


def _normalize_zeek(columns: Columns) -> None:
    if "duration" in columns:
        columns["duration"] = build_finite_array(np.nan_to_num(to_float64(columns["duration"])))
    if "protocol" in columns and "src_ip" in columns:
        protocols = to_float64(columns["protocol"])
        is_icmp6 = (protocols == ICMP) & (to_float64(pc.find_substring(columns["src_ip"], ":")) >= 0)
        columns["protocol"] = build_masked_array(
            np.where(is_icmp6, ICMP6, np.nan_to_num(protocols)).astype(np.int32), ~np.isnan(protocols)
        )
    # `proto` names only TCP, UDP and ICMP. `ip_proto` has the IP header's number, or 65535 for none.
    if "ip_proto" in columns:
        ip_proto = to_float64(columns.pop("ip_proto"))
        protocols = np.where((ip_proto >= 0) & (ip_proto <= 255), ip_proto, _get_values(columns, "protocol"))
        columns["protocol"] = build_finite_array(protocols, np.int32)


def _parse_argus_flags(state: str, side: int) -> float:
    """Return the TCP flag bits in an Argus `state` such as "FSA_SA". `side` is 0 for src and 1 for dst."""
    letters = _ARGUS_FLAGS_BY_STATE.get(state, state).partition("_")[2 * side]
    return sum(flag for letter, flag in zip("FSRA", (FIN, SYN, RST, ACK), strict=True) if letter in letters)


_NORMALIZERS_BY_METER = {"argus": _normalize_argus, "suricata": _normalize_suricata, "zeek": _normalize_zeek}


def normalize_flow_columns(columns: Columns, meter: str | None) -> None:
    """Convert the `columns` of `meter` in place, and derive `protocol`, `state`, `duration` and `end`."""
    for name in columns.keys() & {"protocol_name", "protocol_type"}:
        if columns[name].type == CATEGORY:
            columns[name] = convert_distinct_values(columns[name], pc.utf8_lower).dictionary_encode()
    if "protocol_name" in columns:
        columns.setdefault("protocol", parse_protocols(columns["protocol_name"]))
    if meter:
        _NORMALIZERS_BY_METER[meter](columns)
    if "argus_state" in columns:
        src_flags = map_distinct_values(columns["argus_state"], lambda state: _parse_argus_flags(state, 0))
        dst_flags = map_distinct_values(columns["argus_state"], lambda state: _parse_argus_flags(state, 1))
        protocols, has_reply = _get_values(columns, "protocol"), _get_values(columns, "dst_bytes") > 0
        columns["state"] = _infer_connection_states(protocols, src_flags, dst_flags, has_reply)
    if {"start", "end"} <= columns.keys() and "duration" not in columns:
        duration_microseconds = to_float64(columns["end"]) - to_float64(columns["start"])
        columns["duration"] = build_finite_array(duration_microseconds / 1e6)
    if {"start", "duration"} <= columns.keys() and "end" not in columns:
        duration_seconds = np.maximum(np.nan_to_num(to_float64(columns["duration"])), 0)
        columns["end"] = from_microseconds(to_float64(columns["start"]) + duration_seconds * 1e6)
