"""Where the errors fall: on which groups, and on which rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.metrics.builtin import BUILT_IN
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.charts.dots import MOST_LINES, dot_plot
from foldwise.reporting.mistakes import worst_rows
from foldwise.reporting.prose import spoken
from foldwise.reporting.protocols import Evaluated


def groups(result: Evaluated) -> Chart | None:
    """Each group's accuracy or MAE, which unlike AUC or R² have a value for any group."""
    metadata, oof = result.metadata, result.out_of_fold
    if metadata.plan.groups is None:
        return None
    metric, codes = (
        BUILT_IN[oof.task.row_metric],
        metadata.plan.groups[oof.rows],
    )
    order = np.argsort(codes, kind="stable")
    tested, starts = np.unique(codes[order], return_index=True)
    by_group = replace(oof, rows=oof.rows[order], predicted=oof.predicted[order], confidence=None)
    table = pd.DataFrame(
        {
            "group": tested if metadata.group_names is None else metadata.group_names[tested],
            "rows": np.bincount(metadata.plan.groups)[tested],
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
    return Chart(
        "Score of each group", caption, table, lambda: dot_plot(table, [metric.name], name), is_ranked=True
    )


def mistakes(result: Evaluated) -> Chart | None:
    metadata, oof = result.metadata, result.out_of_fold
    worst = worst_rows(oof)
    if len(worst.rows) == 0:
        return None
    true, predicted = oof.actual[worst.predictions], oof.predicted[worst.predictions]
    columns = {"row": metadata.positions[worst.rows]}
    if by_group := metadata.score_by == "group":
        columns = {"group": metadata.names_of(worst.rows)} | columns
    if result.file_names:
        columns["file"] = np.array([result.file_names[row] for row in columns["row"]], object)
    if oof.task.is_exclusive:
        outputs = predicted
        columns |= {"true": oof.labels[true], "predicted": oof.labels[predicted]}
    else:
        outputs, lines = worst.outputs, np.arange(len(true))
        if len(oof.labels) > 1:
            columns[oof.task.output] = oof.labels[outputs]
        columns |= {"true": true[lines, outputs], "predicted": predicted[lines, outputs]}
    if oof.confidence is not None:
        columns["probability" if oof.is_probability else "score"] = oof.confidence[worst.predictions, outputs]
    if oof.task.is_discrete and worst.times_tested.max() > 1:
        tallies = zip(worst.times_wrong, worst.times_tested, strict=True)
        columns["wrong"] = np.array([f"{wrong} of {tested}" for wrong, tested in tallies])

    title, hint = "Most confidently wrong", "Such rows are often mislabelled, so check them first."
    if not oof.task.is_discrete:
        title, hint = "Largest errors", "Such rows often hold a wrong value, so check them first."
    elif oof.confidence is None:
        title, hint = "Wrong rows", "This model gives no confidence, so these are the most often wrong."
    if worst.times_tested.max() > 1:
        hint += " They are ranked over all repeats, and each shows its worst prediction."
    caption = f"{hint} Rows are positions in the data, counted from 0."
    if by_group:
        title = title.replace("rows", "groups")
        caption = f"{hint.replace('rows', 'groups')} Each is given with its first row, counted from 0."
    return Chart(title, caption, pd.DataFrame(columns), None, "table", is_ranked=True)
