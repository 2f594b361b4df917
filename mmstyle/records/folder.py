"""The run folder: its files and its lock."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import attrs
import filelock

from mmstyle import upgrade
from mmstyle._files import make_folder, patiently, reading, write, write_json
from mmstyle.errors import TrainingError, UserError
from mmstyle.records import checksums
from mmstyle.records.io import converter, read_record
from mmstyle.records.run import (
    EpochLine,
    FinishedRun,
    Inputs,
    PretrainedModel,
    RunInfo,
    RunMetrics,
    SavedSplits,
    ScoredClips,
)

_LOCK = ".lock"
_STARTING = ".starting"  # there until run.json is: it marks the folder's files as ours, and as worth nothing yet

PACK = "pack.json"  # marks a folder as a pack: a run less all that tells of its data
PACKED_FILES = (
    *(PACK, "README.md", "recipe.toml", "run.json", "metrics.json", checksums.MANIFEST),
    *("model.safetensors", "features.json", "features.safetensors", "vocabulary.json"),
)


@attrs.frozen
class PackInfo:
    """pack.json."""

    keys: dict[Literal["train", "valid", "test"], list[str]]  # of each split's clips, sorted; may be empty


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.toml"
        self.info = path / "run.json"
        self.history = path / "history.jsonl"
        self.checkpoint = path / "checkpoint.pt"  # only while the run is unfinished
        self.weights = path / "model.safetensors"
        self.predictions = path / "predictions"
        self.clips = path / "clips.json"
        self.splits = path / "splits.json"
        self.metrics = path / "metrics.json"  # written last, so its presence means "finished"

    @property
    def finished(self) -> bool:
        return self.metrics.exists()

    @property
    def packed(self) -> bool:
        return (self.path / PACK).exists()

    def require_unpacked(self, needer: str) -> None:
        """Refuse a pack for what needs the run's own clips or history. `needer` says what that is."""
        if self.packed:
            raise UserError(f"{self.path}: is a pack, which holds nothing of its data; {needer} needs the run's folder")

    @property
    def _unstarted(self) -> bool:
        return (self.path / _STARTING).exists() and not self.info.exists()

    def require_unused(self) -> None:
        if self.path.is_dir() and any(entry.name != _LOCK for entry in self.path.iterdir()) and not self._unstarted:
            resumable = self.info.exists() and not self.finished
            advice = f", or continue it with: mmstyle resume {self.path}" if resumable else ""
            raise UserError(f"{self.path}: already exists, and is never overwritten. Choose another --out{advice}")

    def read_info(self) -> RunInfo:
        if not self.info.is_file():
            cause = "it has no run.json" if self.path.is_dir() else "there is no such folder"
            if self._unstarted:
                cause = "its run ended before it began to train; give the same `mmstyle run` command again"
            raise UserError(f"{self.path}: is not a run folder: {cause}")
        return read_record(self.info, RunInfo, upgrade.run_info)

    def require_finished(self) -> None:
        self.read_info()
        if not self.finished:
            raise UserError(f"{self.path}: has not finished; continue it with: mmstyle resume {self.path}")

    def require_same(self, inputs: Inputs) -> None:
        """Refuse data or pretrained models other than those that the run began with."""
        then, now = self.read_info().data, inputs.data
        if then.fingerprint != now.fingerprint or then.vectors != now.vectors:
            what = "data" if then.fingerprint != now.fingerprint else "vectors file"
            raise UserError(f"{self.path}: its {what} has changed since the run began")
        self.require_same_bases(inputs.bases)

    def require_same_bases(self, bases: dict[str, PretrainedModel]) -> None:
        for then, now in zip(self.read_info().bases.values(), bases.values(), strict=False):
            if then.weights != now.weights or then.tokenizer != now.tokenizer:
                part = "weights" if then.weights != now.weights else "tokenizer"
                raise UserError(
                    f'{self.path}: was trained on the base model "{then.name}", but "{now.name}" '
                    f"now gives a different one: the fingerprint of its {part} has changed"
                )

    def changed_settings(self, settings: dict[str, str]) -> dict[str, tuple[str, str]]:
        """Return the recorded and the new value of each recorded setting that differs."""
        info = self.read_info()
        then, movable = info.settings, [base.name for base in info.bases.values()]  # known by their fingerprints
        return {key: (then[key], now) for key, now in settings.items() if then.get(key, now) not in (now, *movable)}

    def require_settings(self, settings: dict[str, str]) -> None:
        """Refuse to go on with other settings."""
        if changed := [f"{key} = {then}, not {now}" for key, (then, now) in self.changed_settings(settings).items()]:
            raise UserError(f"{self.path}: was begun with {'; '.join(changed)}. Other settings need another --out")

    def edited_plugins(self, providers: dict[str, str]) -> list[str]:
        """Name the plugin files that have changed since the run began. A file's version is a hash of its content."""
        then = self.read_info().plugins
        return [name for name, now in providers.items() if name.endswith(".py") and then.get(name, now) != now]

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Guard the writing of a run's first files, which ends with run.json. After a failure, `run` can try again."""
        try:
            (self.path / _STARTING).touch()
            yield
        except OSError as error:
            raise TrainingError(
                f"{error.filename or self.path}: {error.strerror}. When that is put right, give the same command again"
            ) from error
        with suppress(OSError):
            (self.path / _STARTING).unlink()

    def _results(self) -> list[Path]:
        """List the files that get a checksum: those of results, but not those that a resume rewrites."""
        skipped = {self.info.name, self.metrics.name, checksums.MANIFEST}
        files = [*self.path.glob("*.json"), *self.path.glob("*.safetensors")]
        return [path for path in files if path.name not in skipped and not path.name.startswith(".")]

    def record_checksums(self) -> None:
        checksums.record(self.path, self._results())

    def verify(self) -> None:
        """Refuse the run if a file that its model is rebuilt from is damaged."""
        checksums.verify(self.path, [path for path in self._results() if path != self.clips])

    def finish(self, metrics: RunMetrics) -> None:
        """Write the checksums and then metrics.json, which marks the run as finished."""
        content = (json.dumps(metrics.as_dict(), indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()
        checksums.record(self.path, self._results(), {self.metrics.name: content})
        write(self.metrics, content)
        patiently(lambda: self.checkpoint.unlink(missing_ok=True))

    def read_clips(self) -> ScoredClips:
        self.require_unpacked("a report or a study")
        checksums.verify(self.path, [self.clips])
        return read_record(self.clips, ScoredClips, upgrade.scored_clips)

    def read_metrics(self) -> RunMetrics:
        checksums.verify(self.path, [self.metrics])
        return read_record(self.metrics, RunMetrics)

    def read_finished(self) -> FinishedRun:
        self.read_info()
        seconds = sum(line["train_seconds"] for line in self.read_history())
        return FinishedRun(self.read_metrics(), self.read_clips(), seconds)

    def read_splits(self) -> SavedSplits | None:
        """Read each clip's split. None if the run kept the data's own."""
        if self.packed:
            keys = read_record(self.path / PACK, PackInfo).keys
            splits = [split for split in keys for _ in keys[split]]
            known = [key for split in keys for key in keys[split]]
            return SavedSplits(known, [None] * len(known), splits, known) if known else None
        return read_record(self.splits, SavedSplits) if self.splits.exists() else None

    def write_splits(self, splits: SavedSplits) -> None:
        write_json(self.splits, converter.unstructure(splits))  # columns alone, so that it loads as a table

    def read_history(self) -> list[EpochLine]:
        self.require_unpacked("a report or a study")
        with reading(self.history, "a history"):
            return [json.loads(line) for line in self.history.read_text(encoding="utf-8").splitlines()]

    def write_history(self, history: list[EpochLine]) -> None:
        write(self.history, "".join(json.dumps(line) + "\n" for line in history))

    def save_checkpoint(self, state: upgrade.Json) -> None:
        checksums.save_sealed({"format": upgrade.FORMAT} | state, self.checkpoint)

    def load_checkpoint(self) -> upgrade.Json:
        return upgrade.checkpoint(checksums.load_sealed(self.checkpoint), self.checkpoint)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system holds the lock, so a killed process leaves none behind."""
    make_folder(folder)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"{folder}: is in use: another process is already running there") from None
    try:
        yield
    finally:
        lock.release()
