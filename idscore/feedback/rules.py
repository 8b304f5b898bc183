"""Conversion of stored cases and analysts' verdicts into labelling rules for a dataset.

The warnings produced here are hashed into the dataset's artifact id, so rewording one changes that id.
"""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import pyarrow as pa

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.base import Engine
from idscore.errors import IdscoreError, UnavailableError
from idscore.feedback.case_expiry import write_verdict_markers
from idscore.feedback.case_store import (
    ANOMALY,
    INCIDENT_COLUMN,
    INDEX_FILE_NAME,
    MANY_SOURCES,
    MAX_INCIDENT_RECORDS,
    MAX_TRACKED_PEERS,
    extract_identifiers,
    read_case_file,
    read_records,
)
from idscore.feedback.verdict_reader import parse_verdict, read_verdicts
from idscore.labels.rule_reader import CONDITION_COLUMNS
from idscore.records.arrow_conversion import to_string_array
from idscore.records.labels import ATTACK
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN, LABEL
from idscore.storage.router import Storage, join_url

UNCLEARED = " uncleared"
"""Sentinel label for records that must not be trained on as benign. Real labels have no leading space."""
_FILES_PER_TASK = 512
_RULE_SCHEMA = pa.schema(CONDITION_COLUMNS | {LABEL: pa.string()})

IncidentLabelsByFile = dict[str, dict[str, str]]
"""Maps the URL of a records file to the labels of its selected incidents, by incident id."""


@dataclass
class _IncidentCase:
    """The merged index rows of one incident."""

    sources: set[str] = field(default_factory=set)
    times: set[int] = field(default_factory=set)
    peers: set[str] = field(default_factory=set)
    records_urls: set[str] = field(default_factory=set)
    family: str = ""
    flow_count: int = 0
    has_alert: bool = False
    merged_into: set[str] = field(default_factory=set)
    """Ids of the incidents that it was merged into. There are several only if its input was read again."""

    def add_index_row(self, row: dict[str, Any], directory: str) -> None:
        """Merge `row` of an index file in `directory` into the case."""
        self.sources |= {row["source"]} - {None}
        self.times |= {row["first"], row["last"]} - {None}
        if row["records"]:
            self.peers.update(row["peers"])
            self.records_urls.add(join_url(directory, row["records"]))
            return
        # If an input file grew and was read again, the latest alert has the highest flow count.
        self.flow_count, self.family = max((self.flow_count, self.family), (row["flows"], row["family"]))
        self.has_alert |= not row["joined"]
        self.merged_into |= {row["joined"]} - {None}

    def has_time_overlap(self, other: _IncidentCase) -> bool:
        """Return True if the time ranges of the two cases intersect."""
        return min(self.times) <= max(other.times) and min(other.times) <= max(self.times)

    @property
    def source(self) -> str | None:
        """The source address, or None unless there is exactly one."""
        return min(self.sources) if len(self.sources) == 1 and MANY_SOURCES not in self.sources else None

    @property
    def has_flow_key(self) -> bool:
        """True if IP addresses and times can identify the incident's records."""
        return bool(self.times and self.sources) and all(
            map(_is_ip_address, self.sources - {MANY_SOURCES} | self.peers)
        )

    def build_rule(self, label: str, **conditions: Any) -> dict[str, Any]:
        """Return a rule that assigns `label` to flows that match the source, time range and `conditions`."""
        incident_conditions = {"src_ip": self.source, "start": min(self.times), "end": max(self.times)}
        return incident_conditions | conditions | {LABEL: label}

    def build_uncleared_rules(self) -> list[dict[str, Any]]:
        """Return an UNCLEARED rule for each peer or, unless all peers are listed, one rule for any peer."""
        has_all_peers = 0 < len(self.peers) <= MAX_TRACKED_PEERS and (
            self.flow_count <= MAX_INCIDENT_RECORDS or not self.source
        )
        peers = sorted(self.peers) if has_all_peers else [None]
        return [self.build_rule(UNCLEARED, dst_ip=peer) for peer in peers]


@dataclass(frozen=True)
class DatasetFeedback:
    """The rules and labels that cases and verdicts contribute to a dataset."""

    rules: pa.RecordBatch
    """Rules in the schema of `labelsFrom`. Each label is a verdict or UNCLEARED."""
    value_matched_labels: IncidentLabelsByFile
    """Incidents without addresses or times, whose records are matched by their feature values."""
    verdict_labels: IncidentLabelsByFile
    """Incidents with a verdict, whose records are added to the training split."""
    counts: dict[str, int]
    """Verdict counts under the stored keys "cleared", "confirmed" and "unknown"."""
    warnings: list[str]


