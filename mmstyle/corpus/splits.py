"""Assign clips to train, validation and test, keeping each speaker in one split."""

import re
from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np
from loguru import logger

from mmstyle.corpus.clips import SPLITS, Corpus, Example
from mmstyle.corpus.groups import SPAN, Groups, column, find_groups, groups_by_row
from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.partition import hold_out, partition, typical_part
from mmstyle.corpus.voice_clusters import EmbedVoices
from mmstyle.errors import UserError, suggest
from mmstyle.notes import Note
from mmstyle.recipe.tables import SplitConfig

_TEST_PARTS, _VALID_PARTS = 5, 8  # a fifth is test and an eighth of the rest is validation: 70/10/20
_MAX_FOLDS = 1000


@attrs.frozen
class Splitting:
    """How the splits that the data lacked were made."""

    made: tuple[str, ...]  # "valid", and perhaps "test"
    by: str  # what stays in one split, with the reason if it is not the obvious one
    sizes: dict[str, int]
    folds: int = 0
    fold: int = 0
    test: str = ""  # what test is, if that is given by a column or is whole corpora
    unit: str = ""  # what test shares none of with training, such as "voice"; "" if test is the data's own
    caveat: str = ""  # see `caveat_of`
    groups: dict[str, str] = attrs.field(factory=dict, repr=False)  # by key, where a clip's is not its speaker

    def note(self, every_fold: bool = False) -> Note:
        """Describe it for one run, or for a study that goes through `every_fold`."""
        if self.folds:
            test = self.test or f"fold {self.fold} of {self.folds}"
            each = "each corpus" if self.unit == "corpus" else f"each of {self.folds} folds"
            done = f"test is {f'{each} in turn' if every_fold else test} and validation is cut from the rest"
        elif self.test:
            done = f"test {self.test}" + (", and the other splits were made" if self.by else "")
        elif "test" in self.made:
            done = "the data has no splits, so they were made"
        else:
            done = "the data has no valid split, so one was cut from train"
        done += f"{',' if self.folds else ''} by {self.by}" if self.by else ""
        done += "" if every_fold else f": {', '.join(f'{n:,} {name}' for name, n in self.sizes.items())} clips"
        return Note("splits", f"{done}. So {self.caveat}" if self.caveat else done)


def split_rows(corpus: Corpus, test: bool) -> dict[str, list[int]]:
    """Return the rows of train, valid and, if `test` is true and there is one, of test."""
    rows = {name: corpus.rows(name) for name in SPLITS}
    if test and not rows["test"]:
        logger.warning("the data has no test split, so only validation is scored")
    return {name: found for name, found in rows.items() if found and (test or name != "test")}


def with_all_splits(
    corpus: Corpus, config: SplitConfig, embed: EmbedVoices | None = None
) -> tuple[Corpus, Splitting | None]:
    """Make the splits that training needs and the corpus lacks; with folds, all three anew.

    The result depends on the data alone, and not on the order of its rows. Each of several corpora is split by itself.

    Args:
        corpus: the clips, with the labels that the task takes.
        config: the recipe's `[split]`.
        embed: gives the voices of recordings; None if the recipe does not listen to them.

    Returns:
        The corpus, and what was done; None if the data's own splits stand.
    """
    corpus = with_keys(corpus)
    clips, given = corpus.examples, _given_test(corpus, config)
    splits = np.array([clip.split for clip in clips], object)
    if given.replaces_splits:
        splits[:] = "train"
    elif config.folds:
        splits[:] = None
    splits[given.rows] = "test"

    made, found, names = dict[str, None](), dict[str, Groups](), dict[str, str]()
    for name, rows in _by_corpus(clips).items():
        rows, wanted = _lacking(corpus, rows, splits)
        if not wanted:
            continue
        part = [clips[row] for row in rows]
        try:
            found[name], splits[rows] = _split(part, wanted, config, embed)
        except UserError as error:
            raise UserError(f"the corpus {name}: {error}" if name else str(error)) from None
        made |= dict.fromkeys(wanted)
        names |= _group_names(part, found[name])
    if "train" not in splits:
        raise UserError("it has no train split; mark one, or set split.folds to split the clips anew")
    if not made and not given.text:
        return corpus, None

    corpus, units = corpus.with_splits(splits.tolist()), list(dict.fromkeys(groups.unit for groups in found.values()))
    unit = given.unit or (" and ".join(units) if "test" in made else "")
    sizes = {name: int(np.sum(splits == name)) for name in SPLITS if name in splits}
    several = bool(clips[0].corpus) and (given.unit != "corpus" or len(units) > 1)  # else the names hold for one fold
    by, folds = _described(found, several), given.folds or config.folds
    caveat = caveat_of(corpus, units if "test" in made else [])
    return corpus, Splitting(tuple(made), by, sizes, folds, config.fold, given.text, unit, caveat, names)


