"""From a recording to its rows: find the speakers, cut the speech, transcribe it, and predict each stretch."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from mmstyle.components import blame_plugin
from mmstyle.contracts import Extractor, Task
from mmstyle.data import Example, Media, Turn
from mmstyle.errors import UserError, prefix_errors
from mmstyle.extraction.tools import Tool
from mmstyle.families.base import Row
from mmstyle.features.context import CONTEXT
from mmstyle.features.voices import Voices
from mmstyle.media.speech import detector, holds_speech
from mmstyle.media.stretches import FRAME, Cutter
from mmstyle.notes import Note, collecting, warn
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import TrainingSound
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.predict import predict_rows
from mmstyle.runs.speech import training_sound
from mmstyle.storage.store import temporary_cache
from mmstyle.timelines.diarisation import Diariser
from mmstyle.timelines.recordings import Recording
from mmstyle.timelines.result import OWN_COLUMNS, Timeline, clock
from mmstyle.timelines.segmentation import Segment, Segmenter
from mmstyle.timelines.transcription import Transcriber
from mmstyle.timelines.turns import Speakers, Turns

_SENTENCES = TrainingSound(speech=True, median_seconds=6.0, longest_seconds=9.0)  # for a run that has heard none
_OF_THE_RUN = ("missing modality", "scaled by speaker")  # kinds of note that hold for every stretch
_UNCLAIMED = 0.2  # the share of the speech that may lie outside an RTTM file's turns without a warning


class Progress(NamedTuple):
    stage: Literal["finding the speakers", "answering"]
    seconds: float  # of the recording, in this stage


class TimelineBuilder:
    """Adds the rows of one recording after another to `timeline`.

    Args:
        loaded: a run that predicts.
        words: whether to transcribe.
        without: modalities to mask.
        recipe: the run's, with other options for the transcriber.
    """

    def __init__(
        self, loaded: LoadedModel, words: bool = True, without: Sequence[str] = (), recipe: Recipe | None = None
    ) -> None:
        self.loaded, self.words, self.recipe = loaded, words, recipe or loaded.recipe
        task, spec, extract = loaded.assembly.task, loaded.features.spec, loaded.recipe.extract
        if not isinstance(task, Task):
            raise UserError(f"{loaded.folder.path}: rewrites sentences, and a timeline needs a run that predicts")
        read = [] if loaded.text_alone else [name for name in loaded.features.scalers if name != CONTEXT]
        # What has no extractor, only a data file holds.
        self.missing = [name for name in read if name not in extract.extractors or name in without]
        self.hears = len(self.missing) < len(read)
        readable = spec.has_text and not (spec.text_dim and loaded.features.text.table is None)
        if not (self.hears or readable):
            raise UserError(f"{loaded.folder.path}: reads only the features of a data file, which a recording lacks")
        if not words and (extract.aligner or not self.hears):
            raise UserError("--no-words: this run needs the words")
        self.reads_words = readable and words
        self.missing += ["text"] * (spec.has_text and not self.reads_words)
        listens = any(loaded.recipe.component(Extractor, x).takes == "sound" for x in extract.extractors.values())
        self.sound, self.noted = training_sound(loaded) if listens else _SENTENCES, set[str]()
        with blame_plugin(loaded.recipe.entry("task"), "columns"):
            self.columns = list(task.columns(np.zeros((1, task.outputs), np.float32)))
        self.timeline = Timeline(spec, [*OWN_COLUMNS, *self.columns])

    @cached_property
    def voices(self) -> Voices:
        return Voices(self.recipe, self.loaded.world.device)

    @cached_property
    def aligner(self) -> Tool:
        default = next(entry.name for entry in self.recipe.catalog["aligner"] if entry.default)
        name, loaded = self.recipe.extract.aligner or default, self.loaded
        with loaded.pinned(), temporary_cache():
            return Tool(self.recipe, "aligner", name, loaded.world.device, loaded.tools)

    def add(self, recording: Recording, speakers: Speakers | Turns) -> Iterator[Progress]:
        """Work through a recording, and yield after each block of it, whose rows are then in the timeline."""
        together = bool(self.recipe.data.by_speaker)  # such a run compares a clip with all its speaker's others
        if recording.live and together:
            raise UserError("-: this run scales by speaker, so it needs the whole recording; save that as a file")
        if together and speakers is None:
            raise UserError("--speakers: must be given, since this run scales by speaker")
        if speakers == 1:
            speakers = {"speaker 1": [(0.0, math.inf)]}
        diariser = Diariser(self.voices) if isinstance(speakers, int) or speakers == "auto" else None
        transcriber = Transcriber(self.aligner) if self.words else None
        with prefix_errors(recording.name):
            if diariser:
                phrases = Segmenter(detector(self.sound.speech), diariser.cutter)
                for segments in phrases(recording.blocks()):
                    diariser.add(segments)
                    yield Progress("finding the speakers", phrases.seconds)
                count = speakers if isinstance(speakers, int) else None
                if len(speakers := diariser.turns(count)) == 1 and not count:
                    advice = "it sounds like one voice. If there are more, give --speakers their number"
                    warn(Note("timeline", f"{recording.name}: {advice}"))
            cutter, turns = (
                partial(Cutter, self.sound.median_seconds),
                speakers if isinstance(speakers, Mapping) else None,
            )
            segmenter = Segmenter(detector(self.sound.speech), cutter, turns, by_channel=speakers == "channels")
            earlier, waiting, rows = deque[Turn](maxlen=self.recipe.data.context.turns), [], len(self.timeline)
            found = segmenter(recording.blocks(apart=segmenter.by_channel), recording.live)
            batches = ([segment for segment in batch if holds_speech(segment.speech)] for batch in found)
            for segments in transcriber(batches, recording.live) if transcriber else batches:
                for segment in segments:
                    if segment.words or self.hears:
                        waiting.append(self._question(recording, segment, tuple(earlier)))
                        earlier.append(Turn(segment.words, segment.speaker or None))
                if not together:
                    self._answer(waiting)
                self.timeline.seconds[recording.name] = segmenter.seconds
                yield Progress("answering", segmenter.seconds)
            self._answer(waiting)
            yield Progress("answering", segmenter.seconds)
        for remark in _remarks(recording, segmenter, len(self.timeline) - rows):
            warn(Note("timeline", f"{recording.name}: {remark}"))

    def _question(self, recording: Recording, segment: Segment, earlier: tuple[Turn, ...]) -> tuple[Row, Example]:
        """Return the first cells of a segment's row, and the segment as a clip to predict."""
        cells = recording.name, segment.start, segment.end, segment.speaker, " ".join(segment.words)
        media = recording.clip(segment.start, segment.end, segment.channel, segment.wave)
        return dict(zip(OWN_COLUMNS, cells, strict=True)), Example(
            id=f"{segment.speaker} at {segment.start} s".lstrip(),
            words=segment.words if self.reads_words else None,
            speaker=segment.speaker or None,
            media={Media.MAIN: media} if self.hears else {},
            earlier=earlier if self.recipe.data.context.turns else None,
        )

    def _answer(self, waiting: list[tuple[Row, Example]]) -> None:
        """Move the waiting segments into the timeline. Their features are not kept, since nobody asks twice."""
        if not waiting:
            return
        with temporary_cache(), collecting(quiet=True) as notes:
            answers = predict_rows(self.loaded, [example for _, example in waiting], self.missing, cut=False)
        for (row, _), answer in zip(waiting, answers, strict=True):
            self.timeline.append(row | {name: answer[name] for name in self.columns if name not in row})
        span = f"between {clock(waiting[0][0]['start'])} and {clock(waiting[-1][0]['end'])}, and maybe later: "
        waiting.clear()
        for note in (note for note in notes if note.kind not in self.noted):
            self.noted.add(note.kind)
            warn(note if note.kind in _OF_THE_RUN else Note(note.kind, span + note.text))


def _remarks(recording: Recording, segmenter: Segmenter, rows: int) -> Iterator[str]:
    if recording.fault:
        yield f"{recording.fault}. The timeline ends at {clock(segmenter.seconds)}"
    if segmenter.unclaimed > _UNCLAIMED * segmenter.spoken:
        outside, spoken = (clock(frames * FRAME) for frames in (segmenter.unclaimed, segmenter.spoken))
        yield f"{outside} of its {spoken} of speech lies in nobody's turn, and has no rows. Is the RTTM file its own?"
    elif not rows:
        yield f"no speech was heard in its {clock(segmenter.seconds)}, so it has no rows"
    if rows and segmenter.by_channel and not segmenter.channels_differ:
        yield "its channels hold the same sound, so they tell nobody apart. Give --speakers their number, or auto"
