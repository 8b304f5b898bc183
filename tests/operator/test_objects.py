"""The names, pod templates and quantities of the objects that the operator builds."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.api.compute import PodResources
from idscore.api.serving import ServiceConfig
from idscore.api.stage_request import StageRequest
from idsoperator.objects.metadata import build_child_name
from idsoperator.objects.pods import build_resource_requirements, escape_variable_references
from tests.operator.fake_cluster import STORAGE, get_environment, get_pod_template, get_stage_request

NAMES = st.from_regex(r"[a-z0-9]([-a-z0-9.]{0,100}[a-z0-9])?", fullmatch=True)


def expand_variables(value):
    """Simulate the kubelet's $(NAME) expansion of `value`, with every variable set to "LEAKED"."""
    return re.sub(r"\$\$|\$\([^)]*\)", lambda match: "$" if match[0] == "$$" else "LEAKED", value)


def get_created_objects(cluster, *kinds):
    return [body for verb, body in cluster.writes if verb == "create" and body["kind"] in kinds]


def get_pod_templates(cluster):
    executors = [
        body["spec"]["executor"]["template"] for body in get_created_objects(cluster, "SparkApplication")
    ]
    return [
        *map(get_pod_template, get_created_objects(cluster, "SparkApplication", "Job", "Deployment")),
        *executors,
    ]


@given(NAMES, NAMES)
def test_child_names_are_valid_dns_labels_and_unique(first_name, second_name):
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,43}[a-z0-9]", build_child_name(first_name, "dataset-01234567", 45))
    assert (build_child_name(first_name, "x") == build_child_name(second_name, "x")) == (
        first_name == second_name
    )
    assert build_child_name(f"{first_name}.a", "x") != build_child_name(f"{first_name}-a", "x")


@given(st.text("$()A"))
def test_escaped_value_is_unchanged_by_kubelet_expansion(value):
    assert expand_variables(escape_variable_references(value)) == value


def test_variable_reference_in_spec_does_not_expand_to_secret(cluster):
    url = "s3://acme/$(AWS_SECRET_ACCESS_KEY)"
    cluster.apply_resource("IDSDataset", storage=STORAGE | {"url": url})
    cluster.run_pipeline()
    for template in get_pod_templates(cluster):
        assert "LEAKED" not in expand_variables(json.dumps(template))
    (deployment,) = cluster.get_objects("Deployment")
    assert expand_variables(get_pod_template(deployment)["spec"]["containers"][0]["args"][1]).startswith(
        f"{url}/detectors/"
    )


def test_pod_variables_parse_as_stage_request_and_service_config(ready_cluster):
    engines = [
        StageRequest.model_validate(get_stage_request(body)).engine
        for body in get_created_objects(ready_cluster, "SparkApplication", "Job")
    ]
    assert engines == ["spark"] * 2 + ["local"] * 4
    settings = get_environment(get_pod_template(*ready_cluster.get_objects("Deployment")))["IDSCORE_SERVICE"]
    assert ServiceConfig.model_validate_json(settings).name == "acme/web"


def test_every_pod_is_restricted_and_gets_only_credential_keys(ready_cluster):
    assert len(get_pod_templates(ready_cluster)) == 9
    for template in get_pod_templates(ready_cluster):
        spec, (container,) = template["spec"], template["spec"]["containers"]
        assert spec["automountServiceAccountToken"] == (container["name"] == "spark-kubernetes-driver")
        assert (
            spec["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        )
        keys = [
            entry["valueFrom"]["secretKeyRef"]["key"] for entry in container["env"] if "valueFrom" in entry
        ]
        assert keys == ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] and "envFrom" not in container


@pytest.mark.parametrize(
    ("memory", "expected_heap", "expected_overhead"), [("1Gi", "512m", "512m"), ("6Gi", "2048m", "4096m")]
)
def test_spark_memory_is_split_into_heap_and_overhead(cluster, memory, expected_heap, expected_overhead):
    cluster.apply_resource("IDSDataset", spark={"memory": memory, "cpu": "1500m"})
    executor = cluster.get_workloads()[0]["spec"]["executor"]
    assert (executor["memory"], executor["memoryOverhead"], executor["cores"]) == (
        expected_heap,
        expected_overhead,
        2,
    )


def test_resource_requirements_use_canonical_quantities():
    assert build_resource_requirements(PodResources(cpu="2000m", memory="2048Mi"))["requests"] == {
        "cpu": "2",
        "memory": "2Gi",
    }
