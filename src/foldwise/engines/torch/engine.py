"""Training any module in torch itself."""

from collections.abc import Iterator, Sequence
from typing import Literal

from foldwise.engines.choosing import ModelSource
from foldwise.engines.protocol import Job, Recipe, Settings, Trained, Watcher
from foldwise.engines.torch import describing
from foldwise.engines.torch.checking import check_untrained
from foldwise.engines.torch.copying import is_instance
from foldwise.engines.torch.fitting import tensors_of, train_alone
from foldwise.engines.torch.learner import Learner
from foldwise.engines.torch.machine import CPU, borrowed, choose_device
from foldwise.errors import InputError
from foldwise.models.training import Stopping


class TorchEngine:
    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        self._source, self._settings, self._device = source, settings, choose_device(settings.device)
        with borrowed(sample.fit.seed, self._device):
            learner = self._learner(sample)
            check_untrained(learner, settings)
            self._identity = {
                "layers": describing.layout_of(learner.module) + describing.code_of(learner.module),
                "initial weights": describing.digest_tensors(tensors_of(learner.module).values()),
                "training settings": describing.training_of(learner)
                + describing.spell([learner.epochs, learner.batch_size, settings.patience, settings.shuffle]),
            }
            self.fits_at_once = 1
        self.stopping_share = Stopping.share if settings.patience or learner.pace.watches else 0.0
        self.concurrency: Literal["threads", "processes", "none"] = (
            "processes" if self._device == CPU else "none"
        )
        notes = {
            f"on {self._device}": self._device != CPU,
            "the frozen layers stay in evaluation mode": bool(learner.held),
        }
        self.recipe = Recipe(
            "torch",
            describing.describe_module(learner.module),
            describing.describe_learning(learner, settings.patience),
            shared_weights=is_instance(source),
            confidence=None if sample.data.target.task == "regression" else "probabilities",
            epochs=learner.epochs,
            notes=tuple(note for note, applies in notes.items() if applies),
        )

    def identity(self) -> dict[str, str]:
        return self._identity

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for job in jobs:
            yield self._train_alone(job, watcher)

    def _learner(self, job: Job) -> Learner:
        return Learner(self._source, job, self._settings, self._device)

    def _train_alone(self, job: Job, watcher: Watcher) -> Trained:
        try:
            with borrowed(job.fit.seed, self._device):
                learner = self._learner(job)
            with borrowed(job.fit.seed + 1, self._device):
                return train_alone(learner, self._settings, watcher)
        except InputError as error:
            # The first fit's model passed every check, so this is the failure of one fit.
            raise ValueError(str(error)) from error
