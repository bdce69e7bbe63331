"""Fifty fits of a small torch module on one GPU, stacked and one after another."""

import functools

import numpy as np
from sklearn.model_selection import RepeatedKFold

import foldwise as fw
from benchmarks.baselines import torch_model
from benchmarks.timing import print_table, print_verdicts, seconds, verdict
from benchmarks.workloads import WORKLOADS, Workload

Folds = list[tuple[np.ndarray, np.ndarray]]


def one_after_another(w: Workload, X: np.ndarray, folds: Folds) -> float:
    """A lean loop, with the data on the GPU and a fused optimiser. It keeps no history."""
    import torch

    X, y, accuracies = torch.tensor(X).cuda(), torch.tensor(w.y).cuda(), []
    for train, test in ([torch.tensor(rows).cuda() for rows in fold] for fold in folds):
        model = torch_model(w).cuda()
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[w.optimizer]
        optimizer = kind(model.parameters(), w.learning_rate, fused=True)
        for _ in range(w.epochs):
            for batch in train[torch.randperm(len(train), device="cuda")].split(w.batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
                optimizer.step()
            with torch.no_grad():
                accuracy = (model(X[test]).argmax(1) == y[test]).float().mean().item()
        accuracies.append(accuracy)
    return float(np.mean(accuracies))


def stacked(w: Workload, X: np.ndarray, folds: Folds) -> float:
    model = fw.Torch(lambda: torch_model(w), optimizer=w.optimizer)
    options = {"epochs": w.epochs, "batch_size": w.batch_size, "device": "cuda", "progress": False}
    return fw.cross_validate(model, X, w.y, cv=folds, **options).summary.loc["accuracy", "estimate"]


def main() -> None:
    import torch

    if not torch.cuda.is_available():
        print("There is no CUDA device, so nothing was measured.\n")
        return
    rows, verdicts = [], []
    for name in "digits", "conv":
        w = WORKLOADS[name]()
        X = np.ascontiguousarray(np.moveaxis(w.X, -1, 1))
        folds = list(RepeatedKFold(n_splits=10, n_repeats=5, random_state=42).split(X))
        times, cells = [], []
        for entry in one_after_another, stacked:
            entry(w, X, folds[:10])  # Loads the GPU's libraries.
            accuracy: list[float] = []
            run = functools.partial(entry, w, X, folds)
            times.append(seconds(lambda run=run, accuracy=accuracy: accuracy.append(run())))
            cells.append(f"{times[-1]:.3g} ({accuracy[0]:.3f})")
        rows.append([f"`{name}`", *cells])
        verdicts.append(verdict(f"`{name}`, 50 fits: times faster stacked", times[0] / times[1], 10))
    print(f"Warm seconds (accuracy) on one {torch.cuda.get_device_name()}, torch {torch.__version__}.\n")
    print_table(["Workload", "One after another", "foldwise"], rows)
    print_verdicts(verdicts)


if __name__ == "__main__":
    main()
