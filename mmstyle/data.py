"""What a reader needs: examples and corpora, and safe access to the user's file."""

from mmstyle._files import read_json, reading
from mmstyle.corpus.arrays import corpus_from_arrays
from mmstyle.corpus.clips import Corpus, Example, Turn, column_key, speaker_key, split_named
from mmstyle.corpus.source import Source, as_text
from mmstyle.media.alignment import align, cut_at_pauses
from mmstyle.media.decoding import BadMedia, probe
from mmstyle.media.recording import Media
from mmstyle.media.speech import has_speech
from mmstyle.notes import Note, warn
from mmstyle.storage.cache import cached

__all__ = [
    "BadMedia",
    "Corpus",
    "Example",
    "Media",
    "Note",
    "Source",
    "Turn",
    "align",
    "as_text",
    "cached",
    "column_key",
    "corpus_from_arrays",
    "cut_at_pauses",
    "has_speech",
    "probe",
    "read_json",
    "reading",
    "speaker_key",
    "split_named",
    "warn",
]
