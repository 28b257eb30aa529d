"""One step of FCRO, fine-tuning an untrained DenseNet-121 at 224 px, against the paper's recipe.

python benchmarks/speed/fcro.py
"""

import itertools
from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import fairreg
from timing import DEVICE, announce, fastest, jpeg_files, labels, now

BATCH = 16 if DEVICE.type == "cpu" else 128
STEPS = 4
TICKS: list[float] = []


class Untrained(fairreg.TimmEncoder):
    def load(self) -> nn.Module:
        return timm.create_model(self.name, num_classes=0)


class Clocked(fairreg.FCROClassifier):
    def penalties(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        TICKS.append(now())
        return super().penalties(*arguments)


def plain_recipe() -> tuple[Callable[[], object], Callable[[], object]]:
    """A float32 step that runs both branches, and its sensitive branch alone. No decoding."""
    target, sensitive = (
        timm.create_model("densenet121", num_classes=128).to(DEVICE) for _ in range(2)
    )
    head, x = nn.Linear(128, 2).to(DEVICE), torch.randn(BATCH, 3, 224, 224, device=DEVICE)
    y, basis = torch.arange(BATCH, device=DEVICE) % 2, torch.eye(128, device=DEVICE)[:, :3]
    optimizer = torch.optim.Adam(
        [*target.parameters(), *head.parameters()], 1e-4, weight_decay=4e-4
    )

    def attributes() -> Tensor:
        with torch.no_grad():
            return F.normalize(sensitive.eval()(x))

    def step() -> None:
        a, z = attributes(), F.normalize(target(x))
        row = ((z - z.mean(0)).T @ (a - a.mean(0))).square().mean()
        loss = F.cross_entropy(head(z), y) + 80 * (z @ basis).square().sum(1).mean() + 500 * row
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step, attributes


def main() -> None:
    announce(f"FCRO, DenseNet-121, batches of {BATCH}")
    clf: Any = Clocked(
        encoder=Untrained("densenet121"), finetune=True, batch_size=BATCH, epochs=STEPS,
        sensitive_epochs=1, verbose=False,
    )  # fmt: skip
    count = BATCH if DEVICE.type == "cpu" else 16 * BATCH
    y, S = labels(count)
    with jpeg_files(count) as paths:
        clf.fit(paths, y, sensitive_features=S)
    gaps = sorted(b - a for a, b in itertools.pairwise(TICKS))
    ours, (plain, branch) = gaps[len(gaps) // 2], fastest(*plain_recipe())
    print(
        f"Paper's recipe: {plain:.2f} s a step, of which the sensitive branch takes {branch:.2f} s"
    )
    print(f"Ours, decoding and augmentation included: {ours:.2f} s")
    print(f"{plain / ours:.2f} times faster (target 2.5, with bfloat16)")


if __name__ == "__main__":
    main()
