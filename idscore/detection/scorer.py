"""Computes the score, family and cluster of encoded rows."""

from dataclasses import dataclass, replace

import numpy as np

from idscore.api.model import ROOT
from idscore.clustering.projection import RowProjector
from idscore.clustering.tree import ClusterHierarchy
from idscore.detection.fusion import Fusion
from idscore.detection.novelty.model import NoveltyModel
from idscore.features.encoder import EncodedRows, Encoder
from idscore.features.ngrams.bags import NgramBags
from idscore.models.node_ensemble import NodeEnsemble

CEILING_QUANTILE = 0.002
"""The fraction of labelled attacks whose logit may be below the novelty ceiling."""


def compute_novelty_ceiling(attack_logits: np.ndarray) -> float:
    """Return the CEILING_QUANTILE quantile of `attack_logits`, capped at 0 (even odds)."""
    return min(float(np.quantile(attack_logits, CEILING_QUANTILE)), 0.0) if len(attack_logits) else 0.0


@dataclass(frozen=True)
class NoveltyBlend:
    """Combines novelty with the models' logits. A bundle stores every field, as its threshold needs them."""

    ceiling: float
    """The logit that nearly all labelled attacks exceed."""
    unknown_attack_odds: float = 1e-4
    """The odds of an unknown attack at novelty 0. They grow as 1/p, where novelty is -ln(p)."""
    adjustment_start: float = 4.0
    """Above this novelty, a row is outside the models' training distribution and its logit is raised."""
    adjustment_slope: float = 1.5
    """The logit increase per unit of novelty."""
    skip_novelty_logit: float = 8.0
    """From this logit up, novelty would change the score by thousandths, so it is not computed."""

    def to_dict(self) -> dict[str, float]:
        """Return the fields under their keys in bundle.json."""
        return {
            "ceiling": self.ceiling,
            "unknown_odds": self.unknown_attack_odds,
            "doubt_from": self.adjustment_start,
            "doubt_slope": self.adjustment_slope,
            "clear_attack": self.skip_novelty_logit,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, float]) -> NoveltyBlend:
        """Invert `to_dict`."""
        return cls(
            ceiling=stored_fields["ceiling"],
            unknown_attack_odds=stored_fields["unknown_odds"],
            adjustment_start=stored_fields["doubt_from"],
            adjustment_slope=stored_fields["doubt_slope"],
            skip_novelty_logit=stored_fields["clear_attack"],
        )

    def combine(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Return the final scores.

        The adjusted logit saturates at `ceiling`, and the unknown-attack term exceeds `ceiling` only
        logarithmically, so that labelled attacks rank above novel rows.
        """
        adjustment = self.adjustment_slope * (novelty - self.adjustment_start)
        adjusted_term = -np.logaddexp(0, self.ceiling - logits - adjustment)
        unknown_term = np.log(np.logaddexp(0, np.log(self.unknown_attack_odds) + novelty - self.ceiling))
        return np.logaddexp(logits, self.ceiling + np.logaddexp(adjusted_term, unknown_term))


@dataclass(frozen=True)
class RowScores:
    """The result of `Scorer.score`, with one element per row."""

    scores: np.ndarray
    classes: np.ndarray
    """The index of the most probable class, where benign is 0."""
    leaves: np.ndarray
    """An index into the tree's leaves."""


@dataclass(frozen=True)
class Scorer:
    """Routes rows through the cluster tree, fuses the nodes' logits, and adds novelty."""

    encoder: Encoder
    tree: ClusterHierarchy
    models: dict[str, NodeEnsemble]
    """The models of the nodes that fusion selected."""
    fusion: Fusion
    novelty: NoveltyModel | None
    blend: NoveltyBlend

    def apply_novelty(self, rows: EncodedRows, logits: np.ndarray) -> np.ndarray:
        """Return the scores of `rows`: their fused `logits`, combined with novelty if it is enabled."""
        if not self.novelty:
            return logits
        scores, row_indices = logits.copy(), np.flatnonzero(logits < self.blend.skip_novelty_logit)
        rows_without_ngrams = replace(rows, bags=NgramBags.create_empty(len(rows)))
        novelty = self.novelty.score(rows_without_ngrams.take(row_indices), self.encoder)
        scores[row_indices] = self.blend.combine(logits[row_indices], novelty)
        return scores

    def score(self, rows: EncodedRows) -> RowScores:
        """Return each row's score, class and leaf."""
        points = RowProjector(self.encoder).project(rows)
        members = self.tree.route_points(points)
        logits_by_node = {
            node: self.models[node].predict_logits(rows if node == ROOT else rows.take(row_indices))
            for node, row_indices in members.items()
            if node in self.models
        }
        logits = self.fusion.fuse(logits_by_node, members, points)
        leaves, classes = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int64)
        for leaf_index, leaf in enumerate(self.tree.list_leaves()):
            leaves[members[leaf]] = leaf_index
        attack_indices = np.flatnonzero(logits > 0)
        classes[attack_indices] = self.models[ROOT].predict_family(rows.take(attack_indices))
        return RowScores(self.apply_novelty(rows, logits), classes, leaves)
