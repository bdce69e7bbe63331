"""The pages for one run."""

from foldwise.reporting import html, prose, scoring
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import with_any_text

_SECTIONS = {
    "Fits": ("curves", "accuracy_curves", "folds", "thresholds", "split"),
    "Classes": ("confusion", "classes", "roc", "precision_recall", "calibration"),
    "Predictions": ("predicted", "residuals", "targets"),
    "Groups": ("groups",),
}


@with_any_text
def report_page(result: Evaluated) -> str:
    from foldwise.reporting.charts import CHARTS

    made = {name: chart for name, make in CHARTS.items() if (chart := make(result))}
    sections = {title: [made[name] for name in names if name in made] for title, names in _SECTIONS.items()}
    return html.render(
        "run.html",
        result=result,
        metadata=result.metadata,
        conclusion=prose.conclusion(result),
        small_print=scoring.small_print(result),
        methods=scoring.methods(result),
        headline=made["estimates"],
        sections={title: shown for title, shown in sections.items() if shown},
        mistakes=made.get("mistakes"),
    )


def notebook_view(result: Evaluated) -> str:
    return html.render(
        "notebook.html",
        result=result,
        conclusion=prose.conclusion(result),
        small_print=scoring.small_print(result),
    )
