"""Times the repair of a million scores against an audit of them.

python benchmarks/speed/repair.py
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit

import fairreg
from audit import make_rows
from timing import announce, fastest

ROWS = 1_000_000


def main() -> None:
    announce(f"Repair of {ROWS:,} scores in 12 groups")
    y, scores, attributes = make_rows(ROWS)
    raised = np.c_[attributes["sex"] == "male", attributes["age"] == "under 60"]
    scores = expit(logit(scores) + raised @ [0.5, -0.4])
    features = np.random.default_rng(1).normal(np.tile(raised, 8)).astype(np.float32)
    who: dict[str, Any] = {"sensitive_features": attributes}

    def repair(features: np.ndarray | None = None) -> None:
        fix = fairreg.ScoreRepair().fit(scores, y, **who, features=features)
        if not fix.changed_:
            raise SystemExit("The repair changed nothing, so its time would say nothing.")
        fix.predict(scores, **who, features=features)

    audit, known, estimated = fastest(
        lambda: fairreg.audit(y, scores, **who), repair, lambda: repair(features=features)
    )
    print(f"Audit: {audit:.1f} s")
    print(f"Fit and apply, with attributes: {known:.1f} s, {known / audit:.1f} times the audit")
    print(f"With 16 features instead: {estimated:.1f} s, {estimated / audit:.1f} times the audit")


if __name__ == "__main__":
    main()
