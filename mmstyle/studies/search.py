"""`search`: draw settings, train them on the validation split alone, and keep the best as a recipe."""

import importlib.util
import os
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs
import tomli_w
from loguru import logger

from mmstyle._files import StrPath, absolute, as_list, make_folder, write
from mmstyle.discovery import discover
from mmstyle.errors import Stopped, TrainingError, UserError
from mmstyle.recipe import files
from mmstyle.recipe.files import DataPaths, Key, Overrides, plain, show_value
from mmstyle.records.folder import RunFolder, locked
from mmstyle.records.io import write_record
from mmstyle.studies.comparison import Table
from mmstyle.studies.job import RunJob, failure_file, pruned_file
from mmstyle.studies.launch import Launching
from mmstyle.studies.plan import MAX_RUNS, Cell, with_folds
from mmstyle.studies.space import OVER, Over, Point, Space, parse_axes
from mmstyle.studies.trials import MANIFEST, PlannedTrial, SearchManifest, Trials
from mmstyle.studies.tuner import DRAWS, BelowMedian, next_point
from mmstyle.studies.validate import CheckedCell, as_begun

SHOWN = 5  # trials in `Search.table`


@attrs.frozen
class Search:
    """What `mmstyle.search` returns."""

    path: Path
    best: dict[str, Any]  # the winning trial's values, as `overrides` takes them
    score: float  # its validation score
    trials: list[dict[str, Any]] = attrs.field(repr=False)  # the rows of trials.csv
    table: Table = attrs.field(repr=False)  # the best few: `header`, `rows` and `notes`, as text


def search(
    recipe: StrPath,
    *,
    over: Over,
    trials: int,
    out: StrPath,
    seeds: int = 1,
    folds: int | None = None,
    jobs: int = 1,
    prune: bool = True,
    data: DataPaths | None = None,
    overrides: Overrides = (),
    seed: int | None = None,
    device: str | None = None,
    plugins: Iterable[StrPath] = (),
    launcher: str | None = None,
) -> Search:
    """Search for the settings with the best validation score, and write them to best.toml. Test is never scored.

    Args:
        recipe: a TOML file, or a bundled recipe's name.
        over: choices and ranges, as {"use.fusion": ["style", "late"], "train.lr": "1e-4:1e-2:log"} or as
            ["use.fusion=style,late", "train.lr=1e-4:1e-2:log"].
        trials: how many settings to try in all, with those that `out` already holds.
        out: the search's folder. Name it again to go on.
        seeds, folds: a trial's score is the mean over this many seeds, each on this many folds.
        prune: whether to end a trial whose first run falls below the median of the finished ones.
        seed: the first seed of each trial, and the seed of the draws.
        jobs, data, overrides, device, plugins, launcher: as for `mmstyle.ablate`.
    """
    if not importlib.util.find_spec("optuna"):
        raise UserError("search needs Optuna: pip install optuna")
    axes, folder, plugins = parse_axes(over), absolute(out), as_list(plugins)
    trials, seeds, jobs = plain(trials), plain(seeds), plain(jobs)
    if min(trials, seeds, jobs) < 1 or trials * seeds * (folds or 1) > MAX_RUNS:
        raise UserError(f"--trials, --seeds and --jobs must be at least 1, and a search has at most {MAX_RUNS:,} runs")
    if not all(isinstance(plugin, str | os.PathLike) for plugin in plugins):
        raise UserError("a search's plugins must be files, since its runs are processes of their own")
    fixed = {".".join(key): files.SET for key in files.parse_overrides(overrides)}
    for key, flag in (fixed | ({} if data is None else {"data.path": "--data"})).items():
        if key in axes:
            raise UserError(f"{OVER} {key}: is also given by {flag}")
    if not (folder / MANIFEST).exists():
        RunFolder(folder).require_unused()

    base, catalog = files.with_flags(files.read(recipe, overrides), data, seed), discover(plugins)
    base = as_begun(with_folds([Cell("", {}, base)], folds), folder, catalog)[0].written
    space, launching = Space(axes, base, catalog), Launching(base, catalog, launcher, jobs, device, folder)
    checked = _check(space, launching)
    settled, folds = checked[0].recipe, checked[0].folds  # the recipe may name folds too
    runs = {
        f"seed-{number}{'' if fold is None else f'-fold-{fold}'}": (number, fold)
        for number in range(settled.train.seed, settled.train.seed + seeds)
        for fold in (range(folds) if folds else [None])
    }
    manifest = _manifest(Path(recipe).stem, space, checked, list(runs))
    providers = {name: provider for cell in checked for name, provider in cell.recipe.components().items()}
    files_of_plugins = tuple(str(absolute(plugin)) for plugin in plugins)
    with locked(folder):
        found = Trials(folder, _continued(folder, manifest, providers))
        queue = _Queue(space, found, checked, runs, files_of_plugins, trials, jobs, prune)
        logger.info(f"{max(0, trials - len(found.all))} new trials, ranked by validation {found.monitor}")
        signal = launching.run(queue.start(), queue.follow)
        queue.save()
    if signal:
        raise Stopped("stopped. To go on, give the same command again", signal)
    if not found.ranked:
        raise TrainingError(f"no trial finished; see {folder / 'trials.csv'}. The first: {found.all[0].note}")
    return Search(folder, found.ranked[0].point, found.ranked[0].score, found.rows(), found.table(SHOWN))


