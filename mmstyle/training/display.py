"""Showing training as it goes: a progress bar, a log line an epoch and, if asked, TensorBoard."""

from pathlib import Path

from loguru import logger
from rich.console import Console
from rich.progress import Progress

from mmstyle.records.run import (
    EpochLine,
)


class Display:
    def __init__(self, steps: int, monitor: str, bar: bool, tensorboard: Path | None) -> None:
        console = Console(stderr=True)
        self.monitor = monitor
        self.progress = Progress(console=console, transient=True, disable=not (bar and console.is_terminal))
        self.task = self.progress.add_task("", total=steps)
        self.writer = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.writer = SummaryWriter(tensorboard)

    def __enter__(self) -> "Display":
        if not self.progress.disable:
            self.progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.progress.disable:
            self.progress.stop()
        if self.writer:
            self.writer.close()

    def step(self, epoch: int, step: int) -> None:
        self.progress.update(self.task, completed=step, description=f"epoch {epoch}")

    def epoch(self, line: EpochLine, best: bool) -> None:
        logger.info(
            f"epoch {line['epoch']:>3}  loss {line['loss']:.4f}  valid {self.monitor} "
            f"{line['valid'][self.monitor]:.4f}  {line['train_seconds']:.1f} s{'  *' if best else ''}"
        )
        if self.writer:
            for group, values in (("losses", line["losses"]), ("valid", line["valid"])):
                for name, value in values.items():
                    self.writer.add_scalar(f"{group}/{name}", value, line["epoch"])
