"""Clustering recordings by voice, for data that does not name its speakers.

The aim is not to find the speakers, but to leave none in two clusters. So there are few clusters, and each may hold
several people who sound alike.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mmstyle.corpus.clips import Example
from mmstyle.media.recording import Media

_CLUSTERS = 10  # at most, or two for each fold
_FEWEST = 3  # one for each split
_CLIPS_A_CLUSTER = 8  # on average. The mean of fewer embeddings tells no voice
_CLIPS_A_GROUP = 16  # that are embedded, of a speaker or a recording that has more
_CLASS_DIRECTIONS = 10  # that are projected out, at most
_LINKED = 4000  # groups that Ward's method gets, since its memory is quadratic. The others join the nearest cluster


class Embeddings(NamedTuple):
    vectors: np.ndarray  # [clips, D] unit vectors, with NaN for a clip that has none
    same_voice: float  # two sets of clips are one voice if the cosine between their means is above this


EmbedVoices = Callable[[Sequence[Media]], Embeddings]


class NoClusters(Exception):
    """Says why the clips cannot be split by voice."""


def voice_clusters(clips: Sequence[Example], groups: np.ndarray, folds: int, embed: EmbedVoices) -> np.ndarray:
    """Return each clip's cluster, numbered by the least group in it. The order of the clips does not matter.

    Args:
        clips: with their keys and their recordings.
        groups: [clips] numbers from 0. The clips of a group, such as a named speaker's, stay together.
        folds: how many folds the clusters are for; 0 for none.
        embed: gives the recordings' voices.
    """
    if len(clips) < _FEWEST * _CLIPS_A_CLUSTER or groups.max() + 1 < _FEWEST:
        raise NoClusters("it has too few recordings to tell voices apart")
    order = np.lexsort((np.array([clip.key for clip in clips]), groups))
    rows = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < _CLIPS_A_GROUP]
    vectors, same_voice = embed([recording for row in rows if (recording := clips[row].recording)])
    audible = np.isfinite(vectors).all(1)
    rows, vectors = rows[audible], vectors[audible].astype(np.float64)
    heard, members = np.unique(groups[rows], return_inverse=True)
    if len(heard) < _FEWEST:
        raise NoClusters("too few of its recordings have any sound")

    classes = np.unique([c.label if isinstance(c.label, str) else "" for c in clips], return_inverse=True)[1]
    centred, projected = _without_classes(vectors, classes[rows])
    # Small clusters hold one voice each. Large ones are made of those, and may hold several.
    small = max(len(rows) // _CLIPS_A_CLUSTER, min(len(rows) // 4, 2 * _CLUSTERS), _FEWEST)
    fine, coarse = _ward(_unit(_sums(projected, members)), small, min(small, max(_CLUSTERS, 2 * folds)))
    voices = _unit(_sums(centred + vectors.mean(0), fine[members]))
    found = _merged(coarse, voices, same_voice)[fine]
    cluster_of = np.full(groups.max() + 1, np.bincount(found).argmax())  # what is silent joins the largest
    cluster_of[heard] = found
    _, least_group, index = np.unique(cluster_of, return_index=True, return_inverse=True)
    numbers = least_group[index][groups]
    _require_use(numbers, classes)
    return numbers


def _without_classes(vectors: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors less their class's mean, and those without the directions in which the classes differ.

    Emotion changes a voice, and by more in one clip than in another. Left in, it would make clusters of the classes.
    """
    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    # A class with a clip or two would take their voices with it, so its mean is drawn towards that of all.
    vectors = vectors - vectors.mean(0)
    means = _sums(vectors, classes) / (sizes[:, None] + 1)
    centred = vectors - means[classes]
    directions = np.linalg.svd(means * np.sqrt(sizes[:, None]), full_matrices=False)[2]
    directions = directions[: min(len(sizes) - 1, _CLASS_DIRECTIONS, vectors.shape[1] // 4)]
    return centred, centred - centred @ directions.T @ directions


def _ward(points: np.ndarray, many: int, few: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut Ward's tree of [N, D] unit vectors twice. Return each point's small cluster, and their large ones."""
    from scipy.cluster.hierarchy import fcluster, linkage

    tree = linkage(points[:_LINKED], "ward")
    fine, coarse = (fcluster(tree, count, "maxclust") - 1 for count in (min(many, _LINKED // _CLIPS_A_CLUSTER), few))
    nearest = (points[_LINKED:] @ _unit(_sums(points[:_LINKED], fine)).T).argmax(1)
    return np.concatenate([fine, nearest]), coarse[np.unique(fine, return_index=True)[1]]


def _merged(clusters: np.ndarray, voices: np.ndarray, same_voice: float) -> np.ndarray:
    """Merge clusters of [N, D] voices for as long as the mean cosine between two clusters' voices is that of one."""
    while True:
        means = _sums(voices, clusters) / np.bincount(clusters)[:, None].clip(1)
        cosines = np.triu(means @ means.T, 1)
        kept, gone = np.unravel_index(cosines.argmax(), cosines.shape)
        if cosines[kept, gone] <= max(same_voice, 0):
            return clusters
        clusters = np.where(clusters == gone, kept, clusters)


def _require_use(clusters: np.ndarray, classes: np.ndarray) -> None:
    """Refuse clusters that cannot give each split voices of its own and the classes too."""
    sizes = np.unique(clusters, return_counts=True)[1]
    if np.count_nonzero(sizes >= min(_CLIPS_A_CLUSTER, len(clusters) / _CLUSTERS)) < _FEWEST:
        raise NoClusters("it seems to hold only one or two voices")
    spread = np.bincount(np.unique([classes, clusters], axis=1)[0])  # in how many clusters each class occurs
    if np.mean(spread[classes] == 1) > 0.5:
        raise NoClusters("each of its classes seems to have a voice of its own")


def _sums(vectors: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    sums = np.zeros((numbers.max() + 1, vectors.shape[1]))
    np.add.at(sums, numbers, vectors)
    return sums


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
