"""`Run`, and the functions that open a run and use it once."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from mmstyle._files import StrPath, absolute, as_list, new_file
from mmstyle.errors import UserError
from mmstyle.families.base import Row
from mmstyle.recipe.files import Overrides, parse_overrides
from mmstyle.records.folder import RunFolder
from mmstyle.runs.evaluate import open_splits, score
from mmstyle.runs.inputs import Input
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.locate import locate
from mmstyle.runs.perturb import Damage
from mmstyle.runs.predict import predict_rows
from mmstyle.runs.results import write_predictions
from mmstyle.runs.unfinished import best_so_far

Metrics = dict[str, dict[str, float]]  # by split, then by name


class Run:
    """A trained run, as `mmstyle.run` and `mmstyle.load` return it. Its model is built when first needed."""

    path: Path
    metrics: dict[str, Any]  # as in metrics.json; of an unfinished run, only `valid` and `best_epoch`
    finished: bool  # if false, the weights are those of the best epoch so far

    def __init__(
        self, path: StrPath, *, plugins: Iterable[object] = (), device: str | None = None, overrides: Overrides = ()
    ) -> None:
        self._plugins, self._device = as_list(plugins), device
        self._overrides = {".".join(key): value for key, value in parse_overrides(overrides).items()}
        self.path = locate(path, self._plugins)
        self._folder = RunFolder(self.path)
        self._best = best_so_far(self._folder)
        self.finished = self._best is None
        self.metrics = self._best.metrics if self._best else self._folder.read_metrics().as_dict()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}{'' if self.finished else ', unfinished'})"

    @cached_property
    def _loaded(self) -> LoadedModel:
        return LoadedModel(self._folder, self._plugins, self._device, self._best, self._overrides)

    @property
    def model(self) -> nn.Module:
        """The trained torch module, in eval mode and on the run's device. The methods below use this very one."""
        return self._loaded.assembly.model

    def predict(
        self, data: Input, out: StrPath | None = None, *, missing: str | Iterable[str] = (), text: str | None = None
    ) -> list[Row]:
        """Predict each clip of the input, which needs no labels or splits, and return a row for each.

        Args:
            data: a file or folder in any layout, or a recording; a list of such `Path`s; or a list of `Example`s,
                or of sentences as strings. A string that stands alone is a path.
            out: a new CSV file that gets the rows too.
            missing: modalities, or "text", to mask in every clip, so that the input need not have them.
            text: the words of one recording. Without them, a run that reads words transcribes it.
        """
        loaded, target = self._loaded, None if out is None else new_file(out)
        rows = predict_rows(loaded, data, as_list(missing), text)
        if target:
            write_predictions(target, rows)
        return rows

    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        split: str | None = None,
        drop: str | Iterable[str] = (),
        shuffle: str | Iterable[str] = (),
        perturb: str | Iterable[str] = (),
        rewrites: StrPath | None = None,
    ) -> Metrics:
        """Score the run, and return its metrics by split.

        Args:
            data: labelled data in place of the run's own.
            split: the one split to score. By default, those that the run scored.
            drop: modalities to replace by their training mean.
            shuffle: modalities to swap among the clips.
            perturb: damage to do first, each as "NAME:MODALITY:LEVEL".
            rewrites: score another system's rewrites with this run's judges. The file `{rewrites}.STYLE` has a
                line for each sentence of that style in the split, which is by default the last that the run scored.
        """
        damages = [Damage.parse(text) for text in as_list(perturb)]
        drop, shuffle = as_list(drop), as_list(shuffle)
        if rewrites is not None and (drop or shuffle or damages):
            raise UserError("--rewrites: were written already, so --drop, --shuffle and --perturb cannot change them")
        if data is None and self._folder.packed and not self._loaded.recipe.data.path:
            raise UserError(f"{self.path}: is a pack, which holds nothing of its data; name some with --data")
        scorer, names = open_splits(self._loaded, data, split)
        if rewrites is not None:
            with self._loaded.running():
                return {names[-1]: scorer.given_metrics(names[-1], absolute(rewrites))}
        return {name: score(self._loaded, scorer, name, drop, shuffle, damages) for name in names}

    def transfer(
        self, lines: str | Iterable[str], to: str | int, *, strength: float = 1.0, beam: int | None = None
    ) -> list[str]:
        """Rewrite each line in another style.

        Args:
            lines: one line, or several. Each may hold several sentences.
            to: the style to write in, as the training data names it.
            strength: 0 keeps a line's own style, 1 takes the new one, and more goes past it.
            beam: the width of the search; 1 is greedy. By default, the recipe's.
        """
        with self._loaded.pinned():
            return self._loaded.family.transfer(self._loaded.scorer({}), lines, to, strength, beam)


def load(run: StrPath, *, overrides: Overrides = (), device: str | None = None, plugins: Iterable[object] = ()) -> Run:
    """Open a run, and check its files. An unfinished run opens at its best epoch so far, with a warning.

    Args:
        run: the folder of a run or a pack, the name of an installed ready model, or "hf://OWNER/NAME[@REVISION]".
        overrides: recipe keys to replace, as a dict or as a list of "KEY=VALUE". Only those that the weights do not
            depend on are allowed, such as a reader's columns or the folder of a copy of a pretrained model.
        device: where the model runs. By default the best that there is.
        plugins: the Python files, or modules, that the run was trained with.
    """
    opened = Run(run, plugins=plugins, device=device, overrides=overrides)
    _ = opened.model
    return opened


def evaluate(
    run: StrPath,
    *,
    data: StrPath | None = None,
    split: str | None = None,
    drop: str | Iterable[str] = (),
    shuffle: str | Iterable[str] = (),
    perturb: str | Iterable[str] = (),
    rewrites: StrPath | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Metrics:
    """Score a run, as `mmstyle eval` does.

    Args:
        run, overrides, device, plugins: as for `load`.
        data, split, drop, shuffle, perturb, rewrites: as for `Run.evaluate`.
    """
    opened = load(run, overrides=overrides, device=device, plugins=plugins)
    return opened.evaluate(data, split=split, drop=drop, shuffle=shuffle, perturb=perturb, rewrites=rewrites)


def predict(
    run: StrPath,
    data: Input,
    *,
    out: StrPath | None = None,
    missing: str | Iterable[str] = (),
    text: str | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> list[Row]:
    """Predict with a run, as `mmstyle predict` does.

    Args:
        run, overrides, device, plugins: as for `load`.
        data, out, missing, text: as for `Run.predict`.
    """
    opened = load(run, overrides=overrides, device=device, plugins=plugins)
    return opened.predict(data, out, missing=missing, text=text)


def transfer(
    run: StrPath,
    lines: str | Iterable[str],
    *,
    to: str | int,
    strength: float = 1.0,
    beam: int | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> list[str]:
    """Rewrite lines with a run, as `mmstyle transfer` does.

    Args:
        run, overrides, device, plugins: as for `load`.
        lines, to, strength, beam: as for `Run.transfer`.
    """
    opened = load(run, overrides=overrides, device=device, plugins=plugins)
    return opened.transfer(lines, to, strength=strength, beam=beam)
