"""The two recipes of CONTRIBUTING.md, followed in a copy of the checkout."""

import os
import re
import shutil
import subprocess
import sys

from tests.docs.blocks import ROOT, list_blocks


def test_model_type_and_layout_recipes_pass_contract_tests(tmp_path):
    for directory in ("idscore", "operator", "tests", "crds", "charts"):
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("*.xz"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "docs").mkdir()
    for block in list_blocks("CONTRIBUTING.md", tag="test=tests/docs/test_contributing.py"):
        name, _, code = block.code.removeprefix("# ").partition("\n")
        with (tmp_path / name).open("a") as file:
            file.write(f"\n{code}")

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{tmp_path / 'operator'}"}
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run_python("-m", "idsoperator.generate")
    for name in ("crds/clustertrees.yaml", "charts/idscore/crds/clustermodels.yaml", "docs/reference.md"):
        assert "naive-bayes" in (tmp_path / name).read_text()
    modules = ["tests/models/test_contract.py", "tests/ingest/tables/test_layout_contract.py"]
    modules += ["tests/ingest/tables/test_example_firewall.py"]
    output = run_python("-m", "pytest", "-v", "-m", "not gpu", "-k", "naive-bayes or firewall", *modules)
    assert set(re.findall(r"^(tests/\S+)::.* PASSED", output, re.M)) == set(modules)
