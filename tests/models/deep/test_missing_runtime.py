"""An installation without onnxruntime, as on Python 3.15."""

import subprocess
import sys

import pytest

from idscore.api.model import CANDIDATE_NAMES
from idscore.errors import InputError
from idscore.models.base import import_estimator
from tests.tables import run_idscore, write_manifest, write_traffic

ONNX_ESTIMATORS = ("cnn", "fc", "lstm")
MAIN_WITHOUT_ONNXRUNTIME = """
import runpy, sys
sys.modules["onnxruntime"] = None
runpy.run_module("idscore", run_name="__main__")
"""


def assert_command_reports_missing_onnxruntime(estimator_name, *arguments):
    command = [sys.executable, "-c", MAIN_WITHOUT_ONNXRUNTIME, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    message = " ".join(result.stderr.split())
    assert result.returncode and not result.stdout and "Traceback" not in message
    assert f"{estimator_name!r} needs onnxruntime" in message and "Python 3.14" in message


@pytest.mark.parametrize("estimator_name", CANDIDATE_NAMES)
def test_import_estimator_without_onnxruntime_fails_only_for_onnx_estimators(estimator_name, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    if estimator_name in ONNX_ESTIMATORS:
        with pytest.raises(InputError, match=r"needs onnxruntime.*Python 3\.14"):
            import_estimator(estimator_name)
    else:
        assert callable(import_estimator(estimator_name).load_model)


def test_run_with_onnx_estimator_fails_before_reading_sources(tmp_path):
    tree = {"modelTemplate": {"candidates": ["boosted", "lstm"]}}
    manifest = write_manifest(tmp_path / "office.yaml", [{"url": "missing.csv"}], tree=tree)
    assert_command_reports_missing_onnxruntime("lstm", "run", manifest)
    assert not (tmp_path / "store").exists()


def test_detect_with_onnx_bundle_fails_before_reading_input(tmp_path):
    write_traffic(tmp_path / "flows.csv", rows=1500)
    template = {"candidates": ["fc"], "epochs": 1, "fc": {"widthPercent": 20}}
    tree = {"modelTemplate": template, "maxNodes": 1}
    manifest = write_manifest(tmp_path / "office.yaml", [{"url": "flows.csv"}], tree=tree)
    model = run_idscore("run", manifest).stdout.strip()
    assert_command_reports_missing_onnxruntime("fc", "detect", model, tmp_path / "missing.csv")
