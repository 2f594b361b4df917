"""The select stage: from a recipe and a corpus to the task, its family, and the rows of each split."""

from collections.abc import Sequence

import attrs
from loguru import logger

from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.clips import Corpus
from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.splits import split_rows, with_all_splits
from mmstyle.corpus.voice_clusters import Embeddings, EmbedVoices, NoClusters
from mmstyle.errors import UserError, prefix_errors, suggest
from mmstyle.families.base import Family, Selection
from mmstyle.families.choice import choose_task
from mmstyle.families.prediction import Prediction
from mmstyle.families.rewriting import Rewriting
from mmstyle.features.labels import labelled_for
from mmstyle.features.voices import Voices, clip_voices
from mmstyle.media.recording import Media
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import SavedSplits


def select(recipe: Recipe, corpus: Corpus, saved: SavedSplits | None = None, listen: bool = True) -> Selection:
    """Settle the task and the splits.

    Args:
        recipe, corpus: as the read stage gives them.
        saved: the splits of a run that goes on, which it keeps.
        listen: whether the recordings may be decoded, to split them by voice.
    """
    recipe, choice = choose_task(recipe, corpus)
    with prefix_errors(recipe.data_name):
        corpus = with_keys(labelled_for(recipe, corpus))
        if saved and saved.id == [clip.id for clip in corpus.examples]:  # the caller refuses data that has changed
            corpus, splitting = corpus.with_splits(saved.split), None
        else:
            config = recipe.split if listen or recipe.split.by != "voice" else attrs.evolve(recipe.split, by="auto")
            corpus, splitting = with_all_splits(corpus, config, voice_embedder(recipe) if listen else None)
            if splitting and splitting.folds != config.folds:  # a column has given them
                recipe = attrs.evolve(recipe, split=attrs.evolve(recipe.split, folds=splitting.folds))
            if config.by != "auto" and not (splitting and (splitting.unit or splitting.test)):
                logger.warning(f'the data\'s own test split stands. To make one by "{config.by}", set split.folds')
        rows = split_rows(corpus, recipe.train.evaluate_test)
    if corpus.label_kind == "class":
        _warn_of_unseen_classes(corpus, rows)
    return Selection(recipe, family_of(recipe.component(AnyTask)), corpus, rows, splitting, choice)


def voice_embedder(recipe: Recipe) -> EmbedVoices | None:
    """Return the function that gives each recording's voice, if the recipe reads recordings."""

    def embed(clips: Sequence[Media]) -> Embeddings:
        try:
            same_voice = Voices(recipe).embedder.same_speaker
        except UserError as error:  # such as weights that cannot be downloaded
            if recipe.extract.embedder or any(key[0] == "embedder" for key in recipe.written.values):
                raise
            logger.warning(f"the clips cannot be split by voice: {error}")
            raise NoClusters("the model that tells voices apart could not be loaded") from error
        return Embeddings(clip_voices(recipe, clips), same_voice)

    return embed if recipe.extract.reads_media else None


def family_of(task: type[AnyTask]) -> Family:
    """Return the family that a task's class belongs to."""
    return Prediction() if task.vocabulary is None else Rewriting()


def _warn_of_unseen_classes(corpus: Corpus, rows: dict[str, list[int]]) -> None:
    trained = {str(corpus.examples[row].label) for row in rows["train"] if corpus.examples[row].label is not None}
    for label, row in {corpus.examples[r].label: r for name in rows for r in reversed(rows[name])}.items():
        if label is not None and label not in trained:
            advice = suggest(str(label), trained)
            logger.warning(f'{corpus.name(row)}: no training clip has the class "{label}"; {advice}')
