"""The extract stage: from clips that name recordings to clips with frames, and with words where they had none."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle.contracts import Model
from mmstyle.data import Corpus, Example, Media
from mmstyle.errors import UserError
from mmstyle.extraction.language import default_aligner, find_languages
from mmstyle.extraction.perturbed_sound import SoundChange
from mmstyle.extraction.plan import WORDS, Plan, listed
from mmstyle.extraction.tools import LoadedTools, Tool
from mmstyle.media.survey import File, survey
from mmstyle.media.work import key_of
from mmstyle.notes import Note
from mmstyle.recipe import files
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.records.run import (
    SkippedClip,
)
from mmstyle.registry import Catalog

_ONE_WINDOW = 30.0  # seconds. An aligner finds the language of one such clip while it transcribes it


@attrs.frozen(eq=False)
class Extraction:
    """What the extract stage gives."""

    corpus: Corpus
    kept: list[int]  # each clip's row in the corpus that came in
    skipped: tuple[SkippedClip, ...] = ()
    tools: dict[str, str] = attrs.field(factory=dict)  # the fingerprint of each "kind.name" that was used
    intervals: dict[str, list[np.ndarray]] = attrs.field(factory=dict)  # of each clip's frames, by modality
    hints: tuple[Note, ...] = ()  # what else the recordings could give
    notes: tuple[Note, ...] = ()
    language: str | None = None  # the one that the aligner listened for in every clip, or ""; None if none ran

    def rows(self, before: Mapping[str, list[int]]) -> dict[str, list[int]]:
        """Renumber each split's rows, now that the skipped clips are gone."""
        now = {row: number for number, row in enumerate(self.kept)}
        after = {name: [now[row] for row in rows if row in now] for name, rows in before.items()}
        if emptied := [name for name, rows in after.items() if not rows]:
            raise UserError(f"every clip of the {emptied[0]} split was skipped:{listed(self.skipped)}")
        return after


