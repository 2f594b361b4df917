"""Edits to a run's recipe after the run began: which are allowed, and the record of those that a resume takes."""

from collections.abc import Mapping

import attrs
import tomli_w

from mmstyle import hub, upgrade
from mmstyle._files import write
from mmstyle.contracts import Model
from mmstyle.contracts.tasks import AnyTask
from mmstyle.errors import UserError
from mmstyle.notes import Note, warn
from mmstyle.recipe import files
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import write_record
from mmstyle.records.run import Change

Changes = Mapping[str, tuple[str, str]]  # each key's recorded value, and its new one

# How far and how fast to train. The weights and the epochs so far mean the same under other values.
ADJUSTABLE = tuple(
    f"train.{key}" for key in ("lr", "group_lr", "schedule", "warmup", "clip", "epochs", "max_steps", "patience")
)
# How new input is read, labelled and perturbed. The weights do not depend on that.
_READING = (
    "extract.skip_bad",
    "extract.embedder",
    "embedder",
    "data.classes",
    "data.raters",
    "split.names",
    "corpus",
    "perturbation",
)


def _editable(recipe: Recipe) -> set[str]:
    """Name the components' options that a finished run may change."""
    declared = {"model": recipe.component(Model).editable, "task": recipe.component(AnyTask).editable}
    keys = {f"{kind}.{recipe.use[kind]}.{key}" for kind, names in declared.items() for key in names}
    for kind, name in recipe.chosen:
        if kind in ("extractor", "aligner"):
            # Their pretrained models may move, since extraction checks their fingerprints. An aligner that only
            # transcribes new input had no part in training.
            unused = kind == "aligner" and not recipe.extract.aligner
            fields = attrs.fields(type(recipe.config(kind, name)))
            keys |= {f"{kind}.{name}.{f.name}" for f in fields if unused or f.converter is hub.folder_or_name}
    return keys


def require_settable(folder: RunFolder, saved: Recipe, changed: Recipe) -> None:
    """Refuse each `--set` that would use a run's weights under settings that they were not trained with."""
    then, now = saved.settings(execution=False), changed.settings(execution=False)
    info = folder.read_info()
    bases = {base.name for base in info.bases.values()}  # these too are known by their fingerprints
    free = [*sorted(_editable(saved) | {key for key in then if info.settings.get(key) in bases}), *_READING]
    refused = {
        key: (then.get(key, "nothing"), now[key])
        for key in now
        if now[key] != then.get(key) and not any(f"{key}.".startswith(f"{name}.") for name in free)
    }
    if refused:
        raise UserError(
            f"--set: {folder.path} was trained with {_spelt(refused)}. A trained run can change its paths, how it "
            f"computes, a reader's options, and {', '.join(free)}"
        )


def require_unedited(folder: RunFolder, recipe: Recipe) -> None:
    """Refuse to use a run's weights under settings that they were not trained with."""
    free = _editable(recipe) | set(() if folder.finished else ADJUSTABLE)  # an edit that is meant for the next resume
    changes = folder.changed_settings(recipe.settings(execution=False))
    if refused := {key: change for key, change in changes.items() if key not in free}:
        raise UserError(
            f"{folder.recipe}: has been edited: the run was trained with {_spelt(refused)}. Put that back. "
            f"To train with other settings: mmstyle run {folder.recipe} --set KEY=VALUE"
        )


def adjustments(folder: RunFolder, recipe: Recipe) -> Changes:
    """Return the settings in which a resume differs from the run so far. Refuse any that it cannot take."""
    changes = folder.changed_settings(recipe.settings(execution=False))
    if refused := {key: change for key, change in changes.items() if key not in ADJUSTABLE}:
        raise UserError(
            f"{folder.path}: was begun with {_spelt(refused)}. Other settings need another --out. "
            f"A resume can change how the run computes, and {', '.join(ADJUSTABLE)}"
        )
    return changes


def record_changes(folder: RunFolder, recipe: Recipe, changes: Changes) -> None:
    """Write a resume's recipe into the run, and what it changes into run.json and so into the report."""
    header, info = files.header(folder.recipe), folder.read_info()
    if changes:
        state: upgrade.Json = folder.load_checkpoint() if folder.checkpoint.exists() else {"step": 0, "updates": []}
        settings = info.settings | {key: now for key, (_, now) in changes.items()}
        upgrade.require_same_places(state["updates"], info.settings, settings, folder.checkpoint)
        text = f"after step {state['step']}, " + "; ".join(f"{k} went from {a} to {b}" for k, (a, b) in changes.items())
        warn(note := Note("resumed", text))
        header += f"# {text}\n"
        changed = [*info.changes, Change(state["step"], dict(changes))]
        info = attrs.evolve(info, settings=settings, changes=changed, notes=[*info.notes, note])
    # In this order, a kill between the two leaves an edit that the next resume finds and records.
    write(folder.recipe, header + tomli_w.dumps(recipe.written.nested()))
    if changes:
        write_record(folder.info, info)


def _spelt(changes: Changes) -> str:
    return "; ".join(f"{key} = {then}, not {now}" for key, (then, now) in changes.items())
