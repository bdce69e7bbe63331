"""The pages for one run."""

from foldwise.runs.tables import with_any_text
from foldwise.views import pages, sentences
from foldwise.views.scored import Scored

_SECTIONS = {
    "Fits": ("curves", "accuracy_curves", "folds", "split"),
    "Classes": ("confusion", "classes", "roc", "precision_recall", "calibration"),
    "Predictions": ("predicted", "residuals", "targets"),
    "Groups": ("groups",),
}


@with_any_text
def report_page(result: Scored) -> str:
    from foldwise.views.exhibits import MAKERS

    exhibits = {name: exhibit for name, make in MAKERS.items() if (exhibit := make(result))}
    sections = {
        title: [exhibits[name] for name in names if name in exhibits] for title, names in _SECTIONS.items()
    }
    return pages.render(
        "run.html",
        result=result,
        setup=result.run.setup,
        conclusion=sentences.conclusion(result),
        small_print=sentences.small_print(result),
        methods=sentences.methods(result),
        headline=exhibits["estimates"],
        sections={title: shown for title, shown in sections.items() if shown},
        mistakes=exhibits.get("mistakes"),
    )


def notebook_view(result: Scored) -> str:
    return pages.render(
        "notebook.html",
        result=result,
        conclusion=sentences.conclusion(result),
        small_print=sentences.small_print(result),
    )
