"""The command line: a thin layer over the library.

Commands import the library only when they run, so that `--help` is instant.
"""

import io
import sys

import typer

from foldwise.api.provenance import command_line
from foldwise.cli.compare import compare
from foldwise.cli.demo import demo
from foldwise.cli.diagnose import learning_curve, variability
from foldwise.cli.evaluate import evaluate
from foldwise.cli.predict import predict
from foldwise.cli.report import report
from foldwise.cli.run import run
from foldwise.cli.score import score
from foldwise.cli.search import search
from foldwise.cli.split import split
from foldwise.errors import FitError, InputError

app = typer.Typer(
    help="Cross-validate neural networks: right by default, with honest error bars.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    run,
    compare,
    search,
    learning_curve,
    variability,
    split,
    score,
    predict,
    evaluate,
    report,
):
    app.command()(command)


def main() -> None:
    command_line.set(["foldwise", *sys.argv[1:]])
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Redirected, it may have an encoding with few characters.
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="foldwise")
    except (InputError, FitError, OSError) as error:
        from foldwise.reporting.terminal import paragraph

        print(paragraph(f"Error: {error}"), file=sys.stderr)
        sys.exit(1 if isinstance(error, FitError) else 2)
