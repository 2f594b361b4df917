"""Transcribing by Whisper's own rules. A stand-in for the decoder says what a test wants to have heard."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import read_csv
from helpers.media import CPU, chord, spoken, write_media
from mmstyle.data import Media
from mmstyle_plugins.aligners._listener import Listener, split_words

END, NO_SPEECH = 256, 261


@pytest.fixture(scope="module")
def listener(whisper):
    return Listener(whisper, "aligner.whisper.name", "", CPU)


@pytest.fixture
def heard(listener, monkeypatch):
    """Transcribes with a decoder that writes each of some texts in turn, with these scores for its tokens."""

    def transcribe(*texts, seconds=1.0, sure=30.0, no_speech=0.0):
        scripts, tokens = iter(texts), []

        def decoder(states, given, cache=None):
            if cache is None:
                chances = torch.zeros(263).index_put(
                    (torch.tensor([NO_SPEECH, 258]),), torch.tensor([no_speech, 1 - no_speech])
                )
                return chances.log()
            if len(given) > 1:
                tokens[:] = [*listener.tokenizer.encode(next(scripts), add_special_tokens=False), END]
            return torch.zeros(263).index_fill(0, torch.tensor(tokens.pop(0)), sure)

        monkeypatch.setattr(listener, "decoder", decoder)
        monkeypatch.setattr(listener, "_encoded", lambda wave: None)
        monkeypatch.setattr(listener.model.config, "max_target_positions", 448)
        return " ".join(listener.transcribe(spoken(seconds), "en"))

    return transcribe


def test_words_are_dropped_only_if_whisper_doubts_both_the_speech_and_its_text(heard):
    assert heard("good day", no_speech=0.9) == "good day"
    assert heard("good day", no_speech=0.5, sure=4) == "good day"
    assert heard("good day", no_speech=0.7, sure=4) == ""


def test_a_short_clip_may_take_many_tokens_and_no_letter_is_cut(heard):
    sentence = "আমি আজ খুব খুশি কারণ তুমি এসেছ"  # 78 bytes, and so as many tokens
    assert heard(sentence) == sentence
    long = "".join(map(chr, range(0x4E00, 0x6000, 41)))
    assert heard(long).replace(" ", "") == long[: 224 // 3]
    assert heard(long, "first half", "second half", seconds=5) == "first half second half"


def test_a_loop_is_written_again_and_never_kept(heard):
    assert heard("sa " * 70, "sa " * 14, "say it once") == "say it once"
    assert heard(*["sa " * 70] * 6) == ""


def test_whisper_is_not_asked_where_nobody_speaks(listener):
    assert listener.transcribe(spoken(1), "en")
    for wave in (np.zeros(16_000, np.float32), chord(1), np.random.default_rng(0).normal(0, 0.1, 16_000)):
        assert listener.transcribe(wave.astype(np.float32), "en") == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Well, it's 3.5 - «no»!", "Well,|it's|3.5|-|«no»!"),
        ("他说：「你好。」OK吗？", "他|说：|「你|好。」|OK|吗？"),
        ("コーヒーです", "コ|ー|ヒ|ー|で|す"),
        ("ดีใจ", "ดี|ใ|จ"),
        ("안녕 하세요", "안녕|하세요"),
    ],
)
def test_scripts_without_spaces_are_cut_by_character(text, words):
    assert split_words(text) == words.split("|")


@given(st.text("a1 好。「ーดี,-\n"))
def test_splitting_loses_only_spaces(text):
    assert "".join(split_words(text)) == "".join(text.split())


def test_a_folder_without_its_generation_config_names_the_file(whisper):
    Path(shutil.copytree(whisper, "copy"), "generation_config.json").unlink()
    with pytest.raises(ValueError, match=r"generation_config\.json"):
        Listener("copy", "aligner.whisper.name", "", CPU)


@pytest.mark.parametrize(
    ("seconds", "answers", "language"),
    [
        (2, [("de", 0.99), ("en", 0.6), ("de", 0.95)], "de"),
        (2, [("de", 0.99), ("en", 0.99), ("de", 0.95)], ""),
        (0.6, [("de", 0.5)], "de"),  # single words are heard in a row
    ],
)
def test_clips_have_one_language_unless_some_are_sure_of_another(listener, monkeypatch, seconds, answers, language):
    monkeypatch.setattr(listener, "_likeliest_language", lambda states: answers.pop(0))
    assert listener.detect_language([Media.from_array(spoken(seconds), 16_000)] * 3) == language


@pytest.mark.parametrize("text", ["", "hello"], ids=["transcribed", "given"])
def test_a_run_finds_its_language_once_and_remembers_it(whisper, monkeypatch, text):
    found, asked = [], []
    monkeypatch.setattr(Listener, "detect_language", lambda self, clips: found.append(len(clips)) or "de")
    monkeypatch.setattr(
        Listener, "transcribe", lambda self, wave, code: asked.append(code) or ["ja"] * (len(asked) > 1)
    )
    splits = ["train"] * 4 + ["valid", "valid", "test", "test"]
    rows = [f"{write_media(f'{n}.wav', spoken(0.6, n))},{'ab'[n % 2]},{split},{text}" for n, split in enumerate(splits)]
    Path("clips.csv").write_text("\n".join(["file,label,split,text", *rows]))
    settings = {
        "extract.modalities.audio": "logmel",
        "aligner.whisper.name": whisper,
        "extract.aligner": "" if text else "whisper",
    }
    settings |= {"train.epochs": 1, "augment.copies": 0, "extract.jobs": 1}
    run = mmstyle.run("stt_recordings", data="clips.csv", overrides=settings, out="run", device="cpu")
    mmstyle.load("run").predict({"array": spoken(1, 9), "sampling_rate": 16_000})
    assert (len(found), set(asked)) == (1, {"de"})
    assert len(read_csv(run.path / "predictions/test.csv")) == 2
    if not text:  # the first clip that was transcribed got no words, and keeps its sound
        assert not any("no frames" in note.kind for note in run._loaded.info.notes)
