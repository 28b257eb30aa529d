import torch
from torch import nn

import fairreg
from samples import images


class ListedByKind(nn.Module):
    """As Twins does, it lists the layers that run between its blocks after all of them."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Conv2d(3, 3, 1)) for _ in range(4))
        self.stems = nn.ModuleList(nn.Sequential(nn.Conv2d(n, 3, 4, 4)) for n in (1, 3))

    def forward(self, x):
        for stem, first, second in zip(
            self.stems, self.blocks[::2], self.blocks[1::2], strict=True
        ):
            x = second(first(stem(x)))
        return x


def test_the_last_blocks_are_those_that_run_last():
    network = ListedByKind()
    clf = fairreg.ERMClassifier(encoder=fairreg.ModuleEncoder(network), finetune="last:2", epochs=1)
    clf.fit(images(4)[0], [0, 1, 0, 1])
    (tuned,) = (part for part in clf.model_.modules() if isinstance(part, ListedByKind))
    pairs = zip(network.named_parameters(), tuned.parameters(), strict=True)
    changed = {name.rpartition(".0.")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert changed == {"blocks.2", "blocks.3"}
