"""Merges the incidents of one source that closed together and describe one attack."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from idscore.alerts.incident import Incident
from idscore.feedback.case_store import ANOMALY, MANY_SOURCES

MIN_FLOOD_RECORDS = 100
"""With this many records from one source in a window, similar records at the same time are one attack."""


def is_single_host(source: str | None) -> bool:
    return source not in (None, MANY_SOURCES)


def merge_incidents(parts: list[Incident]) -> Incident:
    """Return one incident with the first part's id, and the most frequent family other than ANOMALY."""
    if len(parts) == 1:
        return parts[0]
    peak_part = max(parts, key=lambda part: (part.score, -part.peak_record_index))
    counts = sum(
        (Counter(part.family_counts or {part.family: part.flow_count}) for part in parts), Counter[str]()
    )
    return replace(
        peak_part,
        id=parts[0].id,
        family=max(counts, key=lambda family: (family != ANOMALY, counts[family])),
        flow_count=counts.total(),
        first_time=min(part.first_time for part in parts),
        last_time=max(part.last_time for part in parts),
        family_counts=dict(counts.most_common()),
    )


def _is_part_of_flood(incident: Incident, flood: Incident) -> bool:
    """A model assigns an unknown attack to many families. A second attack is in another cluster."""
    overlaps = incident.first_time <= flood.last_time and flood.first_time <= incident.last_time
    has_same_cluster = incident.peak.get("cluster") == flood.peak.get("cluster")
    return flood.flow_count >= MIN_FLOOD_RECORDS and overlaps and has_same_cluster


def group_by_attack(closed_incidents: list[Incident]) -> Iterator[list[Incident]]:
    """Yield the incidents of each attack. The first of each list supplies the merged incident's id."""
    by_source: dict[tuple[int, str | None], dict[str, list[Incident]]] = {}
    for part in closed_incidents:
        by_source.setdefault((part.window, part.source), {}).setdefault(part.id, []).append(part)
    for (_, source), by_id in by_source.items():
        largest, *others = sorted(map(merge_incidents, by_id.values()), key=lambda item: -item.flow_count)
        related = [other for other in others if is_single_host(source) and _is_part_of_flood(other, largest)]
        yield [largest, *related]
        yield from ([other] for other in others if other not in related)
