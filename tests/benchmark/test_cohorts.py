"""Studies at other hospitals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import InputError, compare, metrics
from fairreg.benchmark.backends import jobs
from fairreg.benchmark.design import StudyDesign
from fairreg.data.groups import Grouping
from fairreg.datasets import Dataset, make_shortcut_findings, make_shortcut_table
from samples import Counting, images

DATA = make_shortcut_table(1500)
HOME, AWAY = DATA.take(range(900)), DATA.take(range(900, 1500))
SITES = np.array(["north", "south", "west"])[np.arange(900) % 3]
CHOICES = ["method", "params", "chosen", "threshold", "validation_auc", "validation_gap"]


def run(methods=("erm",), data=HOME, **options):
    given = {"X": data.X, "y": data.y, "sensitive_features": data.sensitive_features}
    quick = {"settings": {"epochs": 1}, "cv": None, "seeds": 1, "n_jobs": 1}
    return compare(**given | quick | {"methods": methods} | options)


def outside(study, cohort, part=None):
    return study.outside[cohort].predictions["erm"][0].parts[part].questions[0]


def inside(study, cohort, metric):
    return study.outside[cohort].in_both_places[metric]["inside"]


def values(study, cohort):
    return study.cohorts.query("cohort == @cohort").set_index(["method", "attribute", "metric"])[
        "value"
    ]


@pytest.mark.parametrize("cv", [None, 3])
def test_no_patient_of_the_site_that_is_left_out_is_trained_on(cv):
    patients, codes = np.arange(600) // 2, np.arange(600) // 201
    sites = Grouping("site", ("a", "b", "c"), codes)
    splits = StudyDesign(seeds=2, cv=cv).splits(np.arange(600) % 2, patients, None, sites)
    assert sorted({split.repeat for split in splits}) == list(range(6))
    for split in splits:
        assert set(split.outside) == set(np.flatnonzero(codes == "abc".index(split.site)))
        inside = np.r_[split.train, split.validation, split.test]
        assert set(patients[inside]) == set(patients) - set(patients[split.outside])


def test_a_site_has_no_say_in_its_own_models():
    options = {"sites": SITES, "budget": 2, "selection": "gap:0.02"}
    honest = run(**options)
    west = SITES == "west"
    poisoned = run(**options, y=HOME.y.mask(west, 1 - HOME.y))
    first, second = (study.trials.query("site == 'west'")[CHOICES] for study in (honest, poisoned))
    pd.testing.assert_frame_equal(first, second)
    auc = "erm", "overall", "auc"
    assert values(poisoned, "west")[auc] == pytest.approx(1 - values(honest, "west")[auc])
    assert list(honest.cohorts) == ["cohort", "method", "attribute", "metric", "value"]
    assert honest.cohorts["cohort"].unique().tolist() == ["internal", "north", "south", "west"]
    assert values(honest, "internal").tolist() == honest.results["value"].tolist()


def test_a_column_of_sites_is_no_feature():
    """It takes three sites: of two, the one that is trained on makes the column a constant."""
    linear = [LogisticRegression()]
    by_name = run(linear, X=HOME.X.assign(hospital=SITES), sites="hospital")
    pd.testing.assert_frame_equal(by_name.cohorts, run(linear, sites=SITES).cohorts)


def test_external_rows_change_nothing_inside_and_are_scored_by_the_same_model():
    split = np.array(["train", "validation", "test"])[np.arange(900) % 3]
    same = HOME.take(split == "test")
    # Another hospital has its own words and its own order of columns.
    reworded = Dataset(
        same.X.iloc[:, ::-1], same.y.map({0: "no", 1: "yes"}),
        same.sensitive_features.iloc[:, ::-1].assign(more=0), pos_label="yes",
    )  # fmt: skip
    plain, study = run(split=split), run(split=split, external={"same": reworded, "away": AWAY})
    pd.testing.assert_frame_equal(plain.trials[CHOICES], study.trials[CHOICES])
    internal = values(study, "internal").drop("attribute_encoding", level="metric")
    pd.testing.assert_series_equal(values(study, "same"), internal)
    assert not any("repeat the training data" in note for note in study.notes)
    away = outside(study, "away")
    assert values(study, "away")["erm", "overall", "auc"] == metrics.auc(AWAY.y, away.scores)


def test_external_rows_that_a_model_was_trained_on_are_left_out():
    mixed = DATA.take(range(800, 1500))
    study = run(cv=2, external={"mixed": mixed, "away": AWAY})
    pd.testing.assert_series_equal(values(study, "mixed"), values(study, "away"))
    assert any(note.startswith("mixed: 100 of its rows") for note in study.notes)
    with pytest.raises(InputError, match="inputs repeat the training data"):
        run(cv=2, external={"same": HOME})


def test_a_site_of_a_few_patients_is_trained_on_and_not_reported():
    study = run(sites=np.where(np.arange(900) < 2, "clinic", np.where(SITES == "west", "a", "b")))
    assert list(study.outside) == ["a", "b"]
    assert any("too few to test on: 'clinic'" in note for note in study.notes)


def test_the_report_says_whose_gain_travelled(tmp_path):
    rng = np.random.default_rng(0)

    def hospital(mark):
        sex = rng.integers(2, size=3000)
        y = 1 * (rng.random(3000) < np.where(sex, 0.6, 0.2))
        return Dataset(
            rng.normal(np.c_[1.5 * y, mark * (sex - 0.5)]), y, pd.DataFrame({"sex": sex})
        )

    external = {"<alike>": hospital(4), "unmarked": hospital(0)}
    study = run(["erm", "fair-probe"], hospital(4), external=external, cv=3, out=tmp_path,
                encoder="identity", settings={"epochs": 20})  # fmt: skip
    assert study.travel["verdict"].tolist() == ["travelled", "did not travel"]
    page = (tmp_path / "report.html").read_text()
    assert (
        "The gain did not travel for: fair-probe, which misses" in page
        and "Outside: &lt;alike&gt;" in page
    )
    assert set(pd.read_csv(tmp_path / "cohorts.csv")["cohort"]) == {"internal", *external}


def test_findings_that_another_hospital_lacks_are_unknown_there():
    data = make_shortcut_findings(1200)
    home, away = data.take(range(800)), data.take(range(800, 1200))
    fewer = replace(away, y=away.y[["finding_3", "finding_0"]].assign(other=1))
    study = run(data=home, external={"away": fewer})
    names = ["finding_0", "finding_3"]
    scores = np.column_stack([outside(study, "away", name).scores for name in names])
    expected = metrics.auc(away.y[names], scores)
    assert values(study, "away")["erm", "overall", "auc"] == pytest.approx(expected)
    assert any("no labels for finding_1, finding_2, finding_4" in note for note in study.notes)


def test_one_class_against_the_rest_holds_outside_too():
    def labelled(data, other):
        return replace(data, y=pd.Series(np.where(data.y, "ill", other[np.arange(len(data)) % 2])))

    home, away = labelled(HOME, np.array(["a", "b"])), labelled(AWAY, np.array(["b", "c"]))
    study = run(data=home, pos_label="ill", external={"away": away})
    assert outside(study, "away").truth.tolist() == AWAY.y.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": ["a"] * 900}, "takes two"),
        ({"sites": SITES[:5]}, "sites has 5"),
        ({"sites": np.where(SITES == "west", None, SITES)}, "300 rows have no site"),
        ({"sites": np.where(SITES == "west", "internal", SITES)}, "named 'internal'"),
        ({"sites": "hospital"}, "Unknown column of X 'hospital'"),
        ({"sites": SITES, "patients": np.arange(900) // 3}, "ids unique across the sites"),
        ({"sites": SITES, "external": {"west": AWAY}}, "named 'west'"),
        ({"external": [AWAY]}, "maps names to data sets"),
        ({"external": {"b": replace(AWAY, X=AWAY.X.iloc[:, 1:])}}, "'b': X lacks columns"),
        ({"external": {"b": replace(AWAY, X=AWAY.X.assign(x0="high"))}}, "'b': .*x0"),
        (
            {"external": {"b": replace(AWAY, y=AWAY.y + 1)}},
            "'b': Its y has classes that y lacks: 2",
        ),
        ({"external": {"b": replace(AWAY, pos_label=0)}}, "positive class is 0"),
        (
            {"external": {"b": replace(AWAY, sensitive_features=AWAY.y.to_frame("a"))}},
            "attributes a",
        ),
        (
            {"external": {"b": replace(AWAY, y=AWAY.y.mask(AWAY.X.x0 > 1, 2), pos_label=1)}},
            "has two",
        ),
        ({"selection": "encoding:much"}, "encoding:0.02"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_training(options, message, monkeypatch):
    monkeypatch.setattr(jobs, "run_trial", None)
    with pytest.raises(InputError, match=message):
        run(**options)


class Blinded(fairreg.ERMClassifier):
    """With `blind`, it never sees the last feature."""

    search_space = {"blind": (False, True)}  # noqa: RUF012
    blind: bool = False

    def build(self, task):
        model = super().build(task)
        kept = np.array([1, not self.blind], np.float32)
        model.encoder.register_forward_pre_hook(lambda _, x: x[0] * x[0].new_tensor(kept))
        return model


def test_the_least_encoding_is_a_selection_rule():
    rng = np.random.default_rng(0)
    y, sex = rng.integers(2, size=(2, 1500))
    data = Dataset(rng.normal(np.c_[2 * y, 4 * sex]), y, pd.DataFrame({"sex": sex}))
    study = run(
        [Blinded(), "repair"], data, budget=2, selection="encoding:0.02", settings={"epochs": 3}
    )
    own = study.trials.query("method == 'Blinded'")
    assert own["validation_encoding"].tolist() == pytest.approx([1, 0.5], abs=0.08)
    assert own["params"][own["chosen"]].item() == "blind=True"
    reported = study.by_method("sex", "attribute_encoding")["value"]
    assert reported["Blinded"] == own["validation_encoding"].iloc[1]
    assert "repair has no features of its own to probe" in study.notes[-1]


def test_external_images_are_encoded_once_and_resumed(empty_cache, tmp_path, monkeypatch):
    home, away = (Dataset(*images(40, seed)) for seed in (0, 1))
    options = {"data": home, "encoder": Counting(), "cv": 2, "out": tmp_path}
    Counting.seen = 0
    first = run(**options, external={"away": away})
    assert Counting.seen == 80
    other = run(**options, external={"away": replace(away, X=away.X[::-1])})
    assert not other.cohorts.equals(first.cohorts)
    monkeypatch.setattr(jobs, "run_trial", None)
    pd.testing.assert_frame_equal(run(**options, external={"away": away}).cohorts, first.cohorts)


def as_table(data, **more):
    frame = pd.concat([data.X.iloc[:, :6], data.sensitive_features], axis=1)
    ward = np.where(data.X["x7"] > 0, "Surgery", "ICU")
    return frame.assign(dx=np.where(data.y, "ill", "well"), ward=ward, **more)


def test_the_flags_and_a_config_give_the_same_study(cli, tmp_path):
    as_table(HOME, hospital=SITES, note="x").to_csv(tmp_path / "home.csv", index=False)
    away = as_table(AWAY, extra=1)
    away.to_csv(tmp_path / "clean.csv", index=False)
    typed = away.assign(dx=away["dx"].str.upper(), ward=away["ward"].str.lower()).iloc[:, ::-1]
    typed.to_csv(tmp_path / "typed.csv", index=False, sep=";", decimal=",")
    status, said, _ = cli(
        "compare", tmp_path / "home.csv", "--target", "dx", "--positive", "ill",
        "--sensitive", "attribute_0", "--site", "hospital", "--drop", "note,attribute_1",
        "--recode", "hospital:west=south", "--external", f"Boston={tmp_path / 'typed.csv'}",
        "--methods", "erm", "--cv", 2, "--seeds", 1, "--set", "epochs=2", "--jobs", 1,
        "--out", tmp_path / "flags",
    )  # fmt: skip
    assert status == 0 and "Outside, at Boston, erm's AUC goes from" in said
    (tmp_path / "study.toml").write_text("""
        methods = ["erm"]
        external.Boston = { path = "clean.csv" }
        study = { cv = 2, seeds = 1, n_jobs = 1 }
        settings = { epochs = 2 }
        slurm = { partition = "unused", time = 02:00:00 }
        [data]
        path = "home.csv"
        target = "dx"
        positive = "ill"
        sensitive = ["attribute_0"]
        site = "hospital"
        drop = ["note", "attribute_1"]
        recode = ["hospital:west=south"]
    """)
    study = fairreg.run_config(tmp_path / "study.toml")
    assert list(study.outside) == ["north", "south", "Boston"]
    written = pd.read_csv(tmp_path / "flags/cohorts.csv")
    assert written["value"].tolist() == pytest.approx(study.cohorts["value"].tolist())


def test_inside_and_outside_are_means_over_the_same_attributes():
    S = AWAY.sensitive_features
    external = {
        "one group": AWAY.take(S["attribute_0"] == 1),
        "unrecorded": replace(AWAY, sensitive_features=S.assign(attribute_0=None)),
    }
    study = run(["erm", "fair-probe"], external=external, cv=2)
    own = study.by_method("attribute_1", "delta_ed")["value"]
    for name in external:
        assert inside(study, name, "delta_ed").tolist() == pytest.approx(own.tolist())
        assert study.travel["inside"][name].item() == pytest.approx(own.diff().iloc[1])
    there = study.outside["unrecorded"].by_method("attribute_1", "delta_ed")
    assert there["noise_floor"].notna().all()
    assert "Outside: unrecorded" in study.to_html()


def test_inside_leaves_out_the_findings_and_classes_that_a_cohort_lacks():
    data = make_shortcut_findings(1200)
    home, away = data.take(range(800)), data.take(range(800, 1200))
    study = run(data=home, external={"away": replace(away, y=away.y.iloc[:, :2])})
    aucs = study.by_target.query("metric == 'auc'")["value"]
    assert inside(study, "away", "auc").item() == pytest.approx(aucs[:2].mean())

    labels = DATA.y + (DATA.X["x0"] > DATA.X["x0"].median())
    home, away = (replace(DATA, y=labels).take(k) for k in (range(900), range(900, 1500)))
    study = run(data=home, external={"away": away.take(away.y < 2)})
    assert set(study.outside["away"].inside["erm"][0].labels[0].y) == {0, 1}


def test_an_unrecorded_group_that_is_too_small_outside_is_left_out_inside_too():
    def with_blanks(data, n_cases):
        blank = data.y.groupby(data.y).cumcount() < np.where(data.y, n_cases, 35)
        return replace(
            data, sensitive_features=data.sensitive_features.iloc[:, :1].mask(blank, axis=0)
        )

    study = run(data=with_blanks(HOME, 30), external={"away": with_blanks(AWAY, 3)}, cv=2)
    assert "not recorded" in set(study.group_aucs["group"])
    assert set(study.outside["away"].inside["erm"][0].sample.attributes.codes[:, 0]) == {-1, 0, 1}
    assert not any("fewer than 5 patients" in note for note in study.notes)
    assert study.notes[-1].endswith("take part in the gaps: attribute_0: not recorded.")


class FailsWithoutWest(fairreg.ERMClassifier):
    def build(self, task):
        assert task.n_rows < 400
        return super().build(task)


def test_a_method_that_lacks_a_site_is_compared_only_in_pairs():
    sites = np.array(["north", "south", "west"]).repeat([400, 400, 100])
    study = run(["erm", "fair-probe", FailsWithoutWest()], sites=sites)
    assert study.incomplete == ["FailsWithoutWest"]
    assert "FailsWithoutWest" not in study.against_best.reset_index()[["method", "best"]].to_numpy()
    assert any("Read only its differences" in said for said in study.findings())


def test_an_external_table_is_filtered_as_the_training_one_and_may_differ_in_its_keys(tmp_path):
    views = np.array(["PA", "lateral"])
    as_table(HOME, view=views[np.arange(900) % 2], id=range(900)).to_csv(tmp_path / "home.csv")
    as_table(AWAY, view=views[np.arange(600) % 2]).to_csv(tmp_path / "views.csv")
    as_table(AWAY).assign(dx=AWAY.y).to_csv(tmp_path / "coded.csv")
    (tmp_path / "study.toml").write_text("""
        methods = ["erm"]
        external.views = { path = "views.csv", patient = false }
        external.coded = { path = "coded.csv", patient = false, positive = 1 }
        study = { cv = false, seeds = 1, n_jobs = 1 }
        settings = { epochs = 1 }
        [data]
        path = "home.csv"
        target = "dx"
        negative = "well"
        patient = "id"
        sensitive = ["attribute_0"]
        where = { view = "PA" }
    """)
    study = fairreg.run_config(tmp_path / "study.toml")
    assert outside(study, "views").truth.tolist() == AWAY.y[::2].tolist()
    assert outside(study, "coded").truth.tolist() == AWAY.y.tolist()
    assert "coded: It has no column 'view', so its rows are not filtered by that." in study.notes
