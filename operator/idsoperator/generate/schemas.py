"""Converts pydantic's JSON Schema to the structural OpenAPI schema that a CRD requires.

A value that a CRD cannot describe is left unconstrained, and the operator validates it. Defaults appear only
in descriptions, so pydantic applies them, both on a cluster and in a local run.
"""

import json

from pydantic import BaseModel

from idsoperator.kinds import JsonObject

COPIED_KEYWORDS = {
    *("type", "description", "enum", "pattern", "required", "multipleOf", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
ANY_VALUE_SCHEMA = {"x-kubernetes-preserve-unknown-fields": True}


def build_structural_schema(model: type[BaseModel]) -> JsonObject:
    """Return the structural OpenAPI schema of `model`."""
    schema = model.model_json_schema()
    return _convert_schema(schema, schema.get("$defs", {}), ())


def _convert_schema(schema: JsonObject, definitions: JsonObject, visited_refs: tuple[str, ...]) -> JsonObject:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        sibling_keywords = {key: value for key, value in schema.items() if key != "$ref"}
        target = ANY_VALUE_SCHEMA if name in visited_refs else definitions[name]  # A CRD cannot be recursive.
        return _convert_schema(target | sibling_keywords, definitions, (*visited_refs, name))

    def convert_subschema(subschema: JsonObject | bool) -> JsonObject:
        return _convert_schema(subschema if isinstance(subschema, dict) else {}, definitions, visited_refs)

    result = {
        key: value
        for key, value in schema.items()
        if key in COPIED_KEYWORDS or key.startswith("x-kubernetes-")
    }
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        options = [convert_subschema(choice) for choice in choices if choice.get("type") != "null"]
        # Otherwise the API server drops a null, which then reads as the default.
        result = (
            _merge_union_schemas(options)
            | ({"nullable": True} if len(options) < len(choices) else {})
            | result
        )
    elif "type" not in result:
        result |= ANY_VALUE_SCHEMA
    if "const" in schema:
        result["enum"] = [schema["const"]]
    if schema.get("format") == "date-time":
        result["format"] = "date-time"
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in schema:
            result |= {bound: schema[exclusive], exclusive: True}

    if schema.get("type") == "array":
        result["items"] = convert_subschema(schema.get("items", {}))
    elif "properties" in schema:
        result["properties"] = {
            name: convert_subschema(field) for name, field in schema["properties"].items()
        }
    elif schema.get("type") == "object":
        values = [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties", True)]
        result["additionalProperties"] = convert_subschema(values[0])

    default = schema.get("default")
    if default not in (None, []) and not isinstance(default, dict):
        result["description"] = f"{result.get('description', '')} Default: {json.dumps(default)}.".strip()
    return result


def _merge_union_schemas(options: list[JsonObject]) -> JsonObject:
    if len(options) == 1:
        return options[0]
    types = {option.get("type") for option in options}
    if types == {"integer", "string"}:
        return {"x-kubernetes-int-or-string": True}
    if types == {"integer", "number"}:
        return {"type": "number"}
    if len(types) == 1 and types <= {"string", "integer", "number", "boolean"}:
        return {"type": types.pop()}
    return ANY_VALUE_SCHEMA
