"""The detector that scores each record with the bundle's trained models."""

import numpy as np

from idscore.alerts.findings import Explanation, Findings
from idscore.detection.detectors.base import RecordDetector
from idscore.records.arrow_conversion import count_distinct_values, from_numpy
from idscore.records.schema import Records


class ModelDetector(RecordDetector):
    """Reports each record whose score is above the bundle's threshold. It has no state."""

    @property
    def families(self) -> list[str]:
        return self.context.bundle.classes

    def detect(self, records: Records) -> Findings:
        bundle, batch = self.context.bundle, records.drop_metadata()
        predictions = bundle.score(batch)
        self.context.cluster_counts.update(count_distinct_values(predictions.cluster))

        def explain_rows(rows: np.ndarray) -> list[Explanation]:
            indices = from_numpy(rows)
            clusters = predictions.cluster.take(indices).to_pylist()
            return list(map(Explanation, bundle.find_evidence(batch.take(indices)), clusters, strict=True))

        rows = np.flatnonzero(predictions.alert)
        return Findings(
            rows, predictions.family.take(from_numpy(rows)), predictions.score[rows], explain_rows
        )
