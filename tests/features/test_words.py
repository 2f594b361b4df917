"""Text as people write it: its tokens, their frames, the warnings of unknown text, and runs that cut it otherwise."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import interrupted, outcome, predictions, tiny_pretrained, train, write_vectors
from mmstyle import UserError
from mmstyle.contracts import FIRST_WORD
from mmstyle.data import Corpus, Example
from mmstyle.features import sentences, text
from mmstyle.features.fitted import Features
from mmstyle.features.words import cut, for_tokenizer
from mmstyle.recipe.tables import DataConfig
from mmstyle_plugins.backbones._pieces import Pieces

MARKS = {"You took the boat.": "neutral", "You took the boat?": "surprise", "You took the boat😡": "anger"}
CHINESE = {
    f"{place}的{thing}真{opinion}。": label
    for place in ("楼下", "周末", "学校", "这家", "那边", "昨天")
    for thing in ("服务", "米饭", "面条", "电影", "咖啡")
    for label, opinions in {"pos": ("很棒", "满意"), "neg": ("难受", "糟糕")}.items()
    for opinion in opinions
}


def write_table(labels, copies=1, name="d.csv"):
    rows = list(labels.items()) * copies
    random.Random(0).shuffle(rows)
    splits = ["train"] * 4 + ["valid", "test"]
    lines = [f"{line},{label},{splits[row % 6]}" for row, (line, label) in enumerate(rows)]
    Path(name).write_text("\n".join(["text,label,split", *lines]), encoding="utf-8")
    return name


def notes(run):
    return " ".join(note["text"] for note in json.loads((run.path / "run.json").read_text(encoding="utf-8"))["notes"])


@pytest.mark.parametrize(
    ("word", "tokens"),
    [
        ("Boat?!", "boat ? !"),
        ("“Don’t,”", '" don\'t , "'),
        ("well…top-notch,really", "well ... top-notch , really"),
        ("(U.S.,$5.50@9:30)", "( u.s. , $ 5.50 @ 9:30 )"),
        ("n't", "n't"),
        ("<unk>", "<unk>"),
        ("great😀👍🏽❤️👨\u200d👧🇫🇷", "great 😀 👍🏽 ❤ 👨\u200d👧 🇫🇷"),
        ("我不喜欢iPhone！", "我 不 喜 欢 iphone !"),
        ("ﾗｰﾒﾝが好き", "ラ ー メ ン が 好 き"),
        ("ดี\u200bมาก", "ดี ม า ก"),
        ("좋아요.", "좋아요 ."),
        ("हिन्दी।", "हिन्दी ।"),
        ("\u200fمی\u200cخواهم؟", "می\u200cخواهم ؟"),
        ("Cafe\u0301,", "café ,"),
        ("\ufeffun\u00adhappy", "unhappy"),
    ],
)
def test_a_word_is_cut_into_tokens(word, tokens):
    assert cut(word, "unicode") == tokens.split()


def test_the_rule_spaces_keeps_one_token_a_word():
    words = ["Cafe\u0301,", "don’t", "我不喜欢。", "?!"]
    assert [cut(word, "spaces") for word in words] == [["café"], ["don’t"], ["我不喜欢。"], ["?!"]]


WORD = st.text(st.sampled_from("ab'’.-!我😀\u200b\ufe0f") | st.characters(exclude_categories=["Cs"]), max_size=6)


@given(st.lists(WORD, min_size=1, max_size=5))
def test_each_words_frame_follows_its_tokens(words):
    frames = np.arange(len(words))[:, None]
    corpus = Corpus([Example(id="a", words=words, modalities={"audio": frames}, label=0.0, split="train")])
    features, clips = Features.fit(corpus, [0], DataConfig(), text.LearnedWords.fit(corpus.examples, "unicode"))
    standardised = features.scalers["audio"](corpus.examples[0].modalities["audio"])
    wanted = [(token, standardised[row, 0]) for row, word in enumerate(words) for token in cut(word, "unicode")]
    assert list(zip(map(features.text.spelling, clips.text[0]), clips.others["audio"][0][:, 0], strict=True)) == wanted
    assert len(wanted) >= len(words)
    assert features.spec.aligned


def test_a_file_of_vectors_decides_what_stays_whole():
    known = ["do", "n't", "can't", "well", "known", "!", "服务", "好", "Ｏｋ"]
    path = write_vectors("v.txt", {word: np.array([number, 0.0]) for number, word in enumerate(known, 1)})
    clip = Example(id="a", words=["Don’t!", "can't,", "well-known", "服务", "很好", "ok", "?"])
    encoder = text.WordVectors.fit(Corpus([clip]), path, "unicode")
    ((ids, owners),) = encoder.encode(Corpus([clip]), [0])
    assert encoder.table[ids, 0].tolist() == [1, 2, 6, 3, 4, 5, 7, 0, 8, 9, 0]
    assert owners.tolist() == [0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6]
    assert encoder.with_new_words([clip], None) is encoder  # what the file lacks is not sought again


def test_a_pretrained_tokenizer_gets_straight_quotes_and_keeps_the_word_beside_an_emoji(tiny_bert):
    assert for_tokenizer("“Don’t”", "unicode") == ['"Don\'t"']
    encoder = text.Pieces.fit(tokenizer := Pieces(tiny_bert, 20, False), "unicode")
    ((ids, owners),) = encoder.encode(Corpus([Example(id="a", words=["fine😀", "", "awful"])]), [0])
    assert tokenizer.tokenizer.convert_ids_to_tokens(ids) == ["[CLS]", "fine", "[UNK]", "aw", "##ful", "[SEP]"]
    assert owners.tolist() == [-1, 0, 0, 2, 2, -1]


def test_too_many_tokens_are_refused_by_clip():
    corpus = Corpus([Example(id="essay", words=["好" * 10_001])])
    with pytest.raises(UserError, match=r'"essay".*10,001 tokens; the limit is 10,000'):
        text.LearnedWords.fit(corpus.examples, "unicode").encode(corpus, [0])


def test_marks_and_emoji_tell_the_label():
    run = train(write_table(MARKS, copies=20), {"train.epochs": 6})
    assert run.metrics["test"]["accuracy"] == 1
    assert "vocabulary" not in notes(run)


def test_chinese_is_learned_as_typed_and_the_old_rule_is_warned_of():
    assert train(write_table(CHINESE), {"train.epochs": 5}).metrics["test"]["accuracy"] == 1
    by_spaces = train("d.csv", {"data.tokens": "spaces"}, out="spaces")
    assert "(100% in valid, 100% in test)" in notes(by_spaces)


def test_curly_quotes_get_one_answer_and_an_unknown_line_is_named(log):
    run = train(write_table({"i do like it.": 2, "i don't like it.": -2}, copies=12))
    log.clear()
    straight, curly, other = predictions(run, ["i don't like it", "i don’t like it", "i do like it"])
    assert straight == pytest.approx(curly, abs=1e-6) != other
    assert log == []
    run.predict(["i do like it", "i don't like that", "我不喜欢."])
    assert "(42% in the input)" in log[0]  # 5 of 12, as the full stop is no word
    assert log[1] == "no word is known to the model in 1 of 3 clips: '3'"
    log.clear()
    run.evaluate(write_table({"das mag ich": 2, "i like das": -2}, copies=6, name="other.csv"))
    assert any("many words are not in the vocabulary" in line for line in log)


def test_vectors_for_another_language_are_warned_of():
    vectors = write_vectors("v.txt", {"you": np.ones(2), ".": np.ones(2)})
    checked = mmstyle.check("stt_mosi", data=write_table(MARKS, copies=6), overrides={"data.vectors": str(vectors)})
    assert any("no vector in data.vectors (75% in train, 75% in valid, 75% in test)" in n for n in checked.notes)


@pytest.mark.parametrize("pieces", ["words", "bytes"])
def test_a_pretrained_model_for_another_language_is_warned_of(pieces):
    name = tiny_pretrained("model")
    if pieces == "bytes":  # as in RoBERTa, nothing is unknown: 好 is these three pieces
        vocabulary = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "å", "¥", "½", "Ġ", *"fine"]
        transformers.RobertaTokenizer({piece: i for i, piece in enumerate(vocabulary)}, []).save_pretrained(name)

    def warned(labels):
        overrides = {"backbone.pretrained.name": name}
        checked = mmstyle.check("bert_mosi", data=write_table(labels, copies=6), overrides=overrides)
        return " ".join(note for note in checked.notes if "word pieces are unknown" in note)

    assert "100% in train" in warned({"好": -1.5, "好好": 2})
    assert not warned({"fine": -1.5, "fine fine": 2})


def test_a_run_from_before_the_option_resumes_and_predicts_by_its_own_rule(monkeypatch):
    data, settings = write_table(MARKS, copies=8), {"data.tokens": "spaces", "train.epochs": 2}
    unbroken = train(data, settings)
    interrupted(monkeypatch, 3, data, settings)
    recipe = Path("run/recipe.toml")
    written, count = re.subn(r'tokens = "spaces"\n', "", recipe.read_text())
    recipe.write_text(written)
    assert count == 1
    resumed = mmstyle.resume("run", device="cpu")
    assert outcome(resumed.path) == outcome(unbroken.path)
    stop, question = predictions(mmstyle.load("run"), ["You took the boat.", "You took the boat?"])
    assert stop == question
    assert "?" not in json.loads(Path("run/vocabulary.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("line", "written", "rewrite"),
    [
        ("服务真难受。", "服 务 真 很 棒 ！", "服务真很棒！"),
        ("服务 真 难受 。", "服 务 真 很 棒 。", "服务 真 很棒 。"),
        ("这个 iPhone 难受", "这 个 iphone 很 棒", "这个 iPhone 很棒"),
        ("The “bad” one", 'the " good " one', "The “good” one"),
    ],
)
def test_a_rewrite_keeps_its_sources_spacing_and_quotes(line, written, rewrite):
    words = sentences.commonest([line, written], 100)
    ids = {word: number for number, word in enumerate(words, FIRST_WORD)}
    assert sentences.decode([ids[token] for token in written.split()], line, words, ids) == rewrite


def test_sentences_end_without_a_space():
    assert sentences.parts("好。“真的？！”他说。 Yes.")[1::2] == ["好。", "“真的？！”", "他说。", "Yes."]
    assert sentences.parts("好。不好。", "spaces")[1::2] == ["好。不好。"]


def test_a_rewriter_trains_on_chinese_as_typed():
    settings = {"use.data": "auto", "train.epochs": 1, "train.batch_size": 32}
    run = train(write_table(CHINESE, copies=2), settings, recipe="vae_quickstart")
    assert set(json.loads((run.path / "vocabulary.json").read_text(encoding="utf-8"))) == set("".join(CHINESE))
    assert run.metrics["baseline"]["test"]["accuracy"] == 0  # the judge reads Chinese: no copy passes for a rewrite
    assert " " not in run.transfer("楼下的服务真难受。学校的米饭真糟糕。", "pos")[0]
