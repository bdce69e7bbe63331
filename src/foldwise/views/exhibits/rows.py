"""Where the errors fall: on which groups, and on which rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.stats.built_in import BUILT_IN
from foldwise.views.exhibits.dots import MOST_LINES, dot_plot
from foldwise.views.exhibits.exhibit import Exhibit
from foldwise.views.scored import Scored
from foldwise.views.sentences import spoken
from foldwise.views.wrong_rows import worst_rows


def groups(result: Scored) -> Exhibit | None:
    """By accuracy or MAE, which unlike AUC or R² have a value for any group."""
    setup, oof = result.run.setup, result.run.out_of_fold
    if setup.plan.groups is None:
        return None
    metric, codes = BUILT_IN["mae" if oof.task == "regression" else "accuracy"], setup.plan.groups[oof.rows]
    order = np.argsort(codes, kind="stable")
    tested, starts = np.unique(codes[order], return_index=True)
    by_group = replace(oof, rows=oof.rows[order], predicted=oof.predicted[order], confidence=None)
    table = pd.DataFrame(
        {
            "group": tested if setup.group_names is None else setup.group_names[tested],
            "rows": np.bincount(setup.plan.groups)[tested],
            metric.name: metric.scorer(by_group).scores(np.append(starts, len(codes))),
        }
    ).sort_values([metric.name, "rows"], ascending=[metric.higher_is_better, False], ignore_index=True)
    name = spoken(metric.name)
    caption = (
        "Weakest first" if len(table) <= MOST_LINES else f"The weakest {MOST_LINES} of {len(table):,} groups"
    )
    caption += (
        f". The median group's {name} is {table[metric.name].median():.3g}. Small groups vary more by chance."
    )
    return Exhibit(
        "Score of each group", caption, table, lambda: dot_plot(table, [metric.name], name), is_ranked=True
    )


def mistakes(result: Scored) -> Exhibit | None:
    setup, oof = result.run.setup, result.run.out_of_fold
    worst = worst_rows(oof)
    if len(worst.rows) == 0:
        return None
    true, predicted = oof.actual[worst.predictions], oof.predicted[worst.predictions]
    columns = {"row": setup.positions[worst.rows]}
    if result.file_names:
        columns["file"] = np.array([result.file_names[row] for row in columns["row"]], object)
    if oof.task == "classification":
        outputs = predicted
        columns |= {"true": oof.labels[true], "predicted": oof.labels[predicted]}
    else:
        outputs, lines = worst.outputs, np.arange(len(true))
        if len(oof.labels) > 1:
            columns["target" if oof.task == "regression" else "label"] = oof.labels[outputs]
        columns |= {"true": true[lines, outputs], "predicted": predicted[lines, outputs]}
    if oof.confidence is not None:
        columns["probability" if oof.is_probability else "score"] = oof.confidence[worst.predictions, outputs]
    if oof.task != "regression" and worst.times_tested.max() > 1:
        tallies = zip(worst.times_wrong, worst.times_tested, strict=True)
        columns["wrong"] = np.array([f"{wrong} of {tested}" for wrong, tested in tallies])

    title, hint = "Most confidently wrong", "Such rows are often mislabelled, so check them first."
    if oof.task == "regression":
        title, hint = "Largest errors", "Such rows often hold a wrong value, so check them first."
    elif oof.confidence is None:
        title, hint = "Wrong rows", "This model gives no confidence, so these are the most often wrong."
    if worst.times_tested.max() > 1:
        hint += " They are ranked over all repeats, and each shows its worst prediction."
    caption = f"{hint} Rows are positions in the data, counted from 0."
    return Exhibit(title, caption, pd.DataFrame(columns), None, "table", is_ranked=True)
