"""A Detector's Service and Deployments: scalable HTTP scorers, and one follower that reads the inputs."""

from idscore.api.detector import DetectorSpec
from idscore.api.serving import (
    AUTHORIZATION_KEY,
    SERVICE_VARIABLE,
    TOKEN_VARIABLE,
    ServiceConfig,
    ServingSettings,
    get_authorization_variable,
)
from idscore.api.status import DetectorRelease
from idsoperator.config import OperatorConfig
from idsoperator.kinds import DEPLOYMENT, SERVICE, JsonObject
from idsoperator.objects.metadata import (
    SERVICE_LABEL,
    VERSION_ANNOTATION,
    build_child_labels,
    build_child_metadata,
    build_child_name,
)
from idsoperator.objects.pods import (
    build_environment,
    build_pod_template,
    build_resource_requirements,
    build_secret_variable,
    escape_variable_references,
)

PORT = 8080


def get_service_name(detector: JsonObject) -> str:
    """Return the name of the Service, which is also the name of the scorer Deployment."""
    return build_child_name(detector["metadata"]["name"], "detector")


def get_follower_name(detector: JsonObject) -> str:
    """Return the name of the follower Deployment."""
    return build_child_name(detector["metadata"]["name"], "follower")


def get_service_url(detector: JsonObject) -> str:
    """Return the in-cluster URL of the Service."""
    return f"http://{get_service_name(detector)}.{detector['metadata']['namespace']}.svc:{PORT}"


def build_service(detector: JsonObject, spec: DetectorSpec) -> JsonObject:
    """Return the Service, which selects the scorers if there are any, else the follower."""
    selector = {
        SERVICE_LABEL: get_service_name(detector) if _has_scorers(spec) else get_follower_name(detector)
    }
    ports = [{"name": "http", "port": PORT, "targetPort": "http"}]
    return SERVICE.build_object(
        build_child_metadata(detector, get_service_name(detector)),
        spec={"selector": selector, "ports": ports},
    )


def build_deployments(
    detector: JsonObject, spec: DetectorSpec, release: DetectorRelease, config: OperatorConfig
) -> list[JsonObject]:
    """Return the follower and scorer Deployments that `spec` requires, running `release`."""
    is_enabled = {_build_follower_deployment: bool(spec.inputs), _build_scorer_deployment: _has_scorers(spec)}
    return [builder(detector, spec, release, config) for builder in is_enabled if is_enabled[builder]]


def _has_scorers(spec: DetectorSpec) -> bool:
    """Return True if HTTP scoring is enabled. Without inputs, one scorer verifies that the bundle loads."""
    return bool(spec.http.token_secret_ref) or not spec.inputs


def _build_scorer_deployment(
    detector: JsonObject, spec: DetectorSpec, release: DetectorRelease, config: OperatorConfig
) -> JsonObject:
    token_secret = spec.http.token_secret_ref
    # Each Deployment gets only the settings that it uses, so that other changes do not restart its pods.
    settings = ServingSettings(http=spec.http.model_copy(update={"replicas": 1}))
    secret_variables = [build_secret_variable(token_secret, TOKEN_VARIABLE)] if token_secret else []
    container = _build_container(detector, spec, release, config, settings, secret_variables)
    rollout_settings = {
        "replicas": spec.http.replicas if token_secret else 1,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
    }
    return _build_deployment(
        detector, get_service_name(detector), release, config, container, rollout_settings
    )


def _build_follower_deployment(
    detector: JsonObject, spec: DetectorSpec, release: DetectorRelease, config: OperatorConfig
) -> JsonObject:
    settings = ServingSettings(
        **{field: getattr(spec, field) for field in ServingSettings.model_fields if field != "http"}
    )
    secret_variables = [
        build_secret_variable(sink.secret_ref, AUTHORIZATION_KEY)
        | {"name": get_authorization_variable(index)}
        for index, sink in enumerate(spec.sinks)
        if sink.secret_ref
    ]
    container = _build_container(detector, spec, release, config, settings, secret_variables)
    name, rollout_settings = get_follower_name(detector), {"replicas": 1, "strategy": {"type": "Recreate"}}
    deployment = _build_deployment(detector, name, release, config, container, rollout_settings)
    deployment["spec"]["template"]["spec"]["affinity"] = _build_singleton_affinity(
        deployment["spec"]["selector"]
    )
    return deployment


def _build_container(
    detector: JsonObject,
    spec: DetectorSpec,
    release: DetectorRelease,
    config: OperatorConfig,
    serving: ServingSettings,
    secret_variables: list[JsonObject],
) -> JsonObject:
    storage, name = release.storage, "{namespace}/{name}".format(**detector["metadata"])
    settings = ServiceConfig(storage=storage, serving=serving, name=name).model_dump_json()
    model_url = f"{storage.url.rstrip('/')}/{release.artifact}"
    return {
        "name": "detector",
        "image": config.images.service,
        "args": ["serve", escape_variable_references(model_url), "--host", "0.0.0.0", "--port", str(PORT)],
        "env": build_environment(storage, spec.resources.cores, {SERVICE_VARIABLE: settings})
        + secret_variables,
        "resources": build_resource_requirements(spec.resources),
        "ports": [{"name": "http", "containerPort": PORT}],
        "startupProbe": _build_probe("/healthz", period_seconds=2, failure_threshold=150),
        "livenessProbe": _build_probe("/healthz", period_seconds=10, failure_threshold=6),
        "readinessProbe": _build_probe("/readyz", period_seconds=3, failure_threshold=3),
    }


def _build_deployment(
    detector: JsonObject,
    name: str,
    release: DetectorRelease,
    config: OperatorConfig,
    container: JsonObject,
    rollout_settings: JsonObject,
) -> JsonObject:
    selector = {SERVICE_LABEL: name}
    template = build_pod_template(config, build_child_labels(detector) | selector, container)
    template["metadata"]["annotations"] = {VERSION_ANNOTATION: release.version}
    spec = {
        **rollout_settings,
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": selector},
        "template": template,
    }
    return DEPLOYMENT.build_object(build_child_metadata(detector, name), spec=spec)


def _build_singleton_affinity(selector: JsonObject) -> JsonObject:
    """Return an anti-affinity that prevents scheduling a second follower while the first exists.

    The Recreate strategy covers only rollouts: an evicted or deleted pod is replaced while it is terminating.
    All Linux nodes have the same value of the topology key, so the rule applies to the whole cluster.
    """
    term = {"labelSelector": selector, "topologyKey": "kubernetes.io/os"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _build_probe(path: str, period_seconds: int, failure_threshold: int) -> JsonObject:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period_seconds,
        "timeoutSeconds": 5,
        "failureThreshold": failure_threshold,
    }
