"""Epochs: steps, validation, early stopping and checkpoints. What a step does is the loop's business."""

import io
import math
import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import torch
from loguru import logger
from torch import Tensor

from mmstyle._files import reading
from mmstyle.contracts import Loop, LoopContext, Losses, Model, TrainingBatch
from mmstyle.contracts.tasks import AnyTask
from mmstyle.devices import World
from mmstyle.errors import Stopped, TrainingError
from mmstyle.features.batches import Split
from mmstyle.ops.choice import pinning
from mmstyle.recipe import TrainConfig
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import (
    EpochLine,
)
from mmstyle.training.average import Average
from mmstyle.training.display import Display
from mmstyle.training.graphs import Graphed
from mmstyle.training.loader import batch_to, epoch_batches, epoch_loader, make_step, step_to
from mmstyle.training.renaming import renamed_checkpoint
from mmstyle.training.signals import StopRequest
from mmstyle.training.update import Update, adamw, schedule
from mmstyle.training.weights import own_weights, restore, snapshot

_GPU_READ_EVERY = 25  # steps between looks at the losses, since each look makes the host wait


@attrs.define
class Epoch:
    """The epoch under way."""

    loader: dict[str, Any] | None = None
    steps: int = 0
    seconds: float = 0.0
    losses: dict[str, float] = attrs.field(factory=dict)  # summed over steps


