"""Renders the CustomResourceDefinition of each stage kind."""

import json

import yaml

from idscore.api.common import GROUP, VERSION
from idsoperator.generate.schemas import build_structural_schema
from idsoperator.kinds import DATASET, DETECTOR, MODEL, TREE, JsonObject, StageKind
from idsoperator.url_validation import add_url_rules

GENERATED_NOTICE = "Generated from idscore/api by `python -m idsoperator.generate`. Do not edit."
KIND_DESCRIPTIONS = {
    DATASET: "Labelled traffic, deduplicated and split, with its extracted features.",
    TREE: "A dataset's training rows, clustered into a tree. Creates one ClusterModel per model node.",
    MODEL: "The model of one node of a tree.",
    DETECTOR: "A tree's models fused into a bundle, and the service that runs it.",
}
PRINTER_COLUMN_PATHS = {
    DATASET: {
        "Rows": "status.summary.rows",
        "Attacks": "status.summary.attacks",
        "Dropped": "status.summary.dropped",
        "Features": "status.summary.features",
        "Ngrams": "status.summary.ngrams",
    },
    TREE: {
        "Nodes": "status.summary.nodes",
        "Depth": "status.summary.depth",
        "Models": "status.models",
        "Devices": "status.devices",
    },
    MODEL: {
        "Node": "spec.node",
        "Rows": "status.summary.rows",
        "Model": "status.summary.model",
        "GPUs": "spec.gpus",
        "Device": "status.summary.device",
    },
    DETECTOR: {
        "Recall": "status.recall",
        "FP-Rate": "status.falsePositives",
        "Serving": "status.serving",
    },
}


def render_crd(kind: StageKind) -> str:
    """Return the CustomResourceDefinition of `kind` as YAML."""
    schema = build_resource_schema(kind)
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _build_printer_columns(kind, schema),
        "schema": {"openAPIV3Schema": schema},
    }
    names = {
        "kind": kind.name,
        "plural": kind.plural,
        "singular": kind.name.lower(),
        "categories": ["idscore"],
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {"group": GROUP, "names": names, "scope": "Namespaced", "versions": [version]},
    }
    # The JSON round trip copies shared dicts, which YAML would otherwise write as aliases.
    return f"# {GENERATED_NOTICE}\n" + yaml.safe_dump(json.loads(json.dumps(crd)), sort_keys=False, width=110)


def build_resource_schema(kind: StageKind) -> JsonObject:
    """Return the OpenAPI schema of `kind`, with its spec and status."""
    spec, status = build_structural_schema(kind.spec_class), build_structural_schema(kind.status_class)
    add_url_rules(spec)
    # With this default, clients treat a resource as in progress until the operator first writes its status.
    status |= {
        "description": "The state that the operator last observed.",
        "default": {"observedGeneration": -1},
    }
    return {
        "type": "object",
        "description": KIND_DESCRIPTIONS[kind],
        "required": ["spec"],
        "properties": {"spec": spec | {"description": "The desired state."}, "status": status},
    }


def _build_printer_columns(kind: StageKind, schema: JsonObject) -> list[JsonObject]:
    def build_column(name: str, path: str) -> JsonObject:
        field = schema
        for key in path.split("."):
            field = field["properties"][key]
        return {"name": name, "type": field["type"], "jsonPath": f".{path}"}

    ready_path = '.status.conditions[?(@.type=="Ready")]'
    return [
        {"name": "Ready", "type": "string", "jsonPath": f"{ready_path}.status"},
        {"name": "State", "type": "string", "jsonPath": f"{ready_path}.reason"},
        *(build_column(name, path) for name, path in PRINTER_COLUMN_PATHS[kind].items()),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": f"{ready_path}.message", "priority": 1},
    ]
