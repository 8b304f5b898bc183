"""Lays out the cluster tree with the root on the left and one row per leaf. Units are pixels."""

from dataclasses import dataclass
from typing import ClassVar

from idscore.clustering.tree import get_node_path
from idscore.evaluation.report.report_data import NodeReport

_BOX_WIDTH, _BOX_HEIGHT = 228, 62
_COLUMN_WIDTH, _ROW_HEIGHT, _MARGIN = 264, 70, 2


@dataclass(frozen=True)
class NodeBox:
    """A node, and the top left corner of its box."""

    node: NodeReport
    left: int
    top: float


@dataclass(frozen=True)
class TreeDiagram:
    """The geometry that templates/tree.html.jinja draws."""

    BOX_WIDTH: ClassVar = _BOX_WIDTH
    BOX_HEIGHT: ClassVar = _BOX_HEIGHT

    width: int
    height: int
    boxes: list[NodeBox]
    edge_paths: list[str]
    """SVG path data, one per parent and child."""


def build_tree_diagram(nodes: list[NodeReport]) -> TreeDiagram:
    """Lay out `nodes`, in which parents precede their children."""
    paths = {node.name: get_node_path(node.name) for node in nodes}
    children = {name: [child for child, path in paths.items() if path[-2:-1] == [name]] for name in paths}
    leaves = [name for name in paths if not children[name]]
    tops = {name: float(_MARGIN + _ROW_HEIGHT * index) for index, name in enumerate(leaves)}
    lefts = {name: _MARGIN + _COLUMN_WIDTH * (len(path) - 1) for name, path in paths.items()}
    half_gap, edge_paths = (_COLUMN_WIDTH - _BOX_WIDTH) // 2, []
    for name in reversed(paths):
        if children[name]:
            tops[name] = (tops[children[name][0]] + tops[children[name][-1]]) / 2
        for child in children[name]:
            start = f"{lefts[name] + _BOX_WIDTH},{tops[name] + _BOX_HEIGHT / 2:.1f}"
            edge_paths.append(f"M{start}h{half_gap}V{tops[child] + _BOX_HEIGHT / 2:.1f}h{half_gap}")
    return TreeDiagram(
        width=max(lefts.values()) + _BOX_WIDTH + _MARGIN,
        height=_ROW_HEIGHT * len(leaves),
        boxes=[NodeBox(node, lefts[node.name], tops[node.name]) for node in nodes],
        edge_paths=edge_paths,
    )
