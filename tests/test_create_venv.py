"""How the make targets select their interpreter: .ci/create-venv, with stubs for Python, pyenv and uv."""

import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_interpreter(path, version):
    write_script(path, f'if [ "$1" = -c ]; then echo {version}; else echo "$0 $*"; fi')


def run_create_venv(checkout, **variables):
    environment = {"PATH": str(checkout / "bin")} | variables
    return subprocess.run([checkout / ".ci/create-venv"], env=environment, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path):
    """The script and .python-version, and a bin directory whose only interpreter is Python 3.15."""
    shutil.copytree(CHECKOUT / ".ci", tmp_path / ".ci")
    shutil.copy(CHECKOUT / ".python-version", tmp_path)
    write_interpreter(tmp_path / "bin/python3", "3.15")
    for program in ("bash", "cat", "dirname"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return tmp_path


@pytest.mark.parametrize("source", ["PATH", "PYTHON", "pyenv", "uv"])
def test_the_required_interpreter_is_found(checkout, source):
    interpreter = checkout / ("bin/python3.14" if source == "PATH" else "versions/3.14.2/bin/python")
    write_interpreter(interpreter, "3.14")
    if source == "pyenv":
        write_script(checkout / "bin/python3.14", "exit 127")  # The shim of a version that is not selected.
        write_script(checkout / "bin/pyenv", f"echo {checkout}")
    elif source == "uv":
        write_script(checkout / "bin/uv", f"echo {interpreter}")
    result = run_create_venv(checkout, PYTHON=str(interpreter) if source == "PYTHON" else "")
    assert (result.returncode, result.stdout) == (0, f"{interpreter} -m venv .venv\n")


def test_a_missing_interpreter_is_reported_with_an_install_command(checkout):
    result = run_create_venv(checkout)
    assert result.returncode == 1 and not result.stdout and "uv python install 3.14" in result.stderr


@pytest.mark.parametrize(("version", "exit_status"), [("3.11", 1), ("3.14", 0), ("3.15", 1)])
def test_an_existing_venv_is_reused_only_with_the_required_version(checkout, version, exit_status):
    write_interpreter(checkout / "bin/python3.14", "3.14")
    write_interpreter(checkout / ".venv/bin/python", version)
    (checkout / ".venv/pyvenv.cfg").touch()
    (checkout / ".venv/bin/pip").touch()
    result = run_create_venv(checkout)
    assert (result.returncode, result.stdout) == (exit_status, "")
    assert ("rm -rf .venv" in result.stderr) == bool(exit_status)
