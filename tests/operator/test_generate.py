"""The generated CRDs and API reference."""

from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field

from idscore.api.common import ApiModel
from idsoperator.generate.crds import build_resource_schema
from idsoperator.generate.outputs import CRD_DIRECTORIES, render_generated_files
from idsoperator.generate.schemas import ANY_VALUE_SCHEMA, build_structural_schema
from idsoperator.kinds import STAGE_KINDS

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def iterate_fields(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from iterate_fields(field, f"{path}.{name}")


def test_generated_files_match_committed_files():
    generated_files = render_generated_files()
    existing_paths = {
        f"{directory}/{path.name}"
        for directory in CRD_DIRECTORIES
        for path in (REPOSITORY_ROOT / directory).iterdir()
    }
    stale_paths = [
        name
        for name in existing_paths | set(generated_files)
        if (REPOSITORY_ROOT / name).read_text() != generated_files.get(name)
    ]
    assert not stale_paths, "run: python -m idsoperator.generate"


@pytest.mark.parametrize("kind", STAGE_KINDS, ids=lambda kind: kind.name)
def test_every_crd_field_has_description_and_no_spec_field_has_default(kind):
    for path, field in iterate_fields(build_resource_schema(kind), ""):
        assert not field.get("description", "Default").startswith("Default"), f"{path} has no description"
        assert "default" not in field or path == ".status"


def test_every_model_validator_has_cel_validation():
    validated_models = [
        model
        for model in list_subclasses(ApiModel)
        if model.__module__.startswith("idscore.api") and model.__pydantic_decorators__.model_validators
    ]
    assert validated_models
    for model in validated_models:
        assert "x-kubernetes-validations" in model.model_json_schema(), model


def list_subclasses(parent):
    return [model for child in parent.__subclasses__() for model in (child, *list_subclasses(child))]


class RecursiveSpec(ApiModel):
    rules: list[RecursiveSpec]


class AllFieldTypesSpec(ApiModel):
    fraction: float = Field(default=0.5, gt=0, lt=1, description="A fraction.")
    port: int | str
    format: Literal["eve"] | None = None
    labels: dict[str, int]
    pair: tuple[int, str]
    list_or_object: list[int] | RecursiveSpec
    rule: RecursiveSpec = RecursiveSpec(rules=[])


def test_structural_schema_converts_each_field_type():
    assert build_structural_schema(AllFieldTypesSpec)["properties"] == {
        "fraction": {
            "type": "number",
            "description": "A fraction. Default: 0.5.",
            "minimum": 0,
            "exclusiveMinimum": True,
            "maximum": 1,
            "exclusiveMaximum": True,
        },
        "port": {"x-kubernetes-int-or-string": True},
        "format": {"type": "string", "enum": ["eve"], "nullable": True},
        "labels": {"type": "object", "additionalProperties": {"type": "integer"}},
        "pair": {"type": "array", "minItems": 2, "maxItems": 2, "items": ANY_VALUE_SCHEMA},
        "listOrObject": ANY_VALUE_SCHEMA,
        "rule": {
            "type": "object",
            "required": ["rules"],
            "properties": {"rules": {"type": "array", "items": ANY_VALUE_SCHEMA}},
        },
    }