def caveat_of(corpus: Corpus, units: Sequence[str] = ()) -> str:
    """Return what must be said beside a score that is not for new people, or else "".

    Args:
        corpus: with its splits.
        units: what stayed in one split, if test was made here.
    """
    trained, scored = ([corpus.examples[row] for row in corpus.rows(name)] for name in ("train", "test"))
    scored = scored or [corpus.examples[row] for row in corpus.rows("valid")]
    whom = "voices that the model has heard" if corpus.has_media else "speakers that the model has met"
    speakers = {clip.speaker for clip in trained} - {None}
    if met := sum(clip.speaker in speakers for clip in scored):
        return f"the scores are {'' if met > 0.9 * len(scored) else 'partly '}for {whom}"
    weak = [unit for unit in units if unit not in ("speaker", "voice")]
    if weak and (corpus.has_media or corpus.modalities) and not all(clip.speaker for clip in scored):
        if not (corpus.has_media and weak[0] in ("clip", SPAN)):
            return f"the scores may be for {whom}"
        return f"the scores are {'partly ' * (len({clip.corpus for clip in scored}) > 1)}for {whom}"
    return ""


@attrs.frozen
class _GivenTest:
    """The test clips that the recipe picks by a column or by corpus."""

    rows: list[int] = attrs.field(factory=list)
    text: str = ""
    unit: str = ""
    folds: int = 0
    replaces_splits: bool = False  # whether the data's own splits are void, and all other clips train or validate


def _given_test(corpus: Corpus, config: SplitConfig) -> _GivenTest:
    clips, corpora = corpus.examples, [name for name in _by_corpus(corpus.examples) if name]
    if (config.train_on or config.by == "corpus") and len(corpora) < 2:
        key = "split.train_on" if config.train_on else 'split.by = "corpus"'
        raise UserError(f"{key}: needs several corpora, as in --data A --data B")
    if config.train_on:
        if config.folds or config.fold_column or config.by == "corpus":
            raise UserError('split.train_on: goes with neither folds nor split.by = "corpus"')
        for name in set(config.train_on) - set(corpora):
            raise UserError(f'split.train_on: no corpus is called "{name:.40}"; {suggest(name, corpora)}')
        others = [name for name in corpora if name not in config.train_on]
        rows = [row for row, clip in enumerate(clips) if clip.corpus in others]
        return _GivenTest(rows, f"includes all of {' and '.join(others)}" if others else "")
    if config.fold_column:
        unit, cells = config.fold_column, column(clips, config.fold_column, "split.fold_column")
        values = sorted(set(cells), key=lambda cell: re.sub(r"\d+", lambda digits: digits[0].zfill(20), cell))
    elif config.by == "corpus":
        unit, cells, values = "corpus", [clip.corpus for clip in clips], corpora
    else:
        return _GivenTest()
    key = "split.fold_column" if config.fold_column else "split.by"
    if not 2 <= len(values) <= _MAX_FOLDS:
        raise UserError(f'{key}: "{unit}" has {len(values):,} values, but folds take from 2 to {_MAX_FOLDS:,}')
    if config.folds not in (0, len(values)) or config.fold >= len(values):
        wrong = f"split.fold counts from 0, and is {config.fold}"
        wrong = wrong if config.folds in (0, len(values)) else f"split.folds is {config.folds}"
        raise UserError(f'{key}: "{unit}" gives {len(values)} folds, but {wrong}')
    folds = len(values) if config.fold_column or config.folds else 0
    value = values[config.fold if folds else -1]
    text = f"the clips whose {unit} is {value}" if config.fold_column else f"{'' if folds else 'is '}all of {value}"
    return _GivenTest([row for row, cell in enumerate(cells) if cell == value], text, unit, folds, True)


