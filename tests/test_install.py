"""Installation of the base package outside the checkout, with no extras and no pandas.

It needs a package index, and python3.14 and python3.15 on PATH. git sees only what is committed.
"""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.tables import write_manifest

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]
CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
MINIMUM_VERSION_PINS = [
    re.sub(r",<[\d.]+", "", requirement).replace(">=", "==")
    for requirement in PROJECT["dependencies"]
    if ">=" in requirement
]
PYTHON_API_SCRIPT = """
import importlib.util, json, sys
import idscore

assert idscore.__file__.startswith(sys.prefix) and not importlib.util.find_spec("pandas")
train = f"{sys.argv[1]}/train"
idscore.train({"benign": idscore.flows(f"{train}/benign.pcap")}).save("from-python")
print(json.dumps(idscore.load("from-python").detect(f"{sys.argv[1]}/live.pcap")))
"""


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module", params=["3.14", "3.15"])
def python_version(request):
    return request.param


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory, python_version):
    """A directory with dist/ and the virtual environment, whose dependencies the tests share."""
    directory = tmp_path_factory.mktemp("install")
    # pyenv's shim runs only the selected version, which in the checkout is that of .python-version.
    variables = os.environ | {"PYENV_VERSION": python_version}
    run_command(f"python{python_version}", "-m", "venv", directory / "env", env=variables)
    run_command(directory / "env/bin/pip", "install", "build")
    run_command(
        directory / "env/bin/python", "-m", "build", "--outdir", directory / "dist", CHECKOUT, cwd=directory
    )
    yield directory
    shutil.rmtree(directory)  # torch and its CUDA libraries take 6 GB.


def test_wheel_and_sdist_contain_only_tracked_sources_and_metadata(install_directory):
    tracked = run_command("git", "ls-files", "idscore", "operator/idsoperator", cwd=CHECKOUT).stdout.split()
    with zipfile.ZipFile(*install_directory.glob("dist/*.whl")) as wheel:
        names = wheel.namelist()
    sources = {name for name in names if ".dist-info/" not in name}
    assert sources == {name.removeprefix("operator/") for name in tracked} and "idscore/py.typed" in sources
    assert f"idscore-{PROJECT['version']}.dist-info/licenses/LICENSE" in names
    with tarfile.open(*install_directory.glob("dist/*.tar.gz")) as sdist:
        sdist_files = {name.partition("/")[2] for name in sdist.getnames()}
    metadata_files = {"pyproject.toml", "PKG-INFO", "README.md", "CHANGELOG.md", "LICENSE", ".gitignore"}
    assert sdist_files - metadata_files == set(tracked) and "LICENSE" in sdist_files


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_base_package_trains_and_detects(
    install_directory, python_version, synthetic_directory, tmp_path, source
):
    """The git URL on Python 3.14 gets pyproject.toml's lower bounds. The rest get the latest releases."""
    pins = MINIMUM_VERSION_PINS if (source, python_version) == ("git", "3.14") else []
    bin_directory = install_directory / "env/bin"
    package = next(install_directory.glob("dist/*.whl")) if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    run_command(bin_directory / "pip", "uninstall", "--yes", "idscore")
    run_command(bin_directory / "pip", "install", "--no-compile", package, *pins)
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    run_options = {
        "cwd": tmp_path,
        "env": {"NUMBA_CACHE_DIR": str(install_directory / "compiled")} | variables,
    }
    assert (
        run_command(bin_directory / "idscore", "--version", **run_options).stdout
        == f"idscore {PROJECT['version']}\n"
    )

    sources = [f"{label}={synthetic_directory}/train/{label}.pcap" for label in ("benign", "port-scan")]
    run_command(bin_directory / "idscore", "train", *sources, "--out", "model", **run_options)
    lines = run_command(
        bin_directory / "idscore", "detect", "model", synthetic_directory / "live.pcap", **run_options
    ).stdout.splitlines()
    detections = {(alert["src_ip"], alert["alert"]["signature"]) for alert in map(json.loads, lines)}
    assert (LIVE_ATTACKERS["port-scan"], "IDSCORE port-scan") in detections

    alerts = json.loads(
        run_command(
            bin_directory / "python", "-c", PYTHON_API_SCRIPT, synthetic_directory, **run_options
        ).stdout
    )
    assert set(LIVE_ATTACKERS.values()) <= {alert["src_ip"] for alert in alerts}
    run_command(bin_directory / "python", "-c", "import idscore.service.server", **run_options)

    if python_version == "3.14":
        run_command(
            bin_directory / "python",
            "-c",
            "from idscore.models.base import import_estimator; import_estimator('fc')",
            **run_options,
        )
    else:
        tree = {"modelTemplate": {"candidates": ["fc"]}}
        manifest = write_manifest(tmp_path / "deep.yaml", [{"url": "missing.csv"}], tree=tree)
        result = subprocess.run(
            [bin_directory / "idscore", "run", manifest], capture_output=True, text=True, **run_options
        )
        assert result.returncode and "Python 3.14" in " ".join(result.stderr.split())
