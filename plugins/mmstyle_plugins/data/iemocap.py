"""IEMOCAP as USC releases it: Busso et al. 2008, https://doi.org/10.1007/s10579-008-9076-6"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Media, Source

_NUMBER = r"\s*(\d+(?:\.\d*)?)\s*"
# [6.2901 - 8.2357]  Ses01F_impro01_F000  neu  [2.5000, 2.5000, 2.5000]
_TURN = re.compile(
    rf"\[{_NUMBER}-{_NUMBER}\]\s+((Ses\d+)\w+_([FM])\d+)\s+([a-z]+)\s+\[{_NUMBER},{_NUMBER},{_NUMBER}\]", re.IGNORECASE
)
_VOTE = re.compile(r"C-E\d+:([^(]*)")  # C-E2:  Neutral; Anger;  (). The actors' own votes, C-F1 and C-M1, do not count
_SAID = re.compile(r"(Ses\w+)\s*\[[^\]]*\]:(.*)")
_SCALES = ("valence", "arousal", "dominance")
_NO_AGREEMENT = "xxx"


class IEMOCAP(Reader):
    """IEMOCAP's release, or one session of it, with the labels in dialog/EmoEvaluation."""

    recipe = "stt_recordings"
    defers = 1

    @attrs.frozen
    class Config:
        # the class, one of the three scales from 1 to 5, or all three
        label: Literal["emotion", "valence", "arousal", "dominance", "scales"] = "emotion"

    @staticmethod
    def recognises(source: Source) -> bool:
        return bool(_evaluations(source.path))

    def __init__(self, config: Config, source: Source) -> None:
        self.label, self.source = config.label, source

    def read(self) -> Corpus:
        examples = [example for path in _evaluations(self.source.path) for example in self._dialogue(path)]
        logger.info(
            f"{self.source.path.name}: is recognised as IEMOCAP; its labels are from EmoEvaluation; "
            "its speakers are from the turns' names"
        )
        return Corpus(examples)

    def _dialogue(self, path: Path) -> Iterator[Example]:
        dialog = path.parent.parent
        transcript, whole = dialog / "transcriptions" / path.name, dialog / "wav" / f"{path.stem}.wav"
        lines = self.source.at(transcript).text().split("\n") if transcript.is_file() else []
        said = {found[1]: found[2].split() for line in lines if (found := _SAID.match(line.strip()))}
        for number, turn, votes in self._turns(path):
            start, end, name, session, sex, emotion, *ratings = turn.groups()
            own = dialog.parent / "sentences" / "wav" / path.stem / f"{name}.wav"
            words = said.get(name) or None
            try:
                media = Media(whole, start, end) if whole.is_file() and not own.is_file() else Media(own)
            except ValueError as error:
                raise ValueError(f"line {number} of {path.name}: {error}") from None
            scales, emotion = dict(zip(_SCALES, map(float, ratings), strict=True)), emotion.lower()
            labels = {"emotion": None if emotion == _NO_AGREEMENT else emotion, "scales": scales, **scales}
            by_class = self.label == "emotion"
            yield Example(
                id=name,
                own_id=True,
                words=words,
                media={Media.MAIN: media} if words is None or own.parent.is_dir() or whole.is_file() else {},
                label=labels[self.label],
                votes=dict(votes) if votes and by_class else None,
                tied=by_class and bool(votes) and emotion == _NO_AGREEMENT,
                speaker=session + sex,
                dialogue=path.stem,
                turn=float(start),
                fields={"session": session, "scenario": "impro" if "impro" in name else "script", "emotion": emotion},
                line=number,
                origin=path.name,
            )

    def _turns(self, path: Path) -> list[tuple[int, re.Match[str], Counter[str]]]:
        """Return each turn's line, its summary, and its raters' votes under the summaries' three-letter codes."""
        turns: list[tuple[int, re.Match[str], Counter[str]]] = []
        for number, line in enumerate(map(str.strip, self.source.at(path).text().split("\n")), 1):
            if turn := _TURN.fullmatch(line):
                turns.append((number, turn, Counter()))
            elif turns and (vote := _VOTE.match(line)):
                turns[-1][2].update(name.strip()[:3].lower() for name in vote[1].split(";") if name.strip())
            elif line.startswith("[") or re.search(r"Ses\d+[FM]_", line):
                raise ValueError(
                    f'line {number} of {path.name} is "{line:.80}", not [START - END] TURN EMOTION [V, A, D]'
                )
        return turns


def _evaluations(path: Path) -> list[Path]:
    """Find the dialogues' files of labels, from one of them up to the folder above the release."""
    if not path.is_dir():
        return [path] if path.parent.name == "EmoEvaluation" and path.match("Ses*.txt") else []
    places = ["EmoEvaluation", *(f"{above}dialog/EmoEvaluation" for above in ("", "Session*/", "*/Session*/"))]
    folders = [path] if path.name == "EmoEvaluation" else [found for x in places for found in sorted(path.glob(x))]
    return [found for folder in folders for found in sorted(folder.glob("Ses*.txt"))]
