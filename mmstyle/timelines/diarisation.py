"""Speaker diarisation: embed short windows of speech, cluster them by k-means, and smooth the labels over time."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mmstyle.features.voices import Voices
from mmstyle.media.speech import RATE
from mmstyle.media.stretches import FRAME, Cutter, Stretch
from mmstyle.timelines.segmentation import Segment
from mmstyle.timelines.turns import Turns

MAX_ESTIMATED = 10  # speakers

_SAMPLE = 1_500  # windows that the clusters are fitted to
_SWITCH = 0.05  # the cost of changing the speaker without a pause, in cosine similarity
_FEWEST = 3.0  # windows that an estimated speaker must fill


class Diariser:
    """Takes a recording's phrases, which are its speech between pauses, and then says who speaks when."""

    def __init__(self, voices: Voices) -> None:
        self.voices, self.window = voices, voices.embedder.window
        # Each has an entry for each window.
        self.vectors: list[np.ndarray] = []  # in blocks
        self.weights: list[float] = []  # how much of a whole window it fills
        self.phrases: list[float] = []  # the start of its phrase
        self.borders: list[float] = []  # when a speaker begins who has it, but not the window before
        self.end = 0.0  # of the last phrase

    @staticmethod
    def cutter() -> Cutter:
        return Cutter(np.inf, at_every_pause=True)

    def add(self, phrases: Sequence[Segment]) -> None:
        """Embed the next phrases, in windows that overlap by about half."""
        waves = []
        for phrase in phrases:
            length = min(self.window, phrase.end - phrase.start)
            spare = phrase.end - phrase.start - length
            starts = np.linspace(0, spare, 1 + round(2 * spare / self.window))
            waves += [phrase.wave[round(start * RATE) :][: round(length * RATE)] for start in starts]
            self.weights += [length / self.window] * len(starts)
            self.phrases += [phrase.start] * len(starts)
            self.borders.append((self.end + phrase.start) / 2)
            for first, last in pairwise(np.round((starts + length / 2) / FRAME).astype(int)):
                # Between the two windows' centres: where speech is least sure, or else midway.
                doubt = phrase.speech[first : last + 1] + 0.01 * np.linspace(-1, 1, last + 1 - first) ** 2
                self.borders.append(phrase.start + (first + int(doubt.argmin())) * FRAME)
            self.end = phrase.end
        if waves:
            self.vectors.append(self.voices.embed(waves).astype(np.float16))

    def turns(self, count: int | None) -> Turns:
        """Return the turns of `count` speakers, or of as many as there seem to be. They are numbered as they begin."""
        if not self.vectors:
            return {}
        vectors, weights, phrases = np.concatenate(self.vectors), np.array(self.weights), np.array(self.phrases)
        rows = np.linspace(0, len(vectors) - 1, min(_SAMPLE, len(vectors))).astype(int)
        sample = vectors[rows].astype(np.float32), weights[rows]
        same = self.voices.embedder.same_speaker_in_recording or self.voices.embedder.same_speaker
        labels = k_means(*sample, count) if count else estimate(*sample, phrases[rows], same)
        centres = _members(labels, sample[1]) @ sample[0]
        centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-9)
        similarities = np.concatenate([block @ centres.T for block in self.vectors])
        labels = viterbi(similarities, _SWITCH * (np.diff(phrases) == 0))
        changes = np.flatnonzero(np.diff(labels, prepend=-1))
        borders = [0.0, *(self.borders[change] for change in changes[1:]), np.inf]
        turns: dict[int, list[Stretch]] = defaultdict(list)
        for label, turn in zip(labels[changes], pairwise(borders), strict=True):
            turns[label].append(turn)
        return {f"speaker {number}": own for number, own in enumerate(turns.values(), 1)}


def k_means(vectors: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return a cluster for each of [N, D] vectors."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of vectors that are the same
        return KMeans(min(count, len(vectors)), n_init=10, random_state=0).fit_predict(vectors, sample_weight=weights)


def estimate(vectors: np.ndarray, weights: np.ndarray, phrases: np.ndarray, same_speaker: float) -> np.ndarray:
    """Of the clusterings in which no two clusters sound like one speaker, return that with the best silhouette."""
    from sklearn.metrics import silhouette_score

    best, labels = -np.inf, np.zeros(len(vectors), int)
    for count in range(2, min(MAX_ESTIMATED, int(weights.sum() / _FEWEST)) + 1):
        members = _members(tried := k_means(vectors, weights, count), weights)
        if len(members) < count or members.sum(1).min() < _FEWEST:
            continue
        distinct = (centre_cosines(vectors, members, phrases)[np.triu_indices(count, 1)] < same_speaker).all()
        if distinct and (silhouette := silhouette_score(vectors, tried)) > best:
            best, labels = silhouette, tried
    return labels


def centre_cosines(vectors: np.ndarray, members: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """Estimate the [K, K] cosines between the clusters' true means. NaN for a cluster within one phrase.

    The plain cosine is too low for small clusters, whose means are noisy. The product of windows from two phrases has
    no such bias, so only those pairs count.
    """
    apart = phrases[:, None] != phrases
    with np.errstate(invalid="ignore", divide="ignore"):
        products = (members @ (vectors @ vectors.T * apart) @ members.T) / (members @ apart @ members.T)
        lengths = np.sqrt(np.diag(products))
        return products / lengths / lengths[:, None]


def viterbi(scores: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the [N] labels with the highest sum of [N, K] scores, less the [N - 1] costs at each change of label."""
    total, came_from, labels = (
        scores[0].astype(np.float64),
        np.zeros(scores.shape, np.uint8),
        np.arange(scores.shape[1]),
    )
    for step, cost in enumerate(costs, 1):
        switched = total.max() - cost
        came_from[step] = np.where(total >= switched, labels, total.argmax())
        total = np.maximum(total, switched) + scores[step]
    path = np.full(len(scores), total.argmax())
    for step in range(len(scores) - 1, 0, -1):
        path[step - 1] = came_from[step, path[step]]
    return path


def _members(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each window's weight in each cluster: [K, N]."""
    return ((labels == np.unique(labels)[:, None]) * weights).astype(np.float32)
