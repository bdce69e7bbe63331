"""Optuna tunes a network, and stops the trials that fall behind: `on_epoch` reports, and raises to prune."""

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import foldwise as fw

EPOCHS = 20

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)


def objective(trial):
    def report(figures):
        if figures["fit"] == 0:  # Fits run side by side, so one of them stands for the trial.
            trial.report(figures["val_loss"], figures["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

    model = fw.MLP((32,), optimizer="adam", learning_rate=trial.suggest_float("rate", 1e-5, 1e-1, log=True))
    result = fw.cross_validate(model, X, y, cv=3, epochs=EPOCHS, metrics="log_loss", on_epoch=report)
    return result.summary.loc["log_loss", "estimate"]


optuna.logging.set_verbosity(optuna.logging.WARNING)
pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=3)
study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=10)

pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
assert pruned and min(trial.last_step for trial in pruned) < EPOCHS
print(f"{len(pruned)} of {len(study.trials)} trials were pruned. The best has {study.best_params}.\n")

# The best trial's own score is flattered by the choice, so the winner is scored on rows that had no say.
winner = fw.MLP((32,), optimizer="adam", learning_rate=study.best_params["rate"])
print(fw.cross_validate(winner, X, y, cv=3, epochs=EPOCHS, refit=True).evaluate(X_test, y_test))
