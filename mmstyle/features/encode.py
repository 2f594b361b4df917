"""The encode stage: from the rows of a corpus to ids, labels, and frames or references to them."""

from collections.abc import Sequence

import attrs

from mmstyle.data import Corpus
from mmstyle.features.batches import Clips, Split
from mmstyle.features.fitted import Features
from mmstyle.features.labels import encode_labels, encode_shares
from mmstyle.features.text import TextEncoder
from mmstyle.recipe.resolve import Recipe


def fit_features(recipe: Recipe, corpus: Corpus, train: Sequence[int], text: TextEncoder) -> tuple[Features, Split]:
    """Fit the features to the training rows, and encode those rows with them."""
    features, clips = Features.fit(corpus, train, recipe.data, text)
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
