"""No speech, no answer; clips far longer than a run's own; and arrays as recordings."""

import json
import shutil
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mmstyle
from helpers import read_csv
from helpers.media import chord, spoken, write_media
from mmstyle import UserError
from mmstyle._files import cache_at
from mmstyle.data import Corpus, Example, Media, has_speech
from mmstyle.media import listening, speech, stretches
from mmstyle.media.mixing import resampled
from mmstyle.notes import collecting
from mmstyle.runs.distribution_shift import warn_of_far_values
from mmstyle.runs.long_clips import cut_clip, mean_outputs

SILENCE, HISS = np.zeros(16_000, np.float32), np.random.default_rng(0).normal(0, 0.05, 16_000).astype(np.float32)
PITCH = {"low": 100, "high": 170}


def audio(samples):
    return {"array": samples, "sampling_rate": 16_000}


def trained(folder, sound, text=""):
    rows = ["file,label,split,text"]
    for number, split in enumerate(["train"] * 8 + ["valid"] * 2 + ["test"] * 4):
        label = list(PITCH)[number % 2]
        rows.append(f"{write_media(folder / f'{number}.wav', sound(number, label)).name},{label},{split},{text}")
    (folder / "clips.csv").write_text("\n".join(rows))
    overrides = {"extract.modalities.audio": "logmel", "train.epochs": 1, "augment.copies": 0}
    overrides |= {"backbone.transformer.dim": 16, "fusion.style.dim": 16, "aligner.whisper.name": str(folder)}
    with cache_at(folder / "cache"):
        return mmstyle.run(
            "stt_recordings", data=folder / "clips.csv", overrides=overrides, out=folder / "run", device="cpu"
        )


def voices(number, label):
    return HISS if number == 13 else spoken(1, number, PITCH[label])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("voices"), voices)


@settings(max_examples=5)
@given(st.integers(100, 20_000))
def test_the_probabilities_are_those_of_the_makers_model_in_blocks_of_any_length(block):
    path = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    import onnxruntime

    wave, detect = np.concatenate([HISS[:4096], spoken(1)[:12_288]]), speech.SpeechDetector()
    ours = np.concatenate([detect(wave[first : first + block]) for first in range(0, len(wave), block)])
    model, state, expected = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128), np.float32), []
    for first in range(0, len(wave), 512):
        frame = np.pad(wave, (64, 0))[None, first : first + 576]
        chance, state = model.run(None, {"input": frame, "state": state, "sr": np.array(16_000)})
        expected.append(chance.item())
    assert ours == pytest.approx(expected, abs=1e-4)
    assert min(ours) < 0.1 < 0.9 < max(ours)


def test_a_word_a_soft_voice_and_a_scream_are_speech():
    scream = resampled(spoken(2, 3, pitch=360), 26_667, 16_000)  # at 600 Hz
    assert not speech.holds_speech(speech.probabilities(scream))
    assert all(map(has_speech, (spoken(0.3), spoken(1) / 100, scream)))
    assert not any(map(has_speech, (SILENCE, SILENCE[:1], HISS, chord(2))))


def test_a_run_on_speech_gives_no_answer_without_it(run, cli):
    files = [write_media(f"{n}.wav", x) for n, x in enumerate([SILENCE, spoken(1, 20, 100), HISS, chord(1)])]
    assert cli("predict", run.path, *files, "--out", "out.csv")[0] == 0
    rows = read_csv("out.csv")
    assert [(row["prediction"], row["note"]) for row in rows] == [
        ("", "no speech"),
        ("low", ""),
        *[("", "no speech")] * 2,
    ]
    assert rows[0]["p_low"] == rows[0]["p_high"] == ""
    ((silent,), (voiced,)) = run.predict(files[0]), run.predict(files[1])
    assert list(silent) == list(voiced) == list(rows[0])
    assert silent["prediction"] is silent["p_low"] is None


def test_scoring_scores_every_clip_and_counts_those_without_speech(run, log):
    rows = read_csv(run.path / "predictions/test.csv")
    assert [row["note"].partition(";")[0] for row in rows] == ["", "", "", "no speech"]
    assert run.evaluate()["test"]["accuracy"] == np.mean([row["prediction"] == row["label"] for row in rows])
    assert any("no speech was heard in 1 of the 4 test clips" in line for line in log)


def test_a_run_with_a_class_of_other_sounds_answers_for_them(tmp_path):
    run = trained(tmp_path, lambda n, label: spoken(1, n) if label == "low" else chord(1 + n / 50))
    assert [(row["prediction"], row["note"]) for row in run.predict(audio(chord(1.5)))] == [("high", "")]


def test_given_words_are_answered_without_the_sound(tmp_path):
    run = trained(tmp_path, voices, text="well then")
    (silent,), (hiss,) = (run.predict(audio(x), text="well then") for x in (SILENCE, HISS))
    assert silent["note"] == "no speech; answered from text alone"
    assert silent["p_low"] == hiss["p_low"] == run.predict(["well then"], missing="audio")[0]["p_low"]
    assert run.predict(audio(HISS))[0]["note"] == "no speech"


def test_a_run_that_did_not_record_its_sound_looks_at_its_data(run):
    shutil.copytree(run.path, "old")
    info = json.loads(Path("old/run.json").read_text())
    assert info["data"].pop("sound") == {"speech": True, "median_seconds": 1, "longest_seconds": 1, "language": ""}
    Path("old/run.json").write_text(json.dumps(info))
    assert mmstyle.predict("old", audio(SILENCE))[0]["note"] == "no speech"


