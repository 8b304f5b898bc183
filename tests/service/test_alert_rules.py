"""Tests the chart's alert rules with the real helm and promtool."""

import re
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest

from idscore.service.supervisor import Supervisor
from idscore.storage.router import Storage
from tests.programs import run_program

CHART = Path(__file__).resolve().parents[2] / "charts/idscore"
[GROUP] = yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"]

# For manifest alert and series: the per-minute values in the healthy case, and in the case that must fire.
CASES = {
    "IdscoreDown": {'up{job="idscore"}': ("1x1500", "0x1500")},
    "IdscoreInputStalled": {"idscore_input_idle_seconds": ("3600x1500", "0+60x1500")},
    "IdscoreSensorSilent": {"idscore_stream_idle_seconds": ("0+60x1500", "0x1300 0+60x200")},
    "IdscoreReadingLags": {"idscore_lag_seconds": ("30x1500", "0+60x1500")},
    "IdscoreFilesNotScored": {
        'idscore_files_total{outcome="read"}': ("0+1x1500", "0x1500"),
        'idscore_files_total{outcome="vanished"}': ("1x1500", "0x1490 1x10"),
    },
    "IdscoreDrift": {
        "idscore_drift": ("0.5x1500", "0.5x1500"),
        "idscore_drift_records": ("9x1500", "2000x1500"),
    },
    "IdscoreSinkFailing": {
        "idscore_sink_failures_total": ("0+1x1500", "0+1x1500"),
        "idscore_outbox_alerts": ("0x1500", "3x1500"),
    },
    "IdscoreAlertsRejected": {
        'idscore_sink_alerts_total{outcome="delivered"}': ("0+1x1500", "0x1500"),
        'idscore_sink_alerts_total{outcome="rejected"}': ("0x1500", "0x1490 1x10"),
    },
}


def render_monitoring_objects(*options):
    """Return the chart's Prometheus Operator objects by kind, rendered with the helm `options`."""
    output = run_program("helm", "template", CHART, "--set", "images.repository=example.org/ids", *options)
    objects = filter(None, yaml.safe_load_all(output))
    return {
        manifest["kind"]: manifest for manifest in objects if manifest["apiVersion"].startswith("monitoring.")
    }


@pytest.fixture
def exported_metrics(harness, parts):
    harness.write_input("0.pcap", parts[0][:24])
    harness.poll_after()
    Supervisor(harness.bundle, Storage(), harness.serving, "unused", harness.metrics)
    return generate_latest(harness.metrics.registry).decode()


def test_metrics_and_labels_used_by_rules_are_exported(exported_metrics):
    for rule in GROUP["rules"]:
        series = [
            re.search(rf"(?m)^{name}[{{ ].*", exported_metrics)
            for name in re.findall(r"idscore_\w+", rule["expr"])
        ]
        assert all(series), rule["alert"]
        summary_labels = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        for label in summary_labels - {"namespace", "idscore_dev_service"}:
            assert all(f"{label}=" in match[0] for match in series), rule["alert"]
        assert all(value in exported_metrics for value in re.findall(r'outcome!?(="\w+")', rule["expr"]))


@pytest.mark.services
def test_exported_metrics_pass_promtool_check(exported_metrics):
    run_program("promtool", "check", "metrics", input=exported_metrics)


@pytest.mark.services
def test_monitoring_objects_are_rendered_if_enabled_or_api_exists():
    api_options = ("--api-versions", "monitoring.coreos.com/v1/PrometheusRule")
    assert not render_monitoring_objects()
    assert not render_monitoring_objects(*api_options, "--set", "monitoring.enabled=false")
    objects = render_monitoring_objects(*api_options, "--set", "monitoring.labels.release=stack")
    assert {kind: manifest["metadata"]["labels"]["release"] for kind, manifest in objects.items()} == {
        "PrometheusRule": "stack",
        "PodMonitor": "stack",
    }


@pytest.mark.services
def test_each_rule_fires_only_on_its_failure_condition(tmp_path):
    assert CASES.keys() == {rule["alert"] for rule in GROUP["rules"]}
    rules = render_monitoring_objects("--set", "monitoring.enabled=true")["PrometheusRule"]["spec"]
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": values[should_fire]} for name, values in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "25h",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * should_fire,
                }
            ],
        }
        for alert, series in CASES.items()
        for should_fire in (False, True)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "evaluation_interval": "10m", "tests": tests})
    )
    run_program("promtool", "check", "rules", "rules.yaml", cwd=tmp_path)
    run_program("promtool", "test", "rules", "tests.yaml", cwd=tmp_path)
