"""The chart and the GitOps example, under real helm and kustomize."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from idsoperator.config import CONFIG_VARIABLE, NetworkPolicyConfig, OperatorConfig, TenantLimits
from idsoperator.kinds import STAGE_KINDS
from idsoperator.limits import get_tenant_limits
from tests.docs.blocks import find_block
from tests.operator.fake_cluster import FakeCluster
from tests.programs import run_program

REPOSITORY = Path(__file__).resolve().parents[2]
CHART, GITOPS = REPOSITORY / "charts/idscore", REPOSITORY / "gitops"
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
VALUES = yaml.safe_load((CHART / "values.yaml").read_text())


def render_chart(*options):
    return run_program(
        "helm", "template", "ids", CHART, "--include-crds", "--set=images.repository=a.example", *options
    )


def parse_operator_config(manifests):
    (operator,) = [body for body in yaml.safe_load_all(manifests) if body and body["kind"] == "Deployment"]
    variables = operator["spec"]["template"]["spec"]["containers"][0]["env"]
    return OperatorConfig.model_validate_json(
        next(variable["value"] for variable in variables if variable["name"] == CONFIG_VARIABLE)
    )


def walk_schemas(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), *schema.get("definitions", {}).values()):
        yield from walk_schemas(child)
    if "items" in schema:
        yield from walk_schemas(schema["items"])


def test_values_schema_lists_every_setting_and_rejects_unknown_keys():
    jsonschema.validate(VALUES, SCHEMA)
    permissive_schemas = [
        schema
        for schema in walk_schemas(SCHEMA)
        if schema.get("type") == "object" and "additionalProperties" not in schema
    ]
    assert permissive_schemas == [SCHEMA["properties"]["global"]]
    for name, model in {"limits": TenantLimits, "network": NetworkPolicyConfig}.items():
        properties = SCHEMA["properties"]["tenants"]["properties"][name]["properties"]
        assert set(properties) == {field.alias for field in model.model_fields.values()}


@pytest.mark.parametrize("kind", STAGE_KINDS, ids=lambda kind: kind.name)
def test_crd_specs_have_no_server_side_defaults(kind):
    (version,) = yaml.safe_load((CHART / f"crds/{kind.plural}.yaml").read_text())["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert not [schema for schema in walk_schemas(spec) if "default" in schema]


@pytest.mark.services
def test_chart_rendering_is_deterministic():
    assert render_chart() == render_chart() == render_chart("--is-upgrade")


@pytest.mark.services
def test_operator_config_matches_chart_values_and_defaults():
    config = parse_operator_config(render_chart())
    assert (config.limits, config.network) == (TenantLimits(), NetworkPolicyConfig())
    config = parse_operator_config(
        render_chart("--set=tenants.limits.maxCpu=4,tenants.network.deniedCidrs={10.0.0.0/8}")
    )
    assert (config.limits.max_cpu, str(*config.network.denied_cidrs)) == ("4", "10.0.0.0/8")


@pytest.mark.services
@pytest.mark.parametrize("value", ["tenant=1", "tenants.limits.maxCPU=4", "tenants.limits.maxMemory=4GB"])
def test_helm_rejects_invalid_value(value):
    with pytest.raises(AssertionError, match="schema"):
        render_chart(f"--set={value}")


@pytest.mark.services
def test_each_application_set_overlay_becomes_ready():
    (generator,) = yaml.safe_load((GITOPS / "tenants.yaml").read_text())["spec"]["generators"]
    overlays = list(REPOSITORY.glob(generator["git"]["directories"][0]["path"]))
    assert len(overlays) == 2
    for overlay in overlays:
        namespace, *resources = yaml.safe_load_all(run_program("kustomize", "build", overlay))
        assert {
            namespace["metadata"]["name"],
            *(resource["metadata"]["namespace"] for resource in resources),
        } == {overlay.name}
        cluster = FakeCluster()
        cluster.namespace["metadata"] |= namespace["metadata"] | {"name": "acme"}
        for resource in resources:
            cluster.add_object(resource | {"metadata": resource["metadata"] | {"namespace": "acme"}})
        cluster.reconcile_until_stable()
        cluster.run_pipeline()
        assert len(resources) == 3 and cluster.is_all_ready()
        assert (get_tenant_limits(namespace, cluster.config) == TenantLimits()) == (overlay.name == "acme")


def test_operator_application_values_match_schema():
    source = yaml.safe_load((GITOPS / "operator.yaml").read_text())["spec"]["source"]
    assert REPOSITORY / source["path"] == CHART
    jsonschema.validate(source["helm"]["valuesObject"], SCHEMA)


@pytest.mark.services
def test_argocd_component_adds_health_checks_to_existing_config_map(tmp_path):
    existing = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-cm"},
        "data": {"url": "a"},
    }
    (tmp_path / "argocd.yaml").write_text(json.dumps(existing))
    components = find_block("docs/gitops.md", "components:").code
    kustomization = yaml.safe_load(components.replace("../gitops", os.path.relpath(GITOPS, tmp_path)))
    kustomization["resources"] = ["argocd.yaml"]
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    merged = yaml.safe_load(run_program("kustomize", "build", tmp_path))
    script = (GITOPS / "argocd/health.lua").read_text()
    checks = {f"resource.customizations.health.idscore.dev_{kind.name}": script for kind in STAGE_KINDS}
    assert (merged["metadata"]["name"], merged["data"]) == ("argocd-cm", {"url": "a"} | checks)
