"""The repair at a site that neither it nor the model has seen: HAM10000's Rosendahl clinic."""

from pathlib import Path

import numpy as np
import pandas as pd
from sixty_forty import YARDSTICK, ham10000, judge
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from fairreg import RepairClassifier, metrics


def at_rosendahl(folder: Path) -> pd.DataFrame:
    data, table = (
        ham10000(folder),
        pd.read_csv(folder / "ham10000/metadata.csv", na_values="unknown"),
    )
    unseen = table.dropna(subset=["sex", "age"])["site"].eq("rosendahl").to_numpy()
    train, test = data.take(~unseen), data.take(unseen)
    scale = StandardScaler().fit(train.X).transform
    who, new_who = ({"sensitive_features": rows.sensitive_features} for rows in (train, test))
    plain = clone(YARDSTICK).fit(scale(train.X), train.y)
    scores = {"logistic regression": plain.predict_proba(scale(test.X))[:, 1]}
    for name, known in {"repaired, with attributes": True, "repaired, without": False}.items():
        model = RepairClassifier(YARDSTICK, use_attributes=known, level_up=False, verbose=False)
        model.fit(scale(train.X), train.y, **who)
        scores[name] = model.predict_proba(scale(test.X), **new_who)[:, 1]
    rows = {
        name: {
            "AUC": metrics.auc(test.y, found),
            "within groups": metrics.mean_group_auc(test.y, found, **new_who),
            # The site has more disease, so the threshold is set to its own prevalence.
            **judge(test, found >= np.quantile(found, 1 - test.y.mean())),
        }
        for name, found in scores.items()
    }
    return pd.DataFrame(rows).T.rename_axis("model")
