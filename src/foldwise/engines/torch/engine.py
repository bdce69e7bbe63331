"""Training any module in torch itself."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch

from foldwise.engines.protocol import Job, ModelInfo, Settings, Trained, Watcher
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.copying import pickled, private_copy
from foldwise.engines.torch.environment import CPU, choose_device, global_hooks, isolated
from foldwise.engines.torch.fit_loop import train_fit
from foldwise.engines.torch.identity import (
    describe_module,
    describe_training,
    module_fingerprint,
    tensors_fingerprint,
    training_fingerprint,
)
from foldwise.engines.torch.model import Learner, as_torch, is_instance, tensors_of
from foldwise.engines.torch.pretrained import check_untrained
from foldwise.engines.torch.stacking import count_stackable, train_stack
from foldwise.errors import InputError
from foldwise.graph.policies import STOPPING_SHARE


class TorchEngine:
    """Trains a module's fits one by one or, on a GPU, stacked. See `engines.protocol.Engine`."""

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        self._source, self._settings, self._device = source, settings, choose_device(settings.device)
        with isolated(sample.fit.seed, self._device):
            learner = self._learner(sample)
            check_untrained(learner, settings)
            tensors = tensors_of(learner.module).values()
            # Hashed here, since plain values would keep a whole model alive and send it to every worker.
            self._identity = {
                "layers": module_fingerprint(learner.module),
                "initial weights": tensors_fingerprint(tensors),
                "loss, optimiser or scheduler": training_fingerprint(learner),
            }
            self.model_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
            training = describe_training(learner, settings.patience)
            self.fits_at_once = 1 if settings.augment else count_stackable(learner)
        self.stopping_share = STOPPING_SHARE if settings.patience or learner.schedule.monitor else 0.0
        self._global_hooks = len(global_hooks())
        self.concurrency: Literal["threads", "processes", "none"] = (
            "processes" if self._device == CPU and not self._global_hooks else "none"
        )
        notes = {
            f"on {self._device}": self._device != CPU,
            f"up to {self.fits_at_once} fits stacked": self.fits_at_once > 1,
            "the frozen layers stay in evaluation mode": bool(learner.kept_in_eval),
        }
        is_unscaled = learner.objective.output_kind == "indicators"
        confidence: Any = "decision values" if is_unscaled else "probabilities"
        self.model_info = ModelInfo(
            "torch",
            describe_module(learner.module),
            training,
            shared_weights=is_instance(source),
            confidence=confidence if sample.data.target.task.is_discrete else None,
            epochs=learner.epochs,
            notes=tuple(note for note, applies in notes.items() if applies),
            doubt=learner.objective.doubt,
        )

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        if source.builder is None:  # A copy's hooks are pickled by value, and so stay tied to it.
            source = ModelSource(private_copy(as_torch(source.example)))
        return vars(self) | {"_source": pickled(source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _source=pickle.loads(state["_source"]))

    def identity(self) -> dict[str, str]:
        return self._identity

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        if len(global_hooks()) < self._global_hooks:
            raise InputError("torch's global hooks do not reach a cluster. Register them on the module.")
        stacked: dict[Job, Trained] = {}
        stacks = {job: stack for stack in self._stacks(jobs) for job in stack}
        for job in jobs:
            if job not in stacked and job in stacks:
                stacked |= self._train_stack(stacks[job], watcher)
            yield stacked.pop(job) if job in stacked else self._train_fit(job, watcher)

    def _learner(self, job: Job) -> Learner:
        with isolated(job.fit.seed, self._device):
            return Learner(self._source, job, self._settings, self._device)

    def _train_fit(self, job: Job, watcher: Watcher) -> Trained:
        try:
            learner = self._learner(job)
        except InputError as error:
            # The first fit's model passed every check, so this is the failure of one fit.
            raise ValueError(str(error)) from error
        with isolated(job.fit.seed + 1, self._device):
            return train_fit(learner, self._settings, watcher)

    def _stacks(self, jobs: Sequence[Job]) -> list[dict[Job, Learner]]:
        """Sets of fits that differ only in their rows and weights, and take as many steps in an epoch."""
        alike: dict[tuple[str, str, int], dict[Job, Learner]] = defaultdict(dict)
        for job in jobs if len(jobs) > 1 else ():
            try:
                learner = self._learner(job)
            except Exception:  # It will fail again when its turn comes, and be named.
                continue
            hashes = module_fingerprint(learner.module), training_fingerprint(learner)
            alike[*hashes, learner.steps_per_epoch][job] = learner
        return [stack for stack in alike.values() if len(stack) > 1]

    def _train_stack(self, stack: dict[Job, Learner], watcher: Watcher) -> dict[Job, Trained]:
        """Train these fits as one stack, or in halves if that runs out of memory."""
        jobs, learners = list(stack), list(stack.values())
        try:
            leader = self._learner(jobs[0])
            with isolated(jobs[0].fit.seed + 1, self._device):
                return dict(zip(jobs, train_stack(leader, learners, self._settings, watcher), strict=True))
        except torch.OutOfMemoryError:
            if len(jobs) == 1:
                raise
        # A stack trains copies of its members' weights, so they can start again.
        halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
        first, second = (self._train_stack({job: stack[job] for job in half}, watcher) for half in halves)
        return first | second
