"""Training a LightningModule with a real Trainer."""

import copy
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from foldwise.engines.custom.engine import OwnLoopEngine
from foldwise.engines.custom.environment import isolated
from foldwise.engines.custom.history import Log
from foldwise.engines.history import check_weights
from foldwise.engines.lightning.batches import TargetForm, has_batch_norm, holds_labels, target_forms
from foldwise.engines.lightning.callbacks import make_recorder
from foldwise.engines.lightning.checks import loggers_in, validates
from foldwise.engines.lightning.model import (
    as_lightning,
    built,
    device_of,
    fresh,
    make_trainer,
    package_of,
    quietly,
)
from foldwise.engines.lightning.predictor import LightningPredictor, find_predictor
from foldwise.engines.outputs import rows_unlike
from foldwise.engines.protocol import Job, ModelInfo, Prediction, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.environment import CPU
from foldwise.engines.torch.history import largest_weight
from foldwise.engines.torch.identity import describe_module
from foldwise.engines.torch.model import BATCH_SIZE
from foldwise.engines.torch.pretrained import check_function
from foldwise.errors import InputError
from foldwise.graph.description import describe_duration
from foldwise.graph.policies import STOPPING_SHARE
from foldwise.models.lightning import Lightning


class LightningEngine(OwnLoopEngine):
    """Gives each job a new Trainer, with its own module, callbacks and loggers."""

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        with isolated(sample.fit.seed):
            model = built(source, sample)
            super().__init__(source, settings, str(device := device_of(model, settings)))
            module = fresh(model, settings)[0]
            size = settings.batch_size or BATCH_SIZE
            predictor = find_predictor(module, sample, size, model.trainer.get("precision"), device)
            if not settings.pretrained and predictor.ending is not None:
                check_function(partial(predictor.predict, sample.data.inputs, device=device), sample)
            self._form = (
                None if holds_labels(sample.data.inputs) else _target_form(model, predictor, sample, device)
            )
        self._predictor = replace(predictor, module=None)
        self.stopping_share = STOPPING_SHARE if validates(model) else 0.0
        self.model_bytes = sum(each.numel() * each.element_size() for each in module.parameters())
        epochs = settings.epochs or max(model.trainer.get("max_epochs") or 0, 0) or None
        words = ["its own steps and optimisers"]
        words += [describe_duration(epochs, size, settings.patience) if epochs else f"batches of {size}"]
        words += [f"validation on {STOPPING_SHARE:.0%} of the training rows"] * validates(model)
        has_probabilities = sample.data.target.task.is_discrete and predictor.ending is not None
        self.model_info = ModelInfo(
            "lightning",
            describe_module(module),
            ", ".join(words),
            shared_weights=source.builder is None
            and isinstance(as_lightning(source.example).module, torch.nn.Module),
            confidence="probabilities" if has_probabilities else None,
            epochs=epochs,
            notes=() if device == CPU else (f"on {device}",),
        )

    def _fit(self, job: Job, folder: Path, log: Log) -> LightningPredictor:
        model, settings, fit = built(self._source, job), self._settings, job.fit
        module, callbacks = fresh(model, settings)
        package, batches, before = package_of(module), self._predictor.batches, largest_weight(module)
        recorder = make_recorder(package, job, log, settings.patience)
        options = {**model.trainer, "callbacks": [recorder, *callbacks]}
        if root := options.get("default_root_dir"):
            folder = Path(job.own_path(str(root), is_folder=True))
        options |= {"default_root_dir": folder, "plugins": copy.deepcopy(options.get("plugins"))}
        options |= {"max_epochs": settings.epochs} if settings.epochs else {}
        if options.get("logger") is not False and not options.get("barebones"):
            own = [
                type(each)(job.own_path(each.save_dir, is_folder=True), each.name)
                for each in loggers_in(model)
            ]
            options["logger"] = own or package.loggers.CSVLogger(folder, "", version="")
        targets = None if self._form is None else self._form.tensor(job.data.target, batches.dtypes[0])

        def loader(rows: np.ndarray, **how: Any) -> Any:
            return batches.loader(
                job.data.inputs, rows, None if targets is None else targets[rows], True, **how
            )

        training = loader(fit.train, shuffle=settings.shuffle, joins_last_row=has_batch_norm(module))
        with quietly():
            # Without a loader for validation, the module's own `val_dataloader` could bring in test rows.
            options |= {} if len(fit.stop) else {"limit_val_batches": 0}
            trainer = make_trainer(package, torch.device(str(self._device)), **options)
            trainer.fit(module, training, loader(fit.stop) if len(fit.stop) else None)
        recorder.restore_best(module)
        module.zero_grad()
        module.trainer = None
        check_weights(fit, trainer.current_epoch, before, largest_weight(module))
        return replace(self._predictor, module=module.cpu().eval())

    def _predict(self, model: Any, job: Job) -> Prediction:
        return model.predict(job.data.inputs, job.fit.test, torch.device(str(self._device)))


def _target_form(
    model: Lightning, predictor: LightningPredictor, job: Job, device: torch.device
) -> TargetForm:
    """The first form of the targets on which a training step neither fails nor broadcasts."""
    forms, errors = target_forms(job.data.target, predictor.width), []
    rows = np.resize(job.fit.train, rows_unlike(predictor.width))
    batches = replace(predictor.batches, size=len(rows))
    for form in forms:
        module = fresh(Lightning(model.module), Settings())[0]
        vars(module)["configure_callbacks"] = list
        loader = batches.loader(
            job.data.inputs, rows, form.tensor(job.data.target, batches.dtypes[0])[rows], True
        )
        seen = _FirstStep()
        with quietly(), tempfile.TemporaryDirectory() as folder:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "Using a target size")
            package = package_of(module)
            options = {
                "precision": predictor.precision,
                "enable_checkpointing": False,
                "limit_val_batches": 0,
            }
            trainer = make_trainer(
                package,
                device,
                callbacks=[
                    package.callbacks.LambdaCallback(
                        on_train_batch_start=seen.begin,
                        on_before_backward=seen.end,
                        on_train_batch_end=seen.end,
                    )
                ],
                logger=package.loggers.CSVLogger(folder),
                default_root_dir=folder,
                max_epochs=100,
                **options,
            )
            try:
                trainer.fit(module, loader)
            except _Enough:
                return form
            except Exception as error:
                if (
                    not seen.has_begun
                ):  # This trial lacks something that the module needs, so it shows nothing.
                    return forms[0]
                errors.append(error)
    reasons = "; ".join(dict.fromkeys(f"{type(error).__name__}: {error}" for error in errors))
    raise InputError(
        f"The module's training_step fails on a batch (x, y) ({reasons}). For batches of another form, pass "
        "a Dataset of such items as X."
    ) from errors[0]


class _Enough(Exception):
    """A trial step has got as far as its loss."""


class _FirstStep:
    has_begun = False

    def begin(self, *_: Any) -> None:
        self.has_begun = True

    def end(self, *_: Any) -> None:
        raise _Enough
