"""Assign clips to train, validation and test, keeping each speaker in one split."""

import hashlib
from collections.abc import Sequence

import attrs
import numpy as np
from loguru import logger

from mmstyle.corpus.clips import SPLITS, Corpus, Example
from mmstyle.corpus.identity import with_keys
from mmstyle.errors import UserError
from mmstyle.notes import Note
from mmstyle.records.run import (
    SavedSplits,
)

_TEST_PARTS, _VALID_PARTS = 5, 8  # a fifth is test and an eighth of the rest is validation: 70/10/20


@attrs.frozen
class Splitting:
    """How the splits that the data lacked were made."""

    made: tuple[str, ...]  # "valid", and perhaps "test"
    by: str  # what stays in one split, with the reason if it is not the obvious one
    sizes: dict[str, int]
    folds: int = 0
    fold: int = 0

    def note(self, every_fold: bool = False) -> Note:
        """Describe it for one run, or for a study that goes through `every_fold`."""
        if self.folds:
            test = f"each of {self.folds} folds in turn" if every_fold else f"fold {self.fold} of {self.folds}"
            done = f"test is {test} and validation is cut from the rest, by {self.by}"
        elif "test" in self.made:
            done = f"the data has no splits, so they were made by {self.by}"
        else:
            done = f"the data has no valid split, so one was cut from train by {self.by}"
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.sizes.items())
        return Note("splits", done if every_fold else f"{done}: {sizes} clips")


def split_rows(corpus: Corpus, test: bool) -> dict[str, list[int]]:
    """Return the rows of train, valid and, if `test` is true and there is one, of test."""
    rows = {name: corpus.rows(name) for name in SPLITS}
    if test and not rows["test"]:
        logger.warning("the data has no test split, so only validation is scored")
    return {name: found for name, found in rows.items() if found and (test or name != "test")}


def with_all_splits(corpus: Corpus, folds: int = 0, fold: int = 0, by: str = "auto") -> tuple[Corpus, Splitting | None]:
    """Make the splits that training needs and the corpus lacks; with `folds`, all three anew.

    The result depends on the data alone. The arguments are the keys of a recipe's `[split]`.

    Returns:
        The corpus, and what was done; None if the data's own splits stand.
    """
    marked = [example.split for example in corpus.examples]
    if folds or not any(marked):
        rows, wanted = np.arange(len(marked)), ["test", "valid"]
    elif None in marked:
        raise UserError(f"{corpus.name(marked.index(None))} has no split; mark every clip or none, or set split.folds")
    elif "train" not in marked:
        raise UserError("it has no train split; mark one, or set split.folds to split the clips anew")
    elif "valid" in marked:
        return corpus, None
    else:
        rows, wanted = np.array(corpus.rows("train")), ["valid"]

    examples = [corpus.examples[row] for row in rows]
    unit, why = _unit(examples, by, len(wanted) + 1, folds)
    groups = _groups(examples, unit)
    classes = np.unique([e.label if isinstance(e.label, str) else "" for e in examples], return_inverse=True)[1]
    splits = np.array(marked, object)
    splits[rows] = "train"
    for name in wanted:
        count = len(set(groups))
        if count < (max(folds, 3) if name == "test" else 2):
            raise UserError(_too_few(unit, count, folds, name))
        if name == "test" and folds:
            taken = _partition(groups, classes, folds) == fold
        else:
            parts = _partition(groups, classes, min(count, _TEST_PARTS if name == "test" else _VALID_PARTS))
            taken = parts == _typical(parts, first=fold)
        splits[rows[taken]] = name
        rows, groups, classes = rows[~taken], groups[~taken], classes[~taken]  # so test's labels cannot move valid

    sizes = {name: int(np.sum(splits == name)) for name in SPLITS if name in splits}
    corpus = corpus.with_splits(splits.tolist())
    shared = ", so speakers stand in several splits" if unit == "clip" and corpus.shared("speaker") else ""
    return corpus, Splitting(tuple(wanted), f"{unit}{why}{shared}", sizes, folds, fold)


def _unit(examples: Sequence[Example], by: str, sides: int, folds: int) -> tuple[str, str]:
    """Choose between "speaker" and "clip", and give the reason if it is not the user's or the obvious one."""
    speakers = len({example.speaker for example in examples} - {None})
    if by == "speaker" and not speakers:
        raise UserError('split.by: is "speaker", but the data names no speakers')
    if by != "auto":
        return by, ""
    if speakers >= (2 if folds else sides):  # folds that cannot keep the speakers apart are refused
        return "speaker", ""
    return "clip", f", as it names {'too few' if speakers else 'no'} speakers"


def _too_few(unit: str, count: int, folds: int, name: str) -> str:
    advice = '; split.by = "clip" lets a speaker stand in several splits' if unit == "speaker" else ""
    if folds > count and name == "test":
        return f"split.folds: {folds:,} folds need as many {unit}s, but it has {count:,}{advice}"
    return f"it has too few {unit}s to give train, valid and test their own{advice}"


def _groups(examples: Sequence[Example], unit: str) -> np.ndarray:
    """Number what must stay together. A clip with no speaker stands alone.

    The order is that of a hash of the names. In their own order, RAVDESS's actors alternate by sex, and two folds
    would be the men and the women.
    """
    names = [(e.speaker, -1) if unit == "speaker" and e.speaker else (e.id, row) for row, e in enumerate(examples)]
    order = sorted(set(names), key=lambda name: (hashlib.sha256(ascii(name[0]).encode()).digest(), name[1]))
    number = {name: place for place, name in enumerate(order)}
    return np.array([number[name] for name in names])


def _partition(groups: np.ndarray, classes: np.ndarray, parts: int) -> np.ndarray:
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


def _is_even(assigned: np.ndarray, classes: np.ndarray, parts: int) -> bool:
    """Say whether each part has its share of each class, to within a tenth or less than a clip."""
    counts = np.zeros((parts, classes.max() + 1))
    np.add.at(counts, (assigned, classes), 1)
    shares = np.outer(counts.sum(1), counts.sum(0)) / len(classes)
    return bool((np.abs(counts - shares) < np.maximum(1, shares / 10)).all())


def _typical(parts: np.ndarray, first: int) -> int:
    """Pick the part nearest to its share of the clips, as speakers may be very unequal. Equal parts take turns."""
    sizes = np.bincount(parts)
    misses = np.abs(sizes - sizes.mean()) + (sizes > sizes.mean()) / 1000  # in a tie, the smaller
    candidates = np.flatnonzero(misses == misses.min())
    return int(candidates[first % len(candidates)])


def saved_splits(corpus: Corpus) -> SavedSplits:
    """Return each clip's split, as a run stores it."""
    return SavedSplits(
        *([getattr(clip, name) for clip in corpus.examples] for name in ("id", "speaker", "split", "key"))
    )


def with_saved_splits(corpus: Corpus, saved: SavedSplits, unchanged: bool) -> Corpus:
    """Put the clips into the splits that a run assigned them. A new clip gets no split.

    Args:
        unchanged: whether this is the very data that the run was trained on. Without keys, no other can be matched.
    """
    if unchanged and saved.id == [clip.id for clip in corpus.examples]:
        return corpus.with_splits(saved.split)
    if saved.key is None:
        raise UserError(
            "its rows have changed, and the run knows its clips only by their rows, so training clips could be "
            "scored as test clips. Put the data back as it was, or train again"
        )
    corpus, by_key = with_keys(corpus), dict(zip(saved.key, saved.split, strict=True))
    return corpus.with_splits([by_key.get(clip.key) for clip in corpus.examples])
