"""Which clips must stay in one split: those of a speaker, a voice, a recording, a dialogue or a column's value."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np

from mmstyle.corpus.clips import Example
from mmstyle.corpus.identity import content_of, source_of
from mmstyle.corpus.voice_clusters import EmbedVoices, NoClusters, voice_clusters
from mmstyle.errors import UserError, suggest

UNITS = ("auto", "speaker", "voice", "file", "dialogue", "corpus", "clip")  # and any column's name
SPAN = "span of time"
_SPANS = 10  # into which a recording is cut, if there are too few recordings
_LARGEST = 0.8  # the share of the clips past which one group leaves too few to score


@attrs.frozen(eq=False)
class Groups:
    unit: str  # what a group is
    numbers: np.ndarray  # [clips]
    reason: str = ""  # why it is this unit, unless that is the user's choice or the obvious one

    @property
    def count(self) -> int:
        return len(np.unique(self.numbers))

    def suffice(self, needed: int) -> bool:
        return self.count >= needed and np.bincount(self.numbers).max() <= _LARGEST * len(self.numbers)


def find_groups(clips: Sequence[Example], by: str, needed: int, folds: int, embed: EmbedVoices | None) -> Groups:
    """Group clips that have their keys.

    Args:
        clips: of one corpus.
        by: the recipe's `split.by`.
        needed: how many groups the splits take.
        folds: the recipe's `split.folds`.
        embed: gives the voices of recordings; None if the recipe does not listen to them.
    """
    match by:
        case "auto" | "corpus":  # within a corpus, the usual choice
            return _strictest(clips, needed, folds, embed)
        case "speaker":
            _require_speakers(clips)
            return _by_speaker(clips)
        case "voice":
            if not embed or not all(clip.recording for clip in clips):
                raise UserError('split.by: "voice" needs a recording for each clip, and a recipe that reads them')
            try:
                return Groups("voice", _in_hash_order(_voices(clips, folds, embed)))
            except NoClusters as cause:
                raise UserError(f'split.by: is "voice", but {cause}') from None
        case "file" if any(clip.recording for clip in clips):
            return Groups("file", _in_hash_order(_linked(clips, list(map(_source, clips)))))
        case "dialogue" if any(clip.dialogue for clip in clips):
            return Groups("dialogue", _in_hash_order(_linked(clips, list(map(_source, clips)))))
        case "clip":
            return _by_clip(clips, needed)
    return Groups(by, _in_hash_order(_linked(clips, column(clips, by, "split.by"))))


def groups_by_row(clips: Sequence[Example], by: str, needed: int, folds: int) -> Groups:
    """Group clips by their speakers, or else know each by its id and row, as `split.assign = "rows"` does."""
    speakers, reason = len({clip.speaker for clip in clips} - {None}), ""
    if by not in ("auto", "speaker", "clip"):
        raise UserError(f'split.by: "{by:.40}" needs split.assign = "content"')
    if by == "speaker":
        _require_speakers(clips)
    elif by == "auto":
        by = "speaker" if speakers >= (2 if folds else needed) else "clip"
        reason = f"it names {'too few' if speakers else 'no'} speakers" if by == "clip" else ""
    names = [(c.speaker, -1) if by == "speaker" and c.speaker else (c.id, row) for row, c in enumerate(clips)]
    order = {name: place for place, name in enumerate(sorted(set(names), key=lambda n: (_hash(n[0]), n[1])))}
    return Groups(by, np.array([order[name] for name in names]), reason)


def column(clips: Sequence[Example], name: str, key: str) -> list[str]:
    """Return each clip's cell of a column, without regard to letter case. `key` is the recipe key that names it."""
    wanted = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().lower())
    if wanted not in (known := {field for clip in clips for field in clip.fields}):
        advice = suggest(wanted, known | set(UNITS if key == "split.by" else ()) - {wanted})
        raise UserError(f'{key}: the data has no column "{name:.40}"; {advice}')
    cells = [clip.fields.get(wanted, "").strip().casefold() for clip in clips]
    if "" in cells:
        first = clips[cells.index("")].id
        raise UserError(f'{key}: "{name}" is blank for {cells.count(""):,} clips, such as "{first:.80}"')
    return [re.sub(r"^0*(\d+)(\.0*)?$", r"\1", cell) for cell in cells]  # 05, 5 and 5.0 are one value


