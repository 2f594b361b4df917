"""Well-known corpora of emotion in speech, and what the names of their files say.

Their codes for emotions get RAVDESS's names throughout, so that several of them join in one run.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

_ENOUGH = 0.9  # the share of the files that must have a corpus's names


def _codes(pairs: str) -> dict[str, str]:
    return {code: name for code, _, name in (pair.partition("=") for pair in pairs.split())}


@attrs.frozen
class Named:
    """What the name of one file says."""

    clip: str  # equal for copies of one recording, as in another format
    label: str | None
    speaker: str | None
    split: str | None


@attrs.frozen
class KnownCorpus:
    name: str
    files: str  # a regular expression for the end of a path, without its ending
    classes: Mapping[str, str] = attrs.field(factory=dict)  # by the code in the group `label`
    folders: str = ""  # a regular expression for the folders that it comes in, which are not the user's classes
    speaker: str = "{speaker}"  # from the groups
    splits: Mapping[str, str] = attrs.field(factory=dict)  # by the group `split`

    def parse(self, path: Path) -> Named | None:
        if not (found := re.search(rf"/(?P<whole>{self.files})\.\w+$", path.as_posix(), re.IGNORECASE)):
            return None
        groups = found.groupdict("")
        label, split = self.classes.get(groups.get("label", "").lower()), self.splits.get(groups.get("split", ""))
        return Named(groups.get("clip", groups["whole"]), label, self.speaker.format(**groups), split)


KNOWN = (
    KnownCorpus(  # 03-01-05-01-02-01-12.wav, whose first number says whether it has sound, video or both
        "RAVDESS",
        r"0[1-3]-(?P<clip>0[12]-(?P<label>0[1-8])-0[12]-0[12]-0[12]-(?P<speaker>[0-2]\d))",
        _codes("01=neutral 02=calm 03=happy 04=sad 05=angry 06=fearful 07=disgust 08=surprised"),
        r"(audio|video)_(speech|song)_actors?_[\d-]+",
    ),
    KnownCorpus(  # 1001_DFA_ANG_XX.wav
        "CREMA-D",
        r"(?P<speaker>10\d\d)_[A-Z]{3}_(?P<label>ANG|DIS|FEA|HAP|NEU|SAD)_(LO|MD|HI|XX?)",
        _codes("ang=angry dis=disgust fea=fearful hap=happy neu=neutral sad=sad"),
        r"AudioWAV|AudioMP3|VideoFlash",
    ),
    KnownCorpus(  # 03a01Fa.wav, with the initial of the German word
        "EmoDB",
        r"(?P<speaker>[01]\d)[ab][01]\d(?P<label>[WLEAFTN])[a-f]",
        _codes("w=angry l=bored e=disgust a=fearful f=happy t=sad n=neutral"),
    ),
    KnownCorpus(  # OAF_back_angry.wav. One file has OA for OAF
        "TESS",
        r"(?P<speaker>[OY]A)F?_[a-z]+_(?P<label>angry|disgust|fear|happy|neutral|ps|sad)",
        _codes("angry=angry disgust=disgust fear=fearful happy=happy neutral=neutral ps=surprised sad=sad"),
        r"[OY]AF_\w+|TESS.*",
        speaker="{speaker}F",
    ),
    KnownCorpus(  # DC/sa01.wav, or DC_sa01.wav
        "SAVEE",
        r"(?P<speaker>DC|JE|JK|KL)[/_](?P<label>[adfhn]|sa|su)\d\d",
        _codes("a=angry d=disgust f=fearful h=happy n=neutral sa=sad su=surprised"),
        r"DC|JE|JK|KL|AudioData|ALL",
    ),
    KnownCorpus(  # 0011/Angry/train/0011_000401.wav
        "ESD",
        r"(?P<label>Angry|Happy|Neutral|Sad|Surprise)/((?P<split>train|evaluation|test)/)?"
        r"(?P<speaker>00[0-2]\d)_00\d{4}",
        _codes("angry=angry happy=happy neutral=neutral sad=sad surprise=surprised"),
        r"00[0-2]\d|Angry|Happy|Neutral|Sad|Surprise|train|evaluation|test",
        splits=_codes("train=train evaluation=valid test=test"),
    ),
    KnownCorpus(  # dis-f1-b1.wav, with the start of the Italian word
        "EMOVO",
        r"(?P<label>dis|gio|neu|pau|rab|sor|tri)-(?P<speaker>[fm][1-3])-[bdln][1-5]",
        _codes("dis=disgust gio=happy neu=neutral pau=fearful rab=angry sor=surprised tri=sad"),
    ),
    KnownCorpus(  # Ses01F_impro01_M000.wav, in which the man speaks. Its labels are in other files
        "IEMOCAP",
        r"(?P<session>Ses0[1-5])[FM]_(impro|script)\w+_(?P<speaker>[FM])\d{3}",
        folders=r"sentences|Ses0\w+",
        speaker="{session}{speaker}",
    ),
)


@attrs.frozen
class KnownTable:
    """A corpus whose tables have no usual name for the label, or do not name their recordings."""

    name: str
    columns: frozenset[str]  # by which it is known
    label: str
    file: str  # a recording's name, from the columns
    folders: Mapping[str, str]  # each split's folder of recordings, beside the tables


KNOWN_TABLES = (
    KnownTable(
        "MELD",
        frozenset({"utterance", "emotion", "sentiment", "dialogue_id", "utterance_id", "season", "episode"}),
        "Emotion",
        "dia{Dialogue_ID}_utt{Utterance_ID}.mp4",
        _codes("train=train_splits valid=dev_splits_complete test=output_repeated_splits_test"),
    ),
)


def recognised(paths: Sequence[Path]) -> tuple[KnownCorpus, list[Named | None]] | None:
    """Return the corpus whose names nearly all of these files have, and what each name says."""
    sample = paths[:: max(1, len(paths) // 200)]
    for corpus in KNOWN if paths else ():
        if sum(map(bool, map(corpus.parse, sample))) >= _ENOUGH * len(sample):
            return corpus, list(map(corpus.parse, paths))
    return None
