"""What was sampled when a split was drawn: speakers, clusters of voices, recordings or single clips."""

from collections.abc import Hashable, Iterable, Sequence

from mmstyle.records.run import ScoredSplit

Unit = tuple[str, Hashable]  # its kind and its name

_WORDS = {
    "speaker": ("speaker", "speakers"),
    "voice": ("cluster of like voices", "clusters of like voices"),
    "file": ("recording", "recordings"),
    "dialogue": ("dialogue", "dialogues"),
    "span of time": ("span of time", "spans of time"),
    "clip": ("clip", "clips"),
}


def sampled_units(clips: ScoredSplit, names: Iterable[Hashable] | None = None) -> list[Unit]:
    """Return each clip's unit: the group that it was split with, or else its speaker, or else itself.

    Args:
        clips: one scored split.
        names: what tells its clips apart. By default their rows.
    """
    none = [None] * len(clips.id)
    units = list[Unit]()
    for group, speaker, name in zip(clips.group or none, clips.speaker or none, names or range(len(none)), strict=True):
        if group:  # such as "nemo/voice 3"
            units.append((group.rpartition("/")[2].rpartition(" ")[0], group))
        else:
            units.append(("speaker", speaker) if speaker else ("clip", name))
    return units


def counted(units: Sequence[Unit]) -> str:
    """Count the distinct units in words, as in "24 speakers"."""
    count, kinds = len(set(units)), sorted({kind for kind, _ in units}, reverse=True)
    words = (_WORDS.get(kind, (f"value of {kind}", f"values of {kind}"))[count > 1] for kind in kinds)
    return f"{count:,} {' and '.join(words)}"
