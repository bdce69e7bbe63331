"""Making a job from a fit, by preparing its data."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from foldwise.data.preprocessing.preparation import FitData, Preparation
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import seeded
from foldwise.splits import Fit
from foldwise.splits.plan import Split


@dataclass(frozen=True, eq=False)
class ResampledJob(Job):
    """A job whose rows are numbered anew: the resampled training rows, the stopping rows, the test rows."""

    original: Fit
    preparation: Preparation


def make_job(preparation: Preparation, fit: Fit) -> Job:
    """The fit, with the data as its own preprocessing leaves them."""
    with seeded(fit.seed) if preparation.has_own_code else contextlib.nullcontext():
        data = preparation.for_fit(fit.train, fit.stop, fit.test, fit.seed)
    if not preparation.resamplers:
        return Job(fit, data)
    return ResampledJob(_renumbered(fit, data), data, fit, preparation)


def inner_jobs(job: Job, enough_rows: int) -> list[Job]:
    """Jobs on inner splits of this one's training rows.

    Real rows are split and then resampled, so that no inner fit trains on relatives of its test rows.
    """
    if isinstance(job, ResampledJob):
        return [make_job(job.preparation, fit) for fit in job.original.inner_fits(enough_rows)]
    return [Job(fit, job.data) for fit in job.fit.inner_fits(enough_rows)]


def _renumbered(fit: Fit, data: FitData) -> Fit:
    rows, plan = np.arange(len(data.inputs)), fit.plan
    train, stop, test = np.split(rows, len(rows) - np.array([len(fit.stop) + len(fit.test), len(fit.test)]))
    if plan is not None:
        origins = data.origins
        # Copies of one row stay together in any split that the model makes itself.
        together = np.arange(len(plan.target.values)) if plan.clusters is None else plan.clusters
        groups, clusters, time, order = (
            None if values is None or origins is None else values[origins]
            for values in (plan.groups, together, plan.time, plan.order)
        )
        splits = (Split(fit.repeat, fit.fold, test, train),)
        plan = replace(
            plan, splits=splits, target=data.target, groups=groups, clusters=clusters, time=time, order=order
        )
    return replace(fit, train=train, stop=stop, test=test, plan=plan)
