"""What only a GPU runs in use, run here on a CPU."""

import multiprocessing
import threading
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as T

import fairreg
from fairreg.data.inputs import as_inputs
from fairreg.nn.runtime import Runtime
from fairreg.training import loading
from fairreg.training.recipe import Recipe
from fairreg.training.steps import Optimisation
from fairreg_encoders.cnn import pool_by_products
from fairreg_frp.poincare import by_differences, euclidean
from samples import image_files, python


def plain(image):
    return T.to_image(image).float()


def decoded(paths, workers, *, fork=True, augmented=False, transform=plain):
    network = torch.nn.Flatten()
    encoder = fairreg.ModuleEncoder(
        network,
        transform,
        lambda image: T.to_image(image) * torch.rand(1),
    )
    network.lock = threading.Lock()  # Nothing can pickle the encoder now.
    requests = [loading.Request([k, k + 1], [k, k + 1] if augmented else None) for k in range(12)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "count_workers", lambda *_: workers)
        patch.setattr(loading, "can_fork", lambda: fork)
        runtime = Runtime(torch.device("cpu"), torch.float32)
        return torch.cat(list(loading.load_batches(encoder, as_inputs(paths), requests, runtime)))


@pytest.fixture
def spawning():
    """A spawned worker would pickle the encoder, and import a script that has no main guard."""
    usual = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.mark.usefixtures("spawning")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("augmented", [False, True])
@pytest.mark.parametrize("fork", [False, *[True] * loading.can_fork()])
def test_workers_need_no_pickling_and_give_the_same_batches(tmp_path, fork, augmented):
    paths, _, _ = image_files(tmp_path, 16)
    expected = decoded(paths, 0, augmented=augmented)
    assert torch.equal(decoded(paths, 2, fork=fork, augmented=augmented), expected)


@pytest.mark.skipif(not loading.can_fork(), reason="only forked workers share memory")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_workers_deliver_the_same_batches_when_shared_memory_is_full(tmp_path, monkeypatch):
    def no_room(*_):
        raise RuntimeError("No space left on device")

    paths, _, _ = image_files(tmp_path, 16)
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", no_room)
    assert torch.equal(decoded(paths, 2), decoded(paths, 0))


def test_without_fork_two_batches_are_still_decoded_at_once(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def beside_another(image):
        both.wait()
        return plain(image)

    paths, _, _ = image_files(tmp_path, 16)
    assert torch.equal(decoded(paths, 2, fork=False, transform=beside_another), decoded(paths, 0))


IN_A_STUDYS_PROCESS = """
import joblib
def decode():
    import threading, torch, fairreg
    from fairreg.data.inputs import as_inputs
    from fairreg.nn.runtime import Runtime
    from fairreg.training import loading
    loading.count_workers = lambda *_: 2
    pixels, network = torch.arange(64.0).reshape(4, 4, 4), torch.nn.Flatten()
    encoder = fairreg.ModuleEncoder(network, lambda image: torch.as_tensor(image))
    network.lock, runtime = threading.Lock(), Runtime(torch.device("cpu"), torch.float32)
    requests = [loading.Request([k]) for k in range(4)]
    batches = loading.load_batches(encoder, as_inputs(pixels.numpy()), requests, runtime)
    return torch.equal(torch.cat(list(batches)), pixels)
print(*joblib.Parallel(2)([joblib.delayed(decode)()]))
"""


@pytest.mark.long
def test_workers_start_inside_a_studys_processes():
    assert python(IN_A_STUDYS_PROCESS) == "True\n"


def test_fused_sgd_goes_on_from_no_momentum_after_a_skipped_first_step():
    layer = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9, fused=True)
    factors = iter([float("inf"), 1.0])
    step = fairreg.Step(lambda _: layer.weight.sum() * next(factors), layer, optimizer=optimizer)
    runtime = Runtime(torch.device("cpu"), torch.float16)
    updates = Optimisation([step], layer, Recipe(1, 1, 0.1, 0.0), runtime)
    for expected in (1.0, 0.9):
        updates.update(SimpleNamespace(weight=torch.ones(1)))
        assert layer.weight.flatten().tolist() == pytest.approx([expected] * 2)
    assert optimizer.state[layer.weight]["momentum_buffer"].tolist() == [[1, 1]]


@pytest.mark.parametrize("side", [2, 3, 5, 6, 8])
def test_pooling_for_mps_equals_adaptive_pooling(side):
    maps = torch.randn(2, 3, side, side + 1)
    torch.testing.assert_close(pool_by_products(maps, 4), F.adaptive_avg_pool2d(maps, 4))


def test_distances_for_mps_equal_cdist_with_their_gradients():
    points = torch.randn(5, 4)[[0, 0, 1, 2, 3, 4]].requires_grad_()
    ours, theirs = by_differences(points), euclidean(points)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(d.sum(), points) for d in (ours, theirs)))
