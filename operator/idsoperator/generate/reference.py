"""Renders the API reference, docs/reference.md."""

from collections.abc import Iterator

from idscore.api.common import API_VERSION
from idsoperator.generate.crds import GENERATED_NOTICE, build_resource_schema
from idsoperator.kinds import STAGE_KINDS, JsonObject

TABLE_HEADER = ["| Field | Type | Meaning |", "|---|---|---|"]


def render_reference() -> str:
    """Return the API reference as Markdown. Status fields common to all kinds are listed once."""
    schemas = {kind.name: build_resource_schema(kind) for kind in STAGE_KINDS}
    status_rows = {
        name: list(_render_field_rows(schema["properties"]["status"], "status"))
        for name, schema in schemas.items()
    }
    first_rows, *other_rows = status_rows.values()
    common_rows = [row for row in first_rows if all(row in rows for rows in other_rows)]

    lines = [f"<!-- {GENERATED_NOTICE} -->", "", "# API reference", ""]
    lines += [
        f"The four kinds are namespaced, in `{API_VERSION}`. `kubectl explain` shows the same text.",
        "",
    ]
    for name, schema in schemas.items():
        specific_rows = [row for row in status_rows[name] if row not in common_rows]
        spec_rows = _render_field_rows(schema["properties"]["spec"], "spec")
        lines += [f"## {name}", "", schema["description"], "", *TABLE_HEADER, *spec_rows, *specific_rows, ""]
    return "\n".join([*lines, "## Status of every kind", "", *TABLE_HEADER, *common_rows, ""])


def _render_field_rows(schema: JsonObject, path: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        required = ", required" if name in schema.get("required", []) else ""
        description = " ".join(field.get("description", "").split()).replace("|", "\\|").replace("<", "&lt;")
        yield f"| `{path}.{name}` | {_format_field_type(field)}{required} | {description} |"
        if "items" in field:
            yield from _render_field_rows(field["items"], f"{path}.{name}[]")
        else:
            yield from _render_field_rows(field, f"{path}.{name}")


def _format_field_type(field: JsonObject) -> str:
    if "enum" in field:
        return " or ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        limit = f" (at most {field['maxItems']})" if "maxItems" in field else ""
        return f"list of {_format_field_type(field['items'])}{limit}"
    bounds = []
    if "minimum" in field:
        bounds.append(f"{'>' if field.get('exclusiveMinimum') else '≥'} {field['minimum']}")
    if "maximum" in field:
        bounds.append(f"{'<' if field.get('exclusiveMaximum') else '≤'} {field['maximum']}")
    return ", ".join([field.get("type", "any"), *bounds])
