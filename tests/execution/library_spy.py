"""A model that notes the libraries' settings, and a change of each."""

import contextlib

import numpy as np
import sklearn
import torch
from sklearn.naive_bayes import GaussianNB

import foldwise as fw


def current_settings():
    return {
        "errstate": np.geterr()["divide"],
        "config": sklearn.get_config()["working_memory"],
        "dtype": torch.get_default_dtype(),
        "device": torch.empty(1).device.type,
        "precision": torch.get_float32_matmul_precision(),
        "deterministic": torch.get_deterministic_debug_mode(),
        "cudnn": torch.backends.cudnn.benchmark,
        "autocast": torch.is_autocast_enabled("cpu"),
    }


class Spy(GaussianNB):
    def fit(self, X, y):
        self.seen_ = current_settings()
        return super().fit(X, y)


def seen_by_fits(data, **options):
    outcomes = fw.cross_validate(Spy(), *data, cv=2, **options).run.outcomes
    return [outcome.model.predictor.estimator.seen_ for outcome in outcomes]


@contextlib.contextmanager
def changed_settings():
    with contextlib.ExitStack() as undo:
        for change, changed, usual in [
            (torch.set_default_dtype, torch.float64, torch.float32),
            (torch.set_float32_matmul_precision, "medium", "highest"),
            (torch.set_deterministic_debug_mode, "warn", "default"),
            (lambda on: setattr(torch.backends.cudnn, "benchmark", on), True, False),
        ]:
            change(changed)
            undo.callback(change, usual)
        with (
            np.errstate(divide="ignore"),
            sklearn.config_context(working_memory=7),
            torch.device("meta"),
            torch.autocast("cpu"),
        ):
            yield current_settings()
