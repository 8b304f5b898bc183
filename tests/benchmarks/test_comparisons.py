import sys

import numpy as np
import pytest

from benchmarks.__main__ import build_result_table
from benchmarks.comparisons import BaselineTool, ToolComparison, check_same_ngrams, compute_mean_l1_distance
from benchmarks.gpu import train_with_data_loader
from benchmarks.timing import CommandUsage, measure_command
from tests.models.devices import DEVICES
from tests.tables import build_root_task


def test_measure_command_exits_when_command_fails():
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        measure_command([sys.executable, "-c", "1 / 0"])


def test_peak_memory_excludes_parent_process():
    small, large = (
        measure_command([sys.executable, "-c", f"print(len(b'x' * {size}))"]) for size in (1, 10**8)
    )
    assert (small.stdout, large.stdout) == ("1\n", "100000000\n")
    assert small.peak_rss_bytes < 4 * 10**7 and 10**8 < large.peak_rss_bytes < 2 * 10**8


def test_result_table_uses_each_baselines_clock():
    comparison = ToolComparison(
        "", [], [BaselineTool("a", [], target=3), BaselineTool("b", [], target=3, clock="wall_seconds")]
    )
    table = build_result_table(
        comparison,
        CommandUsage(cpu_seconds=1, wall_seconds=2),
        [CommandUsage(cpu_seconds=4, wall_seconds=4)] * 2,
    )
    assert list(table.columns[-1].cells)[1:] == ["CPU 3: met", "wall 3: missed"]


def test_check_same_ngrams_rejects_different_selections():
    usage, different_usage = (
        CommandUsage(1, 1, stdout=ngrams) for ngrams in ("616263\n626364\n", "616263\n000000\n")
    )
    assert "same 2 n-grams" in check_same_ngrams([usage, usage])
    with pytest.raises(SystemExit, match="different"):
        check_same_ngrams([usage, usage, different_usage])


def test_mean_l1_distance_uses_nearest_centroid():
    assert compute_mean_l1_distance(np.uint8([[0, 0], [250, 9]]), np.array([[1, 2], [255, 9]])) == 4


@pytest.mark.parametrize("device", DEVICES)
def test_data_loader_baseline_reaches_high_accuracy(device):
    task, test = build_root_task(payloads=True, device=device, budget=1)
    assert ((train_with_data_loader(task).predict_logits(test.rows) > 0) == test.is_attack).mean() > 0.98