def test_a_long_clip_gets_the_mean_over_its_stretches(run, monkeypatch):
    turns = [(1.8, 100), (0.8, 170), (1.5, 100), (1.0, 170)]
    wave = np.concatenate(
        [x for n, (length, pitch) in enumerate(turns) for x in (spoken(length, n, pitch), *[SILENCE] * 2)]
    )
    path = write_media("call.wav", wave)
    spans = stretches.cut(speech.probabilities(Media(path).sound()), 1.0)
    rows = run.predict([Example(id="1", media={"file": Media(path, *span)}) for span in spans])
    assert [(row["start"], row["end"]) for row in rows] == spans
    assert [row["prediction"] for row in rows] == ["low", "high", "low", "high"]
    expected = np.average([row["p_low"] for row in rows], weights=np.diff(spans).ravel())
    (row,) = run.predict(path)
    assert row["p_low"] == pytest.approx(expected, abs=1e-5)
    assert "4 stretches" in row["note"]
    assert "timeline" in row["note"]
    monkeypatch.setattr(listening, "MAX_SECONDS", 5)  # so that it is read in blocks
    assert run.predict(audio(wave))[0]["p_low"] == pytest.approx(expected, abs=0.02)


def test_a_long_clips_words_go_to_the_stretches_in_which_they_are_spoken():
    clip, spans = {"id": "1", "words": list("abcd"), "media": {"file": Media("a.wav", 10)}}, [(0, 3), (8, 9)]
    even = cut_clip(None, Example(**clip), spans, transcribe=False)
    assert [(x.sentence, x.recording.start, x.recording.end) for x in even] == [("a b c", 10, 13), ("d", 18, 19)]
    times = np.array([[1, 2], [7, 8.2], [8.2, 8.5], [8.5, 9.5]])
    first, second = cut_clip(None, Example(**clip, times=times), spans, transcribe=False)
    assert (first.sentence, second.sentence) == ("a", "b c d")
    assert second.times == pytest.approx(np.array([[0, 0.2], [0.2, 0.5], [0.5, 1]]))


@pytest.mark.parametrize(
    ("kind", "shown"), [("class", lambda x: x.softmax(-1)), ("multilabel", torch.sigmoid), ("numbers", lambda x: x)]
)
def test_the_mean_is_that_of_what_each_stretch_shows(kind, shown):
    outputs = 4 * torch.randn(2, 3, dtype=torch.float64)
    mean = mean_outputs(outputs.numpy(), [1, 3], kind, classes=3)
    assert torch.allclose(shown(torch.from_numpy(mean)), (shown(outputs[0]) + 3 * shown(outputs[1])) / 4)


def test_an_array_gets_its_files_answer_and_leaves_nothing_behind(run):
    class Decoder:  # as `datasets` 4 gives one
        get_all_samples = None

        def __getitem__(self, key):
            return audio(wave)[key]

    wave = spoken(1, 30, 135)
    given = [
        audio(wave),
        audio(torch.tensor(wave)),
        {"label": 1, "audio": audio(wave) | {"path": None}},
        {"audio": Decoder()},
    ]
    rows = [*run.predict(audio((wave * 2**15).astype(np.int16))), *run.predict(given)]
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]
    (expected,) = run.predict(write_media("a.wav", wave))
    assert [row["p_low"] for row in rows] == pytest.approx([expected["p_low"]] * 5, abs=0.01)
    assert [row["id"] for row in rows] == ["1", "1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (HISS, "has no sampling rate"),
        ({"array": HISS}, 'has no "sampling_rate"'),
        ({"samples": HISS}, 'holds no "array"'),
        ({"a": audio(HISS), "b": audio(HISS)}, "holds 2 recordings"),
        ([audio(HISS), audio(HISS * 32768)], "array 2: its samples reach"),
    ],
)
def test_what_is_no_recording_is_refused_with_the_cause(run, given, cause):
    with pytest.raises(UserError, match=cause):
        run.predict(given)


def test_predictions_have_the_speakers_and_the_times_of_their_input(run):
    write_media("a.wav", spoken(2))
    Path("clips.csv").write_text("file,start,end,speaker\na.wav,0,1,Ann\na.wav,1,2,\n")
    cells = [(row["start"], row["end"], row["speaker"], row["note"]) for row in run.predict("clips.csv")]
    assert cells == [(0, 1, "Ann", ""), (1, 2, "", "")]
    assert not {"start", "end", "speaker"} & set(run.predict("a.wav")[0])


def test_one_far_value_of_one_clip_draws_no_warning_but_a_column_of_them_does():
    usual = np.random.default_rng(0).normal(size=(20, 1, 100))
    scaler = SimpleNamespace(
        input_width=100, far_outside=lambda clips: ((np.abs(clips) > 50).sum((0, 1)), np.full(100, len(clips)))
    )
    corpus = Corpus([Example(id="1", modalities={"audio": x + 99 * np.eye(100)[7]}) for x in usual])
    for rows, warnings in (([0], 0), (range(20), 1)):
        with collecting() as notes:
            warn_of_far_values(SimpleNamespace(scalers={"audio": scaler}, columns={}), corpus, rows)
        assert len(notes) == warnings
