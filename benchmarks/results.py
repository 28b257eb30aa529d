"""Rebuilds the tables and figures of docs/results.md, and a few on other pages.

    python benchmarks/results.py DATA_FOLDER [NAME ...]

Each stands between the comments <!-- NAME --> and <!-- end -->. With no NAME, all are rebuilt,
which takes about six hours on two cores.
"""

import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import adaptation
import backbones
import better_off
import blocks
import explaining
import explanation_simulation
import fairer
import findings
import finetuning
import floor_simulation
import levelling_up
import monitor_simulation
import pandas as pd
import peers
import real_clip
import report_picture
import requirement_simulation
import studies
import study_simulation
import unseen_site
from sixty_forty import adult, ham10000

import fairreg
from fairreg.report.tables import to_markdown

BLOCKS: dict[str, Callable[[Path], pd.DataFrame | str]] = {
    "better-off": lambda data: better_off.tabulate(data, better_off.against_incumbent),
    "better-off-floor": lambda data: better_off.tabulate(data, better_off.to_a_floor),
    "blocks": blocks.on_image_sets,
    "blocks-methods": blocks.every_method,
    "ham10000": lambda data: studies.with_figure(studies.run("ham10000", data), "ham10000"),
    "nih-cxr14": lambda data: studies.every_method(studies.run("nih-cxr14", data)),
    "adult": lambda data: studies.every_method(studies.run("adult", data)),
    "support2": lambda data: studies.every_method(studies.run("support2", data)),
    "sites": lambda data: studies.by_site(studies.run("ham10000-sites", data)),
    "findings": lambda data: studies.each_finding(studies.run("nih-cxr14-findings", data)),
    "findings-together": findings.together,
    "findings-shortcuts": lambda data: findings.shortcuts(),
    "findings-audits": lambda data: findings.audits(),
    "backbones": backbones.on_chest_x_rays,
    "finetuning": finetuning.against_frozen,
    "finetuning-densenet": finetuning.densenet,
    "finetuning-transformer": finetuning.transformer,
    "report": report_picture.first_screen,
    "yardstick-ham10000": lambda data: fairer.targets(ham10000(data)),
    "yardstick-adult": lambda data: fairer.targets(adult(data)),
    "peers-ham10000": lambda data: peers.beside_fairlearn(ham10000(data)),
    "peers-adult": lambda data: peers.beside_fairlearn(adult(data)),
    "promises": levelling_up.on_ham10000,
    "explain-ham10000": explaining.on_ham10000,
    "explain-simulation": lambda data: explanation_simulation.tabulate(),
    "floors": lambda data: floor_simulation.tabulate(),
    "unseen-site": unseen_site.at_rosendahl,
    "adaptation": adaptation.aucs,
    "adaptation-decisions": adaptation.decisions,
    "frp": fairer.frp,
    "real-clip": real_clip.on_all_blocks,
    "real-clip-embedding": real_clip.on_the_embedding,
    "real-clip-small": real_clip.on_small_images,
    "real-clip-time": real_clip.against_the_papers_time,
    "fcro": fairer.fcro,
    "attributes": lambda data: fairer.attributes(),
    "sizes": lambda data: fairer.sizes(),
    "requirement-simulation": lambda data: requirement_simulation.simulate(),
    "monitor-simulation": lambda data: monitor_simulation.simulate(),
    "study-simulation": lambda data: study_simulation.simulate(),
}


def build(name: str, data: Path) -> str:
    made = BLOCKS[name](data)
    return made if isinstance(made, str) else to_markdown(made)


def replace_block(name: str, text: str, docs: Path = studies.ROOT / "docs") -> None:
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
