"""Looks inside a fitted model, as FCRO's figures do."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fairreg.data.containers import as_array
from fairreg.data.groups import encode_attributes
from fairreg.data.inputs import as_inputs
from fairreg.errors import InputError, import_extra
from fairreg.methods.debiaser import Debiaser
from fairreg.metrics.probes import probe_attributes as probe_attributes
from fairreg.nn.settings import default_settings
from fairreg.report import representations


def sensitive_variance(model: Debiaser) -> "pd.Series[float]":
    """The share of a fitted FCRO model's sensitive representation that each rank captures."""
    check_is_fitted(model)
    if not hasattr(model, "sensitive_variance"):
        raise InputError(f"{type(model).__name__} has no sensitive branch that was trained.")
    shares = model.sensitive_variance()
    return pd.Series(shares, pd.RangeIndex(1, len(shares) + 1, name="rank"), name="share")


def plot_sensitive_variance(model: Debiaser, max_rank: int = 12) -> Figure:
    """Draw `sensitive_variance`."""
    return representations.variance_by_rank(sensitive_variance(model).iloc[:max_rank])


def plot_representation(
    representation: Any,
    *,
    sensitive_features: Any,
    patients: Any = None,
    max_points: int = 2000,
    random_state: int = 0,
) -> Figure:
    """Draw the t-SNE of ``model.embed(X)`` by subgroup, beside `probe_attributes`.

    Groups can look mixed in t-SNE and still be easy to read, which is why the probe is there.
    """
    features = as_array(representation, "representation").astype(float)
    joint = encode_attributes(sensitive_features, len(features)).joint()
    known = np.flatnonzero(joint.codes >= 0)
    rows = np.random.default_rng(random_state).permutation(known)[:max_points]
    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=random_state)
    flat = tsne.fit_transform(features[rows])
    points = {label: flat[joint.codes[rows] == code] for code, label in enumerate(joint.labels)}
    probe = probe_attributes(
        features,
        sensitive_features=sensitive_features,
        patients=patients,
        random_state=random_state,
    )
    return representations.embedding_and_probe(points, probe)


@default_settings()
def grad_cam(model: Debiaser, X: Any, *, label: Any = None) -> NDArray[np.float32]:
    """Grad-CAM++ maps in [0, 1], shaped (n, size, size), over the images as the model sees them.

    `label` is the class or finding to explain; by default each image's most probable one. The maps
    come from the last feature map, or from the patch tokens that enter a transformer's last block.
    It needs the ``gradcam`` extra.
    """
    cam = import_extra("pytorch_grad_cam", "gradcam")
    pixels, task = _pixels(model, X), model.task_
    network = copy.deepcopy(nn.Sequential(*task.fixed_layers(), model.model_)).eval()
    targets = None if label is None else [lambda logits: logits[task.position_of(label)]] * 8
    layer, maps = _last_spatial_layer(network, pixels[:1]), []
    if not task.findings:
        network.register_forward_hook(_contrast)
    with cam.GradCAMPlusPlus(network, [layer], _as_grid) as explain:
        for batch in pixels.split(8):
            # A frozen backbone has no gradients to follow unless its input asks for them.
            maps.append(explain(batch.clone().requires_grad_(), targets and targets[: len(batch)]))
    return np.concatenate(maps)


def plot_grad_cam(model: Debiaser, X: Any, *, label: Any = None) -> Figure:
    """Draw a few images above their `grad_cam` maps."""
    images = _pixels(model, X).permute(0, 2, 3, 1).numpy()
    state = model.task_.source.state
    if "std" in state:
        images = (images * state["std"] + state["mean"]).clip(0, 1)
    else:
        images = (images - images.min()) / np.ptp(images)
    return representations.heat_maps(images, grad_cam(model, X, label=label))


def _contrast(network: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
    """Logits less their mean, since what all classes share explains no decision."""
    return logits - logits.mean(1, keepdim=True)


def _pixels(model: Debiaser, X: Any) -> Tensor:
    check_is_fitted(model)
    inputs = as_inputs(X)
    if "table" in (inputs.kind, model.task_.kind) or model.task_.source.takes == "volumes":
        raise InputError("Grad-CAM needs images, and a model that was fitted on images.")
    return model.task_.source.transform(inputs.take(range(len(inputs))).rows, False)


def _last_spatial_layer(network: nn.Module, example: Tensor) -> nn.Module:
    calls: list[tuple[nn.Module, int]] = []

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        is_map = isinstance(output, Tensor) and output.ndim in (3, 4) and output.shape[2] > 1
        if is_map and "Pool" not in type(layer).__name__:
            calls.append((layer, output.ndim))

    hooks = [layer.register_forward_hook(note) for layer in network.modules()]
    with torch.no_grad():
        network(example)
    for hook in hooks:
        hook.remove()
    norms = [layer for layer, ndim in calls if ndim == 3 and isinstance(layer, nn.LayerNorm)]
    grids = [layer for layer, ndim in calls if ndim == 4]
    # After the last attention, patch tokens no longer reach the class token, so this takes that
    # block's first norm. A network that stops early, or pools first, ends on the block's second.
    last_two = set(norms[-2:])
    if len(last_two) == 2 and any(last_two <= set(m.children()) for m in network.modules()):
        return norms[-2]
    if len(norms) < 3 and not grids:
        raise InputError(
            "Grad-CAM finds no feature map in this model's trainable or cached network."
        )
    return norms[-3] if len(norms) >= 3 else grids[-1]


def _as_grid(activations: Tensor) -> Tensor:
    if activations.ndim == 4:
        return activations
    side = int(activations.shape[1] ** 0.5)  # Class and register tokens come first.
    patches = activations[:, -side * side :].transpose(1, 2)
    return patches.reshape(len(patches), -1, side, side)
