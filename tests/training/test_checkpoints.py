import stat
from dataclasses import asdict

import numpy as np
import pytest

import fairreg
from fairreg.metrics.selection import RULES, Candidate, SelectionRule
from fairreg.training import checkpoints
from fairreg.training.validation import choose_epoch, contenders
from samples import table

X, Y, S = table(120)


class Interrupted(fairreg.ERMClassifier):
    batches_left = 0

    def loss(self, model, batch):
        Interrupted.batches_left -= 1
        if Interrupted.batches_left == 0:
            raise KeyboardInterrupt
        return super().loss(model, batch)


def fit(epochs, **params):
    model = Interrupted(epochs=epochs, batch_size=120, random_state=0, **params)
    return model.fit(X, Y, sensitive_features=S, validation=table(120, seed=1))


@pytest.mark.parametrize("name", [*RULES, "delta_ed", "delta_ed:0.05"])
def test_the_epochs_kept_are_those_that_the_rule_can_still_choose(name):
    rule = SelectionRule.parse(name)
    most = {"auc": 1, "worst-group-auc": 1, "delta_ed": 1}.get(name, 5)
    for seed in range(30):
        rng, history, kept = np.random.default_rng(seed), [], set()
        for epoch in range(25):
            scores = rng.integers(10, size=3) / 100  # With many ties.
            history.append({"epoch": epoch, **asdict(Candidate(*scores, rng.random() < 0.3))})
            earlier, kept = kept, set(contenders(rule, history))
            assert choose_epoch(rule, history) in kept
            assert kept <= earlier | {epoch}
            assert len(kept) <= most


def test_what_is_written_grows_with_the_epochs_and_no_faster(tmp_path, monkeypatch):
    write, sizes, modes, counts = checkpoints._write, [], set(), []

    def measured(path, state):
        write(path, state)
        sizes.append(path.stat().st_size)
        modes.add(stat.S_IMODE(path.stat().st_mode))
        counts.append(len(list(tmp_path.iterdir())))

    monkeypatch.setattr(checkpoints, "_write", measured)
    fit(2, checkpoint=tmp_path, selection="auc")
    short = sum(sizes)
    sizes.clear()
    fit(20, checkpoint=tmp_path, selection="auc")
    assert sum(sizes) < 10.5 * short
    assert modes == {0o600}
    assert max(counts) <= 3  # The progress, the best epoch, and the one that it replaces.


def test_a_resumed_fit_goes_back_to_an_epoch_from_before_the_break(tmp_path, monkeypatch):
    params = {"selection": "gap:1", "lr": 0.03}
    whole = fit(8, **params)
    assert whole.history_["chosen"].argmax() < 7
    for lose_snapshots in (False, True):
        monkeypatch.setattr(Interrupted, "batches_left", 8)
        with pytest.raises(KeyboardInterrupt):
            fit(8, checkpoint=tmp_path, **params)
        if lose_snapshots:
            next(tmp_path.glob("*-1-*.pt")).unlink()
            with pytest.warns(fairreg.FairregWarning, match="run again"):
                resumed = fit(8, checkpoint=tmp_path, **params)
        else:
            resumed = fit(8, checkpoint=tmp_path, **params)
        assert Interrupted.batches_left == (-8 if lose_snapshots else -1)
        np.testing.assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
        assert not list(tmp_path.iterdir())
