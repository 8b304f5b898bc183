"""The manual's links resolve, and its lists are complete."""

import re

import pytest

from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.meter.flow_schema import CONNECTION_STATES, FLOW_SCHEMA
from tests.docs.blocks import FENCE, ROOT, list_blocks, list_pages

PUBLIC_DATA = "benchmarks/nsl-kdd/"  # Below ../shared/data.


def read_prose(path):
    return FENCE.sub("", path.read_text())


def list_links(page):
    markdown = re.sub(r"`[^`\n]+`", "", read_prose(ROOT / page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", markdown) if "://" not in link]


def list_anchors(path):
    """Return the heading anchors of `path`, as GitHub generates them."""
    headings = re.findall(r"^#+ (.+)", read_prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_code_spans(page):
    return set(re.findall(r"`([^`\n]+)`", read_prose(ROOT / page)))


@pytest.mark.parametrize("page", list_pages())
def test_links_and_anchors_resolve(page):
    def is_resolvable(link):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        return target.exists() and (not anchor or anchor in list_anchors(target))

    assert not [link for link in list_links(page) if not is_resolvable(link)]


@pytest.mark.parametrize("page", list_pages())
def test_documented_source_paths_exist(page):
    source_path_pattern = re.compile(
        r"(idscore|operator|tests|benchmarks|charts|crds|examples|gitops|images|docs)/[\w./-]*"
    )
    generated_files = {block.tag.removeprefix("file=") for block in list_blocks(page)}
    referenced_paths = [
        name
        for name in list_code_spans(page)
        if source_path_pattern.fullmatch(name) and name not in generated_files | {PUBLIC_DATA}
    ]
    assert not [name for name in referenced_paths if not (ROOT / name).exists()]


def test_readme_links_to_every_page():
    assert set(list_pages()) - {link.partition("#")[0] for link in list_links("README.md")} == {"README.md"}


def test_architecture_page_lists_every_package_and_module():
    package = ROOT / "idscore"
    parts = {path.parent.name for path in package.glob("*/**/__init__.py")}
    parts |= {path.name for path in package.glob("[a-z]*.py")}
    assert not parts - list_code_spans("docs/architecture.md")


def test_every_flow_feature_is_documented():
    defined = list_code_spans("docs/features.md") | {f"size_{index}" for index in range(1, 9)}
    columns = [*FLOW_SCHEMA.names, *HOST_COLUMNS, *CONNECTION_STATES]
    assert not [name for name in columns if not {name, re.sub("^(host_)?(src|dst)_", "", name)} & defined]


def parse_table_rows(markdown):
    return [
        [cell.strip() for cell in line.strip("|").split("|")] for line in re.findall(r"^\|.*", markdown, re.M)
    ]


def test_readme_metrics_match_accuracy_and_performance_pages():
    accuracy, speed = re.search(
        r"(?s)## Figures(.*)CPU time(.*)## Limits", read_prose(ROOT / "README.md")
    ).groups()
    means = parse_table_rows(re.sub(r" \([\d,]+ to [\d,]+\)", "", read_prose(ROOT / "docs/accuracy.md")))
    assert not [row for row in parse_table_rows(accuracy) if row not in means]
    timing_rows = parse_table_rows(read_prose(ROOT / "docs/performance.md"))
    for workload, *metrics in parse_table_rows(speed)[2:]:
        assert any(row[1].startswith(workload) and set(metrics) <= set(row) for row in timing_rows), workload
