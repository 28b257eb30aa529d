"""Times reading a wide table against pandas, and the audit command against its imports.

python benchmarks/speed/tables.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fairreg.datasets import load_table
from timing import announce, fastest

COLUMNS, AUDITED_ROWS = 10_000, 6000


def wide(folder: Path, n_rows: int) -> None:
    rng, path = np.random.default_rng(0), folder / "wide.csv"
    table = pd.DataFrame(rng.normal(size=(n_rows, COLUMNS)).round(5)).add_prefix("x")
    table.assign(y=np.arange(n_rows) % 2, sex=rng.choice(["F", "M"], n_rows)).to_csv(
        path, index=False
    )
    load = partial(load_table, path, target="y", sensitive=["sex"])
    ours, theirs = fastest(load, partial(pd.read_csv, path), repeats=2)
    print(f"{n_rows:,} x {COLUMNS:,}: {ours:.1f} s, {ours / theirs:.1f} times pandas")


def audit_command(folder: Path) -> None:
    rng, path = np.random.default_rng(0), folder / "scores.csv"
    y, groups = rng.random(AUDITED_ROWS) < 0.2, rng.integers(2, size=(2, AUDITED_ROWS))
    score = 1 / (1 + np.exp(1 - rng.normal(1.5 * y)))
    pd.DataFrame({"y": 1 * y, "p": score, "sex": groups[0], "old": groups[1]}).to_csv(
        path, index=False
    )
    flags = ["--target", "y", "--score", "p", "--sensitive", "sex", "--sensitive", "old"]
    command = ["-m", "fairreg", "audit", str(path), *flags, "--out", str(folder / "out")]
    run = partial(subprocess.run, check=True, capture_output=True, cwd=folder)
    imports = ["-c", "import matplotlib.figure, pandas, scipy.special"]
    ours, floor = fastest(*(partial(run, [sys.executable, *each]) for each in (command, imports)))
    print(
        f"fairreg audit, {AUDITED_ROWS:,} rows: {ours:.1f} s, {ours / floor:.1f} times the imports"
    )


if __name__ == "__main__":
    announce("Tables")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (100, 1000):
            wide(Path(scratch), rows)
        audit_command(Path(scratch))
