"""Splits pyproject.toml's requirements into one file for each layer of libraries.

Usage: python images/requirements.py OUTPUT_DIRECTORY. An image layer is rebuilt only when its file changes.
"""

import sys
import tomllib
from pathlib import Path

pyproject = tomllib.loads(Path("pyproject.toml").read_text())
dependencies, extras = pyproject["project"]["dependencies"], pyproject["project"]["optional-dependencies"]
constraints = Path("constraints.txt").read_text().splitlines()
layers = {
    "build": pyproject["build-system"]["requires"],
    "libraries": [line for line in dependencies if not line.startswith("torch")] + extras["azure"],
    # The exact version, to which the Containerfile can append a local version label such as +cpu.
    "torch": [line for line in constraints if line.startswith("torch==")],
    "spark": extras["spark"],
    "operator": [line for line in dependencies if line.startswith(("pydantic", "prometheus", "cronsim"))]
    + extras["operator"],
}
output_directory = Path(sys.argv[1])
output_directory.mkdir(parents=True, exist_ok=True)
for layer, lines in layers.items():
    (output_directory / f"{layer}.txt").write_text("".join(f"{line}\n" for line in lines))
