"""Scores a row's deviation from benign traffic, without training examples of the attack.

Benign rows are summarized by a few hundred centroids. Novelty combines three measures: the distance to the
nearest centroid, the contrastive forest's score, and the out-of-vocabulary (OOV) n-gram count relative to
that centroid's rows. A cleared row is a row that an analyst's verdict labelled benign.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import safetensors.numpy

from idscore.artifacts.repository import to_safetensors
from idscore.clustering.kmeans import fit_kmeans
from idscore.detection.novelty.contrastive_forest import compute_contrast_scores, fit_contrastive_forest
from idscore.detection.novelty.nearest_centroid import CentroidIndex
from idscore.detection.novelty.projection import NoveltyProjection
from idscore.features.encoder import EncodedRows, Encoder
from idscore.features.labelled_examples import LabelledExamples
from idscore.models.kernels.forest_inference import FlatForest

MAX_CENTROIDS = 512
MAX_COARSE_CENTROIDS = 16
"""The limit for rows that are only assumed benign. With more centroids, attacks would form clusters."""
ROWS_PER_CENTROID = 10
SAMPLE_ROWS = 30_000
MAX_FREQUENT_CENTROIDS = 32
"""The benign rows with the highest counts become additional centroids."""
MAX_CLEARED_CENTROIDS = 256
"""Cleared rows get separate centroids, however few or distant they are."""
CLEARED_RADIUS_QUANTILE = 0.9
"""A row matches a cleared centroid within this quantile of the benign rows' distances to their centroids."""
CONTAMINATION = 0.04
"""Of rows that are only assumed benign, the most isolated, up to this fraction, contribute to no centroid."""
FINE_MODEL_THRESHOLD, FINE_MODEL_WEIGHT = np.log(100), 2
"""The fine model raises the novelty of 1% of assumed-benign rows: it decides alerts, but hardly ranking."""
TAIL_ROWS = 5
"""The number of benign rows above the last quantile."""
_CONTRAST_MEASURE = 1
"""The index of the contrast score among the measures."""
_MODEL_FILE, _FOREST_FILE = "novelty.safetensors", "contrast.safetensors"
_FINE_FILE_PREFIX = "fine-"


