"""What a function takes, which end of it is good and where it ends, found by trying it on probes."""

from dataclasses import replace
from functools import partial
from math import inf, isfinite

import numpy as np

from foldwise.data.target import Target
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.custom import Calls, Declaration, parameters_of, sorting_order
from foldwise.metrics.definition import Metric, Needs
from foldwise.metrics.probes import Prober, are_same, averaged, make_probes

# Under scikit-learn's conventions, a second parameter with one of these names declares what it takes.
_DECLARED_BY: dict[str, Needs] = {
    "y_score": "confidence",
    "y_prob": "probabilities",
    "y_proba": "probabilities",
    "pred_decision": "decision values",
}


def infer_metric(declared: Declaration, target: Target, weighted: bool, has_decision_values: bool) -> Metric:
    """The metric that a function stands for on this target. What stays unclear is refused."""
    function, probes = declared.function, make_probes(target, weighted)
    name, example = declared.name or name_of(function), probes.realistic[0]
    calls = Calls(function, name, "predictions", False, example, sign=declared.sign, was_tried=True)
    _require_two_arguments(calls)
    calls = replace(calls, takes_weights=weighted and _accepts_weights(calls, Prober(probes)))
    calls = replace(calls, needs=_needs(calls, declared.needs, Prober(probes)))

    as_decision_values = calls.needs == "decision values" or (
        calls.needs == "confidence" and has_decision_values
    )
    prober = Prober(probes, as_decision_values)
    forms = _candidate_forms(calls, prober)
    higher = _higher_is_better(forms, declared, prober)
    calls = _for_ordered_classes(_right_form(forms, higher, prober), prober)
    _require_stateless_and_weighted(calls, prober)

    builtin = prober.equal_builtin(calls)
    if builtin and builtin.higher_is_better == higher and module_of(function).startswith("sklearn."):
        return replace(builtin, name=name)
    limits = declared.range or (builtin.range_for(example) if builtin else None)
    if limits is None:
        other = Prober(make_probes(target, weighted, rows=151), as_decision_values)
        limits = _shared_limits(prober.limits(calls), other.limits(calls))
    form = {field: getattr(calls, field) for field in ("classes", "every_column", "sign", "was_tried")}
    return Metric(
        name,
        partial(Calls, function, name, calls.needs, calls.takes_weights, **form),
        limits,
        higher,
        pooling=builtin.pooling if builtin else "repeat",
        tasks=(target.task.name,),
        needs=calls.needs,
        baseline=builtin.baseline if builtin else None,
    )


def name_of(function: object) -> str:
    """The name of a function, of the one inside a partial, or of a callable's class."""
    inner = getattr(function, "func", function)
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def module_of(function: object) -> str:
    """The module of a function, or of the one inside a partial."""
    return getattr(getattr(function, "func", function), "__module__", None) or ""


def _require_two_arguments(calls: Calls) -> None:
    parameters = parameters_of(calls.function)
    required = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    if set(required[2:]) - {"sample_weight", "pos_label"} or required[:1] == ["estimator"]:
        raise InputError(
            f"The metric {calls.name!r} takes ({', '.join(parameters)}), but metrics are computed from "
            "stored predictions, without the estimator or X. Pass a function of (y_true, y_pred), a scorer "
            "from make_scorer, or a scorer's name."
        )


def _accepts_weights(calls: Calls, prober: Prober) -> bool:
    parameters = parameters_of(calls.function)
    if "sample_weight" in parameters:
        return True
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return False
    # Keywords may be passed on, or swallowed.
    forms = [*prober.working_forms(calls), *prober.working_forms(replace(calls, needs="probabilities"))]
    pairs = ((prober.realistic(form), prober.realistic(replace(form, takes_weights=True))) for form in forms)
    return any(isfinite(weighted[0]) and not are_same(plain, weighted) for plain, weighted in pairs)


def _needs(calls: Calls, declared: Needs | None, prober: Prober) -> Needs:
    """Whether the function is written for predictions, for probabilities, or only ranks."""
    if not calls.oof.task.is_discrete:
        if declared not in (None, "predictions"):
            raise InputError(f"The metric {calls.name!r} needs {declared}, so it does not suit regression.")
        return "predictions"
    needs = declared or _DECLARED_BY.get("".join(list(parameters_of(calls.function))[1:2]))
    if needs is not None and needs != "decision values":
        return needs
    soft = replace(calls, needs="probabilities")
    is_for_regression = module_of(calls.function).endswith("metrics._regression")
    if needs is None and (is_for_regression or not prober.responds(soft)):
        return "predictions"
    forms = prober.working_forms(soft)
    on_probabilities = [prober.realistic(form) for form in forms]
    if needs is None and prober.responds(calls):
        hard = prober.working_forms(calls)[0]
        if are_same(prober.realistic(hard), on_probabilities[0]):
            return "predictions"  # It makes predictions of the probabilities itself.
        _refuse_if_both_make_sense(hard, forms[0], prober)
    on_decision_values = [Prober(prober.probes, as_decision_values=True).realistic(form) for form in forms]
    only_ranks = forms and are_same(on_probabilities, on_decision_values)
    return "confidence" if only_ranks else needs or "probabilities"


