"""How much fairer each route is than tuned logistic regression, and the methods' ablations."""

from pathlib import Path
from typing import Any

import pandas as pd
from sixty_forty import YARDSTICK, by_name, ham10000, in_one_cell, tabulate

import fairreg
from fairreg import create
from fairreg.datasets import Dataset, make_shortcut_table

ABLATION_SEEDS = range(5)
ABLATED = ["AUC", "gap", "change", "sensitivity", "joint gap"]
IN_SHORT = ["AUC", "gap", "sensitivity"]


def targets(data: Dataset) -> pd.DataFrame:
    models = {
        "logistic regression": YARDSTICK,
        "ScoreRepair, with attributes": by_name("repair", estimator=YARDSTICK, use_attributes=True),
        "repair": by_name("repair"),
        "FairSearch": fairreg.FairSearch(level_up=False, verbose=False),
        "frp": create("frp"),
        "frp, paper": create("frp", preset="paper"),
        "fcro": create("fcro"),
        "fcro, paper": create("fcro", preset="paper"),
        "fair-probe": create("fair-probe"),
        "erm": create("erm"),
    }
    return tabulate(data, models)


def frp(folder: Path) -> pd.DataFrame:
    variants: dict[str, dict[str, Any]] = {
        "frp": {},
        "lambda 1": {"lambda_fair": 1.0},
        "no memory": {"memory": False},
        "unconditional": {"conditional": False},
        "no graph": {"graph": False},
        "learned curvature": {"learn_curvature": True},
        "curriculum": {"curriculum": True},
    }
    models = {name: create("frp", **params) for name, params in variants.items()}
    return tabulate(ham10000(folder), {"coop": create("coop"), **models}, ABLATION_SEEDS)[ABLATED]


def fcro(folder: Path) -> pd.DataFrame:
    variants: dict[str, dict[str, Any]] = {
        "fcro": {},
        "row loss with its noise": {"noise_free": False},
        "row loss without the decisions": {"decisions": False},
        "2-epoch sensitive branch": {"sensitive_epochs": 2},
        "no penalties": {"lambda_col": 0, "lambda_row": 0},
        "column loss only": {"lambda_row": 0},
        "row loss only": {"lambda_col": 0},
        "unconditional": {"conditional": False},
    }
    models = {name: create("fcro", **params) for name, params in variants.items()}
    return tabulate(ham10000(folder), {"erm": create("erm"), **models}, ABLATION_SEEDS)[ABLATED]


def attributes() -> pd.DataFrame:
    models = {name: by_name(name) for name in ("erm", "fcro", "frp", "repair")}
    models["fcro, paper"] = create("fcro", preset="paper")
    columns = {}
    for count in (2, 4, 8):
        data = make_shortcut_table(6000, n_attributes=count, bias=0.65)
        columns[f"{count} attributes"] = in_one_cell(tabulate(data, models, range(4))[IN_SHORT])
    return pd.DataFrame(columns)


def sizes() -> pd.DataFrame:
    names = [spec.name for spec in fairreg.list_debiasers() if not create(spec.name).needs.clip]
    scoring = {name: by_name(name) for name in names if hasattr(create(name), "predict_proba")}
    columns = {}
    for rows, splits in ((1000, 4), (100_000, 1)):
        data = make_shortcut_table(round(rows / 0.6))
        models = {"logistic regression": YARDSTICK, **scoring}
        columns[f"{rows:,} rows"] = in_one_cell(tabulate(data, models, range(splits))[IN_SHORT])
    return pd.DataFrame(columns)
