import re

from tests.docs.blocks import ROOT, find_block, list_blocks


def test_cluster_suite_runs_every_block_tagged_cluster():
    suite = "".join(path.read_text() for path in ROOT.glob("tests/cluster/*.py"))
    executed_blocks = {
        find_block(*arguments)
        for arguments in re.findall(r'run_manual_block\(\s*"([^"]+)",\s*"([^"]+)"', suite)
    }
    assert executed_blocks == set(list_blocks(tag="cluster"))