def extract(
    recipe: Recipe,
    corpus: Corpus,
    device: torch.device,
    *,
    trained: Mapping[str, str] | None = None,
    transcribe: bool = False,
    without: Collection[str] = (),
    loaded: LoadedTools | None = None,
    changes: Mapping[str, SoundChange] | None = None,
    whole_frames: bool = False,
    language: str = "",
) -> Extraction:
    """Give each clip the modalities that the recipe's `[extract]` names, from the cache where they are in it.

    Args:
        trained: the `tools` of a run, if this is new input for it. Other weights are refused.
        transcribe: whether clips without words get them even though the recipe names no aligner.
        without: modalities to leave out; "text" for the transcripts.
        loaded: the extractors and aligners that earlier calls built. New ones are added to it.
        changes: by modality, what is done to the sound before its extractor reads it.
        whole_frames: whether to keep every frame, even if the model reads only their mean and standard deviation.
        language: the one that a run remembers. Without it, the language is found once for each corpus.
    """
    extractors = {name: tool for name, tool in recipe.extract.extractors.items() if name not in without}
    everything = list(range(len(corpus.examples)))
    if not corpus.has_media or not recipe.extract.reads_media:
        if trained is None and (lacking := [name for name in extractors if name not in corpus.modalities]):
            raise UserError(
                f"extract.modalities.{lacking[0]}: the data names no recordings. It takes a table with a column "
                '"file" (or data.table.file=COLUMN), or a folder with a folder for each class'
            )
        if corpus.has_media and not corpus.has_text and not corpus.modalities:
            reader = "the recipe" if trained is None else "the run's recipe"
            advice = f"; train with {name}" if (name := suggested_recipe(recipe.catalog)) else ""
            raise UserError(f"it holds only recordings, and {reader} has no [extract] to read them by{advice}")
        return Extraction(corpus, everything)

    transcribe = bool(transcribe or recipe.extract.aligner) and WORDS not in without
    plan = Plan(recipe, corpus, extractors, transcribe, may_skip=trained is None)
    plan.require_good()
    if trained is None:
        plan.require_pictures()
    for name, change in (changes or {}).items():
        plan.perturb(name, change)
    tools = {
        name: Tool(recipe, "extractor", tool, device, loaded, 0 if whole_frames else windows_read(recipe, name))
        for name, tool in extractors.items()
    }
    if plan.clips[WORDS]:
        tools[WORDS] = Tool(recipe, "aligner", default_aligner(recipe), device, loaded)
    fingerprints = {f"{tool.kind}.{tool.name}": tool.fingerprint for tool in tools.values()}
    for name, fingerprint in fingerprints.items():
        if (trained or {}).get(name, fingerprint) != fingerprint:
            raise UserError(f"{name}: is not the one that the run was trained with: its fingerprint has changed")
    # The corpus is known by what it was made from, and not by its values, which another device would round differently.
    sources = [(tool.identity, [c.item.key for c in plan.clips[n].values()]) for n, tool in tools.items()]
    aligned_in = _set_language(plan, tools[WORDS], language) if WORDS in tools else None
    for name, tool in tools.items():
        plan.run(name, tool)
    columns = {name: names for name in extractors if (names := plan.agreed_names(name, tools[name]))}
    plan.require_good()

    kept = [row for row in everything if row not in plan.faults]
    examples, notes = _with_words(plan, tools.get(WORDS), kept)
    frames, intervals = {}, {}
    for name in extractors:
        keys = [plan.clips[name][row].item.key for row in kept]
        if recipe.extract.aligner:
            # A clip with no words keeps its sound, as one frame.
            whole = (np.array([[0.0, plan.clips[name][row].seconds]]) for row in kept)
            pairs = zip(examples, whole, strict=True)
            intervals[name] = [e.times if e.words and e.times is not None else span for e, span in pairs]
            frames[name] = tools[name].by_word(keys, intervals[name])
        else:
            frames[name], intervals[name] = [tools[name].store[k] for k in keys], [*map(tools[name].intervals, keys)]
    examples = [
        attrs.evolve(example, modalities=example.modalities | {name: frames[name][i] for name in frames})
        for i, example in enumerate(examples)
    ]
    skipped = plan.skipped()
    if skipped:
        message = f"{len(skipped):,} clips are skipped, as extract.skip_bad says:{listed(skipped, 10)}"
        notes.append(Note("skipped", message, tuple(clip.id for clip in skipped)))
    try:
        extracted = Corpus(examples, corpus.label_names, corpus.columns | columns, notes=corpus.notes)
    except ValueError as error:
        raise UserError(str(error)) from None
    extracted.fingerprint = key_of(corpus.fingerprint, kept, sources, bool(recipe.extract.aligner))
    notes += [
        Note("no frames", f"{n:,} clips have no frames of {name}: kept, and masked")
        for name, n in extracted.empty().items()
        if name in frames
    ]
    return Extraction(
        extracted,
        kept,
        skipped,
        fingerprints,
        intervals,
        tuple(Note("hint", hint) for hint in plan.hints()),
        tuple(notes),
        aligned_in,
    )


def extract_again(
    recipe: Recipe,
    examples: Sequence[Example],
    changes: Mapping[str, SoundChange],
    device: torch.device,
    loaded: LoadedTools,
) -> Corpus:
    """Replace some modalities of extracted clips by those of their changed sound. The words and their times stay."""
    strict = attrs.evolve(recipe, extract=attrs.evolve(recipe.extract, skip_bad=False))
    others = [WORDS, *(name for name in recipe.extract.extractors if name not in changes)]
    return extract(strict, Corpus(examples), device, trained={}, without=others, loaded=loaded, changes=changes).corpus


def windows_read(recipe: Recipe, modality: str) -> int:
    """Count the windows whose mean and standard deviation are all that the model reads of a clip; 0: it reads more."""
    if recipe.extract.aligner or not recipe.extract.summarise:
        return 0
    return recipe.data.windows.get(modality, 0) or int(recipe.component(Model).reads_moments)


