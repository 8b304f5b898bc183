"""A fitted cluster hierarchy, which routes each point to a leaf."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from idscore.api.model import ROOT
from idscore.artifacts.repository import to_safetensors
from idscore.clustering.fuzzy_cmeans import assign_clusters
from idscore.clustering.kmeans import find_nearest_centroids

_FILE_NAME = "tree.safetensors"


def get_child_name(node: str, child_index: int) -> str:
    """Return the name of a child of `node`: "1" below the root, "1-0" below node "1"."""
    return str(child_index) if node == ROOT else f"{node}-{child_index}"


def get_node_path(node: str) -> list[str]:
    """Return the node names from the root down to `node`."""
    segments = [] if node == ROOT else node.split("-")
    return [ROOT, *("-".join(segments[: depth + 1]) for depth in range(len(segments)))]


def assign_to_centroids(points: np.ndarray, centroids: np.ndarray, norm: int) -> np.ndarray:
    """Return the index of each point's nearest centroid under the L1 (`norm` 1) or L2 (`norm` 2) distance."""
    return find_nearest_centroids(points, centroids)[0] if norm == 1 else assign_clusters(points, centroids)


@dataclass(frozen=True)
class ClusterSplit:
    """Partitions a node's points among its children, by nearest centroid."""

    centroids: np.ndarray
    child_indices: np.ndarray
    """The child that each centroid belongs to."""
    norm: int = 1
    """The distance that the centroids were fitted under: 1 for L1, 2 for Euclidean."""

    def partition_points(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the indices of each child's points."""
        children = self.child_indices[assign_to_centroids(points, self.centroids, self.norm)]
        return [np.flatnonzero(children == index) for index in range(self.child_indices.max() + 1)]


@dataclass(frozen=True)
class ClusterHierarchy:
    """A tree of clusters."""

    splits: dict[str, ClusterSplit]
    """The split of each internal node, by node name."""

    def list_nodes(self, subtree: str = ROOT) -> list[str]:
        """Return the names of the node `subtree` and its descendants, in pre-order."""
        child_count = self.splits[subtree].child_indices.max() + 1 if subtree in self.splits else 0
        children = (get_child_name(subtree, index) for index in range(child_count))
        return [subtree, *(node for child in children for node in self.list_nodes(child))]

    def list_leaves(self, subtree: str = ROOT) -> list[str]:
        """Return the names of the leaves at or below the node `subtree`."""
        return [node for node in self.list_nodes(subtree) if node not in self.splits]

    def route_points(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the indices of the points that reach each node, by node name."""
        members = {ROOT: np.arange(len(points))}
        for node in self.list_nodes():
            if node in self.splits:
                node_points = points if node == ROOT else points.take(members[node], axis=0)
                for child_index, rows in enumerate(self.splits[node].partition_points(node_points)):
                    members[get_child_name(node, child_index)] = members[node][rows]
        return members

    def dump(self) -> dict[str, bytes]:
        """Return the serialized hierarchy, by file name."""
        arrays = {}
        for node, split in self.splits.items():
            arrays[f"{node}/centres"] = split.centroids
            arrays[f"{node}/child_of"] = split.child_indices
            arrays[f"{node}/norm"] = np.atleast_1d(split.norm)
        return {_FILE_NAME: to_safetensors(arrays)}

    @classmethod
    def load(cls, read_file: Callable[[str], bytes]) -> ClusterHierarchy:
        """Rebuild a hierarchy from the files of `dump`. `read_file` returns a file's content by name."""
        arrays = safetensors.numpy.load(read_file(_FILE_NAME))

        def build_split(node: str) -> ClusterSplit:
            norm = arrays[f"{node}/norm"].item()
            return ClusterSplit(arrays[f"{node}/centres"], arrays[f"{node}/child_of"], norm)

        return cls({node: build_split(node) for node in {key.split("/")[0] for key in arrays}})
