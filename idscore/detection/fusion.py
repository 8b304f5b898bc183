"""Combines the logits of the models on a row's path through the cluster tree into one logit."""

from dataclasses import dataclass

import numpy as np

from idscore.api.model import ROOT
from idscore.clustering.kmeans import find_nearest_centroids
from idscore.evaluation.loss_and_threshold import compute_log_loss

CANDIDATE_WEIGHTS = (0.25, 0.5, 0.75)
MIN_GAIN_NATS = 4.0
"""The validation log-likelihood that a node must add. A smaller gain can arise by chance."""
MAX_LOSS_RATIO = 0.8
"""The maximum ratio of the loss with a node to the loss without it. The root is later refitted with the
validation rows, so the loss measured here understates its accuracy."""

ArraysByNode = dict[str, np.ndarray]
"""For each node, parents before children: its members' row indices, or one value per member."""


@dataclass(frozen=True)
class LearnedFusion:
    """Interpolates between the fused logit and each node's logit, by a weight fitted on validation rows."""

    parameters_by_node: dict[str, float]
    """The interpolation weight of each selected node."""

    def fuse(self, logits: ArraysByNode, members: ArraysByNode, points: np.ndarray) -> np.ndarray:
        """Return one logit per row, from the selected nodes' `logits`. `points` is unused."""
        fused = logits[ROOT].copy()
        for node, node_logits in logits.items():
            fused[members[node]] += self.parameters_by_node[node] * (node_logits - fused[members[node]])
        return fused

    @classmethod
    def fit(
        cls,
        logits: ArraysByNode,
        members: ArraysByNode,
        points: np.ndarray,
        is_attack: np.ndarray,
        weights: np.ndarray,
    ) -> LearnedFusion:
        """Greedily select the nodes that meet MIN_GAIN_NATS and MAX_LOSS_RATIO on the validation rows."""
        fused, node_weights = logits[ROOT].copy(), {ROOT: 1.0}
        for node, node_logits in logits.items():
            rows = members[node]
            trials = [
                fused[rows] + weight * (node_logits - fused[rows]) for weight in (0, *CANDIDATE_WEIGHTS)
            ]
            losses = [compute_log_loss(trial, is_attack[rows], weights[rows]) for trial in trials]
            gain_nats = (losses[0] - min(losses)) * weights[rows].sum()
            if gain_nats >= MIN_GAIN_NATS and min(losses) <= MAX_LOSS_RATIO * losses[0]:
                best_index = int(np.argmin(losses))
                node_weights[node], fused[rows] = CANDIDATE_WEIGHTS[best_index - 1], trials[best_index]
        return cls(node_weights)


@dataclass(frozen=True)
class ZscoreFusion:
    """A corrected BDHDLS rule: the mean of the nodes' standardised logits, weighted by inverse distance.

    Logits are scaled but not centred, because centring would remove a cluster's attack base rate.
    """

    parameters_by_node: dict[str, dict]
    """Each selected node's `centre`, its members' mean `distance` from it, and its logits' `deviation`."""

    def fuse(self, logits: ArraysByNode, members: ArraysByNode, points: np.ndarray) -> np.ndarray:
        """Return one logit per row, from the selected nodes' `logits` and `points` (rows, axes)."""
        weighted_sums, total_weights = np.zeros(len(points)), np.zeros(len(points))
        for node, node_logits in logits.items():
            statistics, rows = self.parameters_by_node[node], members[node]
            distances = find_nearest_centroids(points[rows], np.array([statistics["centre"]], np.uint8))[1]
            weights = 1 / (1 + distances / self.parameters_by_node[ROOT]["distance"]) ** 2
            weighted_sums[rows] += weights * node_logits / statistics["deviation"]
            total_weights[rows] += weights
        return weighted_sums / total_weights * self.parameters_by_node[ROOT]["deviation"]

    @classmethod
    def fit(
        cls,
        logits: ArraysByNode,
        members: ArraysByNode,
        points: np.ndarray,
        is_attack: np.ndarray,
        weights: np.ndarray,
    ) -> ZscoreFusion:
        """Select the nodes whose validation loss does not exceed the root's loss on the same rows."""
        parameters_by_node = {}
        for node, node_logits in logits.items():
            rows = members[node]
            node_loss = compute_log_loss(node_logits, is_attack[rows], weights[rows])
            root_loss = compute_log_loss(logits[ROOT][rows], is_attack[rows], weights[rows])
            if len(rows) and node_loss <= root_loss:
                centroid = np.median(points[rows], axis=0).astype(np.uint8)
                distances = find_nearest_centroids(points[rows], centroid[None])[1]
                parameters_by_node[node] = {
                    "centre": centroid.tolist(),
                    "distance": max(float(distances.mean()), 1),
                    "deviation": max(float(node_logits.std()), 1),
                }
        return cls(parameters_by_node)


Fusion = LearnedFusion | ZscoreFusion
FUSION_CLASSES: dict[str, type[Fusion]] = {"learned": LearnedFusion, "zscore": ZscoreFusion}
