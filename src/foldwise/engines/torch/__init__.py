"""PyTorch modules: the functions of `engines.choosing.Framework`."""

from typing import Any

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.task import Predicts
from foldwise.engines.torch.checks import check
from foldwise.engines.torch.copying import as_torch, refuse_own_training
from foldwise.engines.torch.engine import TorchEngine as own_engine
from foldwise.engines.torch.fold_model import export
from foldwise.engines.torch.frozen import split_frozen
from foldwise.engines.torch.losses import loss_predicts
from foldwise.engines.torch.translation.model import compiled_engine

__all__ = ["appetite", "check", "compiled_engine", "export", "own_engine", "predicts", "split_frozen"]


def input_spec(model: Any) -> InputSpec:
    return InputSpec("numbers", images="torch")


def predicts(model: Any) -> Predicts:
    if isinstance(module := as_torch(model).module, type):  # Building it may need arguments.
        refuse_own_training(module)
    return loss_predicts(as_torch(model).loss)
