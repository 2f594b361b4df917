"""A dialogue's earlier turns, as text and as style."""

from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import read_csv, train
from helpers.dialogues import HEADER, write_dialogues
from mmstyle import UserError
from mmstyle.contracts import Stream
from mmstyle.corpus.dialogue import with_earlier_turns
from mmstyle.corpus.read import read
from mmstyle.data import Corpus, Example, Turn
from mmstyle.discovery import discover
from mmstyle.features.context import context_words, with_context
from mmstyle.features.tokens import word_pieces
from mmstyle.nn import without_context
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.recipe.tables import ContextConfig, DataConfig
from mmstyle_plugins.backbones._pieces import Pieces


@given(st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 9)), max_size=12), st.integers(1, 4))
def test_a_clip_sees_the_latest_earlier_turns_of_its_own_dialogue(places, turns):
    clips = [Example(id=str(row), words=[str(row)], dialogue=d, turn=t) for row, (d, t) in enumerate(places)]
    for clip, filled in zip(clips, with_earlier_turns(clips, turns), strict=True):
        before = [c for c in clips if clip.dialogue and c.dialogue == clip.dialogue and c.turn < clip.turn]
        wanted = sorted(before, key=lambda c: c.turn)[-turns:]
        assert [turn.words for turn in filled.earlier or ()] == [c.words for c in wanted]


def test_left_out_turns_stay_context_and_each_corpus_keeps_who_spoke():
    Path("d.csv").write_text(HEADER + "1,good,Ann,joy,0,0\n2,very,Bo,neutral,0,1\n3,bad,Ann,anger,0,2\n")
    settings = {"data.classes.drop": ["neutral"], "data.table.label": "Emotion", "data.context.turns": 2}
    Path("r.toml").write_text('[corpus.one]\npath = "d.csv"\n')
    _, corpus = read(resolve(files.read("r.toml", settings), discover()))
    assert [context_words(clip) for clip in corpus.examples] == [[], ["A:", "good", "B:", "very"]]


def test_a_cut_drops_the_oldest_words_and_never_the_clip(tiny_bert):
    earlier = (Turn(("good", "film"), "Ann"), Turn(("bad", "plot"), "Bo"))
    corpus, own = Corpus([Example(id="1", words=["very", "awful"], earlier=earlier)]), ["very", "aw", "##ful", "[SEP]"]
    for limit, kept in [(10, ["bad", "plot"]), (8, ["plot"]), (7, []), (3, [])]:
        pieces = Pieces(tiny_bert, limit, False)
        ((ids, owners),) = word_pieces(pieces, corpus, [0], "spaces", None)
        context = ["[UNK]"] * (limit == 10) + kept + ["[SEP]"] * 2 * bool(kept)  # it cannot spell who spoke
        assert pieces.tokenizer.convert_ids_to_tokens(ids) == ["[CLS]", *context, *own]
        assert owners[-4:].tolist() == [0, 1, 1, -1]
        assert set(owners[:-4]) == {-1}
        pooled = without_context(Stream(torch.tensor(ids)[None], torch.ones(1, len(ids), dtype=torch.bool)), 3)
        assert pooled[0].tolist() == [not kept, *[False] * len(context), *[True] * 4]


def test_as_style_a_turn_is_the_frozen_models_mean_state_with_who_said_it(tiny_bert):
    said = [("good film", "Ann"), ("bad", "Bo"), ("fine", "Ann")]
    clips = [Example(id=t, words=t.split(), speaker=who, dialogue="d", turn=n) for n, (t, who) in enumerate(said)]
    data, pieces = DataConfig(context=ContextConfig(5, "style")), Pieces(tiny_bert, 40, False)
    first, _, last = (clip.modalities["context"] for clip in with_context(data, Corpus(clips), pieces).examples)
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    states = [
        model(**pieces.tokenizer(t, return_tensors="pt"))[0][0].mean(0).detach() for t in ("good film", "bad", "")
    ]
    np.testing.assert_allclose(last, np.c_[np.stack(states[:2]), [1, -1], [1 / 2, 1]], atol=1e-5)
    np.testing.assert_allclose(first, [[*states[2], 0, 0]], atol=1e-5)


@pytest.mark.parametrize("use", ["text", "style"])
@pytest.mark.parametrize("backbone", ["pretrained", "transformer"])
def test_a_label_that_only_the_earlier_turn_tells_is_learned_and_predicted(tiny_bert, backbone, use, log):
    settings = {"use.backbone": backbone, "data.context.use": use, "normalizer.sadlan.ratio": 1}
    small = {"backbone.transformer.layers": 2, "model.predictor.pool": "gru"}
    settings |= {"train.epochs": 10, "train.batch_size": 12, "train.lr": 0.01, "train.group_lr.backbone": 0.005}
    settings |= {"backbone.pretrained.name": tiny_bert} if backbone == "pretrained" else small
    settings |= {f"{part}.dropout": 0 for part in (f"backbone.{backbone}", "model.predictor")}
    run = train(data := write_dialogues("meld"), settings, recipe="bert_meld")
    assert run.metrics["test"]["accuracy"] == 1
    assert run.evaluate()["test"] == run.metrics["test"]
    stored = [float(row["p_joy"]) for row in read_csv(run.path / "predictions/test.csv")]
    assert [row["p_joy"] for row in run.predict(data / "test_sent_emo.csv")] == pytest.approx(stored, abs=1e-4)

    answer = Example(id="1", words=["fine"], speaker="Cy", earlier=(Turn(("good",), "Di"),))
    other = attrs.evolve(answer, id="2", earlier=(Turn(("bad",), "Di"),))
    assert [row["prediction"] for row in run.predict([answer, other])] == ["joy", "anger"]
    run.predict(["fine"])
    assert any("the input names no dialogue" in line for line in log)


def test_data_without_dialogues_is_refused():
    with pytest.raises(UserError, match=r"name their column in data\.table\.dialogue"):
        mmstyle.check("quickstart", overrides={"data.context.turns": 1, "data.synthetic.clips": 40})