@cache
def _is_ip_address(value: str) -> bool:
    try:
        ipaddress.ip_address(value)
    except ValueError:
        return False
    return True


def read_labelled_records(storage: Storage, labels_by_file: IncidentLabelsByFile) -> Iterator[pa.RecordBatch]:
    """Yield the stored records of the incidents in `labels_by_file`, with a label column."""
    for url, labels in sorted(labels_by_file.items()):
        for records in read_records(storage, url):
            row_labels = to_string_array(list(map(labels.get, records[INCIDENT_COLUMN].to_pylist())))
            if row_labels.null_count < len(row_labels):
                yield records.append_column(LABEL, row_labels).filter(row_labels.is_valid())


def _list_index_urls(storage: Storage, directory: str) -> list[str]:
    urls = (entry.url for entry in storage.list(directory))
    return [url for url in urls if INDEX_FILE_NAME.fullmatch(url.rpartition("/")[2])]


def _read_indexes(storage: Storage, urls: list[str]) -> list[pa.Table]:
    return [read_case_file(storage, url) for url in urls]


def _load_cases(
    spec: DatasetSpec, repository: ArtifactRepository, engine: Engine, statistics: ReadStatistics
) -> dict[str, _IncidentCase]:
    """Return the cases in the repository's service state and in `spec.cases`, by incident id."""
    storage = repository.storage
    urls = _list_index_urls(storage, join_url(repository.url, "state"))
    for directory in spec.cases:
        urls += (directory_urls := _list_index_urls(storage, directory.url))
        if not directory_urls:
            statistics.warnings.append(
                f"{directory.url}: holds no cases, so it keeps nothing out of the benign rows."
            )
    tasks = [urls[start : start + _FILES_PER_TASK] for start in range(0, len(urls), _FILES_PER_TASK)]
    results = engine.map("Reading cases", partial(_read_indexes, storage), tasks) if tasks else []
    cases: dict[str, _IncidentCase] = {}
    for url, index in zip(urls, (index for indexes in results for index in indexes), strict=True):
        for row in index.to_pylist():
            cases.setdefault(row[INCIDENT_COLUMN], _IncidentCase()).add_index_row(row, url.rpartition("/")[0])
    return cases


def _group_labels_by_file(cases: dict[str, _IncidentCase], labels: dict[str, str]) -> IncidentLabelsByFile:
    labels_by_file: IncidentLabelsByFile = {}
    for incident_id, label in labels.items():
        for url in cases[incident_id].records_urls:
            labels_by_file.setdefault(url, {})[incident_id] = label
    return labels_by_file


def _prevent_payload_expiry(
    storage: Storage, verdict_labels: IncidentLabelsByFile, statistics: ReadStatistics
) -> None:
    """Write the verdict markers for `verdict_labels`. A permanent write error becomes a warning."""
    ids_by_day_url: dict[str, set[str]] = {}
    for url, labels in sorted(verdict_labels.items()):
        ids_by_day_url.setdefault(url.rpartition("/")[0], set()).update(labels)
    try:
        for day_url, incident_ids in ids_by_day_url.items():
            write_verdict_markers(storage, day_url, incident_ids)
    except UnavailableError:
        raise
    except IdscoreError as error:
        statistics.warnings.append(
            f"Cases with verdicts could not be marked, so their payloads may expire: {error}"
        )


def _read_flow_rules(
    storage: Storage, labels_by_file: IncidentLabelsByFile
) -> dict[str, list[dict[str, Any]]]:
    """Return one rule for each stored flow of the incidents in `labels_by_file`, by incident id."""
    flows_by_incident: dict[str, list[dict[str, Any]]] = {}
    for records in read_labelled_records(storage, labels_by_file):
        names = [name for name in (INCIDENT_COLUMN, *_RULE_SCHEMA.names) if name in records.schema.names]
        columns = {name: records[name] for name in names if name != "protocol"}
        for flow in pa.table(columns | extract_identifiers(records)).to_pylist():
            flow["dst_port"] = None if flow.get("dst_port") is None else int(flow["dst_port"])
            flows_by_incident.setdefault(flow.pop(INCIDENT_COLUMN), []).append(flow)
    return flows_by_incident


