"""Any timm model as an encoder."""

import copy
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from fairreg.layers import Features
from fairreg_encoders.pretrained import PretrainedEncoder


class TimmEncoder(PretrainedEncoder):
    """``timm:resnet18.a1_in1k``, ``timm:hf-hub:REPO`` or ``timm:FOLDER``."""

    def load(self) -> nn.Module:
        name = f"local-dir:{self.name}" if Path(self.name).is_dir() else self.name
        return timm.create_model(name, pretrained=True, num_classes=0)

    def describe(self) -> dict[str, Any]:
        config = self.network.pretrained_cfg
        return {
            "size": config["input_size"][-1],
            "mean": list(config["mean"]),
            "std": list(config["std"]),
            "architecture": config["architecture"],
        }

    def assemble(self) -> nn.Module:
        return timm.create_model(self.state["architecture"], num_classes=0)

    def module(self) -> nn.Module:
        network = copy.deepcopy(self.network).requires_grad_(True)
        dim = getattr(network, "head_hidden_size", network.num_features)
        return Features(_ChannelsLast(), network.to(memory_format=torch.channels_last), dim=dim)


class _ChannelsLast(nn.Module):
    """The layout in which convolutions run fastest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)