def _set_language(plan: Plan, aligner: Tool, language: str) -> str:
    """Tell the aligner's clips their language, and return it if they all have the same."""
    clips = plan.clips[WORDS]
    if aligner.built.language or not aligner.built.detect_language:
        return ""
    if language or (len(clips) == 1 and next(iter(clips.values())).seconds <= _ONE_WINDOW):
        found = dict.fromkeys(clips, language)
    else:
        found = find_languages(plan.recipe, plan.corpus.examples, clips, lambda: aligner)
    clips.update({row: attrs.evolve(clip, language=found[row]) for row, clip in clips.items()})
    return languages.pop() if len(languages := set(found.values())) == 1 else ""


def _with_words(plan: Plan, aligner: Tool | None, kept: list[int]) -> tuple[list[Example], list[Note]]:
    """Give the kept clips the words and times that the aligner found, and note what is doubtful in those."""
    examples, mismatched, given, silent = [], [], 0, 0
    for row in kept:
        example = plan.corpus.examples[row]
        if aligner and (clip := plan.clips[WORDS].get(row)):
            found = aligner.store.details(key := clip.item.key)
            example = attrs.evolve(example, words=found["words"], times=np.array(aligner.intervals(key)))
            given, silent = given + bool(clip.words), silent + (not found["words"])
            mismatched += [row] * bool(clip.words and found["mismatch"])
        examples.append(example)
    notes = [Note("no words", f"no speech was heard in {silent:,} clips, so they have no words")] * bool(silent)
    if len(mismatched) > given / 3:  # a few right ones fit poorly too, in noise
        message = (
            f"{len(mismatched):,} of {given:,} transcripts do not fit their sound, such as "
            f"{plan.corpus.name(mismatched[0])}. "
            "The text column may have slipped, or be in a language that the aligner does not know"
        )
        notes.append(Note("transcript mismatch", message, tuple(plan.corpus.examples[row].id for row in mismatched)))
    return examples, notes


def suggested_recipe(catalog: Catalog) -> str | None:
    """Name the bundled recipe that the default extractor suggests for recordings."""
    return next((entry.load().recipe for entry in catalog["extractor"] if entry.default), None)


def with_suggested_extraction(recipe: Recipe, corpus: Corpus) -> Recipe:
    """Give a baseline that meets recordings, and has no `[extract]`, that of the default extractor's own recipe."""
    wanted = recipe.component(Model).baseline_recipe and recipe.data.modalities != () and not recipe.extract.reads_media
    if not (wanted and corpus.has_media and not corpus.modalities and (name := suggested_recipe(recipe.catalog))):
        return recipe
    if any(key[:2] == ("extract", "modalities") for key in recipe.written.values):  # switched off by name
        return recipe
    suggested = files.read(name)
    values = {key: value for key, value in suggested.values.items() if key[0] in ("extract", "extractor")}
    wider = resolve(recipe.written.underlaid(values, files.shown(suggested.path)), recipe.catalog, alone=False)
    chosen = recipe.chosen | wider.chosen
    return attrs.evolve(recipe, written=wider.written, extract=wider.extract, augment=wider.augment, chosen=chosen)


def describe(corpus: Corpus) -> dict[str, Any]:
    """Sum up a corpus's recordings for `data inspect`, from their headers. Nothing is decoded."""
    clips = {row: media for row, e in enumerate(corpus.examples) if (media := e.media.get(Media.MAIN))}
    found = survey({media.path: media.path.suffix.lower() in Media.SUFFIXES for media in clips.values()}, jobs=0)
    faults, seconds, videos = [], 0.0, 0
    for row, media in clips.items():
        file = found[media.path]
        if fault := file if isinstance(file, str) else file.fault(media, needs_sound=True):
            faults.append(f"{corpus.name(row)}: {media.path}: {fault}")
        elif isinstance(file, File) and file.header:
            seconds, videos = seconds + file.seconds(media), videos + file.header.pictures
    return {"files": len(found), "minutes": round(seconds / 60, 1), "with_video": videos, "faults": faults}
