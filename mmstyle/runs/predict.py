"""A finished run's predictions for new input: a file or folder, or clips in memory."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import cast

import attrs
import numpy as np

from mmstyle._files import StrPath
from mmstyle.components import blame_plugin
from mmstyle.contracts import Task
from mmstyle.data import Corpus, Example
from mmstyle.errors import UserError, prefix_errors
from mmstyle.extraction.speech import NO_SPEECH, sounds_of
from mmstyle.families.base import Row
from mmstyle.families.prediction import PredictionScorer
from mmstyle.features.batches import Split
from mmstyle.features.context import CONTEXT
from mmstyle.features.encode import sound_modalities
from mmstyle.features.labels import show_label
from mmstyle.features.unknown import unknown_input
from mmstyle.media.listening import Heard, listen
from mmstyle.notes import Note, warn
from mmstyle.runs.columns import recording_cells, with_places
from mmstyle.runs.inputs import Input, Named, read_inputs
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.long_clips import cut_clip, mean_outputs, stretches_of
from mmstyle.runs.missing_modalities import with_missing
from mmstyle.runs.speech import SHORT, longest_whole, training_sound


@attrs.define
class _Clip:
    """A clip of the input, on its way to a row."""

    example: Example
    parts: list[Example]  # what the model gets: the clip itself, its stretches, or nothing
    seconds: list[float] | None = None  # of each stretch, if it was cut up
    silent: bool = False  # true if it lacks the speech that the run expects
    note: str = ""


def predict_rows(
    loaded: LoadedModel, data: Input, missing: Sequence[str] = (), text: str | None = None, cut: bool = True
) -> list[Row]:
    """Return a row of a predictions file for each clip. Those of recordings also have the words and the file.

    Args:
        cut: whether to look for the speech first. If not, each clip is answered whole, whatever it holds.
    """
    inputs = read_inputs(loaded, data, text)
    answered = [pair for named in inputs for pair in _answered(loaded, named, missing, cut)]
    rows, clips = [row for row, _ in answered], [clip for _, clip in answered]
    if loaded.recipe.extract.reads_media and any(named.corpus.has_media for named in inputs):
        rows = [row | recording_cells(clip.example, clip.parts) for row, clip in answered]
    if silent := tuple(clip.example.id for clip in clips if clip.note == NO_SPEECH):
        which = "the clip, so it gets" if len(clips) == 1 else f"{len(silent):,} of {len(clips):,} clips, so they get"
        warn(Note(NO_SPEECH, f"no speech was heard in {which} no answer", silent))
    return with_places(rows, [clip.example for clip in clips], [clip.note for clip in clips])


def _answered(loaded: LoadedModel, named: Named, missing: Sequence[str], cut: bool) -> list[tuple[Row, _Clip]]:
    """Predict the clips of one input. Those that `extract.skip_bad` skips get no row."""
    corpus, extract = named.corpus, loaded.recipe.extract
    without = [*missing, *(extract.modalities if loaded.text_alone else ())]
    # Their keys number the clips, so that each stretch finds its way back.
    clips = [_Clip(e, [e]) for e in corpus.with_values("key", [*map(str, range(len(corpus.examples)))]).examples]
    with nullcontext() if named.singles and extract.reads_media else prefix_errors(named.name):
        for row, heard in _listened(loaded, corpus.examples, without).items() if cut else ():
            _find_speech(loaded, clips[row], heard, without)
        if parts := [part for clip in clips for part in clip.parts]:
            corpus = loaded.extracted(corpus.with_examples(parts), transcribe=True, without=without)
    extracted = defaultdict(list)
    for part in corpus.examples if parts else ():
        extracted[int(part.key)].append(part)
    whole = (number for number, clip in enumerate(clips) if len(extracted[number]) == len(clip.parts))
    clips = [_with_parts(loaded, clips[number], extracted[number], without) for number in whole]
    rows = iter(_rows(loaded, named.name, corpus, [clip for clip in clips if clip.parts], missing))
    return [(next(rows) if clip.parts else _blank_row(loaded, clip.example), clip) for clip in clips]


def _reads_words(loaded: LoadedModel, without: Sequence[str]) -> bool:
    return loaded.features.spec.has_text and "text" not in without


def _listened(loaded: LoadedModel, examples: Sequence[Example], without: Sequence[str]) -> dict[int, Heard]:
    """Find the speech in each clip whose sound the run will hear. Extraction goes on to name the faulty files."""
    voice, transcribes = set(sound_modalities(loaded.recipe)) - set(without), _reads_words(loaded, without)
    sounds = sounds_of(loaded.recipe, examples)
    sounds = {row: media for row, media in sounds.items() if voice or (transcribes and examples[row].words is None)}
    found = dict(zip(sounds, listen(list(sounds.values()), loaded.recipe.extract.jobs), strict=True))
    if len(examples) == 1 and isinstance(fault := found.get(0), str):
        raise UserError(f"{sounds[0].path}: {fault}")
    return {row: heard for row, heard in found.items() if isinstance(heard, Heard)}


def _other_modalities(loaded: LoadedModel, without: Sequence[str]) -> list[str]:
    """Name what the model reads of a clip besides its words and its sound, such as a face."""
    unread = {*without, *sound_modalities(loaded.recipe), CONTEXT}
    return [] if loaded.text_alone else [name for name in loaded.features.scalers if name not in unread]


def _find_speech(loaded: LoadedModel, clip: _Clip, heard: Heard, without: Sequence[str]) -> None:
    """Mark a clip that holds no speech, and cut up one that is far longer than the training clips."""
    if heard.has_speech and heard.seconds <= SHORT:
        return
    sound, example, reads_words = training_sound(loaded), clip.example, _reads_words(loaded, without)
    clip.silent = sound.speech and not heard.has_speech
    if clip.silent and not (reads_words and example.length) and not _other_modalities(loaded, without):
        clip.parts = []
    elif heard.seconds > longest_whole(sound) and not example.arrays():  # frames from a file cannot be cut by time
        stretches = stretches_of(heard, sound)
        clip.parts = cut_clip(loaded, example, stretches, transcribe=reads_words and not clip.silent)
        clip.seconds = [end - start for start, end in stretches]
        clip.note = (
            f"the mean over {len(stretches):,} stretch{'es' * (len(stretches) > 1)}, since its {heard.seconds:,.0f} s "
            "are far longer than the training clips; `mmstyle timeline` gives each its own answer"
        )


def _with_parts(loaded: LoadedModel, clip: _Clip, parts: list[Example], without: Sequence[str]) -> _Clip:
    """Give a clip its extracted parts. Without speech, their sound is masked, and what else they have must answer."""
    if not clip.silent:
        return attrs.evolve(clip, parts=parts)
    left = ["text"] * (_reads_words(loaded, without) and bool(clip.example.length))
    left += [name for name in _other_modalities(loaded, without) if any(len(p.modalities.get(name, ())) for p in parts)]
    if not left:
        return attrs.evolve(clip, parts=[], note=NO_SPEECH)
    sound = sound_modalities(loaded.recipe)
    masked = [{name: x[:0] if name in sound else x for name, x in part.modalities.items()} for part in parts]
    parts = [attrs.evolve(part, modalities=modalities) for part, modalities in zip(parts, masked, strict=True)]
    note = f"{NO_SPEECH}; answered from {' and '.join(left)} alone" + f"; {clip.note}" * bool(clip.note)
    return attrs.evolve(clip, parts=parts, note=note)


def _rows(loaded: LoadedModel, name: StrPath, corpus: Corpus, clips: list[_Clip], missing: Sequence[str]) -> list[Row]:
    """Return a row for each clip, from the mean over its parts."""
    if not clips:
        return []
    split = _encoded(loaded, name, corpus.with_examples([part for clip in clips for part in clip.parts]), missing)
    with loaded.running():
        scorer = loaded.scorer({})
        if len(split) == len(clips) or not isinstance(scorer, PredictionScorer):
            return scorer.rows(split)
        firsts = np.cumsum([0, *(len(clip.parts) for clip in clips[:-1])])
        outputs = zip(np.split(scorer.outputs(split), firsts[1:]), clips, strict=True)
        kind, classes = loaded.features.spec.label_kind, len(loaded.features.spec.label_names)
        means = np.stack([mean_outputs(own, clip.seconds or [1.0], kind, classes) for own, clip in outputs])
        return scorer.rows_for(Split([split.examples[first] for first in firsts], split.clips), means)


def _blank_row(loaded: LoadedModel, example: Example) -> Row:
    task = cast(Task, loaded.assembly.task)  # a rewriter hears no recordings
    with blame_plugin(loaded.recipe.entry("task"), "columns"):
        columns = task.columns(np.zeros((1, task.outputs), np.float32))
    return {"id": example.id, "label": show_label(example.label)} | dict.fromkeys(columns)


def _encoded(loaded: LoadedModel, name: StrPath, corpus: Corpus, missing: Sequence[str]) -> Split:
    with prefix_errors(name):
        corpus = with_missing(loaded.features, corpus, missing, needed=not loaded.text_alone)
        corpus, labelled = loaded.family.prediction_input(loaded.recipe, loaded.features.spec, corpus)
        split = loaded.encode(corpus, range(len(corpus.examples)), labelled)
    if loaded.recipe.data.by_speaker:
        warn(
            Note(
                "scaled by speaker",
                "this run scales by speaker, so each answer depends on that speaker's other clips here. "
                "They must vary as in training: if all are angry, anger looks like that person's usual voice",
            )
        )
    for warning in unknown_input(loaded.features.text, split):
        warn(warning)
    return split
