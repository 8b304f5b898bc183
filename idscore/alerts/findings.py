"""Findings: the output of detectors, and the input of the incident aggregator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from idscore.records.arrow_conversion import from_numpy


class Evidence(Protocol):
    """One typed reason for a finding."""

    def describe(self, show_payloads: bool) -> str:
        """Return a sentence for an analyst. It quotes payloads only if `show_payloads` is True."""


@dataclass(frozen=True)
class Explanation:
    """The reasons for one finding, the strongest first, and the record's cluster if the detector has one."""

    evidence: Sequence[Evidence]
    cluster: str | None = None


@dataclass(frozen=True)
class Findings:
    """The findings in one batch of records, by column, with at most one for each record.

    A finding's host, peer and time range are its record's `src_ip`, `dst_ip`, `start` and `end`.
    """

    row_indices: np.ndarray
    """Ascending indices into the batch."""
    families: pa.Array
    """A string for each finding, which may be dictionary-encoded."""
    scores: np.ndarray
    explain: Callable[[np.ndarray], list[Explanation]]
    """Takes some of `row_indices`. It can be slow, so it is called only for each incident's top finding."""

    def __len__(self) -> int:
        return len(self.row_indices)

    def filter(self, mask: np.ndarray) -> Findings:
        """Return the findings for which the boolean `mask` is True."""
        families = self.families.filter(from_numpy(mask))
        return replace(self, row_indices=self.row_indices[mask], families=families, scores=self.scores[mask])


def merge_findings(parts: Sequence[Findings]) -> Findings:
    """Combine several detectors' findings in one batch. A record keeps its finding with the highest score."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    all_rows = np.concatenate([part.row_indices for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    order = np.lexsort((-scores, all_rows))
    row_indices, first_indices = np.unique(all_rows[order], return_index=True)
    selected = order[first_indices]
    part_indices = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[selected]

    def explain_rows(rows: np.ndarray) -> list[Explanation]:
        owners = part_indices[np.searchsorted(row_indices, rows)].tolist()
        by_part = {index: iter(parts[index].explain(rows[np.equal(owners, index)])) for index in set(owners)}
        return [next(by_part[index]) for index in owners]

    families = pa.concat_arrays([part.families.cast(pa.string()) for part in parts])
    return Findings(row_indices, families.take(from_numpy(selected)), scores[selected], explain_rows)