def _strictest(clips: Sequence[Example], needed: int, folds: int, embed: EmbedVoices | None) -> Groups:
    """Return the first that can be done of: by speaker or voice; by dialogue or file; by span of time; by clip."""
    speakers = {clip.speaker for clip in clips}
    named, dialogues = len(speakers - {None}), any(clip.dialogue for clip in clips)
    reason = f"it names {'too few' if named else 'no'} speakers"
    if None in speakers and embed and all(clip.recording for clip in clips):
        reason = "it names only some of its speakers" if named else reason
        try:
            return Groups("voice", _in_hash_order(_voices(clips, folds, embed)), reason)
        except NoClusters as cause:
            reason += f" and {cause}"
    if named >= (2 if folds else needed):  # folds that cannot keep the speakers apart are refused, and not weakened
        groups = _by_speaker(clips)
        if not dialogues or groups.suffice(needed):
            return groups
        reason = "its dialogues share their speakers"
    whole = Groups("dialogue" if dialogues else "file", _in_hash_order(_linked(clips, [*map(_source, clips)])), reason)
    stretches = len({content_of(clip.key) for clip in clips}) > len({source_of(clip.key) for clip in clips})
    if stretches and not whole.suffice(needed):
        return Groups(SPAN, _spans(clips, folds), f"{reason}, and it has too few recordings to keep each in one split")
    if dialogues or stretches:
        return whole
    return attrs.evolve(_by_clip(clips, needed), reason=reason)


def _require_speakers(clips: Sequence[Example]) -> None:
    if not any(clip.speaker for clip in clips):
        raise UserError('split.by: is "speaker", but the data names no speakers')


def _by_speaker(clips: Sequence[Example]) -> Groups:
    return Groups("speaker", _in_hash_order(_linked(clips, [clip.speaker or _source(clip) for clip in clips])))


def _by_clip(clips: Sequence[Example], needed: int) -> Groups:
    """Let each clip stand alone, but for copies of one sound or one set of frames."""
    names = [content_of(clip.key) if clip.recording or clip.arrays() else clip.key for clip in clips]
    copies = Groups("clip", _in_hash_order(names))
    return copies if copies.suffice(needed) else Groups("clip", _in_hash_order([clip.key for clip in clips]))


def _voices(clips: Sequence[Example], folds: int, embed: EmbedVoices) -> list[str]:
    """Name each clip's cluster of voices. What is known to belong together is clustered as one."""
    clusters = voice_clusters(clips, _by_speaker(clips).numbers, folds, embed)
    return [f"voice {number}" for number in clusters]


def _source(clip: Example) -> str:
    """Name what a clip was cut from: its recording or its frames; for words alone, their dialogue if they have one."""
    return source_of(clip.key) if clip.recording or clip.arrays() else clip.dialogue or clip.key


def _linked(clips: Sequence[Example], names: list[str]) -> list[str]:
    """Merge the groups that meet in a dialogue, under the least of their names."""
    if not any(clip.dialogue for clip in clips):
        return names
    from scipy.cluster.hierarchy import DisjointSet

    merged, first = DisjointSet(names), dict[str, str]()
    for clip, name in zip(clips, names, strict=True):
        if clip.dialogue:
            merged.merge(name, first.setdefault(clip.dialogue, name))
    least = {name: least for subset in merged.subsets() for least in [min(subset)] for name in subset}
    return [least[name] for name in names]


def _spans(clips: Sequence[Example], folds: int) -> np.ndarray:
    """Cut each recording into spans with equally many clips, and number them from its end, which test takes."""
    count, starts = folds * -(-_SPANS // folds) if folds else _SPANS, defaultdict(list)
    for row, clip in enumerate(clips):
        starts[_source(clip)].append((clip.recording.start if clip.recording else 0.0, clip.key, row))
    numbers = np.zeros(len(clips), int)
    for stretches in starts.values():
        for place, (_, _, row) in enumerate(sorted(stretches)):
            numbers[row] = count - 1 - place * count // len(stretches)
    return numbers


def _in_hash_order(names: Sequence[str]) -> np.ndarray:
    """Number the names in the order of their hashes.

    In their own order, RAVDESS's actors alternate by sex, and two folds would be the men and the women.
    """
    order = {name: place for place, name in enumerate(sorted(set(names), key=_hash))}
    return np.array([order[name] for name in names])


def _hash(name: str) -> bytes:
    return hashlib.sha256(ascii(name).encode()).digest()
