"""Expands YAML fragments of the manual into complete specs."""

import re

import yaml

from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.tree import TreeSpec

SPECS = {"IDSDataset": DatasetSpec, "ClusterTree": TreeSpec, "Detector": DetectorSpec}
REQUIRED = {
    "IDSDataset": {"storage": {"url": "store"}, "sources": [{"url": "flows.csv"}]},
    "ClusterTree": {"datasetRef": {"name": "office"}},
    "Detector": {"treeRef": {"name": "office"}},
}


def is_fragment(block):
    return block.language == "yaml" and bool(re.fullmatch(rf"({'|'.join(SPECS)})\.spec(\.\w+)*", block.tag))


def expand_fragment(block):
    """Return the resource kind of `block` and its fields, merged with that kind's required fields."""
    kind, _, *path = block.tag.split(".")
    fields = yaml.safe_load(block.code)
    for name in reversed(path):
        fields = {name: fields}
    return kind, REQUIRED[kind] | fields
