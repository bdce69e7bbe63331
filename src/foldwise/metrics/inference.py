"""What a function takes, which end of it is good and where it ends, found by trying it on probes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, isfinite, nan

import numpy as np

from foldwise.data.target import Target
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN, NAMED
from foldwise.metrics.custom import Calls, Declaration, parameters_of, sorting_order
from foldwise.metrics.definition import Metric, Needs
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.probes import Probes, averaged, make_probes, with_decision_values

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
    name = declared.name or name_of(function)
    calls = Calls(
        function, name, "predictions", False, probes.realistic[0], sign=declared.sign, was_tried=True
    )
    _require_two_arguments(calls)
    calls = replace(calls, takes_weights=weighted and _accepts_weights(calls, _Prober(probes)))
    calls = _with_needs(calls, declared.needs, probes)
    as_decision_values = calls.needs == "decision values" or (
        calls.needs == "confidence" and has_decision_values
    )
    prober = _Prober(probes, as_decision_values)
    calls, higher = prober.settle(calls, declared)
    prober.require_sound(calls)

    builtin = prober.builtin(calls)
    if builtin and builtin.higher_is_better == higher and _module_of(function).startswith("sklearn."):
        return replace(builtin, name=name)
    limits = declared.range or (builtin.range_for(probes.realistic[0]) if builtin else None)
    if limits is None:
        other = _Prober(make_probes(target, weighted, rows=151), as_decision_values)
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
    inner = getattr(function, "func", function)
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


class _Prober:
    """A function's values on one set of probes."""

    def __init__(self, probes: Probes, as_decision_values: bool = False) -> None:
        self._probes, self._as_decision_values = probes, as_decision_values
        self.error: Exception | None = None
        """The first that the function raised."""

    def values(
        self, calls: Calls, probes: Sequence[OutOfFold], labels: np.ndarray | None = None
    ) -> np.ndarray:
        """NaN where the function fails. `labels` gives the classes other names."""
        values = np.full(len(probes), nan)
        for index, probe in enumerate(probes):
            oof = with_decision_values(probe) if self._as_decision_values else probe
            try:
                tried = replace(calls, oof=oof if labels is None else replace(oof, labels=labels))
                values[index] = tried.score(np.arange(len(oof.rows)))
            except Exception as error:
                self.error = self.error or error
        return values

    def realistic(self, calls: Calls, labels: np.ndarray | None = None) -> np.ndarray:
        return self.values(calls, self._probes.realistic, labels)

    def works(self, calls: Calls) -> bool:
        return isfinite(self.values(calls, self._probes.realistic[:1])[0])

    def working_forms(self, calls: Calls) -> list[Calls]:
        """The ways to hand over the classes that the function accepts, the user's own first."""
        for every_column in (False, True)[: 1 + (calls.oof.is_binary and calls.needs != "predictions")]:
            forms = self._forms(replace(calls, every_column=every_column))
            if working := [form for form in forms if self.works(form)]:
                return working
        return []

    def responds(self, calls: Calls) -> bool:
        """Comparing probabilities to labels raises no error, but always gives the same."""
        forms = self.working_forms(calls)
        return any(not _same(v := self.values(form, self._probes.ordinary), v[0]) for form in forms)

    def direction(self, calls: Calls, labels: np.ndarray | None = None) -> bool | None:
        """Whether higher is better, if each spoiling moves the score the same way."""
        graded, biased = (
            self.values(calls, each, labels) for each in (self._probes.graded, self._probes.biased)
        )
        graded = graded[~np.isnan(graded)]
        if len(graded) < 2:
            return None
        steps = np.r_[np.diff(graded), biased[~np.isnan(biased)] - graded[0]]
        noise = 1e-9 * max(np.abs(steps).max(), np.abs(graded).max(), calls.oof.task.is_discrete)
        falls, rises = bool((steps < -noise).any()), bool((steps > noise).any())
        return None if falls == rises else falls

    def settle(self, calls: Calls, declared: Declaration) -> tuple[Calls, bool]:
        """How the function gets the classes, and whether higher is better."""
        if not (forms := self.working_forms(calls)):
            reason = self.error or "it gives no finite number"
            raise InputError(
                f"The metric {calls.name!r} failed when tried on {calls.needs} for this target: {reason}"
            ) from self.error
        if calls.needs == "predictions" and len(forms) > 1:
            # A function that knows the classes only by their sorting order has to be told the run's order.
            places = 1000 + sorting_order(calls.oof.labels).argsort()
            forms = forms[1:] if _same(self.realistic(calls), self.realistic(calls, places)) else forms[:1]
        higher = declared.higher_is_better
        if higher is None:
            higher = self._safe_direction(forms)
        if higher is None:
            higher = declared.presumed_higher
        if higher is None:
            raise InputError(
                f"Trying the metric {calls.name!r} on perfect and on spoiled predictions does not show which "
                "end of it is good. Declare that: fw.metric(function, higher_is_better=True or False)."
            )
        if len(forms) == 1:
            return forms[0], higher
        # Given the wrong columns, a function scores perfect predictions as poor ones.
        agreeing = [form for form in forms if self.direction(form) == higher] or forms[:1]
        if calls.oof.is_binary:
            return agreeing[0], higher
        best = max if higher else min
        return best(agreeing, key=lambda form: self.values(form, self._probes.graded[:1])[0]), higher

    def require_sound(self, calls: Calls) -> None:
        if not _same(self.realistic(calls), self.realistic(calls)):
            raise InputError(
                f"The metric {calls.name!r} gives another score each time, so it keeps state or draws at "
                "random. Wrap it in a function that starts afresh on each call."
            )
        if calls.oof.weights is not None and not calls.takes_weights:
            raise InputError(
                f"The metric {calls.name!r} would ignore the sample weights. Give the function a "
                "`sample_weight` parameter, or choose another metric."
            )

    def builtin(self, calls: Calls) -> Metric | None:
        """The built-in metric that has the function's value on every probe."""
        probes, task = self._probes.ordinary, calls.oof.task
        values = self.values(calls, probes)
        defined = [(value, probe) for value, probe in zip(values, probes, strict=True) if isfinite(value)]
        for known in NAMED.values() if len(defined) > 2 else ():
            is_alike = task.name in known.tasks and (known.needs == "predictions") == (
                calls.needs == "predictions"
            )
            if is_alike and all(_same(value, known.scorer(p).scores(p.bounds)) for value, p in defined):
                return known
        return None

    def limits(self, calls: Calls) -> tuple[float, float]:
        values = self.values(calls, [*self._probes.ordinary, *self._probes.extremes])
        values = values[~np.isnan(values)]
        return (values.min(), values.max()) if len(values) else (nan, nan)

    def _forms(self, calls: Calls) -> list[Calls]:
        """More than one only where the run's order of classes is not the sorted one, or labels may not do."""
        oof = calls.oof
        if not oof.task.is_exclusive or calls.positive_label:
            return [calls]
        numbered, order = replace(calls, classes="numbered"), sorting_order(oof.labels)
        if oof.is_binary and not calls.every_column:
            is_sorted = order[-1] == oof.positive
        else:
            is_sorted = bool((np.diff(order) > 0).all())
        if is_sorted:
            can_number = oof.is_binary or calls.needs != "predictions"
            return [numbered] if can_number and not self.works(calls) else [calls]
        return [calls, numbered, *([replace(calls, classes="sorted")] * (calls.needs != "predictions"))]

    def _safe_direction(self, forms: list[Calls]) -> bool | None:
        """The wrong column turns a score around, so the direction is read where no column can be wrong."""
        first, oof = forms[0], forms[0].oof
        if len(forms) == 1:
            return self.direction(first)
        if oof.is_binary and not first.every_column and first.classes == "own":
            # With the other class renamed to sort first, naming the positive one and sorting agree.
            labels = oof.labels.astype(np.int64 if oof.labels.dtype.kind in "bu" else oof.labels.dtype)
            positive = labels[oof.positive]
            is_number = isinstance(positive, int | float | np.number)
            labels[1 - oof.positive] = positive - 1 if is_number else ""
            if (found := self.direction(first, labels)) is not None:
                return found
        return next((self.direction(form) for form in forms if form.classes == "numbered"), None)


