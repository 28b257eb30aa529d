"""FRP's paper preset on an untrained ViT-B/16: training against the plain recipe, and prediction.

    python benchmarks/speed/frp.py

Both runs are scaled up from measured steps.
"""

import itertools
import statistics
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import pandas as pd
import torch
from PIL import Image
from sklearn.base import clone
from torch import Tensor, nn
from torch.nn import functional as F

import fairreg
import timing
from fairreg_frp.graph import Graph, Modulator, PromptSynthesis
from timing import BASELINES, DEVICE, MIXED, RUNTIME, announce, empty_cache, jpeg_files, labels

IMAGES, EPOCHS, VIEWS, BATCH, N_CTX = 7000, 50, 4, 32, 32
STEPS = EPOCHS * -(-IMAGES // BATCH)
FINDINGS = [
    "atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema", "fibrosis",
    "hernia", "infiltration", "mass", "nodule", "pleural thickening", "pneumonia", "pneumothorax",
]  # fmt: skip
TICKS: list[float] = []
now = timing.cpu_time if DEVICE.type == "cpu" else timing.now
seconds, fastest = partial(timing.seconds, clock=now), partial(timing.fastest, clock=now)


def relational_modules() -> nn.ModuleList:
    graph = Graph(
        512, layers=2, dropout=0.1, curvature=1, learn_curvature=False, modulator=Modulator(5)
    )
    return nn.ModuleList([graph, PromptSynthesis(512, torch.Size([N_CTX, 512]))]).to(DEVICE)


def plain_steps(clip: Any, paths: Sequence[Path]) -> list[Callable[[], None]]:
    """The paper's step in float32, and under plain autocast. Decoding is left out.

    It encodes the images at every step, and all 77 text positions of each class.
    """
    device = clip.logit_scale.device
    preprocess = open_clip.image_transform(224, is_train=True)
    pixels = torch.stack([preprocess(Image.open(path)) for path in paths]).to(device)
    y, attributes = torch.arange(BATCH, device=device) % 2, torch.rand(BATCH, 5, device=device)
    tokens = open_clip.tokenize([f"{'X ' * N_CTX}{name}." for name in ("0", "1")]).to(device)
    graph, synthesis = modules = relational_modules().to(device)
    context = nn.Parameter(0.02 * torch.randn(N_CTX, 512, device=device))
    optimizer = torch.optim.SGD(
        [context, *modules.parameters()], 0.002, momentum=0.9, weight_decay=5e-4
    )

    def step(mixed: bool) -> None:
        autocast = partial(torch.autocast, device.type, RUNTIME.dtype, enabled=mixed)
        with torch.no_grad(), autocast():
            features = clip.encode_image(pixels, normalize=True).float()
        prompt = context + synthesis(features, graph(features, attributes))
        x = clip.token_embedding(tokens)
        x = torch.cat([x[:, :1], prompt.expand(2, -1, -1), x[:, 1 + N_CTX :]], dim=1)
        with autocast():
            x = clip.transformer(x + clip.positional_embedding, attn_mask=clip.attn_mask)
        ends = clip.ln_final(x.float())[torch.arange(2), tokens.argmax(1)]
        classes = F.normalize(ends @ clip.text_projection, dim=-1)
        losses = F.cross_entropy(clip.logit_scale.exp() * features @ classes.T, y, reduction="none")
        optimizer.zero_grad()
        (losses.mean() + 0.1 * losses.view(4, -1).mean(1).var()).backward()
        optimizer.step()

    return [partial(step, False), partial(step, MIXED)]


def step_seconds(clf: Any, paths: Sequence[Path], y: Any, S: Any) -> float:
    """The median step of a fit. Rows are repeated, so that few steps begin an epoch."""
    rows = [row % len(paths) for row in range(16 * BATCH)]
    TICKS.clear()
    clone(clf).set_params(epochs=2).fit(
        [paths[row] for row in rows], y.take(rows, axis=0), sensitive_features=S[rows]
    )
    return statistics.median(b - a for a, b in itertools.pairwise(TICKS))


def scaled_up_seconds(clf: Any, paths: Sequence[Path], y: Any, S: Any) -> tuple[float, float]:
    """What the whole run spends on encoding, and on training. The cache must lack the images."""
    with empty_cache():  # What happens once in a program must not be scaled up.
        clf.fit(paths[:4], y[:4], sensitive_features=S[:4])
    cold = seconds(lambda: clf.fit(paths, y, sensitive_features=S))
    warm = seconds(lambda: clf.fit(paths, y, sensitive_features=S))
    return (cold - warm) * IMAGES / len(paths), STEPS * step_seconds(clf, paths, y, S)


def print_findings(clf: Any, paths: Sequence[Path], S: Any) -> None:
    present = np.random.default_rng(0).integers(2, size=(len(paths), len(FINDINGS)))
    table = pd.DataFrame(present, columns=FINDINGS)
    one, many = (step_seconds(clf, paths, y, S) for y in (table["edema"], table))
    print(f"A step with {len(FINDINGS)} findings takes {many / one:.1f} times a step with one")


def print_profile(clf: Any) -> None:
    """Where a step on cached features goes."""
    graph, synthesis = modules = relational_modules()
    model, nodes = clf.model_.to(DEVICE), F.normalize(torch.randn(BATCH, 512, device=DEVICE))
    optimizer = clf.recipe_.make_optimizer(modules.parameters(), 0.002)

    def prompt_maps() -> None:
        synthesis.zero_grad()
        synthesis(nodes, nodes).sum().backward()

    parts = {
        "text tower": lambda: model.tower(model.context).sum().backward(),
        "graph": lambda: graph(nodes, torch.rand(BATCH, 5, device=DEVICE)).sum().backward(),
        "prompt maps": prompt_maps,
        "optimiser": optimizer.step,
    }
    with RUNTIME.active():
        times = zip(parts, fastest(*parts.values(), repeats=5), strict=True)
    print("A step: " + ", ".join(f"{name} {1000 * t:.0f} ms" for name, t in times))


class Clocked(fairreg.FRPClassifier):
    def _task_losses(self, logits: Tensor, batch: fairreg.Batch) -> Tensor:
        TICKS.append(now())
        return super()._task_losses(logits, batch)


def main() -> None:
    announce("FRP, ViT-B/16")
    clip = (
        open_clip.CLIP(**open_clip.get_model_config("ViT-B-16-quickgelu"))
        .eval()
        .requires_grad_(False)
    )
    encoder = fairreg.CLIPEncoder(clip, stretch=False, blocks="last")
    count = BATCH if DEVICE.type == "cpu" else 32 * BATCH
    y, S = labels(count)
    with jpeg_files(count) as paths, empty_cache():
        clf: Any = Clocked(encoder=encoder, preset="paper", views=VIEWS, epochs=1, verbose=False)
        steps = plain_steps(clip.to(DEVICE), paths[:BATCH])
        plain = fastest(*steps, repeats=2 if DEVICE.type == "cpu" else 10)
        for precision in ("float32", "auto") if MIXED and DEVICE.type == "cpu" else ("auto",):
            encoding, training = scaled_up_seconds(clf.set_params(precision=precision), paths, y, S)
            print(
                f"Ours with precision={precision!r}, scaled up: {encoding / 60:.1f} min encoding, "
                f"{training / 60:.1f} min training"
            )
            for name, step in zip(BASELINES, plain, strict=True):
                ratio = STEPS * step / (encoding + training)
                print(
                    f"  {name}: {STEPS * step / 60:.0f} min, and ours is {ratio:.1f} times faster"
                )
        print_findings(clf, paths, S)
        print_profile(clf)

        pixels = clf.task_.source.transform(paths, False).to(DEVICE)

        def bare() -> None:
            with torch.no_grad(), RUNTIME.active(), fairreg.mixed_precision():
                for batch in pixels.split(8 if DEVICE.type == "cpu" else 128):
                    clip.visual(batch)

        def predict() -> None:
            with empty_cache():
                clf.predict_proba(paths)

        ours, encoder_alone = fastest(predict, bare, repeats=2)
        print(f"Prediction: {ours / encoder_alone:.2f} times the bare encoder")


if __name__ == "__main__":
    with timing.one_thread() if DEVICE.type == "cpu" else nullcontext():
        main()
