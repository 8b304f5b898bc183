"""The summary that `idscore train` and `idscore run` print on standard error."""

from collections import Counter

from idscore.api.manifests import Manifests
from idscore.api.model import ROOT
from idscore.artifacts.repository import Artifact
from idscore.cli.console import console, format_count, print_read_statistics, print_warning
from idscore.clustering.tree import get_node_path
from idscore.features.splitting import HOLDOUT, TRAIN, VALIDATION
from idscore.records.read_statistics import ReadStatistics
from idscore.stages.pipeline import PipelineArtifacts


def _print_heading(kind: str, name: str, *artifacts: Artifact) -> None:
    reused_count = sum(artifact.reused for artifact in artifacts)
    note = "" if not reused_count else " (up to date)" if reused_count == len(artifacts) else " (resumed)"
    console.print(f"\n{kind} {name}{note}", style="bold")


def _print_dataset_summary(dataset: Artifact) -> None:
    summary, details = dataset.summary, dataset.details
    print_read_statistics(ReadStatistics.from_dict(details["tally"]))
    split_sizes = {split: sum(rows.values()) for split, rows in details["rows"].items()}
    duplicate_count = summary["records"] - summary["dropped"] - summary["rows"]
    console.print(
        f"Used {format_count(summary['rows'], 'distinct row')} "
        f"({format_count(duplicate_count, 'duplicate')} counted), "
        f"split {'by time' if details['splitByTime'] else 'at random'}: {split_sizes[TRAIN]:,} to train, "
        f"{split_sizes[VALIDATION]:,} to validate, {split_sizes[HOLDOUT]:,} held out."
    )
    if feedback := details.get("feedback"):
        console.print(
            f"Verdicts: {format_count(feedback['cleared'], 'incident')} cleared "
            f"and {feedback['confirmed']:,} confirmed. "
            f"They relabel {format_count(feedback['relabelled'], 'record')} of the sources, and add "
            f"{feedback['added']:,} from their cases."
        )
    label_counts = [
        f"{label} {record_count:,}" for label, record_count in Counter(details["records"]).most_common()
    ]
    overflow_note = f" and {len(label_counts) - 12} more" if len(label_counts) > 12 else ""
    console.print(f"Labels: {', '.join(label_counts[:12])}{overflow_note}.")
    console.print(
        f"Features: {summary['features']} behavioural, {format_count(summary['ngrams'], 'n-gram')}."
    )


def _print_tree_summary(tree: Artifact, models: list[Artifact]) -> None:
    if not tree.details["nodes"][ROOT]["attacks"]:
        console.print("With no attacks to learn from, it alerts on what is unlike this traffic: 'anomaly'.")
        return
    model_summaries = {model.details["node"]: model.summary for model in models}
    console.print(f"{'node':<14}{'benign':>10}{'attacks':>10}{'purity':>8}  model", style="dim")
    for node, node_details in sorted(tree.details["nodes"].items(), key=lambda item: get_node_path(item[0])):
        name = "  " * (len(get_node_path(node)) - 1) + node
        model = (
            "{model} on {device}".format_map(model_summaries[node])
            if node in model_summaries
            else "its parent's"
        )
        if unused_row_count := model_summaries.get(node, {}).get("unusedRows"):
            model += f", from a sample that leaves out {format_count(unused_row_count, 'row')}"
        console.print(
            f"{name:<14}{node_details['benign']:>10,}{node_details['attacks']:>10,}"
            f"{node_details['purity']:>8.1%}  {model}"
        )


def _print_detector_summary(detector: Artifact) -> None:
    summary = detector.summary
    console.print(
        f"The threshold, {summary['threshold']:.3f}, was set so that false positives are "
        f"{summary['falsePositiveRate']:.3%} of the held-out benign records."
    )
    if "recall" in summary:
        console.print(f"At that threshold, recall is {summary['recall']:.2%} of the held-out attacks.")
    if unused_row_count := summary.get("unusedRows"):
        console.print(
            "These figures come from a sample that leaves out "
            f"{format_count(unused_row_count, 'held-out row')}."
        )
    for warning in summary["warnings"]:
        print_warning(warning)


def print_build_summary(
    manifests: Manifests, artifacts: PipelineArtifacts, report_url: str | None = None
) -> None:
    """Print a summary of each dataset, tree and detector in `artifacts`.

    `report_url` is the location of the exported report, if the only detector was exported.
    """
    for name, dataset in artifacts.datasets.items():
        _print_heading("IDSDataset", name, dataset)
        _print_dataset_summary(dataset)
    for name, tree in artifacts.trees.items():
        _print_heading("ClusterTree", name, tree, *artifacts.models[name])
        _print_tree_summary(tree, artifacts.models[name])
        has_cpu_model = any(model.summary["device"] == "cpu" for model in artifacts.models[name])
        if manifests.trees[name].model_template.gpus and has_cpu_model:
            print_warning(
                "modelTemplate.gpus is set but no GPU was found, so models were trained on the CPU."
            )
    for name, detector in artifacts.detectors.items():
        _print_heading("Detector", name, detector)
        _print_detector_summary(detector)
        if displayed_url := report_url or detector.report_url:
            console.print(f"The report is in {displayed_url}")
