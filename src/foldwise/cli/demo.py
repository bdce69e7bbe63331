"""`foldwise demo`: the digits study."""

import shlex
import sys
from pathlib import Path
from shutil import which

from foldwise.cli import options as o

HOLD_OUTS = 20


def demo(seed: o.Seed = 0, jobs: o.Jobs = None, out: o.Out = None) -> None:
    """Show on handwritten digits how one split misleads, and what six folds say."""
    import numpy as np
    from sklearn.model_selection import KFold, ShuffleSplit

    from foldwise import MLP, Result, cross_validate
    from foldwise.cli.arguments import load_digits, new_folder
    from foldwise.reporting import terminal

    X, y = load_digits()
    model = MLP((64, 32), activation="linear", optimizer="sgd", same_init=True)

    def study(cv: object, folder: Path | None = None) -> Result:
        return cross_validate(
            model, X, y, cv=cv, epochs=30, batch_size=32, preprocess=None, seed=seed, n_jobs=jobs, out=folder
        )

    folder, rows = out or new_folder("demo"), np.arange(len(X))
    result = study(KFold(6, shuffle=True, random_state=42), folder)
    random = study(ShuffleSplit(HOLD_OUTS, test_size=0.2)).scores["accuracy"]
    last = study([np.split(rows, [int(0.8 * len(rows))])]).scores["accuracy"][0]
    folds = result.scores["accuracy"]
    estimate, low, high, _ = result.summary.loc["accuracy"]
    contrast = [
        ("the last 20% of rows, as Keras's validation_split", f"{last:.3f}"),
        ("one random 20%", f"{random[0]:.3f}"),
        (f"the worst and best of {HOLD_OUTS} random 20%s", f"{random.min():.3f} to {random.max():.3f}"),
        ("each of 6 folds in turn, so every row once", f"{folds.mean():.3f}"),
    ]
    # Inside an environment that is not activated, its programs are not on the path.
    tensorboard = (
        "tensorboard"
        if which("tensorboard")
        else shlex.quote(str(Path(sys.executable).with_name("tensorboard")))
    )
    print(
        terminal.sections(
            str(result),
            "The same network's accuracy depends on which rows are held out:",
            terminal.grid(["Held out", "accuracy"], contrast),
            f"Cross-validated: accuracy {estimate:.3f}, 95% interval {low:.3f} to {high:.3f}",
            f"To see the curves:\n  {tensorboard} --logdir {shlex.quote(str(folder / 'tensorboard'))}",
        )
    )
