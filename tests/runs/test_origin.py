"""A clip knows where it comes from: in its key, and in the batch that a loop gets."""

from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import train
from mmstyle.corpus.identity import with_keys
from mmstyle.data import Corpus, Example
from mmstyle_plugins.loops.supervised import Supervised


def keys(examples):
    return [clip.key for clip in with_keys(Corpus(examples)).examples]


@given(st.permutations(range(6)))
def test_a_key_follows_the_clip_and_not_its_row(order):
    def clips(values):
        return [Example(id=str(row), modalities={"x": np.full((2, 3), value)}) for row, value in enumerate(values)]

    before = keys(clips(range(6)))
    assert keys(clips(order)) == [before[value] for value in order]
    assert len(set(before)) == 6


def test_equal_words_never_merge_clips():
    said = [Example(id=str(row), words=["Yeah."], speaker=name) for row, name in enumerate("aab")]
    assert len(set(keys(said))) == 3
    assert keys([attrs.evolve(said[2], id="0")]) == keys(said)[2:]


def test_a_loop_reads_each_clips_speaker_and_corpus():
    seen = {}

    class Watching(Supervised):
        def __init__(self, config, context):
            super().__init__(config, context)
            self.context = context

        def step(self, step):
            for batch, _ in step:
                for row, speaker, corpus in zip(batch.rows, batch.speaker, batch.corpus, strict=True):
                    seen[int(row)] = self.context.speakers[speaker], self.context.corpora[corpus]
            return super().step(step)

    plugin = type("Plugin", (SimpleNamespace,), {"__hash__": object.__hash__})()
    plugin.mmstyle_register = mmstyle.hookimpl(lambda registry: registry.loops.add("watching", Watching))
    rows = (
        f"word {row},{row % 3 - 1}.5,p{row % 4 if row < 30 else row},{'train' if row < 30 else 'valid'}"
        for row in range(36)
    )
    (path := Path("clips.csv")).write_text("\n".join(["text,label,speaker,split", *rows]))
    train(path, {"use.loop": "watching"}, plugins=[plugin])
    assert [seen[row] for row in sorted(seen)] == [(f"p{row % 4}", "") for row in range(30)]
