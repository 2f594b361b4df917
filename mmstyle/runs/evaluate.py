"""Scoring a finished run again, on its own data or on other data, with a modality dropped or shuffled if asked."""

from collections.abc import Sequence

from loguru import logger

from mmstyle._files import StrPath, absolute
from mmstyle.corpus.read import missing_data, read
from mmstyle.corpus.splits import with_saved_splits
from mmstyle.data import split_named
from mmstyle.errors import UserError, prefix_errors, suggest
from mmstyle.families.base import Scorer
from mmstyle.features.batches import Split
from mmstyle.features.labels import labelled_for
from mmstyle.features.unknown import unknown_text
from mmstyle.notes import Note, warn
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.perturb import Damage, perturbed


def open_splits(loaded: LoadedModel, data: StrPath | None, split: str | None) -> tuple[Scorer, list[str]]:
    """Return a scorer for the labelled data, and the splits to score: by default, those that the run itself scored."""
    splits, names = _encoded_splits(loaded, data, split)
    for warning in unknown_text(loaded.features.text, {name: splits[name] for name in names}):
        warn(warning)
    return loaded.scorer(splits), names


def _encoded_splits(loaded: LoadedModel, data: StrPath | None, split: str | None) -> tuple[dict[str, Split], list[str]]:
    recipe, family, path = loaded.recipe, loaded.family, None if data is None else absolute(data)
    _, corpus = read(recipe, path)
    with prefix_errors(path or recipe.data.path):
        corpus = loaded.extracted(labelled_for(recipe, corpus), transcribe=not corpus.has_text)
        same = corpus.fingerprint == loaded.info.data.fingerprint
        loaded.data_changed |= not same
        if path is None and not same:
            warn(Note("data changed", "the data has changed since this run was trained"))
        if (same or path in (None, recipe.data.path)) and (saved := loaded.folder.read_splits()):
            corpus = with_saved_splits(corpus, saved, unchanged=same)
        names = ["valid", "test"] if path or recipe.train.evaluate_test else ["valid"]
        if split:
            names = [split_named(split) or split]
        rows = {name: found for name in names if (found := corpus.rows(name))}
        if split and not rows:
            raise UserError(f'--split: it has no "{split}" split')
        rows = rows or {"all": list(range(len(corpus.examples)))}
        # What scoring fits, it fits on this data's splits, or else on the run's own.
        fitted_on = {name: found for name in family.fitted_on if (found := corpus.rows(name))}
        splits = {name: loaded.encode(corpus, found) for name, found in (fitted_on | rows).items()}
        if "train" in fitted_on:
            family.training_split(loaded.features, splits["train"])
            if path:
                logger.info(f"the classifier that judges the rewrites is fitted on the train split of {path.name}")
    if set(family.fitted_on) - splits.keys():
        if path is None:
            raise UserError(f"{recipe.data.path}: has no train or no valid split to fit the judges on")
        if missing := missing_data(recipe):
            raise UserError(f"{path}: lacks a train or a valid split, so the judges need the run's own data; {missing}")
        splits = _encoded_splits(loaded, None, "valid")[0] | splits
    return splits, list(rows)


def score(
    loaded: LoadedModel,
    scorer: Scorer,
    name: str,
    drop: Sequence[str] = (),
    shuffle: Sequence[str] = (),
    perturb: Sequence[Damage] = (),
) -> dict[str, float]:
    """Score one split, perturbed, with the modalities in `drop` at their mean and those in `shuffle` swapped."""
    split = perturbed(loaded, scorer.splits[name], perturb)
    clips = split.clips
    for modality in (*drop, *shuffle):
        if modality not in clips.others:
            advice = suggest(modality, clips.others)
            raise UserError(f'--drop, --shuffle: the run reads no modality "{modality}"; {advice}')
    for modality in drop:
        clips = clips.dropping(modality)
    for modality in dict.fromkeys(shuffle):
        clips = clips.shuffling(modality, loaded.recipe.train.seed)
    with loaded.running():
        return scorer.metrics(name, split=Split(split.examples, clips))
