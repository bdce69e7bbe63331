"""A plugin, `pytest -p skip_missing`, that skips the tests which import an optional library that is absent.

Without it they fail, so that the main run cannot lose tests silently. Tests need no mark: an import at the
top of a file skips the file, and one inside a test or a fixture skips only that test.
"""

import pytest

OPTIONAL_LIBRARIES = {
    *("torch", "lightning", "pytorch_lightning", "skorch", "transformers", "accelerate"),
    *("keras", "jax", "optax", "tensorflow"),
    *("dask", "distributed", "imblearn", "polars", "pyarrow"),
    *("mlflow", "optuna"),
}


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return skipped_if_missing(report, collector, report.call) if report.failed else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    return skipped_if_missing(report, item, call) if report.failed else report


def skipped_if_missing(report, node, call):
    """A failure's report, made a skip if the import of an optional library is among its causes."""
    error = call.excinfo and call.excinfo.value
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_LIBRARIES:
            report.outcome, report.longrepr = "skipped", (str(node.path), None, f"needs {error.name}")
            break
        error = error.__cause__ or error.__context__
    return report
