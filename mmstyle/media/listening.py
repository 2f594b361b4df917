"""Finding the speech in many clips, from the cache where they are in it."""

from collections.abc import Sequence
from typing import TypeVar

import attrs
import numpy as np

from mmstyle.media import decoding, speech
from mmstyle.media.decoding import MAX_SECONDS
from mmstyle.media.recording import Media
from mmstyle.media.speech import FRAME, RATE, SpeechDetector, holds_speech
from mmstyle.media.streaming import open_sound
from mmstyle.media.survey import File, survey
from mmstyle.media.work import Item, Result, complete, key_of
from mmstyle.storage.store import Store

T = TypeVar("T")

MAX_HEARD_SECONDS = 48 * 3600  # of one clip


@attrs.frozen(eq=False)
class Heard:
    """Where a clip has speech."""

    seconds: float
    probabilities: np.ndarray  # of speech, one for each `speech.FRAME` from the clip's start
    has_speech: bool


def listen(clips: Sequence[Media], jobs: int = 0) -> list[Heard | str]:
    """Return what is heard in each clip, or why it cannot be read. A clip may be too long to decode at once."""
    files, found = survey(dict.fromkeys((clip.source for clip in clips), True), jobs), dict[int, Heard | str]()
    store, items = Store(f"speech-{key_of(speech.VERSION, decoding.VERSION)[:16]}"), dict[int, Item]()
    for number, clip in enumerate(clips):
        file = files[clip.source]
        if fault := file if isinstance(file, str) else file.fault(clip, needs_sound=True, longest=MAX_HEARD_SECONDS):
            found[number] = fault
        elif isinstance(file, File) and clip.samples:  # an array leaves nothing on the disk
            found[number] = _heard(clip, file.seconds(clip))
        elif isinstance(file, File):
            key, seconds = key_of(file.digest, clip.start, clip.end, clip.channel), file.seconds(clip)
            items[number] = Item(key, seconds, (clip, seconds))

    def compute(batch: list[tuple[Media, float]]) -> list[Result]:
        heard = _heard(*batch[0])
        return [Result(heard.probabilities[:, None], details=heard.has_speech)]

    faults = complete(store, items.values(), lambda: compute, jobs=jobs, label="finding speech")
    for number, item in items.items():
        found[number] = faults.get(item.key) or Heard(
            item.seconds, np.array(store[item.key]).ravel(), store.details(item.key)
        )
    return [found[number] for number in range(len(clips))]


def _heard(clip: Media, seconds: float) -> Heard:
    if seconds <= MAX_SECONDS:
        probabilities = speech.probabilities(wave := clip.sound(RATE))
        return Heard(seconds, probabilities, holds_speech(probabilities) or speech.holds_high_voice(wave))
    detect, blocks, count = SpeechDetector(), [], 0
    first, stop = (round(time * RATE / FRAME) for time in (clip.start, clip.start + seconds))
    with open_sound(clip.source) as stream:
        for block in stream.blocks(RATE, clip.channel, seconds=10.0):
            blocks.append(detect(block - block.mean()))
            if (count := count + len(blocks[-1])) >= stop:
                break
    return Heard(seconds, probabilities := np.concatenate(blocks)[first:stop], holds_speech(probabilities))


def spread(items: Sequence[T], count: int) -> list[T]:
    """Pick up to `count` items at even steps, as a sample to listen to."""
    return [items[place] for place in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
