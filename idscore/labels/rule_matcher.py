"""Matches records against the rules of labelsFrom, in either flow direction.

Rules that test the same fields form a group, sorted by a hash of those fields and by time. Matching a
record therefore costs one binary search per group, regardless of the number of rules.
"""

import ipaddress
import socket
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.api.sources import SourceSpec
from idscore.errors import InputError
from idscore.jit.cache import compile_kernel
from idscore.labels.rule_reader import LabelRules
from idscore.records.arrow_conversion import (
    build_masked_array,
    from_numpy,
    map_distinct_values,
    to_column_dict,
    to_dictionary_array,
    to_float64,
    to_numpy,
)
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN, LABEL

TIME_TOLERANCE_MICROSECONDS = 1e6
"""Added to both ends of a rule's interval, because label files have a resolution of one second."""

_KEY_FIELDS = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")
_REVERSED_FIELD_ORDER = [1, 0, 3, 2, 4]
_UINT64_MASK = (1 << 64) - 1


@lru_cache(1 << 16)
def _parse_network(address: str) -> tuple[int, int, int]:
    """Parse an address or CIDR block as (high 64 bits, low 64 bits, prefix length), or zeros if invalid.

    IPv4 is converted to IPv4-mapped IPv6.
    """
    with suppress(OSError, ValueError):
        # inet_pton is ten times as fast as ipaddress, and equally strict.
        return 0, 0xFFFF << 32 | int.from_bytes(socket.inet_pton(socket.AF_INET, address)), 128
    try:
        network = ipaddress.ip_network(address, strict=False)
    except ValueError:
        return 0, 0, 0
    value, prefix_length = int(network.network_address), network.prefixlen
    if network.version == 4:
        value, prefix_length = 0xFFFF << 32 | value, prefix_length + 96
    return value >> 64, value & _UINT64_MASK, prefix_length


def _encode_fields(columns: dict[str, pa.Array], row_count: int) -> np.ndarray:
    """Return the key fields in the encoding of `_parse_network`, with shape (fields, row_count, 3).

    A missing value has prefix length 0.
    """
    fields = np.zeros((len(_KEY_FIELDS), row_count, 3), np.uint64)
    for field, name in zip(fields, _KEY_FIELDS, strict=True):
        if name in columns and name.endswith("_ip"):
            addresses = to_dictionary_array(columns[name])
            networks = np.array(
                [*map(_parse_network, addresses.dictionary.to_pylist()), (0, 0, 0)], np.uint64
            )
            field[:] = networks[to_numpy(addresses.indices, -1).astype(np.intp)]
        elif name in columns:
            values = to_float64(columns[name])
            field[:, 1], field[:, 2] = np.nan_to_num(values + 1), ~np.isnan(values) * 128
    return fields


def _hash_fields(fields: np.ndarray, prefix_lengths: np.ndarray) -> np.ndarray:
    """Return one uint64 hash per row of `fields`, with each field masked to its prefix length."""
    hashes = np.zeros(fields.shape[1], np.uint64)
    for field, prefix_length in zip(fields, prefix_lengths.tolist(), strict=True):
        mask = ((1 << prefix_length) - 1) << (128 - prefix_length)
        for bits in (field[:, 0] & np.uint64(mask >> 64), field[:, 1] & np.uint64(mask & _UINT64_MASK)):
            hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
    return hashes


@compile_kernel
def _build_skip_indices(end_times: np.ndarray) -> np.ndarray:
    """Return for each rule the index of the nearest preceding rule with a later end time, or -1."""
    skip_indices = np.empty(len(end_times), np.int64)
    for index in range(len(end_times)):
        previous_index = index - 1
        while previous_index >= 0 and end_times[previous_index] <= end_times[index]:
            previous_index = skip_indices[previous_index]
        skip_indices[index] = previous_index
    return skip_indices


@compile_kernel
def _match_group(
    group: tuple,
    hashes: np.ndarray,
    start_times: np.ndarray,
    end_times: np.ndarray,
    best_ranks: np.ndarray,
    is_rank_matched: np.ndarray,
) -> None:
    """Match records against one rule group. Update `best_ranks` (rows,) and `is_rank_matched` (rules,)."""
    rule_hashes, rule_start_times, rule_end_times, skip_indices, ranks = group
    for row in range(len(hashes)):
        lower = np.searchsorted(rule_hashes, hashes[row])
        if lower == len(rule_hashes) or rule_hashes[lower] != hashes[row]:
            continue
        upper = np.searchsorted(rule_hashes, hashes[row], "right")
        index = lower + np.searchsorted(rule_start_times[lower:upper], end_times[row], "right") - 1
        while index >= lower:
            if rule_end_times[index] >= start_times[row]:
                is_rank_matched[ranks[index]], best_ranks[row] = True, min(best_ranks[row], ranks[index])
                index -= 1
            else:
                index = skip_indices[index]


def _get_times(columns: dict[str, pa.Array], name: str, row_count: int, default: float) -> np.ndarray:
    """Return the column `name` in microseconds, with `default` for missing values."""
    times = to_float64(columns[name]) if name in columns else np.full(row_count, np.nan)
    return np.where(np.isnan(times), default, times)


