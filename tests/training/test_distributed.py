import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import fairreg
from samples import Counting, command, images, table


class BatchNormAct2d(torch.nn.BatchNorm2d):
    """A norm that holds its activation, as timm's does in DenseNet."""

    def forward(self, x):
        return super().forward(x).relu()


def with_batch_norm():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(1, 6, 3, 2), BatchNormAct2d(6), torch.nn.AdaptiveAvgPool2d(2)
    return fairreg.ModuleEncoder(torch.nn.Sequential(*layers))


@mock.patch("fairreg.training.recipe.epochs_for", lambda *_, **__: 10)  # FCRO's helper stages.
def predictions():
    """Batches of odd size, with losses on the whole batch, and no dropout."""
    X, y, S = table(75)
    common = {
        "epochs": 2,
        "batch_size": 25,
        "optimizer": "sgd",
        "lr": 0.003,
        "weight_decay": 0,
        "random_state": 0,
    }
    on_table = common | {"encoder": fairreg.MLPEncoder(dropout=0)}
    methods = [
        fairreg.FCROClassifier(**on_table),
        fairreg.FRPClassifier(dropout=0, lambda_fair=5, **on_table),
        fairreg.AdvClassifier(**on_table),
        fairreg.GroupDROClassifier(**on_table),
    ]
    found = [method.fit(X, y, sensitive_features=S).predict_proba(X) for method in methods]
    X, y, S = images(75)
    fairreg.ERMClassifier(encoder=Counting(), precision="float32", epochs=1).fit(X, y)
    Counting.seen = 0  # The sensitive branch finds its frozen features in the cache.
    tuned = fairreg.FCROClassifier(
        encoder=Counting(), finetune=True, precision="float32", **common
    ).fit(X, y, sensitive_features=S)
    encoded = Counting.seen
    normalised = fairreg.FCROClassifier(
        encoder=with_batch_norm(), finetune=True, end_to_end=True, precision="float32", **common
    ).fit(X, y, sensitive_features=S)
    return np.array([*found, tuned.predict_proba(X), normalised.predict_proba(X)]), encoded


@pytest.mark.long
@pytest.mark.usefixtures("on_cpu")
def test_two_processes_share_the_work_and_equal_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        *command("from torch.distributed.run import main; main()"),
        "--no-python",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "CUDA_VISIBLE_DEVICES": "",
    }
    rank = command(f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')", tmp_path)
    done = subprocess.run(
        [*launch, *rank], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    expected, encoded = predictions()
    for rank in range(2):
        with np.load(tmp_path / f"{rank}.npz") as found:
            assert found["probabilities"] == pytest.approx(expected, abs=1e-4)
            assert found["encoded"] == encoded * 13 / 25


if __name__ == "__main__":
    probabilities, count = predictions()
    clf = fairreg.ERMClassifier(epochs=1).fit(*table(75)[:2])
    time.sleep(os.environ["RANK"] == "0")
    clf.save(Path(sys.argv[1], "model"))
    fairreg.load(Path(sys.argv[1], "model"))  # It is there, however late the first process is.
    np.savez(Path(sys.argv[1], os.environ["RANK"]), probabilities=probabilities, encoded=count)
