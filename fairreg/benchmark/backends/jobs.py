"""What every backend is given, and what its workers do."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sklearn.base import clone

from fairreg.benchmark.backends.origin import Origin
from fairreg.benchmark.execution import run_trial
from fairreg.benchmark.store import write_outcome
from fairreg.benchmark.trials import Outcome, StudyData, Trial
from fairreg.data.unreadable import listing_unreadable, require_readable
from fairreg.encoders.image import ImageEncoder
from fairreg.methods.adapters import setting
from fairreg.nn.runtime import choose_runtime, seeded
from fairreg.training.features import frozen_features
from fairreg.training.feeds import FRESH
from fairreg.training.preparation import check_views

Finished = tuple[int, Outcome]
# Each job's index and outcome, in any order. Closing it stops the jobs that are left.
Finishing = Generator[Finished, None, None]


@dataclass(frozen=True)
class Job:
    """A trial, its place in the study, and the file that keeps its outcome."""

    index: int
    trial: Trial
    path: Path | None
    origin: Origin = field(default_factory=Origin)

    def run(self, data: StudyData, device: str | None = None) -> Finished:
        with self.origin.entered():
            outcome = run_trial(data, self.trial, device)
        if self.path:
            write_outcome(self.path, self.trial, outcome)
        return self.index, outcome


Backend = Callable[[StudyData, Sequence[Job]], Finishing]


def fill_cache(data: StudyData, jobs: Sequence[Job], verbose: bool = False) -> None:
    """Encode first, or parallel trials would each encode the same images."""
    if not data.rows.inputs.is_table:
        with jobs[0].origin.entered():
            _encode(data, jobs, verbose)


def _encode(data: StudyData, jobs: Sequence[Job], verbose: bool) -> None:
    inputs, encoder = data.rows.inputs, clone(data.encoder)
    external = [rows.inputs for rows in data.external.values()]
    wanted = set()
    for method in (job.trial.method for job in jobs if encoder.fingerprint is not None):
        estimator = method.estimator
        if not method.reads_pixels and method.own_encoder is None:
            views = check_views(setting(estimator, "views", None), finetuning=False)
            device, precision = (setting(estimator, key, "auto") for key in ("device", "precision"))
            wanted.add((device, precision, 1 if views == FRESH else int(views)))
    if not wanted and (
        isinstance(encoder, ImageEncoder) or encoder.takes == inputs.kind == "volumes"
    ):
        for each in (inputs, *external):
            require_readable(each)  # Now, and not once in every trial.
    for device, precision, views in wanted:
        runtime = choose_runtime(device, precision, images=True, verbose=verbose)
        for each in (inputs, *external):
            with listing_unreadable(each), seeded(0):
                if each is inputs:
                    encoder.state = encoder.prepare(inputs.rows)
                frozen_features(encoder, each, views if each is inputs else 1, runtime)
