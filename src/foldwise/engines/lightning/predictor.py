"""Predicting with a LightningModule, under a Trainer so that its hooks and precision apply."""

import inspect
import itertools
import tempfile
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from foldwise.data.features import numbers_of, parts_of
from foldwise.data.items import Items, LabelParts
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.task import Task
from foldwise.engines.custom.environment import isolated
from foldwise.engines.lightning.batches import Batches
from foldwise.engines.lightning.model import make_trainer, overrides, package_of, quietly
from foldwise.engines.outputs import Ending, LossType, check_width, interpret, output_kind_of
from foldwise.engines.protocol import Job, Prediction
from foldwise.engines.torch.calls import float_type, main_tensor
from foldwise.engines.torch.environment import CPU
from foldwise.engines.torch.losses import ending_of
from foldwise.engines.torch.model import FEW_ROWS
from foldwise.errors import InputError

Form = Literal["batch", "inputs", "unpacked"]
"""What a method is called with: a batch as in training, its inputs, or each input as an argument."""


@dataclass(frozen=True, eq=False)
class LightningPredictor:
    """A module, with how to call it and how to read its outputs."""

    module: Any
    batches: Batches
    method: str
    form: Form
    task: Task
    precision: Any
    label_parts: LabelParts | None
    """Where the batches hold labels, if they are a Dataset's own items."""
    blank: Tensor | None = None
    """What stands for a row's targets in any other batch."""
    ending: Ending | None = "scores"
    """None if the module gives class codes or labels."""
    width: int = 0

    def predict(self, inputs: Inputs, rows: np.ndarray, device: torch.device = CPU) -> Prediction:
        outputs = self.outputs(inputs, rows, device).double().numpy()
        if self.ending is None:
            return Prediction((outputs[:, 0] if self.task.is_exclusive else outputs).astype(np.int64))
        loss = LossType("categorical" if self.task.is_exclusive and self.width > 1 else "binary", "logits")
        return interpret(outputs, self.task, output_kind_of(self.ending, loss))

    def outputs(self, inputs: Inputs, rows: np.ndarray, device: torch.device, endings: Any = None) -> Tensor:
        """The module's (rows, outputs). A list of `endings` gets what each graph ends in."""
        module, method = self.module, getattr(self.module, self.method)

        def step(module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
            with torch.set_grad_enabled(endings is not None):
                outputs = main_tensor(self._call(method, batch, batch_idx))
                outputs = outputs.reshape(len(outputs) if outputs.ndim and self.batches.size > 1 else 1, -1)
                if endings is not None and outputs.is_floating_point():
                    endings.append(ending_of(outputs))
            return outputs.detach().cpu()

        def setup() -> None:
            if endings is not None:  # Only the first trial asks for those.
                type(module).setup(module, "fit")

        # A last batch of one row would lose its first axis to a `squeeze`.
        padded = np.r_[rows, rows[-1:]] if len(rows) % self.batches.size == 1 else rows
        blanks = None if self.blank is None else self.blank.expand(len(padded), *self.blank.shape)
        loader = self.batches.loader(inputs, padded, blanks)
        with isolated(0, str(device)), quietly(), tempfile.TemporaryDirectory() as folder:
            options = {"logger": False, "enable_checkpointing": False, "inference_mode": False}
            trainer = make_trainer(
                package_of(module), device, default_root_dir=folder, precision=self.precision, **options
            )
            own: dict[str, Any] = {"predict_step": step, "configure_callbacks": lambda _: []}
            # A module may make its layers in `setup`, which must not replace the trained ones.
            own |= {"setup": lambda _, stage: setup(), "prepare_data": lambda _: None}
            vars(module).update({name: types.MethodType(each, module) for name, each in own.items()})
            try:
                outputs = torch.cat(trainer.predict(module, loader))
            finally:
                for name in own:
                    del vars(module)[name]
                module.trainer = None
        if len(outputs) != len(padded):
            raise ValueError(f"it gives {len(outputs)} rows for {len(padded)}")
        return outputs[: len(rows)]

    def _call(self, method: Any, batch: Any, index: int) -> Any:
        given = batch if self.form == "batch" else self._inputs(batch)
        if self.method == "predict_step":
            return method(given, *[index][: len(inspect.signature(method).parameters) - 1])
        if self.form != "unpacked":
            return method(given)
        return method(**given) if isinstance(given, Mapping) else method(*given)

    def _inputs(self, batch: Any) -> Any:
        """The batch less its labels."""
        if self.label_parts is None:
            return batch[0]
        labels = {place[0] for place, _ in self.label_parts}
        if isinstance(batch, Mapping):
            return {key: part for key, part in batch.items() if key not in labels}
        if not isinstance(batch, list | tuple):
            return batch
        parts = [part for index, part in enumerate(batch) if index not in labels]
        return parts[0] if len(parts) == 1 or self.form == "inputs" else parts


def find_predictor(
    module: Any, job: Job, size: int, precision: Any, device: torch.device
) -> LightningPredictor:
    """The first way of calling the module that works: by its own `predict_step`, or else by `forward`."""
    inputs, target, rows, errors = job.data.inputs, job.data.target, np.resize(job.fit.train, FEW_ROWS), []
    features: Any = inputs.items or inputs.take(rows)
    parts = features.label_parts if isinstance(features, Items) and features.holds_y else None
    blank = None if parts is not None else torch.zeros(target.values.shape[1:], dtype=torch.int64)
    has_step = overrides(module, "predict_step")
    if not (has_step or overrides(module, "forward")):
        raise InputError(
            f"{type(module).__name__} has neither forward nor predict_step. Give it one, to predict with."
        )
    forms: list[Form] = ["inputs", "batch"] if has_step else ["inputs", "unpacked", "batch"]
    if has_step and parts is not None:
        forms.reverse()
    for dtypes, form in itertools.product(_dtypes(module, features), forms):
        if form == "unpacked" and not isinstance(features, Items | list | dict):
            continue
        method, endings = "predict_step" if has_step else "__call__", list[Ending]()
        found = LightningPredictor(
            module, Batches(size, dtypes), method, form, target.task, precision, parts, blank
        )
        try:
            outputs = found.outputs(inputs, rows, device, endings)
        except Exception as error:
            errors.append(error)
            continue
        if endings or not target.task.is_discrete:
            check_width(outputs.shape[1], target)
            return replace(found, ending=endings[0] if endings else "scores", width=outputs.shape[1])
        return replace(found, ending=None, width=target.n_outputs)
    reasons = "; ".join(dict.fromkeys(f"{type(error).__name__}: {error}" for error in errors))
    raise InputError(
        f"The module's {'predict_step' if has_step else 'forward'} cannot take rows of shape {inputs.shape} "
        f"({reasons}). It must take a batch or its inputs, and return a tensor with a row for each row."
    ) from errors[0]


def _dtypes(module: Any, features: Any) -> Iterator[tuple[torch.dtype, ...]]:
    """Whole numbers may be indices, and booleans masks, so floats come last."""
    floats = float_type(module)
    kinds = (
        [] if isinstance(features, Items) else [numbers_of(part).dtype.kind for part in parts_of(features)]
    )
    options = {"f": [floats], "b": [torch.bool, floats]}
    return itertools.product([floats], *(options.get(kind, [torch.int64, floats]) for kind in kinds))
