"""`on_epoch` logs each fit's curves to MLflow, in the local folder mlruns/. No server is needed."""

import os
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # Recent versions want a database otherwise.

import mlflow
from sklearn.datasets import load_wine

import foldwise as fw


def log(figures):
    curves = {f"fit{figures['fit']}/{name}": figures[name] for name in ("loss", "val_loss")}
    mlflow.log_metrics(curves, step=figures["epoch"])


X, y = load_wine(return_X_y=True)
mlflow.set_tracking_uri(Path("mlruns").absolute().as_uri())
mlflow.set_experiment("wine")
with mlflow.start_run() as run:
    result = fw.cross_validate(fw.MLP((16,)), X, y, cv=3, epochs=10, on_epoch=log)
    mlflow.log_metrics(result.summary["estimate"].to_dict())
    mlflow.log_text(str(result), "result.txt")

logged = mlflow.MlflowClient().get_metric_history(run.info.run_id, "fit2/val_loss")
assert [point.value for point in logged] == result.history.query("fold == 2")["val_loss"].tolist()
print(result)
