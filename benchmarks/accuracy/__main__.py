"""Runs every method on every data set with three seeds, and rewrites the tables of docs/accuracy.md."""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.accuracy.data import BenchmarkDataSet, prepare_data_sets
from benchmarks.accuracy.methods import ABLATIONS, DEFAULT, LIGHTGBM, PAPERS, select_ablations
from benchmarks.accuracy.reference import run_lightgbm
from benchmarks.accuracy.runs import AccuracyResult, DetectionMethod, evaluate_method

ROOT = Path(__file__).resolve().parents[2]
SEEDS = range(3)

ResultLoader = Callable[[str, str], list[AccuracyResult]]


def _build_slug(*parts: object) -> str:
    return re.sub(r"\W+", "-", " ".join(map(str, parts))).lower()


def _run_group(
    work_directory: Path,
    name: str,
    data_set: BenchmarkDataSet,
    seed: int,
    methods: dict[str, DetectionMethod | None],
) -> None:
    """Run the `methods` that have no saved result, in one store so that common stages are reused."""
    directory = work_directory / "stores" / _build_slug(name, seed, *list(methods)[:1])
    directory.mkdir(parents=True, exist_ok=True)
    for title, method in methods.items():
        path = work_directory / "results" / f"{_build_slug(title, name, seed)}.json"
        if not path.exists():
            result = (
                evaluate_method(method, data_set, seed, directory) if method else run_lightgbm(data_set, seed)
            )
            path.write_text(json.dumps(asdict(result)))
            print(f"{title}, {name}, seed {seed}: {result.missed} missed", file=sys.stderr, flush=True)
    shutil.rmtree(directory)


def _format_misses(results: list[AccuracyResult]) -> str:
    missed = [result.missed for result in results]
    range_suffix = f" ({min(missed):,} to {max(missed):,})" if len(set(missed)) > 1 else ""
    return f"{mean(missed):,.0f}{range_suffix}" if missed else ""


def _format_mean(results: list[AccuracyResult], metric: str, format_spec: str) -> str:
    values = [value for result in results if (value := getattr(result, metric)) is not None]
    return format(mean(values), format_spec) if values else ""


def _format_markdown_table(rows: list[list[str]]) -> str:
    header, *body = ("| " + " | ".join(row) + " |\n" for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *body])


def build_tables(data_sets: dict[str, BenchmarkDataSet], load_results: ResultLoader) -> dict[str, str]:
    """Return the Markdown tables of docs/accuracy.md by name."""

    def build_row(
        title: str, format_cell: Callable[[list[AccuracyResult]], str], method: str | None = None
    ) -> list[str]:
        return [title, *(format_cell(load_results(method or title, name)) for name in data_sets)]

    format_f1, format_rate = (
        partial(_format_mean, metric="macro_f1", format_spec=".3f"),
        partial(_format_mean, metric="false_positive_rate", format_spec=".2%"),
    )
    target_rate_row = [
        "False-positive rate",
        *(f"{100 * data_set.false_positive_rate:g}%" for data_set in data_sets.values()),
    ]
    attacks = build_row("Test attacks", partial(_format_mean, metric="attacks", format_spec=",.0f"), DEFAULT)
    papers = [
        [paper.name, paper.data, paper.published]
        + [
            cell
            for results in (load_results(paper.name, paper.data), load_results(DEFAULT, paper.data))
            for cell in (_format_mean(results, "accuracy", ".1%"), _format_misses(results))
        ]
        for paper in PAPERS
    ]
    columns = [
        "Method",
        "Our data",
        "Published",
        "Accuracy",
        "Misses",
        "Default's accuracy",
        "Default's misses",
    ]
    return {
        "misses": _format_markdown_table(
            [
                ["", *data_sets],
                target_rate_row,
                attacks,
                *(build_row(title, _format_misses) for title in (LIGHTGBM, *ABLATIONS)),
            ]
        ),
        "families": _format_markdown_table(
            [["Macro-F1", *data_sets], build_row(LIGHTGBM, format_f1), build_row(DEFAULT, format_f1)]
        ),
        "threshold": _format_markdown_table(
            [
                ["", *data_sets],
                ["Asked for", *target_rate_row[1:]],
                build_row("On the test rows", format_rate, DEFAULT),
            ]
        ),
        "papers": _format_markdown_table([columns, *papers]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="the public data sets")
    parser.add_argument(
        "--work", type=Path, default=ROOT / "build/accuracy", help="results here are not run again"
    )
    parser.add_argument("--jobs", type=int, default=2, help="runs at once (default 2)")
    arguments = parser.parse_args()
    work_directory = arguments.work.absolute()
    (work_directory / "results").mkdir(parents=True, exist_ok=True)
    data_sets = prepare_data_sets(arguments.data.absolute() / "benchmarks", work_directory)
    groups: list[tuple[str, dict[str, DetectionMethod | None]]] = [
        (paper.data, {paper.name: paper.method}) for paper in PAPERS
    ]
    groups += [
        (name, methods) for name in data_sets for methods in ({**select_ablations(name)}, {LIGHTGBM: None})
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [
            pool.submit(_run_group, work_directory, name, data_sets[name], seed, methods)
            for name, methods in groups
            for seed in SEEDS
        ]
    for job in jobs:
        job.result()

    def load_results(title: str, name: str) -> list[AccuracyResult]:
        paths = [work_directory / "results" / f"{_build_slug(title, name, seed)}.json" for seed in SEEDS]
        return [AccuracyResult(**json.loads(path.read_text())) for path in paths if path.exists()]

    page = ROOT / "docs/accuracy.md"
    markdown = page.read_text()
    for name, table in build_tables(data_sets, load_results).items():
        prefix, _, remainder = markdown.partition(f"<!-- table: {name} -->\n")
        markdown = (
            f"{prefix}<!-- table: {name} -->\n{table}<!-- end -->{remainder.partition('<!-- end -->')[2]}"
        )
    page.write_text(markdown)


if __name__ == "__main__":
    main()
