"""The arguments that the public functions share, declared once."""

import inspect
import os
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from foldwise.api.provenance import command_line
from foldwise.data.images.backbone import Backbone
from foldwise.data.torch_datasets import loader_batch_size
from foldwise.engines.protocol import Settings
from foldwise.errors import InputError
from foldwise.metrics.resolution import WantedMetrics
from foldwise.models.builtin import BuiltIn
from foldwise.results.evaluation import Evaluation
from foldwise.results.folds import Folds

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


@dataclass(frozen=True, eq=False)
class Config:
    """One call's arguments. `cross_validate` documents them."""

    model: Any
    X: Any
    y: Any = None
    _: KW_ONLY
    cv: Any = None
    repeats: int | None = None
    groups: Any = None
    time: Any = None
    gap: int = 0
    task: str | None = None
    positive: Any = None
    preprocess: Any = "auto"
    keep: Collection[Any] = ()
    image_size: int | tuple[int, int] | None = None
    backbone: str | Backbone | None = None
    sample_weight: Any = None
    class_weight: str | Mapping[Any, float] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    shuffle: bool = True
    augment: Callable[..., Any] | None = None
    callbacks: Sequence[Any] = ()
    pretrained: bool = False
    metrics: WantedMetrics = None
    score_by: str = "row"
    threshold: float | str | None = None
    refit: bool = False
    seed: int = 0
    engine: str = "auto"
    n_jobs: int | None = None
    device: str | None = None
    executor: Any = None
    out: str | PathLike[str] | None = None
    only: int | str | Iterable[int | str] | None = None
    on_epoch: Callable[[dict[str, Any]], object] | None = None
    progress: bool = True
    _command: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.cv, Folds):
            vars(self)["cv"] = self.cv.unscored()
        if isinstance(self.cv, Evaluation):
            plan = self.cv.metadata.plan
            if not all(map(plan.train_size, plan.splits)):
                raise InputError("The result given as cv has a fit whose training rows it does not know.")
        if self.on_epoch is not None and not callable(self.on_epoch):
            raise InputError(f"on_epoch must be a function of one dict of figures, not {self.on_epoch!r}.")

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        own: Mapping[str, Any],
        arguments: Mapping[str, Any],
        defaults: Mapping[str, Any] = {},
        refused: Collection[str] = (),
    ) -> "Config":
        """The configuration of a call to a public function.

        Args:
            own: The function's own arguments by name, with the model first.
            arguments: Its keywords that are fields of this class.
            defaults: Where its defaults differ from those here.
            refused: The fields that do not apply to it.
        """
        for name in arguments:
            if name in refused or (name == "only" and function.__name__ != "cross_validate"):
                raise InputError(f"{name} does not apply to {function.__name__}. Leave it out.")
            if name not in _KEYWORDS:
                raise InputError(
                    f"{function.__name__} has no argument {name!r}.{suggestion(name, _KEYWORDS)}"
                )
        command = spelled_call(function, {**own, **arguments}, {**_KEYWORDS, **defaults})
        return cls(
            next(iter(own.values())), own["X"], own["y"], **{**defaults, **arguments}, _command=command
        )

    @property
    def command(self) -> str:
        """The command line or call that would repeat this one."""
        return self._command

    @property
    def settings(self) -> Settings:
        """The part that engines are given."""
        values = {each.name: getattr(self, each.name) for each in fields(Settings)}
        values["callbacks"] = tuple(self.callbacks)
        if self.batch_size is None and not hasattr(self.model, "get_params"):  # An estimator has its own.
            values["batch_size"] = loader_batch_size(self.X)
        return Settings(**values)


_SIGNATURE = inspect.signature(Config)
_SIGNATURE = _SIGNATURE.replace(parameters=[*_SIGNATURE.parameters.values()][:-1])
_KEYWORDS = {
    name: each.default for name, each in _SIGNATURE.parameters.items() if each.kind is each.KEYWORD_ONLY
}


def with_arguments_of(
    _: Callable[Parameters, Config],
) -> Callable[[Callable[[Config], Returned]], Callable[Parameters, Returned]]:
    """Give a function of a `Config` that class's signature, for callers, type checkers and `help`."""

    def decorate(function: Callable[[Config], Returned]) -> Any:
        @wraps(function)
        def public(model: Any, X: Any, y: Any = None, **arguments: Any) -> Returned:
            return function(Config.of(function, {"model": model, "X": X, "y": y}, arguments))

        returned = inspect.signature(function).return_annotation
        vars(public)["__signature__"] = _SIGNATURE.replace(return_annotation=returned)
        return public

    return decorate


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if any is near."""
    close = get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def spelled_call(
    function: Callable[..., Any], given: Mapping[str, Any], defaults: Mapping[str, Any] = {}
) -> str:
    """The command line, or else the call with each argument that is not at its default.

    It stands for the whole run, so `only` is left out.
    """
    if (words := command_line.get()) is not None:
        pairs = zip(["", *words], words, strict=False)
        return shlex.join(word for before, word in pairs if "--only" not in (before, word.partition("=")[0]))
    defaults = {**(function.__kwdefaults__ or {}), **defaults}
    spelled = [_spelled(name, value) for name, value in given.items() if name not in defaults]
    spelled += [
        f"{name}={_spelled(name, given[name])}"
        for name, default in defaults.items()
        if given.get(name, default) is not default and name != "only"
    ]
    return f"fw.{function.__name__}({', '.join(spelled)})"


def _spelled(name: str, value: Any) -> str:
    """A short setting as it is, and data or a large object by its argument's name."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    is_short = isinstance(value, list | tuple | dict) and len(value) <= 8
    if (
        isinstance(value, str | int | float | None)
        or hasattr(value, "get_n_splits")
        or (is_short and all(isinstance(item, str | int) for item in value))
    ):
        return repr(value)
    return f"fw.{value!r}" if isinstance(value, BuiltIn) else name