def _without_test(written: files.RawRecipe) -> files.RawRecipe:
    return written.overlaid({("train", "evaluate_test"): False}, "the search")


def _described(point: Point) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in point.items())


def _check(space: Space, launching: Launching) -> list[CheckedCell]:
    """Check each component that may be drawn with the data, and that the trials can be ranked."""
    cells = [Cell(_described(point), {}, _without_test(space.written(point))) for point in space.probes()]
    checked = launching.check(cells)
    if len(monitors := {cell.monitor for cell in checked}) > 1:
        names = " and ".join(sorted(name for name, _ in monitors))
        raise UserError(
            f"{OVER}: the trials would be ranked by {names}. Name one for all with --set train.monitor=NAME"
        )
    chosen = frozenset().union(*(cell.recipe.chosen for cell in checked))
    for key in space.axes:
        kind, *rest = key.split(".")
        if rest[1:] and rest[0] in space.catalog.get(kind, ()) and (kind, rest[0]) not in chosen:
            raise UserError(f'{OVER} {key}: has no effect, since use.{kind} is not "{rest[0]}"')
    return checked


def _manifest(title: str, space: Space, checked: list[CheckedCell], runs: list[str]) -> SearchManifest:
    """Describe a search that has no trials yet."""
    settings: dict[str, str] = {}
    for cell in checked:
        settings |= cell.recipe.settings(execution=False)
    return SearchManifest(
        title=title,
        over={key: str(axis) for key, axis in space.axes.items()},
        runs=runs,
        monitor=checked[0].monitor[0],
        higher_is_better=checked[0].monitor[1],
        stops_early=any(settings[key] != "0" or key in space.axes for key in ("train.patience", "train.max_steps")),
        settings=settings,
        data=[(cell.inputs.data.fingerprint, cell.inputs.data.vectors) for cell in checked],
        sources={name: code for cell in checked for name, code in cell.recipe.sources().items()},
        version=metadata.version("mmstyle"),
    )


def _continued(folder: Path, new: SearchManifest, providers: dict[str, str]) -> SearchManifest:
    """Return the manifest of the search in this folder, if any. Refuse one whose trials would not compare with ours."""
    if not (folder / MANIFEST).exists():
        return new
    old = Trials(folder).manifest
    changed = [
        f"{OVER} {key}={old.over.get(key, '(none)')}, not {new.over.get(key, '(none)')}"
        for key in old.over | new.over
        if old.over.get(key) != new.over.get(key)
    ]
    if old.runs != new.runs:
        changed.append(f"the runs {', '.join(old.runs)} in a trial")
    changed = changed or [
        f"{key} = {then}, not {now}" for key, now in new.settings.items() if (then := old.settings.get(key, now)) != now
    ]
    changed = changed or ["other data"] * (old.data != new.data)
    changed += [f"other code for {name}" for name in _edited(old, new.sources, providers, new.version)]
    if changed:
        raise UserError(f"{folder}: was begun with {'; '.join(changed)}. Another search needs another --out")
    return old


def _edited(then: SearchManifest, sources: dict[str, str], providers: dict[str, str], version: str) -> list[str]:
    """Name the components whose code has changed. Another release of mmstyle promises its own components' results."""
    compared = (name for name in sources if providers[name] != "mmstyle" or version == then.version)
    return [name for name in compared if then.sources.get(name, sources[name]) != sources[name]]


