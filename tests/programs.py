"""Runs the programs that `make services` installs."""

import shutil
import subprocess
from pathlib import Path

TOOLS_DIRECTORY = Path.home() / ".cache/idscore"


def run_program(name, *arguments, **options):
    """Run the program `name`, assert that it succeeds, and return its standard output."""
    program = shutil.which(name) or shutil.which(
        name, path=f"{TOOLS_DIRECTORY / name}/bin:{TOOLS_DIRECTORY / name}/usr/bin"
    )
    assert program, f"{name} is not installed: run make services"
    result = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
