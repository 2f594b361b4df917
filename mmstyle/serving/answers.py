"""What the server does with a request. Nothing here knows of HTTP or of Gradio."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from mmstyle.contracts import Extractor, RewritingTask
from mmstyle.data import Example, Media
from mmstyle.errors import UserError
from mmstyle.families.base import Row
from mmstyle.features.context import CONTEXT
from mmstyle.media.speech import RATE
from mmstyle.notes import Note, collecting, warn
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.predict import predict_rows
from mmstyle.runs.speech import longest_whole, training_sound
from mmstyle.storage.store import temporary_cache
from mmstyle.timelines.build import Progress, TimelineBuilder
from mmstyle.timelines.recordings import Recording, open_file
from mmstyle.timelines.result import Timeline
from mmstyle.timelines.turns import parse_speakers

MAX_SECONDS = 120  # of a recording that gets one answer
MAX_HOURS = 2  # of one that gets a timeline
MAX_CHARACTERS = 2_000  # of a text
MAX_QUEUE = 32  # requests that wait

# By their kind, the notes that would count clips, as they read for a single one.
_OF_ONE_CLIP = {
    "no words": "no words were made out",
    "no speech": "no speech was heard, so there is no answer",
    "no dialogue": "the model reads the earlier turns of a dialogue too, and here there are none",
    "no frames": "a part of what the model reads, such as a face, was not found in the recording",
    "no known word": "the model knows none of these words, so it could not read them",
    "transcript mismatch": "these words do not seem to be the ones that are spoken",
    "few clips a speaker": "one clip cannot show what is usual for its speaker",
}


class Answers:
    """A loaded run that answers one request at a time, as `mmstyle predict`, `timeline` or `transfer` would."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded, self.turn = loaded, threading.Lock()
        recipe, features = loaded.recipe, loaded.features
        self.spec, self.rewrites = features.spec, isinstance(loaded.assembly.task, RewritingTask)
        self.reads_words = features.spec.has_text and not (features.spec.text_dim and features.text.table is None)
        read = [] if loaded.text_alone else [name for name in features.scalers if name != CONTEXT]
        extractors = {name: recipe.component(Extractor, tool) for name, tool in recipe.extract.extractors.items()}
        self.recorded = [name for name in read if name in extractors and extractors[name].takes]
        self.lacking = [name for name in read if name not in self.recorded]  # features that only a data file holds
        self.hears = bool(self.recorded or (recipe.extract.reads_media and self.reads_words))
        if features.spec.has_text and not self.reads_words:
            raise UserError(
                f"{loaded.folder.path}: reads the word vectors of its data file, so nobody could type to it. "
                "Train on raw words, with data.vectors"
            )
        if not (self.reads_words or self.hears):
            raise UserError(
                f"{loaded.folder.path}: reads neither words nor recordings, so a page could give it nothing"
            )
        # The page gives a longer recording a timeline.
        self.longest_clip = min(longest_whole(training_sound(loaded)), MAX_SECONDS) if self.hears else 0.0

    def warm_up(self) -> None:
        """Load the extractors and the transcriber on a second of silence, so that no request waits for them."""
        if self.hears:
            silence = Example(id="1", media={Media.MAIN: Media.from_array(np.zeros(RATE), RATE)})
            with temporary_cache(), collecting(quiet=True):
                predict_rows(self.loaded, [silence], self.lacking, cut=False)

    def opened(self, file: Path, name: str) -> Recording:
        """Check an upload. It goes straight to the decoder: a reader might take it for a manifest of other files."""
        if not self.hears:
            raise UserError("this model reads no recordings")
        recording = open_file(file, name or "the recording", needs_sound=False)
        if recording.seconds > MAX_HOURS * 3600:
            hours = f"{recording.seconds / 3600:,.1f} hours long, and this server takes up to {MAX_HOURS}"
            raise UserError(f"{recording.name}: is {hours}; use mmstyle timeline")
        return recording

    def predict(self, recording: Recording | None, text: str) -> Row:
        """Predict from a recording, from words, or from both; and again without each modality in turn."""
        words = _checked(text).split() if self.reads_words else []
        if recording is None and not words:
            raise UserError(" or ".join(["give a recording"] * self.hears + ["type a sentence"] * self.reads_words))
        if recording and recording.fault:
            raise UserError(f"{recording.name}: {recording.fault}")
        if recording and recording.seconds > MAX_SECONDS:
            raise UserError(
                f"{recording.name}: is {recording.seconds:,.0f} s long, and this server takes up to {MAX_SECONDS} s "
                "for one answer. A timeline takes more, but no typed words"
            )
        missing = self.lacking + self.recorded * (recording is None)
        with self._request(recording, notes := list[Note]()):
            if text.strip() and not self.reads_words:
                warn(Note("unread words", "this run was trained without words, so it did not read those typed"))
            row = self._row(recording, words or None, missing)
            words = words or row.get("text", "").split()
            read = [name for name in ["text"] * bool(words) + self.recorded if name not in missing]
            without = {}
            for name in read if len(read) > 1 else ():
                with collecting(quiet=True):
                    without[name] = _columns(
                        self._row(recording, words if self.reads_words else None, [*missing, name])
                    )
        said = [_OF_ONE_CLIP.get(note.kind, note.text).replace(" in every clip", "") for note in notes]
        said += [row["note"]] if row.get("note") and row["prediction"] is not None else []
        return _columns(row) | {"text": " ".join(words), "without": without, "notes": list(dict.fromkeys(said))}

    def timeline(
        self, recording: Recording, speakers: str, words: bool
    ) -> tuple[Timeline, list[Note], Iterator[Progress]]:
        """Return an empty timeline and its notes, and the steps that fill them. Others may ask between two steps."""
        if isinstance(wanted := parse_speakers(speakers or None), Path):  # a request may name no file of this machine
            raise UserError('the speakers must be a number, "auto" or "channels"')
        builder, notes = TimelineBuilder(self.loaded, words, without=self.lacking), list[Note]()

        def steps(rest: Iterator[Progress]) -> Iterator[Progress]:
            with suppress(StopIteration):
                while True:
                    with self._request(recording, notes):
                        progress = next(rest)
                    yield progress

        return builder.timeline, notes, steps(builder.add(recording, wanted))

    def rewrite(self, text: str, to: str, strength: float) -> Row:
        if not _checked(text).strip():
            raise UserError("type a sentence")
        with self._request(None, notes := list[Note]()), self.loaded.pinned(), warnings.catch_warnings(action="ignore"):
            lines = self.loaded.family.transfer(self.loaded.scorer({}), text.split("\n"), to, strength, None)
        return {"rewrite": "\n".join(lines), "notes": list(map(str, notes))}

    def _row(self, recording: Recording | None, words: Sequence[str] | None, missing: Sequence[str]) -> Row:
        media = {Media.MAIN: recording.source} if recording and isinstance(recording.source, Media) else {}
        return predict_rows(self.loaded, [Example(id="1", words=words, media=media)], missing)[0]

    @contextmanager
    def _request(self, recording: Recording | None, notes: list[Note]) -> Iterator[None]:
        """Take the model's turn, with a cache that is deleted afterwards. Add to `notes`, and name no path."""
        with self.turn, temporary_cache(), collecting() as own:
            try:
                yield
            except UserError as error:
                message = str(error).removeprefix("the input: ")
                if recording and isinstance(recording.source, Media):
                    message = message.replace(str(recording.source.path), recording.name)
                raise UserError(message) from None
            finally:
                notes += own


def _checked(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"the text has {len(text):,} characters, and this server takes up to {MAX_CHARACTERS:,}")
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair


def _columns(row: Row) -> Row:
    """Keep the task's own columns of a row of predictions, and its note."""
    dropped = ("id", "label", "file", "text")
    return {key: value for key, value in row.items() if key not in dropped and not key.startswith("label_")}