class Trainer:
    def __init__(
        self,
        model: Model,
        task: AnyTask,
        loop: Callable[[LoopContext], Loop],
        train: TrainConfig,
        world: World,
        split: Split,
    ) -> None:
        self.model, self.task, self.train, self.world, self.split = model, task, train, world, split
        self.updates: list[Update] = []
        self.progress = torch.zeros((), device=world.device)
        optimizer = partial(adamw, model=model, train=train, device=world.device)
        context = LoopContext(
            model,
            task,
            train,
            self.progress,
            optimizer,
            self._add_update,
            len(split),
            world.gather,
            split.speakers.names,
            split.corpora.names,
        )
        self.loop = loop(context)
        self.take_step = Graphed(self.loop.step) if train.cuda_graph else self.loop.step
        self.on_epoch: Callable[[list[EpochLine]], None] | None = None  # gets the history once each epoch is saved
        # With the weights, the updates and the loop's own state, this is all that a checkpoint holds.
        self.step = 0
        self.epoch = Epoch()
        self.history: list[EpochLine] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.average = Average(model, train.average)
        self.kernels: dict[str, str] = {}  # the path that `auto` took at each size

    def _add_update(self, optimizer: torch.optim.Optimizer, losses: Callable[[TrainingBatch], Losses]) -> Update:
        self.updates.append(Update(optimizer, losses, self.model, self.train, self.world))
        return self.updates[-1]

    def fit(self, validate: Callable[[], dict[str, float]], folder: RunFolder, bar: bool, resume_command: str) -> None:
        """Train on from the folder's checkpoint, if any, and leave the model with its best weights."""
        train = self.train
        self.folder, self.resume_command = folder, resume_command
        self.steps = min(train.epochs * math.ceil(self.split.originals / train.batch_size), train.max_steps or 10**18)
        self._measure()  # before a checkpoint is restored too, since that holds only the weights
        if folder.checkpoint.exists():
            with reading(folder.checkpoint, "a checkpoint"):
                self._restore()
        board = folder.path / "tensorboard" if train.tensorboard and self.world.leads else None
        display = Display(self.steps, self.task.monitor, bar and self.world.leads, board)
        with StopRequest() as self.request, display, pinning(self.kernels):
            while not self._done():
                self._train_epoch(display)
                with self.average.applied():
                    self._measure()
                    self._validate(validate)
                self._save()
                display.epoch(self.history[-1], best=self.best_epoch == len(self.history))
                self._stop_on(max(self.world.gather(self.request.signal)))
                if self.on_epoch:
                    self.on_epoch(self.history)
        restore(self.model, self.best_weights, folder.checkpoint)

    @torch.no_grad()
    def _measure(self) -> None:
        """Show the training data to a model that keeps statistics of it. Each rank sees all, and so gets the same."""
        if show := self.model.measure:
            self.model.eval()
            batches = epoch_batches(self.split.lengths, self.train, epoch=0)
            show(batch_to(self.split.training_batch(rows), self.world.device) for rows in batches)

    def _done(self) -> bool:
        if self.epoch.steps:  # resumed inside an epoch
            return False
        if 0 < self.train.patience <= len(self.history) - self.best_epoch:
            logger.info(f"stopping early: validation has not improved for {self.train.patience} epochs")
            return True
        return self.step >= self.steps

    def _train_epoch(self, display: Display) -> None:
        train, world, epoch, number = self.train, self.world, self.epoch, len(self.history) + 1
        collate = partial(make_step, split=self.split, train=train, world=world)
        loader = epoch_loader(self.split, train, number, collate)
        if epoch.loader:
            loader.load_state_dict(epoch.loader)
        self.model.train()
        unread: list[dict[str, Tensor]] = []
        mark = saved = time.perf_counter()
        for step in loader:
            if self.step >= self.steps:
                break
            # The random state is a function of the step, so a resumed run needs none saved.
            world.seed(train.seed, 1 + self.step, world.rank)
            for update in self.updates:
                update.scale_rates(schedule(train, self.step, self.steps))
            self.progress.fill_(self.step / self.steps)
            unread.append(self.take_step(step_to(step, world.device)))
            self.step += 1
            self.average.update(self.step)
            display.step(number, self.step)
            if len(unread) < (_GPU_READ_EVERY if world.device.type != "cpu" else 1):
                continue
            self._read(unread)
            # The ranks must agree on when to save and stop, or one would wait for the others for ever.
            due = time.perf_counter() - saved >= 60 * train.checkpoint_minutes
            signals, dues = zip(*world.gather((self.request.signal, due)), strict=True)
            if any(signals) or any(dues):
                epoch.seconds += time.perf_counter() - mark
                epoch.loader = loader.state_dict()
                self._save()
                self._stop_on(max(signals))
                mark = saved = time.perf_counter()
        self._read(unread)
        epoch.seconds += time.perf_counter() - mark

    def _read(self, unread: list[dict[str, Tensor]]) -> None:
        """Bring the latest steps' losses to the host, and end the run if one is not finite."""
        if not unread:
            return
        values = iter(self.world.total(torch.stack([x for logged in unread for x in logged.values()])).tolist())
        for step, logged in enumerate(unread, self.step - len(unread) + 1):
            for name in logged:
                if not math.isfinite(value := next(values)):
                    raise self._diverged(f'the loss "{name}" is non-finite ({value}) at step {step}')
                self.epoch.losses[name] = self.epoch.losses.get(name, 0.0) + value
        self.epoch.steps += len(unread)
        unread.clear()

    def _validate(self, validate: Callable[[], dict[str, float]]) -> None:
        try:
            metrics = validate()
        except TrainingError as error:
            raise self._diverged(f"{error} after step {self.step}") from None
        losses = {name: total / self.epoch.steps for name, total in self.epoch.losses.items()}
        if end_epoch := self.loop.end_epoch:
            end_epoch(losses)
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "step": self.step,
                "train_seconds": round(self.epoch.seconds, 4),
                "loss": losses.pop("loss", sum(losses.values())),
                "losses": losses,
                "valid": metrics,
            }
        )
        self.epoch = Epoch()
        pick = max if self.task.higher_is_better else min  # the earliest, in a tie
        self.best_epoch = pick(self.history, key=lambda line: line["valid"][self.task.monitor])["epoch"]
        if self.best_epoch == len(self.history):
            self.best_weights = snapshot(self.model)

    def _diverged(self, cause: str) -> TrainingError:
        advice = "Try a lower train.lr"
        if self.best_epoch:
            advice = (
                f"Epoch {self.best_epoch}, the best so far, is saved, and `eval` and `predict` can use it. "
                f"To go on at a lower rate: {self.resume_command} --set train.lr={self.train.lr / 3:.1g}. "
                f"To finish here, pass --set train.epochs={len(self.history)} instead"
            )
        return TrainingError(f"training diverged: {cause}. {advice}")

    def _stop_on(self, signal: int) -> None:
        if signal:
            self.world.gather(None)  # no rank leaves before rank 0 has saved, or torchrun would kill it
            raise Stopped(f"stopped and saved after step {self.step}. To go on: {self.resume_command}", signal)

    def _loop_state(self) -> bytes | None:
        """Serialise the loop's own state, if it has any. Refuse now what loading would refuse at a resume."""
        if not (self.loop.state_dict and self.loop.load_state_dict):
            return None
        torch.save(self.loop.state_dict(), file := io.BytesIO())
        try:
            _from_bytes(file.getvalue())
        except pickle.UnpicklingError:
            raise TrainingError(
                "the loop's state_dict must hold only tensors, numbers, strings, lists and dicts: a checkpoint "
                "that holds anything else could run code, and is never loaded"
            ) from None
        return file.getvalue()

    def _save(self) -> None:
        # A step's loss is computed before its update, so a finite one does not vouch for the weights.
        if not torch.stack([p.isfinite().all() for p in self.model.parameters() if p.requires_grad]).all():
            raise self._diverged(f"the weights are non-finite after step {self.step}")
        loops = self.world.gather(self._loop_state())  # one a rank, since each has seen other clips
        kernels = self.world.gather(self.kernels)
        if not self.world.leads:
            return
        state = {
            "weights": own_weights(self.model),
            "updates": [update.state_dict() for update in self.updates],
            "step": self.step,
            "epoch": attrs.asdict(self.epoch, recurse=False),
            "history": self.history,
            "best_epoch": self.best_epoch,
            "best_weights": self.best_weights,
            "average": self.average.weights,
            "loops": [_from_bytes(saved) for saved in loops if saved],
            "kernels": kernels,
        }
        self.folder.save_checkpoint(state)
        self.folder.write_history(self.history)

    def _restore(self) -> None:
        state = renamed_checkpoint(self.folder.load_checkpoint(), self.model, self.updates)
        restore(self.model, state["weights"], self.folder.checkpoint)
        for update, saved in zip(self.updates, state["updates"], strict=True):
            update.load_state_dict(saved)
        self.step, self.epoch, self.history = state["step"], Epoch(**state["epoch"]), state["history"]
        self.best_epoch, self.best_weights = state["best_epoch"], state["best_weights"]
        self.average.load(state["average"])
        if self.history and self.history[-1]["step"] >= self.steps:  # cut short since, to the epochs that are done
            self.epoch = Epoch()
        self.kernels = state["kernels"][self.world.rank % len(state["kernels"])]
        if (loops := state["loops"]) and (load := self.loop.load_state_dict):
            if len(loops) != self.world.size:
                logger.warning(f"the loop's state was saved by {len(loops)} ranks, so the result may differ")
            load(loops[self.world.rank % len(loops)])
        logger.info(f"resuming after step {self.step} of {self.steps}")


def _from_bytes(saved: bytes) -> Any:
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
