"""Every code block of the manual is covered by a test, and the names in the manual exist."""

import json
import re
import subprocess
import tomllib

import jsonschema
import pytest
import yaml

from idsoperator.config import NetworkPolicyConfig, TenantLimits
from tests.docs.blocks import ROOT, list_blocks, list_pages
from tests.docs.specs import SPECS, expand_fragment, is_fragment

UNTESTED_BLOCK_REASONS = {
    "buildah push": "it needs a registry. tests/cluster/build-images builds the same targets",
    "gitops/operator.yaml": "it needs Argo CD",
    "helm upgrade argocd": "it needs Argo CD's chart",
}
"""A substring of each `sh unrun` block, and why no test runs it."""

BLOCKS = list_blocks()
COMMAND = re.compile(r"^\s*(\$ )?(idscore|kubectl|helm|make|pip|python|curl) \S", re.M)


def parametrize_blocks(predicate):
    return pytest.mark.parametrize("block", [block for block in BLOCKS if predicate(block)], ids=str)


def is_covered(block):
    if block.tag.startswith("test="):
        return block.page in (ROOT / block.tag.removeprefix("test=")).read_text()
    if block.tag.startswith("file="):
        return True
    match block.language, block.tag:
        case "sh", "unrun":
            return any(substring in block.code for substring in UNTESTED_BLOCK_REASONS)
        case "sh", "cluster":
            return any(block.page in path.read_text() for path in (ROOT / "tests/cluster").glob("*.py"))
        case ("sh", "" | "services") | ("python", "") | ("yaml", "" | "values"):
            return True
        case "text" | "mermaid", "":
            return not COMMAND.search(block.code)
    return is_fragment(block)


def test_every_block_is_covered_by_a_test():
    assert not [str(block) for block in BLOCKS if not is_covered(block)], "see tests/docs/blocks.py"
    assert all(
        any(substring in block.code for block in list_blocks(tag="unrun"))
        for substring in UNTESTED_BLOCK_REASONS
    )


@pytest.mark.parametrize("page", list_pages())
def test_block_parser_finds_every_fence(page):
    assert len(re.findall(r"^[ >]*(```|~~~)", (ROOT / page).read_text(), re.M)) == 2 * len(list_blocks(page))


@parametrize_blocks(lambda block: block.language == "sh")
def test_shell_block_has_valid_syntax(block):
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)


@parametrize_blocks(is_fragment)
def test_yaml_fragment_validates_against_spec(block):
    kind, spec = expand_fragment(block)
    SPECS[kind].model_validate(spec, by_name=False)


@parametrize_blocks(lambda block: block.language == "yaml" and block.tag.partition("=")[0] in ("", "file"))
def test_manifest_validates_against_spec(block):
    for document in yaml.safe_load_all(block.code):
        assert document["apiVersion"] == "idscore.dev/v1alpha1" and document["metadata"]["name"]
        SPECS[document["kind"]].model_validate(document["spec"], by_name=False)


@parametrize_blocks(lambda block: block.tag == "values")
def test_helm_values_validate_against_chart_schema_and_operator_config(block):
    def merge_values(base, changes):
        if not (isinstance(base, dict) and isinstance(changes, dict)):
            return changes
        return base | {key: merge_values(base.get(key), value) for key, value in changes.items()}

    chart = ROOT / "charts/idscore"
    values = merge_values(yaml.safe_load((chart / "values.yaml").read_text()), yaml.safe_load(block.code))
    jsonschema.validate(values, json.loads((chart / "values.schema.json").read_text()))
    TenantLimits.model_validate(values["tenants"]["limits"])
    NetworkPolicyConfig.model_validate(values["tenants"]["network"])


@pytest.mark.parametrize("page", list_pages())
def test_documented_make_targets_and_extras_exist(page):
    markdown = (ROOT / page).read_text()
    code = "\n".join([*(block.code for block in list_blocks(page)), *re.findall(r"`([^`\n]+)`", markdown)])
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"^make ([a-z][a-z-]*)", code, re.M)) <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    referenced_extras = ",".join(re.findall(r"pip install .*\[(.+)\]", code))
    assert set(re.findall(r"\w+", referenced_extras)) <= set(extras)
