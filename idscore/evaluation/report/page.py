"""Renders the report from the Jinja2 templates in templates/."""

from functools import cache
from typing import TYPE_CHECKING, Any

from idscore.evaluation.classification_metrics import MIN_CLASS_RECORDS, format_decimal, format_percent
from idscore.evaluation.report.charts import build_pareto_plot
from idscore.evaluation.report.metric_sections import build_metric_sections
from idscore.evaluation.report.report_data import ReportData
from idscore.evaluation.report.tree_diagram import build_tree_diagram
from idscore.features.splitting import SPLITS

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_RANKED_ROWS = 15
"""The maximum number of rows in the tables of features and of n-grams."""


@cache
def _create_environment() -> Environment:
    """Create the Jinja2 environment. Autoescaping is always on, because labels come from input data."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("idscore.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "decimal": format_decimal,
        "percent": format_percent,
        "pixels": "{:.1f}".format,
        "thousands": "{:,}".format,
    }
    environment.globals |= {
        "MAX_RANKED_ROWS": MAX_RANKED_ROWS,
        "MIN_CLASS_RECORDS": MIN_CLASS_RECORDS,
        "SPLITS": SPLITS,
        "build_pareto_plot": build_pareto_plot,
    }
    return environment


def render_template(template_name: str, **variables: Any) -> str:
    """Render the file `template_name` in templates/ with `variables`."""
    return _create_environment().get_template(template_name).render(variables)


def render_report(data: ReportData) -> bytes:
    """Return the report as UTF-8 HTML. The same `data` always gives the same bytes."""
    page = render_template(
        "report.html.jinja",
        data=data,
        metrics=build_metric_sections(data),
        diagram=build_tree_diagram(data.nodes),
        candidates=sorted(data.candidates.items(), key=lambda item: item[1]["validationLoss"]),
        label_counts=sorted(data.dataset["labels"].items(), key=lambda item: (-item[1], item[0])),
    )
    return f"{page}\n".encode(errors="backslashreplace")
