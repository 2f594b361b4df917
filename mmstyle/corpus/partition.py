"""Dividing groups of clips into folds, or into train, validation and test.

Throughout, `groups` and `classes` are [clips] integers. Groups are taken in the order of their numbers.
"""

from collections.abc import Mapping

import numpy as np


def hold_out(groups: np.ndarray, classes: np.ndarray, shares: Mapping[str, float]) -> np.ndarray:
    """Return each clip's split: one of those in `shares`, which gives their shares of the clips, or else "train".

    The groups stand in one queue, of which test takes the front, validation the next and training the rest. An edit
    to a few rows only shifts those two borders, so validation keeps the training clips apart from test.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    holder, held = np.unique([groups, classes], axis=1)  # each pair of a group and a class in it
    spread = np.bincount(held)  # in how many groups each class occurs
    classes_of = np.split(held, np.flatnonzero(np.diff(holder)) + 1)
    queue, split_of = _queue(holder, held, spread), np.full(len(sizes), "train", object)
    for done, (name, share) in enumerate(shares.items()):
        target, taken, lacking = share * len(groups), 0, set(np.flatnonzero(spread > len(shares)))
        queue = queue[split_of[queue] == "train"]
        fitting = queue[sizes[queue] <= max(2 * target, np.median(sizes[queue]))]  # a talk show's host always trains
        for group in fitting[: len(queue) - len(shares) + done]:  # each later split keeps a group
            fills_a_gap = not lacking.isdisjoint(classes_of[group]) and taken + sizes[group] <= 2 * target
            if taken and taken + sizes[group] / 2 > target and not fills_a_gap:
                break
            split_of[group], taken = name, taken + sizes[group]
            lacking.difference_update(classes_of[group])
    return split_of[groups]


def _queue(holder: np.ndarray, held: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Order the groups so that each class is spread evenly along the queue. A group counts for its rarest class."""
    by_rarity = np.lexsort((held, spread[held], holder))
    strata = held[by_rarity][np.unique(holder[by_rarity], return_index=True)[1]]  # [groups]
    counts, ranks = np.bincount(strata), np.empty(len(strata))
    ranks[np.argsort(strata, kind="stable")] = np.arange(len(strata))
    within = ranks - (np.cumsum(counts) - counts)[strata]
    return np.argsort((within + 0.5) / counts[strata], kind="stable")


def partition(groups: np.ndarray, classes: np.ndarray, parts: int) -> np.ndarray:
    """Give each clip one of `parts` parts, which keep the groups whole and are alike in size and in classes.

    Labels are consulted only if dividing by size leaves the classes uneven.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    part_of, filled = np.zeros(len(sizes), int), np.zeros(parts, int)
    for group in np.argsort(-sizes, kind="stable"):  # the largest first, each into the emptiest part
        part_of[group] = filled.argmin()
        filled[part_of[group]] += sizes[group]
    by_size = part_of[groups]
    if len(sizes) == parts or _is_even(by_size, classes, parts):
        return by_size
    assigned = np.zeros_like(by_size)
    if sizes.max() == 1:  # each class goes round the parts in turn
        assigned[np.lexsort((groups, classes))] = np.arange(len(assigned)) % parts
        return assigned
    common = np.bincount(classes)[classes] >= parts
    if not common.any():
        return by_size

    from sklearn.model_selection import StratifiedGroupKFold

    strata = np.where(common, classes, classes[common][0])  # it warns of a class too rare to reach every part
    for part, (_, rows) in enumerate(StratifiedGroupKFold(parts).split(groups, strata, groups)):
        assigned[rows] = part
    return assigned if len(set(assigned)) == parts else by_size


def typical_part(groups: np.ndarray, classes: np.ndarray, parts: int, turn: int) -> np.ndarray:
    """Divide the clips into at most `parts` parts, and return the mask of the one that is nearest to their mean size.

    Speakers may be very unequal. Among parts that are equally near, `turn` chooses.
    """
    assigned = partition(groups, classes, min(parts, len(set(groups))))
    sizes = np.bincount(assigned)
    misses = np.abs(sizes - sizes.mean()) + (sizes > sizes.mean()) / 1000  # in a tie, the smaller
    candidates = np.flatnonzero(misses == misses.min())
    return assigned == candidates[turn % len(candidates)]


def _is_even(assigned: np.ndarray, classes: np.ndarray, parts: int) -> bool:
    """Say whether each part has its share of each class, to within a tenth or less than a clip."""
    counts = np.zeros((parts, classes.max() + 1))
    np.add.at(counts, (assigned, classes), 1)
    shares = np.outer(counts.sum(1), counts.sum(0)) / len(classes)
    return bool((np.abs(counts - shares) < np.maximum(1, shares / 10)).all())
