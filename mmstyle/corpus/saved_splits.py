"""The splits that a run stores, and finding its clips again in data that may have changed."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from mmstyle.corpus.clips import Corpus
from mmstyle.corpus.identity import Stretch, content_of, source_of, stretch_of
from mmstyle.records.run import SavedSplits


def saved_splits(corpus: Corpus, groups: Mapping[str, str] | None = None) -> SavedSplits:
    """Return each clip's split, as a run stores it. `groups` are those of `Splitting`."""
    columns = {name: [getattr(clip, name) for clip in corpus.examples] for name in ("id", "speaker", "split", "key")}
    return SavedSplits(**columns, group=[(groups or {}).get(key) for key in columns["key"]])


def splits_in_run(corpus: Corpus, saved: SavedSplits) -> list[str | None]:
    """Return the split that each clip had in a run, or None for a new one. Both sides must have their keys.

    A clip that is mostly the sound of a training clip, cut a little differently, is a training clip too.
    """
    by_key: dict[str, str] = dict(zip(saved.key or (), saved.split, strict=False))
    then, now = defaultdict(list), Counter(content_of(clip.key) for clip in corpus.examples)
    for key, split in by_key.items():
        then[content_of(key)].append(split)
    trained, found = _TrainedSound(by_key), list[str | None]()
    for clip in corpus.examples:
        if not (splits := then.get(content := content_of(clip.key))):
            found.append("train" if trained.covers(clip.key) else None)
        elif clip.split in splits:  # a corpus's own splits stand, also where they hold equal clips
            found.append(clip.split)
        elif len(splits) == now[content] and clip.key in by_key:
            found.append(by_key[clip.key])
        else:  # equal clips have come or gone, and there is no telling which
            found.append("train" if "train" in splits else splits[0])
    return found


class _TrainedSound:
    """The stretches of each recording that a run trained on."""

    def __init__(self, splits: Mapping[str, str]) -> None:
        self.keys, self.sorted = defaultdict(list), dict[str, tuple[list[Stretch], float]]()
        for key, split in splits.items():
            if split == "train":
                self.keys[source_of(key)].append(key)

    def covers(self, key: str) -> bool:
        """Say whether this clip and a training clip share more than half of the shorter of the two."""
        if (source := source_of(key)) not in self.keys:
            return False
        if source not in self.sorted:
            stretches = sorted(map(stretch_of, self.keys[source]))
            self.sorted[source] = stretches, max(stretch.end - stretch.start for stretch in stretches)
        (stretches, longest), clip = self.sorted[source], stretch_of(key)
        first, last = (bisect.bisect_left(stretches, (time,)) for time in (clip.start - longest, clip.end))
        for other in stretches[first:last]:
            shared = min(clip.end, other.end) - max(clip.start, other.start)
            mostly = shared == math.inf or shared > min(clip.end - clip.start, other.end - other.start) / 2
            if mostly and (clip.channel == other.channel or "" in (clip.channel, other.channel)):
                return True
        return False
