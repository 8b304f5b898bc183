"""The fenced code blocks of the manual. The tag after a fence's language selects the test that covers it.

| Fence | What happens to it |
|---|---|
| `sh`, `python` | Runs on synthetic files, after the page's earlier blocks. `make` lines are only checked |
| `sh services` | The same, with MinIO |
| `sh cluster` | Runs in tests/cluster |
| `sh unrun` | Only parsed. test_blocks.py lists it, with the reason |
| `yaml` | Whole manifests: validated |
| `yaml KIND.spec`, `yaml KIND.spec.FIELD` | Fields at that path in a resource: validated |
| `yaml values` | Values of the chart: validated by its schema |
| `LANGUAGE file=NAME` | Saved under that name, for the page's later blocks |
| `LANGUAGE test=PATH` | Covered by that test module, which names the page |
| `text`, `mermaid` | Output, a layout or a diagram, and never a command |
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^(?P<indent> *)```(?P<words>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$", re.M | re.S)


@dataclass(frozen=True)
class CodeBlock:
    """A fenced code block and its location."""

    page: str  # Relative to the repository root.
    line: int
    language: str
    tag: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def list_pages():
    """Return the paths of all Markdown pages, relative to the repository root."""
    paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    return sorted(path.relative_to(ROOT).as_posix() for path in paths)


def list_blocks(page=None, *, tag=None):
    """Return the blocks of `page`, or of all pages, in order. If `tag` is set, filter by it."""
    code_blocks = []
    for name in [page] if page else list_pages():
        markdown = (ROOT / name).read_text()
        for fence in FENCE.finditer(markdown):
            language, _, fence_tag = fence["words"].strip().partition(" ")
            line = markdown.count("\n", 0, fence.start()) + 1
            code_blocks.append(CodeBlock(name, line, language, fence_tag, textwrap.dedent(fence["code"])))
    return [block for block in code_blocks if tag is None or block.tag == tag]


def find_block(page, substring):
    """Return the only block of `page` that contains `substring`."""
    (match,) = [block for block in list_blocks(page) if substring in block.code]
    return match