def _with_needs(calls: Calls, needs: Needs | None, probes: Probes) -> Calls:
    """Whether the function is written for predictions, for probabilities, or only ranks."""
    if not calls.oof.task.is_discrete:
        if needs not in (None, "predictions"):
            raise InputError(f"The metric {calls.name!r} needs {needs}, so it does not suit regression.")
        return calls
    needs = needs or _DECLARED_BY.get("".join(list(parameters_of(calls.function))[1:2]))
    if needs is not None and needs != "decision values":
        return replace(calls, needs=needs)
    prober, soft = _Prober(probes), replace(calls, needs="probabilities")
    if needs is None and (
        _module_of(calls.function).endswith("metrics._regression") or not prober.responds(soft)
    ):
        return calls
    forms = prober.working_forms(soft)
    on_probabilities = [prober.realistic(form) for form in forms]
    if needs is None and prober.responds(calls):
        hard = prober.working_forms(calls)[0]
        if _same(prober.realistic(hard), on_probabilities[0]):
            return calls  # It makes predictions of the probabilities itself.
        both, mean = averaged(probes.graded[0], probes.graded[-1])
        is_linear = _same(prober.values(hard, [both]), prober.values(forms[0], [mean]))
        if is_linear or prober.builtin(hard) is BUILT_IN["mcc"]:
            # Counts made by arithmetic on 0 and 1, and correlations, mean something for either.
            raise InputError(
                f"The metric {calls.name!r} takes both predicted labels and probabilities, and scores them "
                'differently. Declare which: fw.metric(function, needs="predictions" or "probabilities").'
            )
    on_decision_values = [_Prober(probes, as_decision_values=True).realistic(form) for form in forms]
    if forms and _same(on_probabilities, on_decision_values):
        return replace(calls, needs="confidence")
    return replace(calls, needs=needs or "probabilities")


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


def _accepts_weights(calls: Calls, prober: _Prober) -> bool:
    parameters = parameters_of(calls.function)
    if "sample_weight" in parameters:
        return True
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return False
    # Keywords may be passed on, or swallowed.
    forms = [*prober.working_forms(calls), *prober.working_forms(replace(calls, needs="probabilities"))]
    pairs = ((prober.realistic(form), prober.realistic(replace(form, takes_weights=True))) for form in forms)
    return any(isfinite(weighted[0]) and not _same(plain, weighted) for plain, weighted in pairs)


def _shared_limits(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """An end of the range is a whole number that two unlike sets of probes both reach."""
    noise = 1e-6 * min(1.0, first[1] - first[0])
    low, high = (
        np.round(a) + 0.0 if max(abs(a - np.round(a)), abs(a - b)) < noise else otherwise
        for a, b, otherwise in zip(first, second, (-inf, inf), strict=True)
    )
    return float(low), float(high)


def _module_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""


def _same(a: object, b: object) -> bool:
    """Equal but for rounding, wherever the first is defined."""
    left, right = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    defined = ~np.isnan(left)
    return bool(defined.any() and np.allclose(left[defined], right[defined], rtol=1e-7, atol=0))