def _by_corpus(clips: Sequence[Example]) -> dict[str, np.ndarray]:
    rows = defaultdict(list)
    for row, clip in enumerate(clips):
        rows[clip.corpus].append(row)
    return {name: np.array(own) for name, own in rows.items()}


def _lacking(corpus: Corpus, rows: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the splits that these rows lack, and the rows from which those are to be cut."""
    marked = splits[rows].tolist()
    if not any(marked):
        return rows, ["test", "valid"]
    if None in marked:
        row = rows[marked.index(None)]
        raise UserError(f"{corpus.name(row)} has no split; mark every clip or none, or set split.folds")
    return rows[splits[rows] == "train"], ["valid"] if "train" in marked and "valid" not in marked else []


def _split(
    clips: Sequence[Example], wanted: list[str], config: SplitConfig, embed: EmbedVoices | None
) -> tuple[Groups, np.ndarray]:
    """Cut the `wanted` splits from these clips, and return the groups that stayed whole and each clip's split."""
    folds = config.folds if "test" in wanted else 0
    needed, by_row = max(len(wanted) + 1, folds), config.assign == "rows"
    if by_row:
        groups = groups_by_row(clips, config.by, needed, folds)
    else:
        groups = find_groups(clips, config.by, needed, folds, embed)
    if groups.count < needed:
        raise UserError(_too_few(groups, folds))
    classes = np.unique([c.label if isinstance(c.label, str) else "" for c in clips], return_inverse=True)[1]
    if not folds and not by_row:
        test = {"test": 1 / _TEST_PARTS} if "test" in wanted else {}
        return groups, hold_out(groups.numbers, classes, test | {"valid": (1 - sum(test.values())) / _VALID_PARTS})

    splits, rows = np.full(len(clips), "train", object), np.arange(len(clips))
    for name in wanted:
        left = groups.numbers[rows], classes[rows]  # so test's labels cannot move valid
        if len(set(left[0])) < 2:
            raise UserError(_too_few(groups, 0))
        if name == "test" and folds:
            taken = partition(*left, folds) == config.fold
        else:
            taken = typical_part(*left, _TEST_PARTS if name == "test" else _VALID_PARTS, config.fold)
        splits[rows[taken]] = name
        rows = rows[~taken]
    return groups, splits


def _too_few(groups: Groups, folds: int) -> str:
    units = f"{groups.unit}s" if groups.unit in ("speaker", "voice", "file", "dialogue", "clip") else "groups"
    advice = "" if groups.unit == "clip" else f'; split.by = "clip" lets a {groups.unit} stand in several splits'
    if folds > groups.count:
        found = "only {:,} can be told apart" if groups.unit == "voice" else "it has {:,}"
        return f"split.folds: {folds:,} folds need as many {units}, but {found.format(groups.count)}{advice}"
    return f"it has too few {units} to give train, valid and test their own{advice}"


def _group_names(clips: Sequence[Example], groups: Groups) -> dict[str, str]:
    """Name each clip's group, where that and not its speaker is what was sampled."""
    if groups.unit in ("speaker", "clip"):
        return {}
    return {
        clip.key: f"{clip.corpus}/{groups.unit} {number + 1}".lstrip("/")
        for clip, number in zip(clips, groups.numbers, strict=True)
        if groups.unit == "voice" or not clip.speaker
    }


def _described(found: dict[str, Groups], several: bool) -> str:
    """Say by what each corpus was split, and why."""
    corpora = defaultdict(list)
    for name, groups in found.items():
        clusters = f" ({groups.count} clusters of like voices, which only approximate the speakers)"
        size = clusters if groups.unit == "voice" else ""
        corpora[groups.unit + size, f", as {groups.reason}" if groups.reason else ""].append(name)
    return "; by ".join(
        unit + (f" in {' and '.join(names)}" if several else "") + reason for (unit, reason), names in corpora.items()
    )
