"""The one training loop."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fairreg._utils.progress import track
from fairreg.data import splits
from fairreg.data.groups import Codes
from fairreg.data.rows import Rows
from fairreg.errors import TrainingError
from fairreg.nn import distributed
from fairreg.nn.finetuning import heights
from fairreg.nn.runtime import reseed
from fairreg.training.batch import Batch
from fairreg.training.checkpoints import Checkpoints, State
from fairreg.training.feeds import Feed, VectorFeed, make_feed
from fairreg.training.loading import check_finite
from fairreg.training.preparation import describe_task
from fairreg.training.recipe import Recipe, default_recipe
from fairreg.training.steps import Optimisation, Sampler, Step, shuffled, trainable
from fairreg.training.task import Task
from fairreg.training.validation import History, Validator, choose_epoch, contenders

Positions = Codes | Tensor | Sequence[int]


class Trainer:
    """What a method's ``train`` works with.

    Attributes
    ----------
    task : Task
    recipe : Recipe
    device : torch.device
    y, s, group, weight : Tensor
        The columns of `Batch`, for all the training rows.
    notes : list of str or None
        The rows' ``text=``.
    epoch, epochs : int
        The current epoch, from 0, and the length of the current run.
    seed : int
        For randomness outside torch, whose generator is seeded already.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        rows: Rows,
        feed: Feed,
        text: Tensor | None,
        recipe: Recipe,
        seed: int,
        validator: Validator | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.task, self.recipe, self.seed, self.device = task, recipe, seed, feed.runtime.device
        self.epoch, self.epochs = 0, recipe.epochs
        self.history: History = []
        self.notes = rows.text
        codes = rows.attributes.codes if rows.attributes else np.zeros((len(rows), 0), np.int64)
        weights = (rows.weights / rows.weights.mean()).astype(np.float32)
        columns = (rows.y, codes, rows.groups().codes, weights)
        self.y, self.s, self.group, self.weight = (
            torch.tensor(column, device=self.device) for column in columns
        )
        self._text = None if text is None else text.to(self.device)
        self._model, self._rows, self._feed, self._runtime = model, rows, feed, feed.runtime
        self._validator, self._checkpoints, self._runs = validator, checkpoints, 0
        self._users_recipe: Recipe | None = recipe  # The one that their arguments can change.

    @property
    def cell(self) -> Tensor:
        """Each row's group and class as one key: ``group * n_classes + y``.

        It has the shape of `y`. With several findings, a key is ``group * 2 + y``, or -1 where
        the label is unknown.
        """
        group = self.group.view(-1, *[1] * (self.y.ndim - 1))
        return torch.where(self.y < 0, -1, group * self.task.target.shape[1] + self.y)

    def run(
        self,
        *steps: Step,
        sampler: Sampler = shuffled,
        rows: Positions | None = None,
        epochs: int | None = None,
        finish: Callable[[], None] | None = None,
    ) -> None:
        """Train, and leave the steps' modules in evaluation mode.

        Parameters
        ----------
        *steps : Step
            They alternate on each batch.
        sampler : callable
            From the rows and a NumPy generator to one epoch's order.
        rows : positions, optional
            The rows to train on, repeats included; by default all.
        epochs : int, optional
            By default the recipe's.
        finish : callable, optional
            Makes the deployed module ready to predict. It runs without gradients, at the end and
            before each scoring of the validation rows.
        """
        self.epochs, self._runs = epochs or self.recipe.epochs, self._runs + 1
        optimisation = Optimisation(steps, self._model, self.recipe, self._runtime)
        validator = self._validator if optimisation.trains_model else None
        selection = validator and validator.selection
        history, snapshots = self._resume(optimisation)
        remaining = range(len(history), self.epochs)
        for epoch in track(remaining, len(remaining), "Training", verbose=self._runtime.verbose):
            self.epoch = epoch
            loss = self._train_epoch(optimisation, sampler, self._positions(rows))
            history.append({"run": self._runs, "epoch": self.epoch, "loss": loss})
            if finish and ((validator and validator.each_epoch) or self.epoch == self.epochs - 1):
                with torch.no_grad():
                    finish()
            if validator:
                history[-1] |= validator.score(self._model)
            if selection:
                kept = contenders(selection, history)
                snapshots = {k: self._snapshot() if k == epoch else snapshots[k] for k in kept}
            if self._checkpoints:
                progress = optimisation.state() | {"history": history}
                self._checkpoints.save(self._runs, progress, epoch, snapshots)
        if selection:
            best = choose_epoch(selection, history)
            self._model.load_state_dict(snapshots[best])
            history = [row | {"chosen": row["epoch"] == best} for row in history]
        optimisation.modules.eval()
        self.history += history
        reseed(self.seed + self._runs, self.device)  # What follows is the same after a resume.

    def collect(self, fn: Callable[[Batch], Tensor], rows: Positions | None = None) -> Tensor:
        """Apply `fn` to the rows in order, without gradients or augmentation; join the results."""
        with torch.no_grad():
            return torch.cat([fn(batch) for batch in self._batches(self._positions(rows), None)])

    def batch(self, rows: Positions) -> Batch:
        """These rows as one batch, without augmentation."""
        positions = self._positions(rows)
        return next(self._batches(positions, None, len(positions)))

    def hold_out(self, share: float) -> tuple[Codes, Codes]:
        """Split the training rows by patient, stratified by class and group: (kept, held out)."""
        return splits.hold_out(self._rows.strata(), self._rows.patients, share, self.seed)

    def folds(self, n_folds: int) -> list[tuple[Codes, Codes]]:
        """Each fold's (kept, held out), as in `hold_out`; by row if the patients are too few."""
        patients = self._rows.patients
        if len(np.unique(patients)) < n_folds:
            patients = np.arange(len(patients))
        return splits.folds(self._rows.strata(), patients, n_folds, self.seed)

    def on_frozen_features(self) -> "Trainer":
        """A trainer of the same rows, whose ``batch.x`` is the pretrained backbone's features.

        It has the default recipe, and neither validates nor keeps checkpoints. While a model is
        fine-tuned, a helper network trains on it at almost no cost. Without a pretrained backbone,
        ``batch.x`` stays as it is.
        """
        rows, task, feed = self._rows, self.task, self._feed
        if task.finetuning:
            feed = make_feed(task.source, rows.inputs, self._runtime, frozen=True)
            task = describe_task(rows, task.source, feed, self._text, frozen=True)
        elif task.frozen and not isinstance(feed, VectorFeed):
            feed = VectorFeed(self.collect(lambda batch: batch.x)[None], self._runtime)
        reseed(self.seed, self.device)  # What follows is the same with a full or an empty cache.
        helper = Trainer(
            nn.Identity(), task, rows, feed, self._text, default_recipe(task), self.seed
        )
        helper._users_recipe = None
        return helper

    @contextlib.contextmanager
    def above(self, backbone: nn.Module) -> Iterator[None]:
        """Train the layers above a backbone that is done, with the recipe for frozen features.

        Within the block, ``batch.x`` is the backbone's output, which is computed once. No epoch is
        scored or chosen, and checkpoints hold only the steps' modules.
        """
        features = self.collect(lambda batch: backbone(batch.x))
        before = self._feed, self.recipe, self._model
        self._feed, self._model = VectorFeed(features[None], self._runtime), nn.Identity()
        self.recipe = default_recipe(replace(self.task, frozen=True, vector_dim=features.shape[1]))
        try:
            yield
        finally:
            self._feed, self.recipe, self._model = before

    def optimizer(
        self, *parts: nn.Module | Tensor, lr: float | None = None
    ) -> torch.optim.Optimizer:
        """The recipe's optimiser, for steps that share one or need another learning rate."""
        pretrained = None if lr else heights([self._model, *parts])
        return self.recipe.make_optimizer(trainable(parts), lr or self.recipe.lr, pretrained)

    def _train_epoch(self, optimisation: Optimisation, sampler: Sampler, rows: Codes) -> float:
        # Each epoch has its own streams: a method's helpers cannot shift them, nor can a resume.
        rng = np.random.default_rng([self.seed, self.epoch])
        reseed(int(rng.integers(2**62)), self.device)
        order = sampler(rows, rng)
        n_batches = math.ceil(len(order) / self.recipe.batch_size)
        total = torch.zeros((), device=self.device)
        optimisation.modules.train()
        for number, batch in enumerate(self._batches(order, rng)):
            optimisation.follow_schedule(self.epoch + number / n_batches, self.epochs)
            total += optimisation.update(batch)
            # Reading the loss makes a GPU wait, so it is checked now and then.
            if number % 50 == 49 and not total.isfinite():
                break
        optimisation.modules.eval()
        if self._runtime.shared:
            distributed.copy_from_leader(optimisation.modules.buffers())
        if not (total.isfinite() and optimisation.is_finite()):
            for batch in self._batches(order, None):  # NaN in X is the likelier cause.
                check_finite(batch.x)
            rate = f"lr (now {self.recipe.lr:g}) or " if self.recipe is self._users_recipe else ""
            raise TrainingError(
                f"The loss or its gradient became NaN or infinite in epoch {self.epoch + 1}. Lower "
                f"{rate}the weight of the method's penalty, or set precision='float32'."
            )
        return float(total) / n_batches

    def _batches(
        self, order: Codes, rng: np.random.Generator | None, size: int | None = None
    ) -> Iterator[Batch]:
        # Equal parts leave no tiny last batch, on which batch statistics would be noise.
        parts = np.array_split(order, math.ceil(len(order) / (size or self.recipe.batch_size)))
        index, sizes = torch.from_numpy(order).to(self.device), list(map(len, parts))
        y, s, group, weight = (own[index] for own in (self.y, self.s, self.group, self.weight))
        plain = bool((weight == 1).all() & (y >= 0).all() & (s >= 0).all())
        pieces = zip(*(column.split(sizes) for column in (y, s, group, weight, index)), strict=True)
        for x, (y, s, group, weight, rows) in zip(self._feed(parts, rng), pieces, strict=True):
            text = None if self._text is None else self._text[rows]
            yield Batch(
                x, y, s, group, weight, rows, text,
                target=self.task.target, _plain=(y, s, weight) if plain else None,
            )  # fmt: skip

    def _positions(self, rows: Positions | None) -> Codes:
        if rows is None:
            return np.arange(len(self._rows))
        return np.array(rows.cpu().numpy() if isinstance(rows, Tensor) else rows, dtype=np.int64)

    def _snapshot(self) -> State:
        return {name: t.to("cpu", copy=True) for name, t in self._model.state_dict().items()}

    def _resume(self, optimisation: Optimisation) -> tuple[History, dict[int, State]]:
        saved = self._checkpoints.load(self._runs) if self._checkpoints else None
        if saved is None:
            return [], {}
        progress, snapshots = saved
        optimisation.restore(progress)
        return progress["history"], snapshots
