"""What a reader needs: examples and corpora, and safe access to the user's file."""

from mmstyle._files import read_json, reading
from mmstyle.corpus.arrays import corpus_from_arrays
from mmstyle.corpus.clips import Corpus, Example, split_named
from mmstyle.corpus.source import Source, as_text
from mmstyle.media.alignment import align, cut_at_pauses
from mmstyle.media.decoding import BadMedia
from mmstyle.media.recording import Media
from mmstyle.notes import Note, warn
from mmstyle.storage.cache import cached

__all__ = [
    "BadMedia",
    "Corpus",
    "Example",
    "Media",
    "Note",
    "Source",
    "align",
    "as_text",
    "cached",
    "corpus_from_arrays",
    "cut_at_pauses",
    "read_json",
    "reading",
    "split_named",
    "warn",
]
