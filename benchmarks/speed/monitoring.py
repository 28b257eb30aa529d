"""Times the monitoring of a million rows over 24 months against their audit, in CPU time.

    python benchmarks/speed/monitoring.py

Exits with status 1 if the target is missed.
"""

import sys
import time
from typing import Any

import numpy as np

from audit import make_rows, seconds
from fairreg.auditing import audit, monitor

ROWS, DAYS, MOST_TIMES = 1_000_000, 730, 5


def ratio(rows_per_patient: int) -> float:
    """A patient's rows fall on any days. Both calls include their findings."""
    y, scores, attributes = make_rows(ROWS)
    patients = np.arange(ROWS) // rows_per_patient
    dates = np.datetime64("2026-01-01") + np.random.default_rng(1).integers(DAYS, size=ROWS)
    shared: dict[str, Any] = {"sensitive_features": attributes.iloc[patients], "patients": patients}

    def monitored() -> object:
        watch = monitor(y, scores, periods=dates, every="month", **shared)
        return watch.table, watch.findings()

    audited = seconds(lambda: audit(y, scores, **shared).findings(), time.process_time)
    return seconds(monitored, time.process_time) / audited


if __name__ == "__main__":
    ratios = {rows: ratio(rows) for rows in (1, 4, 24)}
    for rows, times in ratios.items():
        print(f"{rows} rows per patient: {times:.2f} times the audit's time")
    sys.exit(max(ratios.values()) > MOST_TIMES)
