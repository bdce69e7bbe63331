"""scikit-learn's scorers, as declared functions."""

from dataclasses import replace
from functools import partial
from typing import Any

from foldwise.metrics.custom import Declaration
from foldwise.metrics.definition import Needs
from foldwise.metrics.inference import name_of

_NEEDS: dict[str, Needs] = {
    "predict": "predictions",
    "predict_proba": "probabilities",
    "decision_function": "decision values",
}


def scorers_by_name() -> dict[str, Any]:
    from sklearn.metrics import get_scorer, get_scorer_names

    return {name: get_scorer(name) for name in get_scorer_names()}


def without_scorer(declared: Declaration) -> Declaration:
    """If the function came from `make_scorer`: the function inside, with its keywords, sign and needs."""
    scorer: Any = declared.function
    if not hasattr(scorer, "_score_func"):
        return declared
    methods = scorer._response_method
    needs = [_NEEDS[method] for method in ([methods] if isinstance(methods, str) else methods)]
    is_either = {"probabilities", "decision values"} <= set(needs) and needs[0] != "predictions"
    return replace(
        declared,
        function=partial(scorer._score_func, **scorer._kwargs),
        name=declared.name or "neg_" * (scorer._sign < 0) + name_of(scorer._score_func),
        needs=declared.needs or ("confidence" if is_either else needs[0]),
        sign=scorer._sign,
        presumed_higher=True,
    )
