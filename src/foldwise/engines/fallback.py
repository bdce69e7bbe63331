"""Training a fit in its framework when its model, unlike the first fit's, cannot be compiled."""

import logging
from collections.abc import Callable, Iterator, Sequence

from foldwise.engines.protocol import Engine, EngineWrapper, Job, Settings, Trained, Untranslatable, Watcher


class FallbackEngine(EngineWrapper):
    """A compiled engine that hands `in_framework` each job whose model it cannot translate."""

    def __init__(
        self, compiled: Engine, in_framework: Callable[[Job, Watcher], Trained], settings: Settings
    ) -> None:
        super().__init__(compiled)
        self._in_framework, self._must_compile = in_framework, settings.engine == "compiled"

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return (self._train(job, watcher) for job in jobs)

    def _train(self, job: Job, watcher: Watcher) -> Trained:
        try:
            return next(self._engine.train([job], watcher))
        except Untranslatable as obstacle:
            reason = str(obstacle)
        if self._must_compile:
            raise ValueError(
                f"the compiled engine took the first fit's model but not this one, because {reason}. "
                'Use engine="auto".'
            )
        message = "The model for %s is not compiled, because %s. It trains in its framework."
        logging.getLogger("foldwise").warning(message, job.fit, reason)
        return self._in_framework(job, watcher)
