"""A search's choice, in plain words."""

import numpy as np

from fairreg.auditing.costs import describe_costs, group_costs
from fairreg.benchmark.evaluation import Scored
from fairreg.data.targets import Threshold
from fairreg.report.tables import with_interval
from fairreg.search.frontier import Choice


def describe_choice(choice: Choice, name: str) -> list[str]:
    """The unmitigated model, then what was chosen and what it gains. `name` is the gap's."""
    table = choice.frontier
    base, chosen = table.iloc[choice.reference], table.iloc[choice.position]
    relation = "within" if choice.within_noise else "beyond"
    noise = f", which is {relation} sampling noise (floor {choice.noise_floor:.3f})"
    opening = (
        f"Without mitigation, {base['method']} reaches AUC {base['auc']:.3f} with a mean {name} of "
        f"{abs(base['gap']):.3f}{'' if np.isnan(choice.noise_floor) else noise}."
    )
    if not chosen["mitigates"]:
        reason = (
            "The gap is within noise"
            if choice.within_noise
            else "No mitigation does better within the limits that were set"
        )
        return [opening, f"{reason}, so the plain model ({chosen['method']}) is kept."]
    settings = f" ({chosen['params']})" if chosen["params"] else ""
    sure = "so the gain is clear" if chosen["gain_low"] > 0 else "so the gain may be noise"
    gain = with_interval(chosen["gain"], chosen["gain_low"], chosen["gain_high"])
    return [
        opening,
        f"Chosen: {chosen['method']}{settings}, with AUC {chosen['auc']:.3f} and a mean {name} of "
        f"{abs(chosen['gap']):.3f}.",
        f"It gains {gain}, {sure}. The interval allows for choosing among {len(table)} candidates; "
        "the estimate itself is optimistic.",
    ]


def describe_threshold(threshold: Threshold, origin: str) -> list[str]:
    """Where the chosen model's threshold came from, if it has one."""
    if threshold is None:
        return []
    if np.ndim(threshold):
        return [f"Each finding's threshold was {origin}."]
    return [f"The threshold of {threshold:.3g} was {origin}."]


def describe_cost(before: Scored, after: Scored) -> list[str]:
    """What the chosen model costs against the plain one, in the held-out rows' missed cases."""
    if before.n_classes == 2:
        said = []
        for name, old in before.judged.items():
            decided = old.decisions == 1, after.by_part[name].decisions == 1
            patients = np.unique(old.patients, return_inverse=True)[1]
            costs = group_costs(old.y == 1, *decided, old.attributes, patients=patients)
            lines = describe_costs(costs)
            said += lines if name is None else [f"{name}: {' '.join(lines[:2])}"]
        return said
    wrong = [np.sum(scored.decisions != scored.y) for scored in (before, after)]
    return [
        f"Of {len(before.y):,} rows, {wrong[0]:,} were misclassified, and now {wrong[1]:,} are."
    ]
