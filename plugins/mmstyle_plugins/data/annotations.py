"""Long recordings, each with a file of labelled stretches from Praat, ELAN or Audacity."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Media, Note, Source, column_key, reading
from mmstyle_plugins.data._columns import LIKELY_LABELS, USUAL
from mmstyle_plugins.data._folders import has_split_files, names_within, recordings_in, tree_of
from mmstyle_plugins.data._rows import Place, Sheet
from mmstyle_plugins.data._sheets import Options, corpus_of
from mmstyle_plugins.data._tiers import Interval, Tier, parser_of

# The usual names of tiers, the preferred ones first.
_LABELS = (*USUAL["label"], *(name for group in LIKELY_LABELS for name in sorted(group)))
_TEXT = (*USUAL["text"], "utterances", "sentences", "ort", "tx", "words", "word", "ort_mau")
_SPEAKERS = ("speaker", "speakers", "spk")
_NO_LABELS = {*_TEXT, *_SPEAKERS, "phones", "phone", "phonemes", "syllables", "mau", "kan_mau", "comments", "notes"}


class Annotations(Reader):
    """Recordings with a file of labelled stretches each: Praat's .TextGrid, ELAN's .eaf or Audacity's .txt."""

    recipe = "stt_recordings"
    defers = 3  # to a table

    @attrs.frozen
    class Config:
        label: str | None = None  # the tier whose intervals are the clips and their labels
        text: str | None = None  # the tier with the words. Here and below, "" reads no tier
        speaker: str | None = None  # the tier that says who speaks. By default also a tier's own participant

    @staticmethod
    def recognises(source: Source) -> bool:
        if not source.path.is_dir():
            return parser_of(source) is not None
        if has_split_files(source.path) or not any(recordings_in(source)):
            return False
        for file in _annotation_files(source):
            with suppress(Exception):  # a damaged one is for `read` to name
                return bool(_kinds(_tiers(file)) - _NO_LABELS)  # a forced aligner's files hold no labels
            return True
        return False

    def __init__(self, config: Config, source: Source) -> None:
        self.config, self.source = config, source

    def read(self) -> Corpus:
        whole = self.source.path.is_dir()
        folder = self.source.path if whole else self.source.path.parent
        files = {file.path: _tiers(file) for file in (_annotation_files(self.source) if whole else [self.source])}
        if not files:
            raise ValueError("it holds no TextGrid, no .eaf file and no labels from Audacity")
        nearby = list(recordings_in(self.source)) if whole else sorted(filter(_is_media, folder.iterdir()))
        recordings = _recordings_of(files, nearby)
        names = names_within(folder, list(recordings.values()))
        tree, every = tree_of(names), [tier for tiers in files.values() for tier in tiers]
        label = self._label_tier(every)
        if tree.classes and label not in _LABELS and self.config.label is None and not self.source.new_input:
            raise ValueError(
                f"the labels could be its folders ({tree.classes[0]}) or its files of stretches. For the folders, pass "
                f"--set use.data=recordings; for the stretches, --set data.annotations.label={label}"
            )
        text, speaker = self._tier("text", _TEXT, every, label), self._tier("speaker", _SPEAKERS, every, label)
        said = [f'{what} from "{x}"' for what, x in {"labels": label, "words": text, "speakers": speaker}.items() if x]
        logger.info(f"{self.source.path.name}: its annotations give the {', the '.join(said)}")

        records, timeless, unlabelled = dict[Place, dict[str, str]](), list[Place](), []
        for row, (name, (path, tiers)) in enumerate(zip(names_within(folder, list(files)), files.items(), strict=True)):
            before = len(records)
            for number, (interval, cells) in enumerate(_clips(tiers, label, text, speaker), 1):
                place = Place(interval.line, name, number)
                if interval.start == interval.end:
                    timeless.append(place)
                    continue
                if tree.speakers and not cells["speaker"]:
                    cells["speaker"] = tree.speakers.folders[row] or ""
                records[place] = cells | {
                    "id": f"{names[row]}@{interval.start:.3f}",
                    "file": str(recordings[path].absolute()),
                    **({"split": tree.splits[row] or ""} if any(tree.splits) else {}),
                }
            unlabelled += [name] * (len(records) == before)
        stems = {path.with_suffix("") for path in recordings.values()}
        unlabelled += names_within(folder, [path for path in nearby if whole and path.with_suffix("") not in stems])
        notes = [
            Note("left out", f"{len(left):,} {what} and are left out, such as {left[0]}")
            for what, left in (("labels have no length", timeless), ("recordings have no labelled stretch", unlabelled))
            if left
        ]
        if not records:
            raise ValueError(f'"{label}" has no stretch with a label')
        named = {"speaker": []} if self.config.speaker == "" else dict[str, list[str]]()
        return corpus_of(Sheet.of(records, folder), Options("data.annotations", named), self.source, tuple(notes))

    def _label_tier(self, tiers: list[Tier]) -> str:
        if self.config.label and (named := self._tier("label", (), tiers, "")):
            return named
        kinds = _kinds(tiers) - {column_key(self.config.text or ""), column_key(self.config.speaker or "")}
        likely = kinds & set(USUAL["label"]) or kinds & set(_LABELS) or kinds - _NO_LABELS
        if len(likely) != 1:
            listed = ", ".join(sorted(likely or kinds)) or "none with a labelled interval"
            raise ValueError(f"choose the tier of labels with data.annotations.label. It has: {listed:.400}")
        return likely.pop()

    def _tier(self, key: str, usual: Collection[str], tiers: list[Tier], label: str) -> str:
        """Return the tier that a key names, or else the first with a usual name; "" for none."""
        if name := getattr(self.config, key):
            if _called(tiers, column_key(name)):
                return column_key(name)
            if not self.source.new_input:
                listed = ", ".join(dict.fromkeys(tier.name for tier in tiers))
                raise ValueError(f'data.annotations.{key}: no tier is called "{name:.40}", only: {listed:.400}')
        kinds = _kinds(tiers) - {label}
        return "" if name == "" else next((kind for kind in usual if kind in kinds), "")


