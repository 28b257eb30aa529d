"""Trials on a Ray cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from fairreg.benchmark.backends.jobs import Finished, Job, fill_cache
from fairreg.benchmark.trials import StudyData
from fairreg.errors import InputError, import_extra


class Ray:
    """Without `n_jobs`, or with -1, as many trials run at once as the cluster has room for."""

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs == 0:
            raise InputError("n_jobs is 0. Give the number of trials to run at a time.")
        import_extra("ray", "ray")
        self.n_jobs = n_jobs

    def run(self, data: StudyData, jobs: Sequence[Job]) -> Iterable[Finished]:
        ray = import_extra("ray", "ray")
        if not ray.is_initialized():
            ray.init()  # Joins the cluster that RAY_ADDRESS names, or starts one here.
        task = ray.remote(num_gpus=min(1, int(ray.cluster_resources().get("GPU", 0))))
        shared, run = ray.put(data), task(_run)
        # A worker encodes, since features are cached under the precision of their device.
        ray.get(task(fill_cache).remote(shared, jobs))
        most = self.n_jobs if self.n_jobs and self.n_jobs > 0 else len(jobs)
        waiting, running = list(reversed(jobs)), list[Any]()
        try:
            while waiting or running:
                while waiting and len(running) < most:
                    running.append(run.remote(waiting.pop(), shared))
                (finished,), running = ray.wait(running)
                yield ray.get(finished)
        finally:
            for unfinished in running:
                ray.cancel(unfinished)


def _run(job: Job, data: StudyData) -> Finished:
    return job.run(data)
