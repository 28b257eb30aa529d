import numpy as np
import pandas as pd
import pytest

import fairreg
from fairreg import FairregWarning, check_shift
from fairreg.stats.shift import FeatureSummary, measure_shift
from sites import adapted, erm, home_model, hospital


def test_a_moved_column_is_named_also_after_loading(tmp_path):
    home_model().save(path := tmp_path / "model.fairreg")
    check = check_shift(fairreg.load(path), hospital(200, 1, away=True).X)
    assert check.shifted is True and list(check.results.query("clear").index) == ["x1"]
    assert check.results.loc["x1", "mean_low"] < 1.5 < check.results.loc["x1", "mean_high"]
    assert "“x1” is higher by 1." in " ".join(check.findings())
    assert "Which columns differ" in check.to_html()


def test_many_rows_do_not_make_a_trifle_a_shift():
    assert check_shift(home_model(), hospital(20_000, 1).X + 0.05).shifted is False


def test_a_change_of_spread_a_lost_column_and_other_categories_are_shifts():
    rng, home, new = np.random.default_rng(0), hospital(1000, 0), hospital(200, 1).X
    model = erm(epochs=1).fit(home.X.assign(view=rng.choice(["AP", "PA"], 1000)), home.y)
    new["view"] = rng.choice(["AP", "PA"], 200)
    assert check_shift(model, new).shifted is False
    wider = new.assign(**1.5 * new.drop(columns="view"))
    assert "times as far" in check_shift(model, wider).findings()[1]
    assert "“x3” varies less" in check_shift(model, new.assign(x3=np.nan)).findings()[1]
    assert "“view: AP” is higher" in check_shift(model, new.assign(view="AP")).findings()[1]


@pytest.mark.parametrize(
    "n_home, n_patients, rows_each", [(60, 200, 1), (1000, 25, 8), (1000, 20, 1)]
)
@pytest.mark.parametrize("kind", ["one factor", "rare flags", "skewed"])
def test_samples_from_home_are_seldom_flagged(kind, n_home, n_patients, rows_each):
    rng = np.random.default_rng(0)

    def features(n_rows):
        noise = rng.normal(size=(n_rows, 30))
        if kind == "one factor":
            return noise + 2 * rng.normal(size=(n_rows, 1))
        return 1.0 * (noise > 2) if kind == "rare flags" else np.exp(noise)

    def flagged():
        home, patients = features(n_home), np.repeat(range(n_patients), rows_each)
        scale = home.std(0).clip(0.1 * home.std(0).mean())
        summary = FeatureSummary.of(home, scale, np.arange(n_home))
        return measure_shift(summary, features(n_patients)[patients], patients).clear

    assert np.mean([flagged() for _ in range(100)]) <= 0.05


def test_too_few_patients_on_either_side_get_no_verdict():
    rows = hospital(200, 1, away=True)
    with pytest.warns(FairregWarning, match="fewer than 20 patients"):
        check = check_shift(home_model(), rows.X, patients=np.arange(200) % 19)
    assert check.shifted is None and np.isnan(check.distance)
    assert "cannot be told" in check.to_html()
    assert erm(epochs=1).fit(rows.X[:19], rows.y[:19]).feature_summary_ is None


def test_an_adapted_model_is_held_to_its_own_site():
    local = adapted(home_model(), hospital(200, 1, away=True))
    assert check_shift(local, hospital(300, 2, away=True).X).shifted is False
    assert "that the model was adapted to" in check_shift(local, hospital(300, 2).X).findings()[0]


def test_wide_features_are_compared_before_their_projection():
    """Principal components spread their own training rows more widely than any others."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 30)) @ rng.normal(size=(30, 2100)) + 6 * rng.normal(size=(400, 2100))
    model = erm(encoder="mlp", epochs=1).fit(X[:200], np.arange(200) % 2)
    assert model.task_.projection is not None
    check = check_shift(model, pd.DataFrame(X[200:]))
    assert check.shifted is False and len(check.results) == 2100
    assert "How far the features moved" in check.to_html()
