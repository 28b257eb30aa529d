"""One step of FCRO, fine-tuning an untrained DenseNet-121 at 224 px, against the paper's recipe.

python benchmarks/speed/fcro.py
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional as F

import fairreg
from timing import BASELINES, DEVICE, MIXED, RUNTIME, announce, fastest, jpeg_files, labels, now

BATCH = 16 if DEVICE.type == "cpu" else 128
STEPS = 6 if DEVICE.type == "cpu" else 64
TICKS: list[float] = []


class Untrained(fairreg.TimmEncoder):
    def load(self) -> nn.Module:
        return timm.create_model(self.name, num_classes=0)


def tick(module: nn.Module, *arguments: Any) -> None:
    if isinstance(module, fairreg.FCROLoss):
        TICKS.append(now())


def plain_recipe() -> Callable[[bool], None]:
    """A step that runs both branches, in float32 or under autocast. Decoding is left out."""
    target, sensitive = (
        timm.create_model("densenet121", num_classes=128).to(DEVICE) for _ in range(2)
    )
    head, x = nn.Linear(128, 2).to(DEVICE), torch.randn(BATCH, 3, 224, 224, device=DEVICE)
    y, basis = torch.arange(BATCH, device=DEVICE) % 2, torch.eye(128, device=DEVICE)[:, :3]
    optimizer = torch.optim.Adam(
        [*target.parameters(), *head.parameters()], 1e-4, weight_decay=4e-4
    )

    def step(mixed: bool) -> None:
        with torch.autocast(DEVICE.type, RUNTIME.dtype, enabled=mixed):
            with torch.no_grad():
                a = sensitive.eval()(x)
            z = target(x)
        a, z = F.normalize(a.float()), F.normalize(z.float())
        row = ((z - z.mean(0)).T @ (a - a.mean(0))).square().mean()
        loss = F.cross_entropy(head(z), y) + 80 * (z @ basis).square().sum(1).mean() + 500 * row
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def main() -> None:
    announce(f"FCRO, DenseNet-121, batches of {BATCH}")
    clf = fairreg.FCROClassifier(
        encoder=Untrained("densenet121"), finetune=True, batch_size=BATCH, epochs=1,
        lr=1e-4, end_to_end=True, sensitive_epochs=1, verbose=False,
    )  # fmt: skip
    count = STEPS * BATCH
    y, S = labels(count)
    with jpeg_files(count) as paths, nn.modules.module.register_module_forward_pre_hook(tick):
        clf.fit(paths, y, sensitive_features=S)
    gaps = sorted(b - a for a, b in itertools.pairwise(TICKS))
    ours, step = gaps[len(gaps) // 2], plain_recipe()
    print(f"Ours, decoding and augmentation included: {ours:.2f} s a step")
    plain = fastest(partial(step, False), partial(step, MIXED))
    for name, taken in zip(BASELINES, plain, strict=True):
        print(f"{name}: {taken:.2f} s, and ours is {taken / ours:.2f} times faster")


if __name__ == "__main__":
    main()
