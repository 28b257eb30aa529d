"""Rebuilds the tables and pictures of docs/results.md and docs/evidence.md.

    python benchmarks/results.py DATA_FOLDER [NAME ...]

Each stands between the comments <!-- NAME --> and <!-- end -->. With no NAME, all are rebuilt,
which takes some hours on two cores. The simulations do not read DATA_FOLDER.
"""

import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import adaptation
import audit_simulation
import better_off
import blocks
import explaining
import explanation_simulation
import fast_encoder
import finetuning
import floor_simulation
import monitor_simulation
import pandas as pd
import real_clip
import report_picture
import requirement_simulation
import review_simulation
import shortcut_simulation
import studies
import study_simulation
import subgroup_peers
import trend_simulation

import fairreg
from fairreg.report.tables import to_markdown

DOCS = Path(__file__).parents[1] / "docs"
BLOCKS: dict[str, Callable[[Path], pd.DataFrame | str]] = {
    "report": report_picture.first_screen,
    "better-off": better_off.tabulate_promises,
    "better-off-floor": better_off.tabulate_floor,
    "explain-ham10000": explaining.on_ham10000,
    "ham10000": lambda data: studies.changes(studies.run("ham10000", data)),
    "findings": lambda data: studies.in_full(studies.run("nih-cxr14-findings", data)),
    "tables": studies.on_tables,
    "blocks": blocks.on_other_images,
    "finetuning": finetuning.against_frozen,
    "sites": adaptation.fairer_elsewhere,
    "adaptation": adaptation.adapted,
    "real-clip": real_clip.on_all_blocks,
    "real-clip-embedding": real_clip.on_the_embedding,
    "real-clip-small": real_clip.on_small_images,
    "real-clip-time": real_clip.against_the_papers_time,
    "fast-encoder": fast_encoder.against_a_plain_loop,
    "audit-simulation": lambda data: audit_simulation.tabulate(),
    "review-simulation": lambda data: review_simulation.tabulate(),
    "subgroup-peers": lambda data: subgroup_peers.tabulate(),
    "trend-simulation": lambda data: trend_simulation.tabulate(),
    "requirement-simulation": lambda data: requirement_simulation.tabulate(),
    "floor-simulation": lambda data: floor_simulation.tabulate(),
    "shortcut-simulation": lambda data: shortcut_simulation.tabulate(),
    "explanation-simulation": lambda data: explanation_simulation.tabulate(),
    "monitor-simulation": lambda data: monitor_simulation.tabulate(),
    "study-simulation": lambda data: study_simulation.tabulate(),
}


def build(name: str, data: Path) -> str:
    made = BLOCKS[name](data)
    return made if isinstance(made, str) else to_markdown(made)


def replace_block(name: str, text: str, docs: Path = DOCS) -> None:
    block = re.compile(rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    (page,) = (page for page in docs.glob("*.md") if block.search(page.read_text("utf-8")))
    filled = block.sub(lambda found: f"{found[1]}\n{text}\n{found[2]}", page.read_text("utf-8"))
    page.write_text(filled, "utf-8")


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[2:]) <= BLOCKS.keys():
        sys.exit(f"{__doc__}\nThe names are {', '.join(BLOCKS)}.")
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    for wanted in sys.argv[2:] or BLOCKS:
        replace_block(wanted, build(wanted, Path(sys.argv[1])))
        print(f"Rebuilt {wanted}", flush=True)
