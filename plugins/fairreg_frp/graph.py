"""The relational graph over a batch, and the prompt that it makes (Algorithm 1, lines 3 to 18)."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg_frp import poincare


class Modulator(nn.Module):
    """Reweights edges by the attributes at their two ends (lines 7 and 8)."""

    def __init__(self, n_columns: int, hidden: int = 16) -> None:
        super().__init__()
        # The first layer of MLP([s_i; s_j]), in two halves, so that it runs on rows and not pairs.
        self.source = nn.Linear(n_columns, hidden)
        self.target = nn.Linear(n_columns, hidden, bias=False)
        self.weigh = nn.Linear(hidden, 1)
        self.mu_logit = nn.Parameter(torch.zeros(()))

    def forward(self, base: Tensor, attributes: Tensor) -> Tensor:
        pairs = torch.relu(self.source(attributes)[:, None] + self.target(attributes))
        weights = self.weigh(pairs)[..., 0].sigmoid()
        fair = base * (weights + weights.T) / 2
        fair = fair / fair.sum(dim=1, keepdim=True).clamp(min=1e-12)
        return torch.lerp(base, fair, self.mu_logit.sigmoid())


class Graph(nn.Module):
    """Message passing in the ball, or in flat space if `curvature` is None."""

    log_curvature: Tensor

    def __init__(
        self,
        dim: int,
        *,
        layers: int,
        dropout: float,
        curvature: float | None,
        learn_curvature: bool,
        modulator: Modulator | None,
    ) -> None:
        super().__init__()
        self.flat, self.modulator = curvature is None, modulator
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim), nn.LayerNorm(dim), nn.Dropout(dropout))
            for _ in range(layers)
        )
        log_curvature = torch.tensor(math.log(curvature or 1.0))
        if learn_curvature and not self.flat:
            self.log_curvature = nn.Parameter(log_curvature)
        else:
            self.register_buffer("log_curvature", log_curvature)

    def adjacency(self, distances: Tensor, attributes: Tensor) -> Tensor:
        """The structural prior, modulated. Rows sum to 1."""
        base = (-distances).softmax(dim=1)
        return self.modulator(base, attributes) if self.modulator else base

    def forward(self, nodes: Tensor, attributes: Tensor) -> Tensor:
        # A layer norm's output has norm sqrt(d), which exp0 would send to the ball's edge.
        shrink = nodes.shape[1] ** -0.5
        if self.flat:
            edges = self.adjacency(poincare.euclidean(nodes), attributes)
            for layer in self.layers:
                nodes = nodes + shrink * layer(edges @ nodes)
            return nodes
        c = self.log_curvature.exp()
        points = poincare.exp0(nodes, c)
        edges = self.adjacency(poincare.distances(points, c), attributes)
        for layer in self.layers:
            message = shrink * layer(edges @ poincare.log0(points, c))
            points = poincare.mobius_add(points, poincare.exp0(message, c), c)
        return poincare.log0(points, c)


class PromptMap(nn.Linear):
    """A linear map of one vector, whose weight's gradient reuses its memory at every step.

    On CLIP that gradient is 32 MB. A CPU takes ten times as long to allocate it as to fill it.
    """

    spare: Tensor

    def __init__(self, dim: int, n_outputs: int) -> None:
        super().__init__(dim, n_outputs)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)  # Training starts as CoOp.
        self.register_buffer("spare", torch.zeros_like(self.weight), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        output = F.linear(x, self.weight.detach(), self.bias)
        if output.requires_grad:
            output.register_hook(partial(self._accumulate, x.detach()))
        return output

    def _accumulate(self, x: Tensor, gradient: Tensor) -> None:
        if self.weight.grad is None:
            self.weight.grad = torch.outer(gradient, x, out=self.spare)
        else:
            self.weight.grad.addr_(gradient, x)


class PromptSynthesis(nn.Module):
    """Pools a batch into one shift of the context: (P_img + P_text) / 2."""

    def __init__(self, dim: int, shape: torch.Size) -> None:
        super().__init__()
        self.dim, self.shape = dim, shape
        self.attention = nn.MultiheadAttention(dim, num_heads=math.gcd(dim, 4))
        self.norm = nn.LayerNorm(dim)
        self.from_images = PromptMap(dim, shape.numel())
        self.from_graph = PromptMap(dim, shape.numel())

    def forward(self, images: Tensor, related: Tensor) -> Tensor:
        # Without notes the two parts are the same, and this is self-attention.
        image_part, text_part = related[:, : self.dim], related[:, -self.dim :]
        attended, _ = self.attention(text_part, image_part, image_part, need_weights=False)
        fused = self.norm(text_part + attended)
        shift: Tensor = (self.from_images(images.mean(0)) + self.from_graph(fused.mean(0))) / 2
        return shift.view(self.shape)