@attrs.define
class _Queue:
    """Decides what trains next. A trial's first run goes alone, and the others follow unless it is pruned."""

    space: Space
    trials: Trials
    checked: list[CheckedCell]
    runs: dict[str, tuple[int, int | None]]  # by folder: the seed and the fold
    plugins: tuple[str, ...]
    wanted: int
    jobs: int
    prune: bool
    busy: dict[str, int] = attrs.field(factory=dict)  # the jobs under way, each with its trial

    def start(self) -> list[RunJob]:
        """Return the first jobs. Failed trials are tried again, since the cause may have been the machine."""
        for trial in self.trials.all:
            for name in self.runs:
                self._require_same_inputs(RunFolder(self.trials.folder(trial.number) / name))
        for trial in self.trials.having("failed"):
            for name in self.runs:
                failure_file(self.trials.folder(trial.number) / name).unlink(missing_ok=True)
            self.trials.all[trial.number] = self.trials.read(trial.number)
        return self._next_jobs()

    def follow(self, job: RunJob) -> list[RunJob]:
        """Take in a job that has ended, and give those that fill its place."""
        trials, number = self.trials, self.busy.pop(job.name)
        self._require_same_inputs(run := RunFolder(job.out))
        if not (run.finished or pruned_file(job.out).exists() or failure_file(job.out).exists()):
            job.fail("its launcher says that it has ended, but it left no result")  # or it would be started for ever
        trial = trials.all[number] = trials.read(number)
        if trial.status != "unfinished" and number not in self.busy.values():
            outcome = {"ok": "", "pruned": trial.note, "failed": f"failed: {trial.note}"}[trial.status]
            outcome = outcome or f"valid {trials.monitor} {trial.score:.4f}{'  *' * (trial is trials.ranked[0])}"
            over = len(trials.all) - len(trials.having("unfinished"))
            logger.info(f"[{over}/{self.wanted}] trial {number} ({_described(trial.point)}): {outcome}")
            self.save()
        return self._next_jobs()

    def save(self) -> None:
        """Write trials.csv and best.toml as they stand."""
        trials = self.trials
        trials.write_csv()
        for best in trials.ranked[:1]:
            header = f"# Trial {best.number} of a search: validation {trials.monitor} {best.score:.4f}"
            header += f", the mean of {len(self.runs)} runs.\n" if len(self.runs) > 1 else ".\n"
            # The trial's own file has the threads that it ran on. Only the ban on test is lifted.
            ran, test = files.read(trials.folder(best.number) / "cell.toml"), ("train", "evaluate_test")
            ran = ran.overlaid({test: self.space.base.values.get(test, True)}, "the recipe")
            write(trials.path / "best.toml", header + tomli_w.dumps(ran.nested()))

    def _next_jobs(self) -> list[RunJob]:
        jobs = []
        while len(self.busy) < self.jobs and (
            (job := self._waiting()) or (self._add_trial() and (job := self._waiting()))
        ):
            jobs.append(job)
        return jobs

    def _waiting(self) -> RunJob | None:
        """Make the job of the next run that a begun trial lacks."""
        trials = self.trials
        for trial in trials.having("unfinished"):
            folder, first = trials.folder(trial.number), next(iter(self.runs))
            first_only = self.prune and not RunFolder(folder / first).finished
            for name in [first] if first_only else self.runs:
                if (title := f"{folder.name}/{name}") in self.busy or RunFolder(folder / name).finished:
                    continue
                seed, fold = self.runs[name]
                recipe, curves = self.space.resolve(trial.point), [other.curve for other in trials.having("ok")]
                judge = BelowMedian(curves, trials.monitor, trials.higher_is_better, recipe.train.epochs)
                self.busy[title] = trial.number
                return RunJob(
                    title,
                    folder / name,
                    folder / "cell.toml",
                    seed,
                    recipe.data.path,
                    self.plugins,
                    overrides={} if fold is None else {"split.fold": fold},
                    should_prune=judge if first_only else None,
                )
        return None

    def _add_trial(self) -> bool:
        """Draw a trial and write its recipe, unless there are enough."""
        trials, settled, number = self.trials, self.checked[0].recipe, len(self.trials.all)
        if number >= self.wanted:
            return False
        if (point := next_point(self.space, trials, settled.train.seed)) is None:
            logger.warning(f"no more than {number} trials: {DRAWS} draws gave no valid setting that is new")
            self.wanted = number
            return False
        recipe = self.space.resolve(point)
        threads: dict[Key, Any] = {("train", "threads"): recipe.train.threads or settled.train.threads}
        tables = _without_test(recipe.written).overlaid(threads, "the search").nested()
        if recipe.data.path is None:  # generated data has displaced a path that the recipe inherits
            tables.get("data", {}).pop("path", None)
        elif "data" not in recipe.use:  # a path has displaced generated data
            tables.get("use", {}).pop("data", None)
        make_folder(trials.folder(number))
        write(trials.folder(number) / "cell.toml", tomli_w.dumps(tables))
        trials.manifest.trials.append(PlannedTrial(point, recipe.train.epochs))
        write_record(trials.path / MANIFEST, trials.manifest)
        trials.all.append(trials.read(number))
        return True

    def _require_same_inputs(self, run: RunFolder) -> None:
        """Refuse a run that met other data or plugin code than the search began with."""
        if not run.info.exists():
            return
        info, began = run.read_info(), self.trials.manifest
        changed = [
            f"the code of {name}" for name in _edited(began, info.sources, info.components, info.versions["mmstyle"])
        ]
        if not self.space.varies_data and info.data.fingerprint not in dict(began.data):
            changed.append("the data")
        if changed:
            raise UserError(
                f"{run.path}: {changed[0]} changed while the search ran. Put it back and delete this run, "
                "or choose another --out"
            )
