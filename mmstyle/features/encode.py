"""The encode stage: from the rows of a corpus to ids, labels, and frames or references to them."""

from collections.abc import Sequence

import attrs

from mmstyle.contracts import Extractor
from mmstyle.data import Corpus
from mmstyle.features.batches import Clips, Split
from mmstyle.features.fitted import Features
from mmstyle.features.labels import encode_labels, encode_shares
from mmstyle.features.text import TextEncoder
from mmstyle.recipe.resolve import Recipe


def sound_modalities(recipe: Recipe) -> list[str]:
    """Name the modalities that the recipe extracts from sound."""
    extractors = recipe.extract.extractors
    return [name for name in extractors if recipe.component(Extractor, extractors[name]).takes == "sound"]


def encoded_modality(recipe: Recipe) -> str:
    """Name the modality whose frames go to the recipe's trainable encoder of the voice, if it has one."""
    if "encoder" not in recipe.use:
        return ""
    names = [name for name in sound_modalities(recipe) if name in (recipe.data.modalities or [name])]
    if len(names) != 1 or recipe.data.modalities == ():
        raise recipe.error("use.encoder: needs exactly one modality that [extract.modalities] takes from sound")
    for key, changed in (
        ("windows", recipe.data.windows.get(names[0])),
        ("by_speaker", names[0] in recipe.data.by_speaker),
    ):
        if changed:
            raise recipe.error(f'data.{key}: must leave out "{names[0]}", whose frames use.encoder needs as they are')
    return names[0]


def fit_features(recipe: Recipe, corpus: Corpus, train: Sequence[int], text: TextEncoder) -> tuple[Features, Split]:
    """Fit the features to the training rows, and encode those rows with them."""
    features, clips = Features.fit(corpus, train, recipe.data, text, encoded_modality(recipe))
    clips = attrs.evolve(clips, shares=encode_shares(corpus, train, features.spec))
    return features, _split(features, corpus, train, clips, labelled=True)


def encode(
    recipe: Recipe,
    features: Features,
    corpus: Corpus,
    rows: Sequence[int],
    *,
    labelled: bool = True,
    text_alone: bool = False,
) -> Split:
    """Encode these rows, and no others. `text_alone` is for a model that will not look at the other modalities."""
    return _split(features, corpus, rows, features.encode(corpus, rows, recipe.data.vectors, text_alone), labelled)


def _split(features: Features, corpus: Corpus, rows: Sequence[int], clips: Clips, labelled: bool) -> Split:
    labels = encode_labels(corpus, rows, features.spec) if labelled else None
    return Split([corpus.examples[row] for row in rows], attrs.evolve(clips, labels=labels))
