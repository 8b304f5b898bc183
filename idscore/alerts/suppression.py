"""Applies suppression rules to findings, before they are aggregated into incidents."""

import ipaddress
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa

from idscore.alerts.event_time_windows import NO_TIME, get_event_times
from idscore.alerts.findings import Findings
from idscore.alerts.incident import get_alert_family
from idscore.api.suppression import SuppressionRule, normalize_family_name
from idscore.jit.primitives import compile_entry_point
from idscore.records.arrow_conversion import (
    from_numpy,
    get_binary_buffers,
    is_string_type,
    to_dictionary_array,
    to_float64,
    to_numpy,
)
from idscore.records.ip_addresses import parse_address
from idscore.records.protocol_constants import ICMP, ICMP6

_ADDRESS_KEY = np.dtype("S17")
"""An address's length and then its bytes, so that each network is a contiguous range of keys."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@compile_entry_point
def _parse_address_keys(offsets: np.ndarray, characters: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        keys[row, 0] = parse_address(characters[offsets[row] : offsets[row + 1]], keys[row, 1:])


class _NetworkSet:
    """CIDR ranges, which may overlap."""

    def __init__(self, cidr_ranges: Sequence[str]) -> None:
        networks = map(ipaddress.ip_network, cidr_ranges)
        limits = [(network.network_address.packed, network.broadcast_address.packed) for network in networks]
        keys = [[bytes([len(address)]) + address for address in pair] for pair in limits]
        self._first_keys, self._last_keys = np.sort(np.array(keys, _ADDRESS_KEY).reshape(-1, 2).T)

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the keys at which more ranges have started than have ended."""
        return np.searchsorted(self._first_keys, keys, "right") > np.searchsorted(
            self._last_keys, keys, "left"
        )


class _FindingColumns:
    """The values that rules test, for each finding. A missing value matches no condition."""

    def __init__(self, batch: pa.RecordBatch, findings: Findings) -> None:
        self._batch, self._findings = batch, findings

    def _take_column(self, name: str) -> pa.Array:
        if name not in self._batch.schema.names:
            return pa.nulls(len(self._findings))
        return self._batch[name].take(from_numpy(self._findings.row_indices))

    def _parse_addresses(self, name: str) -> np.ndarray:
        encoded = to_dictionary_array(self._take_column(name))
        keys = np.zeros((len(encoded.dictionary) + 1, _ADDRESS_KEY.itemsize), np.uint8)
        if len(encoded.dictionary):
            _parse_address_keys(*get_binary_buffers(encoded.dictionary), keys)
        return keys.view(_ADDRESS_KEY)[to_numpy(encoded.indices, -1).astype(np.intp), 0]

    @cached_property
    def sources(self) -> np.ndarray:
        return self._parse_addresses("src_ip")

    @cached_property
    def destinations(self) -> np.ndarray:
        return self._parse_addresses("dst_ip")

    @cached_property
    def end_times(self) -> np.ndarray:
        return get_event_times(self._batch, "end", "start")[self._findings.row_indices]

    @cached_property
    def ports(self) -> np.ndarray:
        ports, protocols = (
            np.full(len(column), np.nan) if is_string_type(column.type) else to_float64(column)
            for column in map(self._take_column, ("dst_port", "protocol"))
        )
        # For ICMP, dst_port is a type or a code.
        return np.where(np.isin(protocols, (ICMP, ICMP6)), np.nan, ports)

    def match_families(self, names: Sequence[str]) -> np.ndarray:
        expected, families = (
            set(map(normalize_family_name, names)),
            to_dictionary_array(self._findings.families),
        )
        actual = (normalize_family_name(get_alert_family(name)) for name in families.dictionary.to_pylist())
        return np.array([name in expected for name in actual])[to_numpy(families.indices, 0)]


class Suppressor:
    """Matches findings against rules, and adds each match to `counts` under its first rule's name."""

    def __init__(self, rules: Sequence[SuppressionRule], counts: Counter[str]) -> None:
        self._rules = [(rule, _NetworkSet(rule.sources), _NetworkSet(rule.destinations)) for rule in rules]
        self._counts = counts

    def match_findings(self, batch: pa.RecordBatch, findings: Findings) -> np.ndarray:
        """Return a mask of the findings that a rule suppresses."""
        columns, is_suppressed = _FindingColumns(batch, findings), np.zeros(len(findings), bool)
        for rule, sources, destinations in self._rules if len(findings) else ():
            matches = ~is_suppressed
            if rule.sources:
                matches &= sources.contains(columns.sources)
            if rule.destinations:
                matches &= destinations.contains(columns.destinations)
            if rule.ports:
                matches &= np.isin(columns.ports, rule.ports)
            if rule.families:
                matches &= columns.match_families(rule.families)
            if rule.until:
                expiry_time = (rule.until - _EPOCH) // timedelta(microseconds=1)
                matches &= (columns.end_times != NO_TIME) & (columns.end_times <= expiry_time)
            if matches.any():
                self._counts[rule.name] += int(matches.sum())
                is_suppressed |= matches
        return is_suppressed


def find_unknown_families(rules: Sequence[SuppressionRule], classes: Sequence[str]) -> list[str]:
    """Return a warning for each family in `rules` that is not among `classes`, and so can never match."""
    families = list(dict.fromkeys(map(get_alert_family, classes)))
    valid_names = set(map(normalize_family_name, families))
    return [
        f"suppression rule {rule.name}: the model has no family {name}, only {', '.join(families)}"
        for rule in rules
        for name in rule.families
        if normalize_family_name(name) not in valid_names
    ]
