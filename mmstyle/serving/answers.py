"""What the server does with a request. Nothing here knows of HTTP or of Gradio."""

import tempfile
import threading
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loguru import logger

from mmstyle._files import cache_at
from mmstyle.contracts import Extractor
from mmstyle.data import BadMedia, Corpus, Example, Media
from mmstyle.errors import UserError
from mmstyle.media import decoding
from mmstyle.notes import Note, collecting, warn
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.missing_modalities import without
from mmstyle.runs.predict import corpus_rows

MAX_SECONDS = 120  # of a recording
MAX_CHARACTERS = 2_000  # of a text


class Answers:
    """A loaded run that answers one request at a time, as `mmstyle predict` or `mmstyle transfer` would."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded, self.turn = loaded, threading.Lock()
        recipe, features = loaded.recipe, loaded.features
        self.labels = features.spec.label_names
        self.reads_words = features.spec.has_text and not (features.spec.text_dim and features.text.table is None)
        read = [] if loaded.text_alone else list(features.scalers)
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

    def warm_up(self) -> None:
        """Load the extractors and the transcriber on a second of silence, so that no request waits for them."""
        if not self.hears:
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, cache_at(Path(folder)):
            with wave.open(str(silence := Path(folder, "silence.wav")), "wb") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes(bytes(32_000))
            logger.disable("mmstyle")  # it would warn that nobody speaks
            try:
                self._extracted(silence, [], self.lacking)
            finally:
                logger.enable("mmstyle")

    def predict(self, file: Path | None, text: str) -> dict[str, Any]:
        """Predict from a recording, from words, or from both; and again without each modality in turn."""
        words = _checked(text).split() if self.reads_words else []
        if file is None and not words:
            raise UserError(" or ".join(["give a recording"] * self.hears + ["type a sentence"] * self.reads_words))
        missing = self.lacking + self.recorded * (file is None)
        with self._request() as notes:
            if text.strip() and not self.reads_words:
                warn(
                    Note("unread words", "this run was trained without words, so it did not read those that were typed")
                )
            corpus = self._extracted(file, words, missing)
            (row,) = corpus_rows(self.loaded, "the input", corpus, missing)
            read = [name for name in ["text"] * self.reads_words + self.recorded if name not in missing]
            taken_away = {}
            with self.loaded.running():
                for name in read if len(read) > 1 else ():
                    split = self.loaded.encode(
                        without(self.loaded.features, corpus, [*missing, name]), [0], labelled=False
                    )
                    taken_away[name] = _answer(self.loaded.scorer({}).rows(split)[0])
            heard = corpus.examples[0].sentence
        return _answer(row) | {"text": heard, "without": taken_away, "notes": list(map(str, notes))}

    def rewrite(self, text: str, to: str, strength: float) -> dict[str, Any]:
        if not _checked(text).strip():
            raise UserError("type a sentence")
        with self._request() as notes:
            lines = self.loaded.family.transfer(self.loaded.scorer({}), text.split("\n"), to, strength, None)
        return {"rewrite": "\n".join(lines), "notes": list(map(str, notes))}

    def _extracted(self, file: Path | None, words: list[str], missing: list[str]) -> Corpus:
        # The file goes straight to the decoder. A reader might take it for a manifest, which names other files.
        example = Example(id="1", words=words or None, media={Media.MAIN: Media(file)} if file else {})
        if file is None:
            return Corpus([example])
        try:
            if (seconds := decoding.probe(file).seconds) > MAX_SECONDS:
                raise BadMedia(f"is {seconds:,.0f} s long, and this server takes up to {MAX_SECONDS} s")
            unread = [name for name in self.loaded.recipe.extract.modalities if name not in self.recorded]
            return self.loaded.extracted(Corpus([example]), transcribe=True, without=[*missing, *unread])
        except UserError as error:
            raise UserError(
                f"{file.name}: {str(error).removeprefix(f'{file}: ').replace(str(file), file.name)}"
            ) from None

    @contextmanager
    def _request(self) -> Iterator[list[Note]]:
        """Take the model's turn, with a cache that is deleted afterwards. Collect the notes for the page."""
        with (
            self.turn,
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
            cache_at(Path(cache)),
            collecting() as notes,
        ):
            yield notes


def _checked(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"the text has {len(text):,} characters, and this server takes up to {MAX_CHARACTERS:,}")
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair


def _answer(row: dict[str, Any]) -> dict[str, Any]:
    """Keep the task's own columns of a row of predictions."""
    return {key: value for key, value in row.items() if key not in ("id", "label") and not key.startswith("label_")}
