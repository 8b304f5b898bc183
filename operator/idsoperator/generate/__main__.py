"""Writes the generated files. Must run in the repository root."""

import sys
from pathlib import Path

from idsoperator.generate.outputs import render_generated_files

if not Path("charts/idscore").is_dir():
    sys.exit("charts/idscore not found: run this command in the repository root.")
for path, content in render_generated_files().items():
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(content)
