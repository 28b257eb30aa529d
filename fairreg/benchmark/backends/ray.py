"""Trials on a Ray cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from fairreg.benchmark.backends.jobs import Finished, Job, fill_cache
from fairreg.benchmark.trials import StudyData


def run_on_ray(
    data: StudyData, jobs: Sequence[Job], ray: Any, n_jobs: int | None
) -> Iterable[Finished]:
    """Without `n_jobs`, or with -1, as many trials run at once as the cluster has room for."""
    if not ray.is_initialized():
        ray.init()  # Joins the cluster that RAY_ADDRESS names, or starts one here.
    task = ray.remote(num_gpus=min(1, int(ray.cluster_resources().get("GPU", 0))))
    shared, run = ray.put(data), task(Job.run)
    if not data.rows.inputs.is_table:
        # A worker encodes, since features are cached under the precision of their device.
        ray.get(task(fill_cache).remote(shared, jobs))
    most = n_jobs if n_jobs and n_jobs > 0 else len(jobs)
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
