"""The one way from a call's arguments to its data, splits and options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

from foldwise.data.dataset import Dataset
from foldwise.data.pictures import Pictures
from foldwise.data.samples import loader_batch_size
from foldwise.data.sources import gather
from foldwise.engines.choosing import ModelSource
from foldwise.engines.protocol import Settings
from foldwise.models.builtin import LONGEST_SIDE, BuiltIn
from foldwise.result import Result
from foldwise.searching.outcome import Search
from foldwise.splits import Plan, make_plan
from foldwise.splits.schemes import fold_column
from foldwise.study import Options, Study, make_study, understand

_SETTINGS = tuple(field.name for field in fields(Settings))


@dataclass(frozen=True, eq=False)
class Request:
    source: ModelSource
    dataset: Dataset
    plan: Plan
    options: Options

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, arguments: Mapping[str, Any], call: str) -> "Request":
        """`arguments` holds every keyword argument of `cross_validate`."""
        options = _options(arguments, call)
        if options.settings.batch_size is None and not hasattr(model, "get_params"):
            settings = replace(options.settings, batch_size=loader_batch_size(X))
            options = replace(options, settings=settings)
        longest_side = LONGEST_SIDE if isinstance(model, BuiltIn) else Pictures.longest_side
        pictures = Pictures.of(arguments["image_size"], arguments["backbone"], longest_side)
        per_row = arguments["groups"], arguments["time"], arguments["sample_weight"]
        given = gather(X, y, *per_row, pictures, fold_column(arguments["cv"]))
        dataset, source = understand(model, given, options)
        return cls(source, dataset, plan_for(dataset, arguments), options)

    def study(self) -> Study:
        return make_study(self.source, self.dataset, self.plan, self.options)


def plan_for(dataset: Dataset, arguments: Mapping[str, Any]) -> Plan:
    if isinstance(cv := arguments["cv"], Result | Search):
        cv = cv.run.setup.plan
    return make_plan(dataset, cv, arguments["repeats"], arguments["gap"], arguments["seed"])


def _options(arguments: Mapping[str, Any], call: str) -> Options:
    settings = {name: arguments[name] for name in _SETTINGS}
    settings["callbacks"] = tuple(settings["callbacks"])
    keep = arguments["keep"]
    return Options(
        Settings(**settings),
        task=arguments["task"],
        positive=arguments["positive"],
        preprocess=_checked(arguments["preprocess"], arguments["pretrained"]),
        keep=[keep] if isinstance(keep, str) else keep,
        class_weight=arguments["class_weight"],
        metrics=arguments["metrics"],
        refit=arguments["refit"],
        command=call,
    )


def _checked(preprocess: Any, pretrained: bool) -> Any:
    if not hasattr(preprocess, "get_params"):
        return preprocess
    from foldwise.engines.sklearn.pretrained import checked_transformer

    return checked_transformer(preprocess, pretrained)


def suggestion(name: object, known: Iterable[str]) -> str:
    close = get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
