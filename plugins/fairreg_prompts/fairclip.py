"""FairCLIP, from "FairCLIP: Harnessing Fairness in Vision-Language Learning"."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fairreg import Batch, InputError, Needs, Recipe, Step, Strength, Task, Trainer, import_extra
from fairreg_prompts.zero_shot import WrittenPrompts


def sinkhorn(scores: Tensor, others: Tensor, blur: float, diameter: float) -> Tensor:
    """The Sinkhorn divergence of two sets of scores. Without `diameter`, equal scores fail."""
    geomloss = import_extra("geomloss", "fairclip")
    loss = geomloss.SamplesLoss("sinkhorn", p=2, blur=blur, diameter=diameter, backend="tensorized")
    # Its squared distances come from a matrix product, which is only exact near 0.
    centre = scores.detach().mean()
    divergence: Tensor = loss((scores - centre)[:, None], (others - centre)[:, None])
    return divergence


class FairCLIPClassifier(WrittenPrompts):
    """Fine-tunes both towers on image-text pairs, with like similarities in every group.

    The text is the row's note where ``text=`` gives one, and else its class's prompt. Of a note
    that is too long for the text tower, each step draws one passage.

    Parameters
    ----------
    strength : float
        The weight of the Sinkhorn penalty. 0 is plain fine-tuned CLIP.
    attribute_weights : sequence of float, optional
        One weight for each attribute; by default they share equally.
    group_batch : int
        The rows drawn from each group at each step.
    blur : float
        Sinkhorn's blur.

    Notes
    -----
    It needs the ``fairclip`` extra. The loss is CLIP's contrastive loss, plus a Sinkhorn distance
    between the batch's similarities and each group's. We use the matched pair's similarity on both
    sides, and could not confirm that the authors meant this; their code's penalty mostly shrinks
    all similarities. It also takes one attribute at a time, where this takes all. So `strength` is
    on another scale than the paper's, and has not been tuned on real weights.

    Evening out how well images match their texts puts no constraint on errors, so it leaves a
    planted shortcut alone.
    """

    needs: ClassVar[Needs] = Needs(clip=True, pixels=True, text=True)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "strength": (0.001, 0.01, 0.1, 1.0),
        "lr": (3e-6, 1e-5, 3e-5),
    }
    strength_range: ClassVar[Strength | None] = Strength("strength", 0.001, 1.0)

    template: str = "A photo of {}"
    views: int | str | None = 1
    strength: float = 0.01
    attribute_weights: Sequence[float] | None = None
    group_batch: int = 32
    blur: float = 1e-4

    def recipe(self, task: Task) -> Recipe:
        return Recipe(10, 32, 1e-5, 6e-5, "adam", "constant", betas=(0.1, 0.1), eps=1e-6)

    def train(self, model: Any, trainer: Trainer) -> None:
        clip, prompts = trainer.task.clip_encoder, self.prompts(trainer.task)
        notes = trainer.notes or [""] * len(trainer.y)
        texts = [
            note.strip() or prompts[y] for note, y in zip(notes, trainer.y.tolist(), strict=True)
        ]
        passages, text_tower = clip.split_texts(texts), clip.text_module()
        tokens = clip.tokenize(list(chain(*passages))).to(trainer.device)
        counts = torch.tensor(list(map(len, passages)), device=trainer.device)
        firsts = counts.cumsum(0) - counts
        groups = self._weighted_groups(trainer) if self.strength else []

        def similarities(batch: Batch) -> Tensor:
            rows = firsts[batch.index]
            if len(tokens) > len(texts):
                rows = rows + torch.randint(2**31, rows.shape).to(rows) % counts[batch.index]
            # Class prompts repeat, so each distinct text is encoded once.
            distinct, which = tokens[rows].unique(dim=0, return_inverse=True)
            text = F.normalize(text_tower(distinct), dim=-1)[which]
            logits: Tensor = model.scale * model.embed(batch.x) @ text.T
            return logits

        def loss(batch: Batch) -> Tensor:
            logits = similarities(batch)
            total = -batch.mean(logits.log_softmax(0).diag() + logits.log_softmax(1).diag()) / 2
            for weight, rows in groups:
                with torch.no_grad():
                    drawn = trainer.batch(rows[torch.randint(len(rows), (self.group_batch,))])
                    theirs = similarities(drawn).diag()
                distance = sinkhorn(logits.diag(), theirs, self.blur, diameter=2 * model.scale)
                total = total + self.strength * weight * distance
            return total

        def store_prompts() -> None:
            model.class_features.copy_(text_tower(clip.tokenize(prompts).to(trainer.device)))

        trainer.run(Step(loss, [model, text_tower]), finish=store_prompts)

    def _weighted_groups(self, trainer: Trainer) -> list[tuple[float, Tensor]]:
        """The rows of each value of each attribute, with that attribute's weight."""
        columns = trainer.s.cpu().T
        weights = self.attribute_weights or [1 / len(columns) for _ in columns]
        if len(columns) and len(weights) != len(columns):
            raise InputError(f"attribute_weights needs {len(columns)} entries, not {len(weights)}.")
        return [
            (weight, (column == value).nonzero()[:, 0])
            for weight, column in zip(weights, columns, strict=False)
            for value in column[column >= 0].unique()
            if weight
        ]