def _refuse_if_both_make_sense(hard: Calls, soft: Calls, prober: Prober) -> None:
    """Refuse counts made by arithmetic on 0 and 1, and correlations, which suit labels and probabilities."""
    both, mean = averaged(prober.probes.graded[0], prober.probes.graded[-1])
    is_linear = are_same(prober.values(hard, [both]), prober.values(soft, [mean]))
    if is_linear or prober.equal_builtin(hard) is BUILT_IN["mcc"]:
        raise InputError(
            f"The metric {hard.name!r} takes both predicted labels and probabilities, and scores them "
            'differently. Declare which: fw.metric(function, needs="predictions" or "probabilities").'
        )


def _candidate_forms(calls: Calls, prober: Prober) -> list[Calls]:
    """The ways to hand over the classes that may be the right one. There is at least one."""
    if not (forms := prober.working_forms(calls)):
        reason = prober.error or "it gives no finite number"
        raise InputError(
            f"The metric {calls.name!r} failed when tried on {calls.needs} for this target: {reason}"
        ) from prober.error
    if calls.needs != "predictions" or len(forms) == 1:
        return forms
    return [next(filter(prober.varies, forms), forms[0])]


def _higher_is_better(forms: list[Calls], declared: Declaration, prober: Prober) -> bool:
    """The direction as declared, else as found, else as presumed."""
    if declared.higher_is_better is not None:
        return declared.higher_is_better
    for higher in _safe_direction(forms, prober), declared.presumed_higher:
        if higher is not None:
            return higher
    raise InputError(
        f"Trying the metric {forms[0].name!r} on perfect and on spoiled predictions does not show which "
        "end of it is good. Declare that: fw.metric(function, higher_is_better=True or False)."
    )


def _safe_direction(forms: list[Calls], prober: Prober) -> bool | None:
    """The direction, read where no column can be the wrong one, as that would turn the score around."""
    first, oof = forms[0], forms[0].oof
    if len(forms) == 1:
        return prober.direction(first)
    if oof.is_binary and not first.every_column and first.classes == "own":
        # With the other class renamed to sort first, naming the positive one and sorting agree.
        labels = oof.labels.astype(np.int64 if oof.labels.dtype.kind in "bu" else oof.labels.dtype)
        positive = labels[oof.positive]
        labels[1 - oof.positive] = positive - 1 if isinstance(positive, int | float | np.number) else ""
        if (found := prober.direction(first, labels)) is not None:
            return found
    return next((prober.direction(form) for form in forms if form.classes == "numbered"), None)


def _right_form(forms: list[Calls], higher: bool, prober: Prober) -> Calls:
    """The form in which perfect predictions score well. With the wrong columns they score as poor ones."""
    if len(forms) == 1:
        return forms[0]
    agreeing = [form for form in forms if prober.direction(form) == higher] or forms[:1]
    if forms[0].oof.is_binary:
        return agreeing[0]
    best = max if higher else min
    return best(agreeing, key=lambda form: prober.values(form, prober.probes.graded[:1])[0])


def _for_ordered_classes(calls: Calls, prober: Prober) -> Calls:
    """The form for a function that goes by the sorting order of classes which have another of their own."""
    oof = calls.oof
    if not oof.is_multiclass or calls.classes == "numbered":
        return calls
    order = sorting_order(oof.labels)
    if (np.diff(order) > 0).all():
        return calls
    numbered, values = replace(calls, classes="numbered"), prober.realistic(calls)
    names_no_class = are_same(values, prober.realistic(calls, 1000 + order.argsort()))
    if not names_no_class or are_same(values, prober.realistic(numbered)):
        return calls
    if prober.measures_distance(numbered):
        return numbered
    raise InputError(
        f"The metric {calls.name!r} knows the classes by their places, and scores differently in y's order, "
        f"which starts with {oof.labels.tolist()[0]!r}, and in scikit-learn's sorted order. Name the classes "
        "in the function, as in labels=[...], or pass y without an order to have them sorted."
    )


def _require_stateless_and_weighted(calls: Calls, prober: Prober) -> None:
    if not are_same(prober.realistic(calls), prober.realistic(calls)):
        raise InputError(
            f"The metric {calls.name!r} gives another score each time, so it keeps state or draws at "
            "random. Wrap it in a function that starts afresh on each call."
        )
    if calls.oof.weights is not None and not calls.takes_weights:
        raise InputError(
            f"The metric {calls.name!r} would ignore the sample weights. Give the function a "
            "`sample_weight` parameter, or choose another metric."
        )


def _shared_limits(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """The range. An end of it is a whole number that two unlike sets of probes both reach, or infinite."""
    noise = 1e-6 * min(1.0, first[1] - first[0])
    low, high = (
        np.round(a) + 0.0 if max(abs(a - np.round(a)), abs(a - b)) < noise else otherwise
        for a, b, otherwise in zip(first, second, (-inf, inf), strict=True)
    )
    return float(low), float(high)