def _find_outlier_centroids(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the mask of the centroids whose clusters are small or most isolated.

    Isolation is the radius that encloses 2 * CONTAMINATION of the points. Similar attacks form a dense
    cluster, but that radius is still large for them.
    """
    labels = CentroidIndex(centroids).find_nearest(points)[0]
    fractions = np.bincount(labels, minlength=len(centroids)) / len(points)
    distances = np.linalg.norm(centroids[:, None].astype(np.float32) - centroids, axis=2)
    neighbours = distances.argsort(axis=1, kind="stable")
    neighbour_counts = (fractions[neighbours].cumsum(axis=1) < 2 * CONTAMINATION).sum(axis=1)
    radii = np.sort(distances)[np.arange(len(centroids)), neighbour_counts]
    isolation_order = np.argsort(-radii, kind="stable")
    isolated_indices = isolation_order[fractions[isolation_order].cumsum() <= CONTAMINATION]
    return np.isin(np.arange(len(centroids)), isolated_indices) | (fractions < CONTAMINATION / 2)


def _cluster_farthest_first(points: np.ndarray, max_distance: float) -> list[np.ndarray]:
    """Return groups of indices into `points`, by farthest-first traversal down to `max_distance`.

    Unlike k-means, this assigns a single outlier to a separate group.
    """
    labels, distances = np.zeros(len(points), np.intp), np.full(len(points), np.inf)
    for label in range(MAX_CLEARED_CENTROIDS):
        if distances.max() <= max_distance:
            break
        new_distances = CentroidIndex(points[[distances.argmax()]]).find_nearest(points)[1]
        labels[new_distances < distances] = label
        distances = np.minimum(distances, new_distances)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _find_frequent_rows(counts: np.ndarray, is_assumed_benign: bool) -> np.ndarray:
    """Return the indices of the rows whose `counts` are high enough to make them centroids."""
    row_indices = np.argsort(-counts, kind="stable")[:MAX_FREQUENT_CENTROIDS]
    min_count = max(10, counts.sum() * CONTAMINATION * is_assumed_benign)
    return row_indices[counts[row_indices] >= min_count]


def _fit_oov_statistics(oov_counts: np.ndarray, groups: list[np.ndarray], first_cleared: int) -> np.ndarray:
    """Return `NoveltyModel.oov_statistics` for `groups`, of which those from `first_cleared` are cleared."""
    log_counts = np.log1p(oov_counts)
    means = np.array([log_counts[group].mean(axis=0) for group in groups])
    deviations = np.array([log_counts[group].std(axis=0) + 0.25 for group in groups])
    # A few cleared rows underestimate the variance of similar traffic.
    min_deviations = deviations[:first_cleared].mean(axis=0)
    deviations[first_cleared:] = np.maximum(deviations[first_cleared:], min_deviations)
    return np.array([means, deviations])


@dataclass(frozen=True)
class NoveltyModel:
    """Estimates -ln(p) for a row, where p is the fraction of benign rows that are more anomalous."""

    projection: NoveltyProjection
    centroids: np.ndarray
    """(centroids, axes) uint8."""
    oov_statistics: np.ndarray
    """(2, centroids, n-gram specs): the mean and standard deviation of log(1 + OOV count)."""
    forest: FlatForest
    surprisals: np.ndarray
    """Ascending values of -ln(p)."""
    quantiles: np.ndarray
    """(measures, surprisals): the distance, contrast score and, with n-grams, OOV score at each surprisal."""
    cleared: np.ndarray | None = None
    """(2,): the number of trailing centroids that represent cleared rows, and their matching radius."""
    fine_model: NoveltyModel | None = None
    """For a coarse model, a second model that treats every row as benign. It separates rare benign rows from
    new attacks, which are equally far from the coarse centroids."""

    @cached_property
    def _centroid_index(self) -> CentroidIndex:
        return CentroidIndex(self.centroids)

    def _compute_oov_scores(self, oov_counts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the log of the summed positive z-scores of `oov_counts` at the centroids `labels`."""
        mean, deviation = self.oov_statistics[:, labels]
        return np.log1p(np.maximum((np.log1p(oov_counts) - mean) / deviation, 0).sum(axis=1))

    def _compute_measures(self, rows: EncodedRows, encoder: Encoder) -> np.ndarray:
        """Return (measures, rows): the log distance, the contrast score and, with n-grams, the OOV score."""
        points = self.projection.project(rows, encoder)
        labels, distances = self._centroid_index.find_nearest(points)
        contrast_scores = compute_contrast_scores(self.forest, rows)
        oov_scores = self._compute_oov_scores(rows.oov_counts, labels)
        if self.cleared is not None:
            first_cleared, radius = len(self.centroids) - self.cleared[0], self.cleared[1]
            cleared_index = CentroidIndex(self.centroids[first_cleared:])
            cleared_labels, cleared_distances = cleared_index.find_nearest(points)
            is_match = (labels >= first_cleared) | (cleared_distances <= radius)
            # A few cleared rows cannot train the forest, so their score is capped at the benign median.
            median_contrast = self.quantiles[_CONTRAST_MEASURE, 1]
            contrast_scores[is_match] = np.minimum(contrast_scores[is_match], median_contrast)
            cleared_oov_scores = self._compute_oov_scores(rows.oov_counts, first_cleared + cleared_labels)
            oov_scores[is_match] = np.minimum(oov_scores, cleared_oov_scores)[is_match]
        measures = [np.log1p(distances / 8), contrast_scores, oov_scores]
        return np.array(measures[: 3 if rows.oov_counts.shape[1] else 2])

    def score(self, rows: EncodedRows, encoder: Encoder) -> np.ndarray:
        """Return each row's approximate -ln(p), extrapolated linearly above the last quantile."""
        measure_scores = []
        for values, quantiles in zip(self._compute_measures(rows, encoder), self.quantiles, strict=True):
            slope = (self.surprisals[-1] - self.surprisals[1]) / max(quantiles[-1] - quantiles[1], 0.25)
            excess = np.maximum(values - quantiles[-1], 0)
            measure_scores.append(np.interp(values, quantiles, self.surprisals) + slope * excess)
        # The contrast score is heavy-tailed: uncapped, a few benign rows would rank above every attack.
        max_surprisal = self.surprisals[-1] + np.log(TAIL_ROWS)
        measure_scores[_CONTRAST_MEASURE] = np.minimum(measure_scores[_CONTRAST_MEASURE], max_surprisal)
        novelty = np.logaddexp.reduce(measure_scores) - np.log(len(measure_scores))
        if self.fine_model:
            fine_novelty = self.fine_model.score(rows, encoder)
            novelty += FINE_MODEL_WEIGHT * np.maximum(fine_novelty - FINE_MODEL_THRESHOLD, 0)
        return novelty

    def _calibrate(self, rows: EncodedRows, encoder: Encoder, is_assumed_benign: bool) -> NoveltyModel:
        """Return a copy with `surprisals` and `quantiles` fitted on the benign `rows`."""
        measures = self._compute_measures(rows, encoder)
        tail_fraction = min(2 * CONTAMINATION if is_assumed_benign else TAIL_ROWS / measures.shape[1], 0.1)
        surprisals = np.r_[0, np.linspace(np.log(2), -np.log(tail_fraction), 8)]
        quantiles = np.quantile(measures, -np.expm1(-surprisals), axis=1).T
        # An epsilon separates tied quantiles, so that a frequent value gets the lowest surprisal.
        return replace(self, surprisals=surprisals, quantiles=quantiles + 1e-6 * np.arange(len(surprisals)))

    @classmethod
    def fit(
        cls,
        benign: LabelledExamples,
        calibration_rows: EncodedRows,
        encoder: Encoder,
        is_assumed_benign: bool,
        seed: int,
    ) -> NoveltyModel:
        """Fit the model on `benign`, and its quantiles on the separate benign `calibration_rows`.

        With fewer than 50 calibration rows, the quantiles are fitted on `benign` too. `is_assumed_benign`
        means that both sets are unlabelled and may contain attacks.
        """
        rng, rows = np.random.default_rng(seed), benign.rows
        projection = NoveltyProjection.fit(rows, encoder)
        points = projection.project(rows, encoder)
        cleared_indices = np.flatnonzero(benign.min_weights)
        regular_indices = np.flatnonzero(benign.min_weights == 0)

        max_centroids = MAX_COARSE_CENTROIDS if is_assumed_benign else MAX_CENTROIDS
        cluster_count = int(np.clip(len(regular_indices) // ROWS_PER_CENTROID, 2, max_centroids))
        kmeans_centroids = fit_kmeans(points[regular_indices], cluster_count, rng)
        labels, distances = CentroidIndex(kmeans_centroids).find_nearest(points[regular_indices])
        is_inlier = np.ones(len(kmeans_centroids), bool)
        if is_assumed_benign:
            is_inlier &= ~_find_outlier_centroids(points[regular_indices], kmeans_centroids)

        groups = [regular_indices[labels == label] for label in np.unique(labels) if is_inlier[label]]
        groups += [np.array([row]) for row in _find_frequent_rows(benign.counts, is_assumed_benign)]
        first_cleared = len(groups)
        if len(cleared_indices):
            cleared_groups = _cluster_farthest_first(points[cleared_indices], np.median(distances))
            groups += [cleared_indices[group] for group in cleared_groups]

        model = cls(
            projection,
            centroids=np.array([points[group].mean(axis=0).round() for group in groups], np.uint8),
            oov_statistics=_fit_oov_statistics(rows.oov_counts, groups, first_cleared),
            forest=fit_contrastive_forest(rows.take(regular_indices[is_inlier[labels]]), encoder, seed),
            surprisals=np.zeros(0),
            quantiles=np.zeros(0),
        )._calibrate(calibration_rows if len(calibration_rows) >= 50 else rows, encoder, is_assumed_benign)
        if len(cleared_indices):
            radius = np.ceil(np.quantile(distances, CLEARED_RADIUS_QUANTILE))
            model = replace(model, cleared=np.array([len(groups) - first_cleared, radius], np.int64))
        if is_assumed_benign:
            fine_model = cls.fit(benign, calibration_rows, encoder, is_assumed_benign=False, seed=seed)
            model = replace(model, fine_model=fine_model)
        return model

    def dump(self) -> dict[str, bytes]:
        """Return the content of the model's files, by file name."""
        arrays = {
            "low": self.projection.minimums,
            "scale": self.projection.scales,
            "centres": self.centroids,
            "usual_strangers": self.oov_statistics,
            "tails": self.surprisals,
            "quantiles": self.quantiles,
        }
        files = {}
        if self.cleared is not None:
            arrays["cleared"] = self.cleared
        if self.fine_model:
            arrays["has_fine"] = np.ones(1, bool)
            files = {_FINE_FILE_PREFIX + name: data for name, data in self.fine_model.dump().items()}
        files[_MODEL_FILE] = to_safetensors(arrays)
        files[_FOREST_FILE] = to_safetensors(self.forest.to_arrays())
        return files

    @classmethod
    def load(cls, read_file: Callable[[str], bytes]) -> NoveltyModel:
        """Invert `dump`. `read_file` returns a file's content by file name."""
        forest = FlatForest.from_arrays(safetensors.numpy.load(read_file(_FOREST_FILE)))
        arrays = safetensors.numpy.load(read_file(_MODEL_FILE))
        has_fine_model = arrays.get("has_fine", False)
        return cls(
            NoveltyProjection(arrays["low"], arrays["scale"]),
            centroids=arrays["centres"],
            oov_statistics=arrays["usual_strangers"],
            forest=forest,
            surprisals=arrays["tails"],
            quantiles=arrays["quantiles"],
            cleared=arrays.get("cleared"),
            fine_model=cls.load(lambda name: read_file(_FINE_FILE_PREFIX + name)) if has_fine_model else None,
        )
