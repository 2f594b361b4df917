"""Splitting recordings by voice, where they do not name their speakers."""

import json
from pathlib import Path

import attrs
import numpy as np
import pytest

import mmstyle
from helpers import TINY, plugin
from helpers.media import write_media
from mmstyle import UserError
from mmstyle.corpus import voice_clusters
from mmstyle.corpus.splits import with_all_splits
from mmstyle.corpus.voice_clusters import Embeddings
from mmstyle.data import Corpus, Example, Media
from mmstyle.recipe.tables import SplitConfig
from mmstyle_plugins.embedders import _resemblyzer

HEARD = "the scores are for voices that the model has heard"


def studio(people, each=16, emotion=2.0):
    """Synthetic embeddings in which a clip's class moves it further than its speaker does, by a varying amount."""
    random, count = np.random.default_rng(0), people * each
    who, classes = np.arange(count) // each, np.arange(count) % 4
    voices, moods = random.normal(size=(people, 64)), emotion * random.normal(size=(4, 64))
    vectors = (
        1 + voices[who] + random.uniform(0, 2, (count, 1)) * moods[classes] + 0.3 * random.normal(size=(count, 64))
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for row in range(count):
        Path(f"{row}.wav").write_text(str(row))  # only hashed
    clips = [Example(id=str(row), media={"file": Media(f"{row}.wav")}, label="abcd"[row % 4]) for row in range(count)]
    return clips, who, lambda asked: Embeddings(vectors[[int(media.path.stem) for media in asked]], 0.8)


def split(clips, embed, **keys):
    made, how = with_all_splits(Corpus(clips), SplitConfig(**keys), embed)
    return {int(clip.id): clip.split for clip in made.examples}, how


def splits_a_person(splits, who):
    return max(len({name for row, name in splits.items() if who[row] == person}) for person in set(who))


@pytest.mark.parametrize("people", [5, 14])
def test_nobody_is_in_two_splits_and_each_split_has_every_class(people):
    clips, who, embed = studio(people)
    splits, how = split(clips, embed)
    assert (splits_a_person(splits, who), how.unit, how.caveat) == (1, "voice", "")
    assert len({(name, clips[row].label) for row, name in splits.items()}) == 3 * 4
    assert "by voice" in how.note().text
    assert split(clips[::-1], embed)[0] == splits


def test_folds_by_voice_test_each_clip_once_and_need_enough_voices():
    clips, who, embed = studio(6)
    folds = [split(clips, embed, folds=3, fold=fold)[0] for fold in range(3)]
    assert all([fold[row] for fold in folds].count("test") == 1 for row in range(len(clips)))
    assert {splits_a_person(fold, who) for fold in folds} == {1}
    with pytest.raises(UserError, match="8 folds need as many voices, but only 6 can be told apart"):
        split(clips, embed, folds=8)


def test_those_past_the_limit_of_wards_method_join_their_own_voice(monkeypatch):
    monkeypatch.setattr(voice_clusters, "_LINKED", 96)
    clips, who, embed = studio(6, each=40)
    assert splits_a_person(split(clips, embed)[0], who) == 1


def test_a_named_speaker_stays_whole_among_clips_that_name_none():
    clips, _, embed = studio(8)
    clips = [attrs.evolve(clip, speaker="ann" if row in (0, 40) else None) for row, clip in enumerate(clips)]
    splits, how = split(clips, embed)
    assert (splits[0], how.unit) == (splits[40], "voice")
    assert "only some of its speakers" in how.note().text


@pytest.mark.parametrize(("people", "each", "why"), [(1, 64, "one or two voices"), (5, 4, "too few recordings")])
def test_where_voices_cannot_be_told_apart_the_score_says_so(people, each, why):
    clips, _, embed = studio(people, each, emotion=0.5)
    _, how = split(clips, embed)
    assert (how.unit, how.caveat) == ("clip", HEARD)
    assert why in how.note().text
    with pytest.raises(UserError, match=why):
        split(clips, embed, by="voice")


PITCH = """
import numpy as np
import mmstyle
import attrs
from mmstyle.contracts import Embedder

class Pitch(Embedder):
    fingerprint = "1"
    @attrs.frozen
    class Config: pass
    def __init__(self, config, context): pass
    def embed(self, waves):
        return np.array([np.abs(np.fft.rfft(wave[:64])) for wave in waves]) ** 2

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.embedders.add("pitch", Pitch)
"""


def test_a_folder_of_classes_is_split_by_voice_or_says_why_not(monkeypatch, cli):
    for row in range(32):  # four "voices" of one pitch each
        tone = np.sin(np.arange(3200) * 2 * np.pi * (4 + row // 8 * 6) / 64) * (0.2 + row / 100)
        write_media(f"sounds/{'ab'[row % 2]}/clip{chr(97 + row // 8)}{chr(97 + row % 8)}.wav", tone)
    keys = TINY | {"extract.modalities.audio": "logmel", "augment.copies": 0}

    def train(out, **more):
        return mmstyle.run("linear", data="sounds", overrides=keys | more, out=out, plugins=plugin(PITCH))

    run = train("voices", **{"extract.embedder": "pitch"})
    saved = json.loads((run.path / "splits.json").read_text())
    assert len({(Path(name).stem[-2], split) for name, split in zip(saved["id"], saved["split"], strict=True)}) == 4
    assert "caveat" not in run.metrics

    def offline():
        raise UserError("no network")

    monkeypatch.setattr(_resemblyzer, "checkpoint", offline)
    assert train("clips").metrics["caveat"] == HEARD
    assert HEARD in cli("eval", "clips")[2]
    assert HEARD.capitalize() in mmstyle.report("clips", robustness=False).read_text(encoding="utf-8")
    with pytest.raises(UserError, match="could not be loaded"):
        train("refused", **{"split.by": "voice"})
    assert mmstyle.inspect_data("sounds")["warnings"] == []