def _annotation_files(folder: Source) -> Iterator[Source]:
    return filter(parser_of, map(folder.at, folder.files()))


def _tiers(file: Source) -> list[Tier]:
    with reading(file.path, "labelled stretches"):
        if not (parse := parser_of(file)):
            raise ValueError("it is no TextGrid, no .eaf file and no labels from Audacity")
        return parse(file)


def _kinds(tiers: list[Tier]) -> set[str]:
    return {tier.kind for tier in tiers if any(interval.text for interval in tier.intervals)}


def _called(tiers: list[Tier], name: str) -> list[Tier]:
    return [tier for tier in tiers if name and name in (tier.kind, column_key(tier.name), column_key(tier.type))]


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in Media.SUFFIXES


def _recordings_of(files: Collection[Path], recordings: list[Path]) -> dict[Path, Path]:
    """Pair each file with the recording of its name: the one beside it, or else the one with the most like folders."""
    by_stem = defaultdict(list)
    for path in recordings:
        by_stem[path.stem.casefold()].append(path)
    paired = {}
    for file in files:
        stem = file.stem.casefold()  # talk.txt, talk.wav.txt or talk_labels.txt
        found = by_stem[stem] or by_stem[Path(stem).stem] or by_stem[re.sub(r"[\W_]+(labels?|annotations?)$", "", stem)]
        if not found:
            raise ValueError(f"{file.name} has no recording of its name, such as {file.stem}.wav")
        likeness = Counter({x.parent: len(set(x.parent.parts) & set(file.parent.parts)) for x in found})
        (best, most), *others = likeness.most_common(2)
        if file.parent in likeness:
            best = file.parent
        elif others and others[0][1] == most:
            raise ValueError(
                f"{file.name} could be for the recording in {best} or in {others[0][0]}; put it beside one"
            )
        # Where a video has its sound beside it, as for ELAN, that is what was listened to.
        paired[file] = min((x for x in found if x.parent == best), key=lambda x: x.suffix.lower() != ".wav")
    return paired


class _Timeline:
    """The intervals of some tiers, in order, for finding those that meet a stretch."""

    def __init__(self, tiers: list[Tier]) -> None:
        self.intervals = sorted((x for tier in tiers for x in tier.intervals if x.text), key=lambda x: x.start)
        self.reach = list(accumulate((x.end for x in self.intervals), max))

    def shares(self, stretch: Interval) -> list[tuple[Interval, float]]:
        """Return each interval that overlaps a stretch, with the seconds that they share."""
        first = bisect.bisect_right(self.reach, stretch.start)
        near = self.intervals[first : bisect.bisect_left(self.intervals, stretch.end, key=lambda x: x.start)]
        return [(x, min(x.end, stretch.end) - max(x.start, stretch.start)) for x in near if x.end > stretch.start]


def _clips(tiers: list[Tier], label: str, text: str, speaker: str) -> Iterator[tuple[Interval, dict[str, str]]]:
    """Yield each labelled interval with its cells: the words that are mostly within it, and its main speaker."""
    people = _Timeline(_called(tiers, speaker))
    for tier in _called(tiers, label):
        words = _Timeline(
            [x for x in _called(tiers, text) if not (x.speaker and tier.speaker) or x.speaker == tier.speaker]
        )
        for interval in (interval for interval in tier.intervals if interval.text):
            heard = [x.text for x, shared in words.shares(interval) if shared > (x.end - x.start) / 2]
            who = max(people.shares(interval), key=lambda pair: pair[1], default=None)
            cells = {"start": repr(interval.start), "end": repr(interval.end), "label": interval.text}
            cells["speaker"] = who[0].text if who else tier.speaker
            yield interval, cells | ({"text": " ".join(heard)} if text else {})
