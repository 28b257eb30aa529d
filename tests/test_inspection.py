import numpy as np
import pytest

import fairreg
from fairreg import inspection
from samples import images, table


def test_the_sensitive_representation_is_of_low_rank():
    X, y, S = table(600)
    clf = fairreg.FCROClassifier(epochs=2, sensitive_epochs=90, random_state=0).fit(
        X, y, sensitive_features=S
    )
    shares = inspection.sensitive_variance(clf)
    assert shares.is_monotonic_increasing
    assert shares[3] > 0.7 > shares[1]
    assert (
        inspection.plot_sensitive_variance(clf).axes[0].lines[0].get_ydata().tolist()
        == shares[:12].tolist()
    )
    with pytest.raises(fairreg.InputError, match="no sensitive branch"):
        inspection.sensitive_variance(fairreg.ERMClassifier(epochs=1).fit(X, y))


def test_the_probe_reads_what_is_there_and_nothing_else():
    X, _, S = table(300)
    S = S.assign(coin=np.random.default_rng(1).choice(["heads", "tails", None], 300))
    probe = inspection.probe_attributes(X, sensitive_features=S)
    assert probe["attribute_0"] > 0.95
    assert probe["coin"] == pytest.approx(0.5, abs=0.12)
    scatter, bars = inspection.plot_representation(X, sensitive_features=S, max_points=80).axes
    assert sum(len(points.get_xdata()) for points in scatter.lines) == 80
    assert [bar.get_width() for bar in bars.patches] == probe.tolist()


def test_grad_cam_finds_the_corner_that_decides():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = rng.integers(60, size=(200, 48, 48), dtype=np.uint8)
    X[y == 1, 4:16, 4:16] = 255
    clf = fairreg.ERMClassifier(encoder="cnn", epochs=4, random_state=0).fit(X, y)
    heat = inspection.grad_cam(clf, X[y == 1][:10], label=1).mean(0)
    assert heat[:24, :24].mean() > 1.5 * heat[24:, 24:].mean()


@pytest.mark.parametrize("method", ["erm", "frp"])
def test_grad_cam_passes_through_a_frozen_transformer(clip, method):
    X, y, S = images()
    clf = fairreg.create(method, encoder=clip, epochs=1, random_state=0).fit(
        X, y, sensitive_features=S
    )
    assert inspection.grad_cam(clf, X[:9]).std() > 0
    assert len(inspection.plot_grad_cam(clf, X[:3]).axes) == 6


def test_grad_cam_finds_each_findings_own_corner():
    rng = np.random.default_rng(0)
    Y, X = rng.integers(2, size=(300, 2)), rng.integers(60, size=(300, 48, 48), dtype=np.uint8)
    X[Y[:, 0] == 1, 4:16, 4:16] = 255
    X[Y[:, 1] == 1, 32:44:2, 32:44] = 255
    clf = fairreg.ERMClassifier(encoder="cnn", epochs=6, random_state=0).fit(X, Y)
    first, second = (inspection.grad_cam(clf, X[Y.all(1)][:10], label=k).mean(0) for k in (0, 1))
    assert (first - second)[:24, :24].mean() > 0 > (first - second)[24:, 24:].mean()