def _build_verdict_rules(
    storage: Storage, cases: dict[str, _IncidentCase], labels: dict[str, str]
) -> list[dict[str, Any]]:
    """Return rules that assign `labels`, keyed by incident id, to the stored flows of those incidents.

    An incident with more flows than were stored also gets a rule for the peer or port that all its stored
    flows have in common, unless that rule could clear the flows of another incident.
    """
    uncleared_by_source: dict[str | None, list[_IncidentCase]] = {}
    for incident_id, case in cases.items():
        if case.times and labels.get(incident_id) != BENIGN:
            uncleared_by_source.setdefault(case.source, []).append(case)
    rules = []
    for incident_id, flows in sorted(_read_flow_rules(storage, _group_labels_by_file(cases, labels)).items()):
        rules += [
            flow for flow in flows if flow["src_ip"] and _is_ip_address(flow["src_ip"]) and flow["start"]
        ]
        distinct_values = {name: {flow[name] for flow in flows} for name in ("dst_ip", "dst_port")}
        common_values = {
            name: min(values)
            for name, values in distinct_values.items()
            if len(values) == 1 and None not in values
        }
        case, label = cases[incident_id], labels[incident_id]
        uncleared_cases = uncleared_by_source.get(case.source, []) if label == BENIGN else []
        if (
            common_values
            and case.source
            and case.flow_count > MAX_INCIDENT_RECORDS
            and not any(map(case.has_time_overlap, uncleared_cases))
        ):
            rules.append(case.build_rule(label, **common_values))
    return rules


def _resolve_label(verdict: str, case: _IncidentCase) -> str:
    """Return the alert's family if `verdict` is ATTACK or that family (case-insensitive), else `verdict`."""
    has_family = case.family not in ("", ANOMALY)
    return case.family if has_family and verdict.casefold() in (ATTACK, case.family.casefold()) else verdict


def _get_merged_incident_labels(cases: dict[str, _IncidentCase], labels: dict[str, str]) -> dict[str, str]:
    """Return the label that each incident without an alert inherits from the incident it was merged into."""
    return {
        incident_id: labels[min(parent_ids)]
        for incident_id, case in cases.items()
        if not case.has_alert and (parent_ids := case.merged_into & labels.keys())
    }


def load_feedback(
    spec: DatasetSpec, repository: ArtifactRepository, engine: Engine
) -> DatasetFeedback | None:
    """Read the cases and verdicts for `spec`. Return None if there is no case and no warning."""
    storage, statistics = repository.storage, ReadStatistics()
    verdicts = read_verdicts(storage, spec.verdicts_from, statistics) if spec.verdicts_from else {}
    verdicts |= {
        verdict.incident: label for verdict in spec.verdicts if (label := parse_verdict(verdict.label))
    }
    cases = _load_cases(spec, repository, engine, statistics)
    if unknown_ids := sorted(verdicts.keys() - cases.keys()):
        example_ids = ", ".join(unknown_ids[:5]) + (", ..." if len(unknown_ids) > 5 else "")
        statistics.warnings.append(
            f"Verdicts not used, as no case has their incident: {len(unknown_ids):,} ({example_ids}). "
            "Check the ids, and name the folder of their cases."
        )
    if not cases and not statistics.warnings:
        return None
    labels = {
        incident_id: _resolve_label(verdict, cases[incident_id])
        for incident_id, verdict in verdicts.items()
        if incident_id in cases
    }
    cleared_count = sum(label == BENIGN for label in labels.values())
    counts = {"cleared": cleared_count, "confirmed": len(labels) - cleared_count, "unknown": len(unknown_ids)}
    labels = _get_merged_incident_labels(cases, labels) | labels
    verdict_labels = _group_labels_by_file(cases, labels)
    _prevent_payload_expiry(storage, verdict_labels, statistics)
    flow_keyed_ids = {incident_id for incident_id, case in cases.items() if case.has_flow_key}
    flow_keyed_labels = {incident_id: labels[incident_id] for incident_id in flow_keyed_ids & labels.keys()}
    rules = _build_verdict_rules(storage, cases, flow_keyed_labels)
    for incident_id in sorted(flow_keyed_ids):
        if labels.get(incident_id) != BENIGN:
            rules += cases[incident_id].build_uncleared_rules()
    value_matched_labels = {
        incident_id: labels.get(incident_id, UNCLEARED) for incident_id in cases.keys() - flow_keyed_ids
    }
    return DatasetFeedback(
        rules=pa.RecordBatch.from_pylist(rules, _RULE_SCHEMA),
        value_matched_labels=_group_labels_by_file(cases, value_matched_labels),
        verdict_labels=verdict_labels,
        counts=counts,
        warnings=statistics.warnings,
    )
