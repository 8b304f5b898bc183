"""A Detector's follower and scorer Deployments."""

import pytest

from idscore.api.serving import ServiceConfig
from idsoperator.objects.metadata import SERVICE_LABEL
from tests.operator.fake_cluster import get_environment, get_pod_template

HTTP_SETTINGS = {"tokenSecretRef": {"name": "callers"}, "replicas": 3}
SINKS = [{"url": "s3://acme/alerts/"}, {"url": "https://siem.example.org/in", "secretRef": {"name": "siem"}}]


@pytest.fixture
def serving_cluster(ready_cluster):
    """A ready cluster whose Detector has a follower and three scorers."""
    ready_cluster.apply_resource("Detector", http=HTTP_SETTINGS, sinks=SINKS)
    ready_cluster.complete_rollouts()
    assert ready_cluster.is_all_ready()
    return ready_cluster


def get_deployments(cluster):
    return [cluster.objects["Deployment", name] for name in ("web-follower", "web-detector")]


def get_serving_settings(deployment):
    return ServiceConfig.model_validate_json(
        get_environment(get_pod_template(deployment))["IDSCORE_SERVICE"]
    ).serving


@pytest.mark.parametrize(
    ("spec_change", "expected_replicas", "expected_selector"),
    [
        ({"http": HTTP_SETTINGS}, {"web-follower": 1, "web-detector": 3}, "web-detector"),
        ({"http": {"replicas": 3}}, {"web-follower": 1}, "web-follower"),
        ({"http": HTTP_SETTINGS, "inputs": []}, {"web-detector": 3}, "web-detector"),
        ({"http": {"replicas": 3}, "inputs": []}, {"web-detector": 1}, "web-detector"),
    ],
)
def test_deployments_and_service_selector_match_inputs_and_http_settings(
    serving_cluster, spec_change, expected_replicas, expected_selector
):
    serving_cluster.apply_resource("Detector", **spec_change)
    serving_cluster.complete_rollouts()
    assert {
        body["metadata"]["name"]: body["spec"]["replicas"]
        for body in serving_cluster.get_objects("Deployment")
    } == expected_replicas
    assert serving_cluster.objects["Service", "web-detector"]["spec"]["selector"] == {
        SERVICE_LABEL: expected_selector
    }
    assert serving_cluster.is_all_ready()


def test_scorers_use_rolling_update_and_follower_is_singleton(serving_cluster):
    follower, scorers = get_deployments(serving_cluster)
    assert scorers["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert not (get_serving_settings(scorers).inputs or get_serving_settings(scorers).sinks)
    assert "affinity" not in get_pod_template(scorers)["spec"]

    assert follower["spec"]["strategy"] == {"type": "Recreate"} and get_serving_settings(follower).inputs
    (terms,) = get_pod_template(follower)["spec"]["affinity"]["podAntiAffinity"].values()
    assert [term["labelSelector"] for term in terms] == [{"matchLabels": {SERVICE_LABEL: "web-follower"}}]


def test_each_deployment_gets_only_secrets_that_it_uses(serving_cluster):
    def get_secret_refs(deployment):
        env = get_pod_template(deployment)["spec"]["containers"][0]["env"]
        secret_variables = [
            entry for entry in env if "valueFrom" in entry and not entry["name"].startswith("AWS_")
        ]
        return {entry["name"]: entry["valueFrom"]["secretKeyRef"] for entry in secret_variables}

    assert list(map(get_secret_refs, get_deployments(serving_cluster))) == [
        {"IDSCORE_SINK_1_AUTHORIZATION": {"name": "siem", "key": "authorization"}},
        {"IDSCORE_TOKEN": {"name": "callers", "key": "IDSCORE_TOKEN"}},
    ]


@pytest.mark.parametrize(
    ("spec_change", "expected_restarts"),
    [
        ({"http": HTTP_SETTINGS | {"replicas": 5}}, [False, False]),
        ({"http": HTTP_SETTINGS | {"maxRecords": 5}}, [False, True]),
        ({"sinks": []}, [True, False]),
    ],
)
def test_setting_change_restarts_only_deployments_that_use_it(
    serving_cluster, spec_change, expected_restarts
):
    old_templates = list(map(get_pod_template, get_deployments(serving_cluster)))
    serving_cluster.apply_resource("Detector", **{"http": HTTP_SETTINGS, "sinks": SINKS} | spec_change)
    assert [
        get_pod_template(deployment) != old_template
        for deployment, old_template in zip(get_deployments(serving_cluster), old_templates, strict=True)
    ] == expected_restarts


def test_unavailable_scorer_blocks_ready_and_reports_cause(serving_cluster):
    follower, scorers = get_deployments(serving_cluster)
    scorers["status"]["availableReplicas"] = 2
    serving_cluster.reconcile_until_stable()
    assert serving_cluster.get_condition("Detector")[:2] == ("Reconciling", "Deploying")

    follower["status"]["availableReplicas"] = 0
    serving_cluster.start_pod(
        scorers, {"waiting": {"reason": "CreateContainerConfigError", "message": "no secret"}}
    )
    serving_cluster.reconcile_until_stable()
    _, reason, message = serving_cluster.get_condition("Detector")
    assert reason == "MissingSecret" and "IDSCORE_TOKEN in callers" in message


def test_terminating_pod_reports_handing_over_only_for_follower(serving_cluster):
    for deployment, reason in zip(
        reversed(get_deployments(serving_cluster)), ["Deploying", "HandingOver"], strict=True
    ):
        deployment["status"]["availableReplicas"] = 0
        pod = serving_cluster.objects["Pod", f"{deployment['metadata']['name']}-pod"]
        pod["metadata"]["deletionTimestamp"] = serving_cluster.now.isoformat()
        serving_cluster.reconcile_until_stable()
        assert serving_cluster.get_condition("Detector")[1] == reason
