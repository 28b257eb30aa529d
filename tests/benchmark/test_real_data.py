import numpy as np
import pandas as pd
import pytest

import fairreg
from fairreg import metrics
from samples import RESNET

pytestmark = pytest.mark.long

LATER_FACTS = (
    "patient death d.time hospdead death_180d slos sfdm2 charges totcst totmcst avtisst dnr dnrday "
    "aps sps surv2m surv6m prg2m prg6m"
)


def held_out_auc(clf, X, y, S, n_train):
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [n_train])
    clf.fit(X.iloc[train], y.iloc[train], sensitive_features=S.iloc[train])
    return metrics.auc(y.iloc[test], clf.predict_proba(X.iloc[test]))


def test_ham10000_with_resnet18(data_dir):
    rows = pd.read_csv(data_dir / "ham10000/metadata.csv")
    paths = pd.Series([data_dir / "ham10000" / path for path in rows["path"]])
    S = pd.DataFrame(
        {"sex": rows["sex"].replace("unknown", None), "age": pd.cut(rows["age"], [-1, 59, 200])}
    )
    encoder = fairreg.TimmEncoder(RESNET.removeprefix("timm:"), size=96)
    for method, expected in {"frp": 0.894, "fcro": 0.906}.items():  # One test, to encode once.
        clf = fairreg.create(method, encoder=encoder, random_state=0)
        # Other seeds move these by about 0.005. On the last block alone, both have 0.872.
        auc = held_out_auc(clf, paths, rows["malignant"], S, 3600)
        assert auc == pytest.approx(expected, abs=0.01), method


def test_frp_on_adult_as_pandas_reads_it(data_dir):
    rows = pd.read_csv(data_dir / "adult/adult.csv")
    S = rows[["race", "sex"]].assign(age=pd.cut(rows["age"], [0, 38, 200]))
    X, y = rows.drop(columns="salary"), rows["salary"]
    assert held_out_auc(fairreg.FRPClassifier(random_state=0), X, y, S, 10_000) > 0.89


def test_frp_on_support2_as_pandas_reads_it(data_dir):
    rows = pd.read_csv(data_dir / "support2/support2.csv").query("phase == 1")
    S = rows[["race", "sex"]].assign(age=pd.cut(rows["age"], [0, 60, 200]))
    X = rows.drop(columns=LATER_FACTS.split())
    assert held_out_auc(fairreg.FRPClassifier(), X, rows["death_180d"], S, 2600) > 0.74
