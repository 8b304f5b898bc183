"""The metric tables that `idscore evaluate` prints on standard output."""

from typing import TYPE_CHECKING

from idscore.cli.console import console, format_count
from idscore.evaluation.classification_metrics import ClassificationMetrics, format_decimal, format_percent

if TYPE_CHECKING:
    from idscore.stages.baseline_comparison import MethodComparison


def _print_table(*rows: tuple[str, ...]) -> None:
    """Print `rows` as a table: a left-aligned name, right-aligned numeric cells, and a trailing note."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row_name, *cells, note in rows:
        aligned_cells = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=False)]
        print(console.render_str("  ".join([row_name.ljust(widths[0]), *aligned_cells, note])).plain.rstrip())
    print()


def print_metrics(metrics: ClassificationMetrics) -> None:
    """Print the overall metrics, the recall at fixed false-positive rates, and the recall per family."""
    false_positive_summary = (
        f"{metrics.false_positives:,} of {format_count(metrics.benign_count, 'benign record')}"
    )
    _print_table(
        (
            "Recall",
            format_percent(metrics.recall),
            f"{metrics.true_positives:,} of {format_count(metrics.attack_count, 'attack')}",
        ),
        ("False-positive rate", format_percent(metrics.false_positive_rate), false_positive_summary),
        ("False alerts", format_decimal(metrics.false_alerts_per_million, 0), "per million benign records"),
        ("Accuracy", format_percent(metrics.accuracy), ""),
        ("Precision", format_percent(metrics.precision), ""),
        ("F1", format_decimal(metrics.f1), ""),
        ("PR-AUC", format_decimal(metrics.pr_auc), ""),
        ("Macro-F1", format_decimal(metrics.macro_f1), "of the family named"),
    )
    if metrics.attack_count and metrics.benign_count:
        rows = [
            (
                f"{100 * float(rate):g}%",
                format_percent(recall),
                "too few benign records" * (metrics.benign_count * float(rate) < 1),
            )
            for rate, recall in metrics.recall_at_false_positive_rate.items()
        ]
        _print_table(("False-positive rate", "recall", ""), *rows)
    family_rows: list[tuple[str, ...]] = [("Family", "records", "missed", "recall", "")]
    for name, family in metrics.families.items():
        note = "" if family.seen_in_training else "unseen in training"
        family_rows.append(
            (
                name,
                f"{family.record_count:,}",
                f"{family.missed_count:,}",
                format_percent(family.recall),
                note,
            )
        )
    if metrics.families:
        _print_table(*family_rows)


def print_comparison(comparison: MethodComparison) -> None:
    """Print each method's mean recall and false-positive rate, and its F test against the pipeline."""
    target_rate = format_percent(comparison.false_positive_rate)
    print(f"Means of 5x2 folds, with thresholds for {target_rate} false positives")
    rows: list[tuple[str, ...]] = [("Method", "recall", "false positives", "F", "p", "")]
    for name, method in comparison.methods.items():
        p_value = "n/a" if method.p_value is None else f"{method.p_value:.2g}"
        test_cells = (format_decimal(method.f_statistic, 2), p_value) if method.verdict else ("", "")
        rows.append(
            (
                name,
                format_percent(method.recall),
                format_percent(method.false_positive_rate),
                *test_cells,
                method.verdict or "",
            )
        )
    _print_table(*rows)
