"""What is to be extracted from which file, and the faults that rule clips out."""

from collections import Counter
from pathlib import Path

import attrs

from mmstyle.components import blame_plugin
from mmstyle.contracts import Extractor
from mmstyle.data import Corpus, Example, Media
from mmstyle.errors import UserError
from mmstyle.extraction.perturbed_sound import PerturbedMedia, SoundChange
from mmstyle.extraction.tools import Clip, Tool
from mmstyle.media.samples import Samples
from mmstyle.media.survey import File, survey
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    SkippedClip,
)
from mmstyle.registry import loadable

MAX_LISTED = 200  # bad files in one message
WORDS = "text"  # stands for the aligner among the modalities, none of which may have that name


class Plan:
    """Which stretch of which file each clip gives to each tool, and the faults that have been found so far."""

    def __init__(
        self, recipe: Recipe, corpus: Corpus, extractors: dict[str, str], transcribe: bool, may_skip: bool
    ) -> None:
        self.recipe, self.corpus, self.may_skip = recipe, corpus, may_skip
        self.takes = {name: recipe.component(Extractor, x).takes for name, x in extractors.items()}
        self.takes[WORDS] = "sound"
        self.faults: dict[int, tuple[str, str]] = {}  # by row: the file, and what is wrong with it
        wanted: dict[tuple[str, int], Media] = {}
        sources: dict[Path | Samples, bool] = {}
        for row, example in enumerate(corpus.examples):
            timed = bool(recipe.extract.aligner and extractors and example.words and example.times is None)
            heard = transcribe and example.words is None
            for name in [*extractors, *[WORDS] * (timed or heard)]:
                if media := self._media(example, name, extractors.get(name)):
                    wanted[name, row] = media
                    recorded = bool(self.takes[name]) or media.path.suffix.lower() in Media.SUFFIXES
                    sources[media.source] = sources.get(media.source, False) or recorded
                elif name != WORDS or recipe.extract.aligner:
                    self.faults[row] = "", "names no recording"
        self.files = survey(sources, recipe.extract.jobs)
        self.clips: dict[str, dict[int, Clip]] = {name: {} for name in self.takes}
        for (name, row), media in wanted.items():
            file = self.files[media.source]
            if fault := file if isinstance(file, str) else file.fault(media, self.takes[name] == "sound"):
                self.faults.setdefault(row, (str(media.path), fault))
            elif isinstance(file, File):
                self.clips[name][row] = Clip(media, file, corpus.examples[row].words if name == WORDS else None)

    def _media(self, example: Example, modality: str, extractor: str | None) -> Media | None:
        """Find a clip's file for a modality: its own, or else the one that the extractor finds by the recording."""
        main = example.media.get(Media.MAIN)
        if extractor is None:  # the aligner hears what the extractors of sound hear
            own = (example.media.get(name) for name, takes in self.takes.items() if takes == "sound")
            return next(filter(None, own), main)
        entry = self.recipe.catalog["extractor"][extractor]
        if (
            modality in example.media
            or main is None
            or not (locate := self.recipe.component(Extractor, extractor).locate)
        ):
            return example.media.get(modality, main)
        with blame_plugin(entry, "locate"):
            return attrs.evolve(main, path=locate(self.recipe.config("extractor", extractor), modality, main.path))

    def perturb(self, name: str, change: SoundChange) -> None:
        """Have the extractor of this modality read each clip's sound with a change."""
        for row, clip in self.clips[name].items():
            self.clips[name][row] = Clip(PerturbedMedia.of(clip.media, change, clip.item.key), clip.file)

    def run(self, name: str, tool: Tool) -> None:
        clips = {row: clip for row, clip in self.clips[name].items() if row not in self.faults}
        faults = tool.run(list(clips.values()), f"{name} by {tool.name}")
        for row, clip in clips.items():
            if fault := faults.get(clip.item.key):
                self.faults[row] = str(clip.media.path), fault

    def agreed_names(self, name: str, tool: Tool) -> list[str]:
        """Return the features' names that most clips have. To have others is a fault."""
        clips = {row: clip for row, clip in self.clips[name].items() if row not in self.faults}
        names = {row: tuple(tool.store.details(clip.item.key) or ()) for row, clip in clips.items()}
        usual = max(tally := Counter(names.values()), key=tally.__getitem__, default=())
        for row in (row for row in names if names[row] != usual):
            odd = min(set(usual) ^ set(names[row]), default="their order")
            self.faults[row] = str(clips[row].media.path), f'its columns differ from the other files\' in "{odd:.40}"'
        return list(usual)

    def skipped(self) -> tuple[SkippedClip, ...]:
        examples, faults = self.corpus.examples, sorted(self.faults.items())
        return tuple(SkippedClip(examples[row].id, file, fault, self.corpus.name(row)) for row, (file, fault) in faults)

    def require_good(self) -> None:
        bad, clips = len(self.faults), len(self.corpus.examples)
        if bad and (bad == clips or not self.recipe.extract.skip_bad):
            advice = "\nTo go on without them: --set extract.skip_bad=true" * (self.may_skip and bad < clips)
            if clips == 1 and (fault := self.faults[0])[0]:
                raise UserError(": ".join(fault))
            raise UserError(f"{bad:,} of {clips:,} clips cannot be used:{listed(self.skipped())}{advice}")

    def _videos(self, name: str) -> int:
        return sum(bool(clip.file.header and clip.file.header.pictures) for clip in self.clips[name].values())

    def require_pictures(self) -> None:
        for name, takes in self.takes.items():
            if takes == "pictures" and not self._videos(name):
                raise UserError(f"extract.modalities.{name}: its extractor takes pictures, and no file has video")

    def hints(self) -> tuple[str, ...]:
        hints, catalog = [], self.recipe.catalog
        if "pictures" not in self.takes.values() and (videos := max(map(self._videos, self.takes))):
            for name, extractor in loadable(catalog, Extractor).items():
                if extractor.takes == "pictures" and (modality := extractor.modality):
                    flag = f"--set extract.modalities.{modality}={name}"
                    hints.append(f"{videos:,} clips have video, which is not used. To use it: {flag}")
                    break
        wordless = sum(example.words is None for example in self.corpus.examples)
        if wordless and not self.clips[WORDS] and (names := [entry.name for entry in catalog["aligner"]]):
            flag = f"--set extract.aligner={names[0]}" + f" (or {', '.join(names[1:])})" * (len(names) > 1)
            hints.append(f"{wordless:,} clips have no transcript. Add a text column, or transcribe them: {flag}")
        return tuple(hints)


def listed(skipped: tuple[SkippedClip, ...], limit: int = MAX_LISTED) -> str:
    lines = [": ".join(filter(None, (clip.place, clip.file, clip.fault))) for clip in skipped[:limit]]
    lines += [f"and {len(skipped) - limit:,} more"] * (len(skipped) > limit)
    return "".join(f"\n  {line}" for line in lines)
