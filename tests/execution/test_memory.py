import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw


def table(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns)), np.arange(rows) % 2


def machine_of(monkeypatch, megabytes):
    monkeypatch.setattr("foldwise.execution.memory.machine_bytes", lambda: megabytes * 1e6)


def test_leave_one_out_with_a_big_network_is_refused(monkeypatch):
    machine_of(monkeypatch, 16_000)
    with pytest.raises(fw.InputError, match=r"50,000 fits need at least .* trained models.*such as cv=10"):
        fw.cross_validate(fw.MLP(hidden=(512, 512)), *table(50_000, 4), cv="loo", epochs=1)


def test_a_refused_job_writes_nothing(tmp_path):
    with pytest.raises(fw.InputError, match=r"for predictions and history.*fewer repeats, epochs"):
        fw.cross_validate(
            fw.MLP(optimizer="sgd"), *table(5000, 2), cv="loo", epochs=10**8, out=tmp_path / "a"
        )
    assert not (tmp_path / "a").exists()


def test_working_copies_count_for_each_worker(monkeypatch):
    machine_of(monkeypatch, 4)
    with pytest.raises(fw.InputError, match="Lower n_jobs"):
        fw.cross_validate(GaussianNB(), *table(2000, 100), cv=10, n_jobs=10)
    assert len(fw.cross_validate(GaussianNB(), *table(2000, 100), cv=10, n_jobs=1).scores) == 10


def test_a_model_that_grows_in_training_is_refused_once_that_shows(monkeypatch):
    machine_of(monkeypatch, 50)
    monkeypatch.setattr("foldwise.api.training.SECONDS_BEFORE_WEIGHING", 0)
    with pytest.raises(fw.InputError, match="for the trained models"):
        fw.cross_validate(KNeighborsClassifier(), *table(1000, 50), cv="loo", n_jobs=1)