class LabelRuleMatcher:
    """Labels each record by its best matching rule.

    Rules are ranked by specificity, then attack before benign, then by their order in the file.
    """

    def __init__(self, rules: LabelRules) -> None:
        self._rules = rules
        columns, rule_count = to_column_dict(rules.table), rules.table.num_rows
        fields = _encode_fields(columns, rule_count)
        prefix_lengths = fields[:, :, 2].T.astype(np.int64)
        for name, lengths in zip(_KEY_FIELDS[:2], prefix_lengths.T, strict=False):
            is_invalid = (lengths == 0) & (map_distinct_values(columns[name], lambda ip: ip != "::/0") == 1)
            if is_invalid.any():
                rule = rules.describe_rule(int(is_invalid.argmax()))
                raise InputError(f"{rule}: {name} is not an address or CIDR block")
        start_times = _get_times(columns, "start", rule_count, -np.inf)
        end_times = _get_times(columns, "end", rule_count, np.inf)
        if (is_reversed := end_times < start_times).any():
            rule = rules.describe_rule(int(is_reversed.argmax()))
            raise InputError(f"{rule}: the end time is before the start time")
        is_benign = map_distinct_values(columns[LABEL], lambda label: label == BENIGN) != 0
        is_unbounded = np.isinf(end_times - start_times)
        self._rule_indices = np.lexsort((is_benign, is_unbounded, -prefix_lengths.sum(axis=1)))
        """The index of the rule with each rank. Rank 0 is the best."""
        self._labels_by_rank = columns[LABEL].take(from_numpy(self._rule_indices))
        self._is_rank_matched = np.zeros(rule_count, bool)
        self._representative_ranks = np.arange(rule_count)
        """For each rank, the best rank among the rules with identical conditions."""
        self._groups: list[tuple[np.ndarray, tuple]] = []
        ranks = np.argsort(self._rule_indices)
        group_ids = prefix_lengths @ 256 ** np.arange(len(_KEY_FIELDS))
        for group_id in np.unique(group_ids):
            indices = np.flatnonzero(group_ids == group_id)
            group_lengths = prefix_lengths[indices[0]]
            group = self._build_group(
                _hash_fields(fields[:, indices], group_lengths),
                start_times[indices] - TIME_TOLERANCE_MICROSECONDS,
                end_times[indices] + TIME_TOLERANCE_MICROSECONDS,
                ranks[indices],
            )
            self._groups.append((group_lengths, group))

    def _build_group(
        self, hashes: np.ndarray, start_times: np.ndarray, end_times: np.ndarray, ranks: np.ndarray
    ) -> tuple:
        """Return the sorted arrays that `_match_group` searches, and record the representative ranks."""
        order = np.lexsort((ranks, end_times, start_times, hashes))
        conditions, ranks = [array[order] for array in (hashes, start_times, end_times)], ranks[order]
        # Only the best of the rules with identical conditions is searched, so a record visits it once.
        is_best = np.append(True, np.any([array[1:] != array[:-1] for array in conditions], axis=0))
        hashes, start_times, end_times = (array[is_best] for array in conditions)
        self._representative_ranks[ranks] = ranks[is_best][np.cumsum(is_best) - 1]
        return hashes, start_times, end_times, _build_skip_indices(end_times), ranks[is_best]

    def relabel(self, columns: dict[str, pa.Array], labels: pa.Array) -> pa.Array:
        """Return the label of each record's best rule, or its value in `labels` if no rule matches."""
        row_count, unmatched_rank = len(labels), len(self._is_rank_matched)
        fields, best_ranks = _encode_fields(columns, row_count), np.full(row_count, unmatched_rank)
        # A record without times has the interval (+inf, -inf), which matches only rules without times.
        start_times = _get_times(columns, "start", row_count, np.inf)
        end_times = np.maximum(
            _get_times(columns, "start", row_count, -np.inf), _get_times(columns, "end", row_count, -np.inf)
        )
        for directed_fields in (fields, fields[_REVERSED_FIELD_ORDER]):
            for prefix_lengths, group in self._groups:
                hashes = _hash_fields(directed_fields, prefix_lengths)
                _match_group(group, hashes, start_times, end_times, best_ranks, self._is_rank_matched)
        is_matched = best_ranks < unmatched_rank
        rule_labels = self._labels_by_rank.take(build_masked_array(best_ranks, is_matched))
        return pc.if_else(from_numpy(is_matched), rule_labels, labels)

    def report_unmatched_rules(self, source: SourceSpec, statistics: ReadStatistics) -> None:
        """Add a warning if some rules matched no record. Raise InputError if no rule matched."""
        unmatched_indices = self._rule_indices[~self._is_rank_matched[self._representative_ranks]]
        if not self._is_rank_matched.any():
            raise InputError(
                f"{source.labels_from} matches no record of {source.url}. Check its addresses, and "
                f"labelsTimeZone ({source.labels_time_zone}). "
                f"Its first rule is {self._rules.describe_rule(0)}"
            )
        if len(unmatched_indices):
            statistics.warnings.append(
                f"{len(unmatched_indices)} of the {len(self._rule_indices)} rules of labelsFrom match no "
                f"record of {source.url}. "
                f"The first is {self._rules.describe_rule(int(unmatched_indices.min()))}"
            )

    def take_snapshot(self) -> dict[str, np.ndarray]:
        """Return which rules have matched so far. The key is stored in checkpoints."""
        return {"used": self._is_rank_matched}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Load the result of `take_snapshot`, unless the number of rules has changed."""
        if len(snapshot["used"]) == len(self._is_rank_matched):
            self._is_rank_matched = snapshot["used"].copy()
