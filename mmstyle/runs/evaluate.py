"""Scoring a finished run again, on its own data or on other data, with a modality dropped or shuffled if asked."""

from collections.abc import Sequence

from loguru import logger

from mmstyle._files import StrPath, absolute
from mmstyle.corpus.read import missing_data, read
from mmstyle.data import Corpus
from mmstyle.errors import UserError, prefix_errors, suggest
from mmstyle.extraction.speech import count_without_speech
from mmstyle.families.base import Scorer
from mmstyle.features.batches import Split
from mmstyle.features.labels import labelled_for
from mmstyle.features.unknown import unknown_text
from mmstyle.notes import warn
from mmstyle.runs.held_out import clips_to_score
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.perturb import Damage, perturbed
from mmstyle.runs.speech import training_sound


def open_splits(loaded: LoadedModel, data: StrPath | None, split: str | None) -> tuple[Scorer, list[str]]:
    """Return a scorer for the labelled data, and the splits to score: by default, those that the run itself scored."""
    splits, names = _encoded_splits(loaded, data, split)
    for warning in unknown_text(loaded.features.text, {name: splits[name] for name in names}):
        warn(warning)
    if loaded.recipe.extract.reads_media and training_sound(loaded).speech:
        for name in (name for name in names if "/" not in name):  # the others are parts of the last
            for note in count_without_speech(loaded.recipe, name, splits[name].examples):
                warn(note)
    return loaded.scorer(splits), names


def _encoded_splits(loaded: LoadedModel, data: StrPath | None, split: str | None) -> tuple[dict[str, Split], list[str]]:
    recipe, family, path = loaded.recipe, loaded.family, None if data is None else absolute(data)
    _, corpus = read(recipe, path)
    with prefix_errors(path or recipe.data_name):
        corpus, rows = clips_to_score(loaded, labelled_for(recipe, corpus), path, split)
        rows = _each_corpus_too(corpus, rows)
        # What scoring fits, it fits on this data's splits, or else on the run's own.
        fitted_on = {name: found for name in family.fitted_on if (found := corpus.rows(name))}
        splits = {name: loaded.encode(corpus, found) for name, found in (fitted_on | rows).items()}
        if "train" in fitted_on:
            family.training_split(loaded.features, splits["train"])
            if path:
                logger.info(f"the classifier that judges the rewrites is fitted on the train split of {path.name}")
    if set(family.fitted_on) - splits.keys():
        if path is None:
            raise UserError(f"{recipe.data_name}: has no train or no valid split to fit the judges on")
        if missing := missing_data(recipe):
            raise UserError(f"{path}: lacks a train or a valid split, so the judges need the run's own data; {missing}")
        splits = _encoded_splits(loaded, None, "valid")[0] | splits
    return splits, list(rows)


def _each_corpus_too(corpus: Corpus, rows: dict[str, list[int]]) -> dict[str, list[int]]:
    """Add each corpus's part of the last split, as "test/NAME". The whole split stays last."""
    *earlier, last = rows
    parts: dict[str, list[int]] = {}
    for row in rows[last]:
        parts.setdefault(f"{last}/{corpus.examples[row].corpus}", []).append(row)
    return {name: rows[name] for name in earlier} | (parts if len(parts) > 1 else {}) | {last: rows[last]}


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
