"""Times the explanation of a million rows against their audit, in CPU time.

    python benchmarks/speed/explain.py

Exits with status 1 if the target is missed.
"""

import sys
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fairreg
from audit import make_rows, seconds

ROWS, MOST_RATIO = 1_000_000, 5
# The attributes, the covariates, and the rows of each patient.
CASES = (
    (["sex", "age", "race"], ["view", "site"], 1),
    (["sex", "age", "race"], ["view", "site", "size"], 4),
    (["sex"], ["view", "site", "size"], 1),
    (["sex"], ["view", "size", "weight", "dose"], 1),
)


def with_findings(function: Any, *arguments: Any, **options: Any) -> None:
    function(*arguments, **options).findings()


def main() -> int:
    y, scores, attributes = make_rows(ROWS)
    rng, ratios = np.random.default_rng(1), []
    for names, covariates, rows_per_patient in CASES:
        patients = np.arange(ROWS) // rows_per_patient
        own = attributes.iloc[patients].reset_index(drop=True)
        women = (own["sex"] == "female").to_numpy()
        supine = rng.random(ROWS) < 0.3 + 0.3 * women
        table = pd.DataFrame({
            "view": np.where(supine, "AP", "PA"),
            "site": rng.choice(list("ABCDEFGH"), ROWS),
            **{name: rng.normal(0.4 * women) for name in ("size", "weight", "dose")},
        })  # fmt: skip
        given = y, scores ** (1 + 0.3 * supine)
        who = {"sensitive_features": own[names], "patients": patients}
        audit = partial(with_findings, fairreg.audit, *given, **who)
        explain = partial(
            with_findings, fairreg.explain_gap, *given, covariates=table[covariates], **who
        )
        audited, explained = (seconds(work, time.process_time) for work in (audit, explain))
        ratios.append(explained / audited)
        print(
            f"{', '.join(names)} by {', '.join(covariates)}, {rows_per_patient} a patient: "
            f"{explained:.1f} s, {ratios[-1]:.1f} times the audit's {audited:.1f} s"
        )
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
