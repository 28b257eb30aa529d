"""Trials on a Ray cluster."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fairreg.benchmark.backends.jobs import Finishing, Job, fill_cache
from fairreg.benchmark.trials import StudyData


def run_on_ray(data: StudyData, jobs: Sequence[Job], ray: Any, n_jobs: int | None) -> Finishing:
    """Without `n_jobs`, or with -1, as many trials run at once as the cluster has room for."""
    if not ray.is_initialized():
        # Joins the cluster that RAY_ADDRESS names, or starts one here with as little as Ray allows.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(include_dashboard=False)
    task = ray.remote(num_gpus=min(1, int(ray.cluster_resources().get("GPU", 0))))
    shared, run = ray.put(data), task(Job.run)
    # A worker's disk may be another machine's, so this process files the outcomes.
    waiting, running = [replace(job, path=None) for job in reversed(jobs)], list[Any]()
    most = n_jobs if n_jobs and n_jobs > 0 else len(jobs)
    try:
        if not data.rows.inputs.is_table:
            # A worker encodes, since features are cached under the precision of their device.
            running.append(task(fill_cache).remote(shared, waiting))
            ray.get(running[0])
            running.clear()
        while waiting or running:
            while waiting and len(running) < most:
                running.append(run.remote(waiting.pop(), shared))
            (finished,), running = ray.wait(running)
            yield ray.get(finished)
    finally:
        for unfinished in running:
            ray.cancel(unfinished)
