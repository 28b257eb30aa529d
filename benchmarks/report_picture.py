"""The README's picture: the first screen of a real report. It needs Chromium."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sixty_forty import ham10000, ham10000_images, out_of_fold_scores

PICTURE = Path(__file__).resolve().parents[1] / "docs/report.png"


def first_screen(folder: Path) -> str:
    """`fairreg repair` on ERM's scores from all blocks, against ERM on the last block."""
    data = ham10000_images(folder)
    today, score = (out_of_fold_scores(ham10000(folder, blocks), 0) for blocks in ("last", "auto"))
    flagged = today >= np.quantile(today, 1 - data.y.mean())
    table = data.sensitive_features.assign(malignant=data.y, score=score, today=1 * flagged)
    columns = "--target malignant --score score --incumbent today --sensitive sex --sensitive age"
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(Path(scratch, "scores.csv"), index=False)
        repair = [sys.executable, "-m", "fairreg", "repair", "scores.csv", "--out", "repair"]
        subprocess.run([*repair, *columns.split()], check=True, cwd=scratch)
        page = Path(scratch, "repair/report.html")
        flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1100,860"]
        flags += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
        picture = f"--screenshot={PICTURE}"
        subprocess.run(
            ["chromium", *flags, picture, page.as_uri()], check=True, capture_output=True
        )
    return "![The first screen of a report on a repair](report.png)\n"
