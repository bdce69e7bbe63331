"""`foldwise search`."""

import ast
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from foldwise.cli import options as o
from foldwise.cli.options import with_training_options
from foldwise.cli.printing import show
from foldwise.errors import InputError

Tries = Annotated[
    list[str] | None,
    Option(
        "--try", metavar="NAME=A/B", help="A setting and its values, or a range as LOW..HIGH. May repeat."
    ),
]
Candidates = Annotated[
    int | None, Option(metavar="N", help="Draw this many at random. [default: every combination]")
]
Nested = Annotated[bool, Option(help="Repeat the choice inside each fold. Without it, some luck can remain.")]


@with_training_options
def search(
    tries: Tries = None,
    candidates: Candidates = None,
    nested: Nested = True,
    out: o.Out = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Find the best settings, and score the choice fairly.

    A range of whole numbers gives whole numbers. Any other is drawn on a log scale if it starts above zero
    and spans a factor of ten or more.

    \b
    Examples:
      foldwise search digits --try hidden=64/128,64 --try dropout=0/0.2
      foldwise search data.csv --try learning-rate=1e-4..0.1 --candidates 20
      foldwise search data.csv --model trees --try max-depth=2/4/8
      foldwise search digits --model net.py:build --try width=32/64 --epochs 20
    """
    import foldwise
    from foldwise.cli import arguments
    from foldwise.cli.models import make_model

    space = _space(tries or [], options)
    folder, builder = out or arguments.new_folder(options["data"]), make_model(options)
    with arguments.for_library(options) as given:
        found = foldwise.search(builder, space, **given, n_candidates=candidates, nested=nested, out=folder)
    show(found, json, folder)


def _space(tries: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    from foldwise.cli.models import BUILT_IN, NETWORK_OPTIONS, widths

    if not tries:
        raise InputError("Say what to vary with --try, such as --try dropout=0/0.2.")
    texts: dict[str, list[str]] = {}
    for given in tries:
        name, _, values = given.partition("=")
        if not (name and values):
            raise InputError(f"--try takes a name and its values, such as dropout=0/0.2, not {given!r}.")
        texts.setdefault(name.replace("-", "_"), []).extend(values.split("/"))
    space: dict[str, Any] = {}
    for name, each in texts.items():
        if name in NETWORK_OPTIONS and options[name] is not None:
            raise InputError(f"--{name.replace('_', '-')} is both fixed and tried. Leave one of them out.")
        if any(".." in text for text in each):
            space[name] = _distribution(name, "/".join(each))
        elif name in ("hidden", "channels") and options["model"] in BUILT_IN:
            space[name] = [widths(name, text) for text in each]
        else:
            space[name] = [_value(text) for text in each]
    return space


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def _distribution(name: str, text: str) -> Any:
    from scipy import stats

    low, _, high = map(_value, text.partition(".."))
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
        raise InputError(
            f"A range for {name} is two rising numbers and nothing else, as in 0.1..0.5, not {text!r}."
        )
    if isinstance(low, int) and isinstance(high, int):
        return stats.randint(low, high + 1)
    return stats.loguniform(low, high) if 0 < 10 * low <= high else stats.uniform(low, high - low)
