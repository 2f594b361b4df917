"""Perturbations of sound, against their definitions, and the training copies that are made with them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import read_csv
from helpers.media import CPU, chord, write_media
from mmstyle import UserError
from mmstyle.contracts import MediaContext, PerturbationContext
from mmstyle.data import Media
from mmstyle.features.scaler import moment_frames, windowed
from mmstyle.testing import synthetic_recordings
from mmstyle_plugins.extractors.logmel import LogMel
from mmstyle_plugins.extractors.whisper import Whisper
from mmstyle_plugins.loops.supervised import Supervised
from mmstyle_plugins.perturbations.background import Background
from mmstyle_plugins.perturbations.sound import Gain, Phone, Room, Speed

RATE = 16_000
SMALL = {"extract.modalities.audio": "logmel", "train.epochs": 1, "backbone.transformer.dim": 8, "fusion.style.dim": 8}


def apply(component, wave, level, **options):
    built = component(component.Config(**options), PerturbationContext("audio", "sound"))
    return built(wave.astype(np.float32), level, np.random.default_rng(0))


def tone(hertz):
    return 0.1 * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)


def decibels(wave):
    return 10 * np.log10(np.mean(np.square(wave, dtype=np.float64)))


def pitch(wave):
    return np.abs(np.fft.rfft(wave)).argmax() * RATE / len(wave)


def train(data, settings=None, recipe="stt_recordings"):
    return mmstyle.run(recipe, data=data, overrides=SMALL | (settings or {}), device="cpu")


@pytest.mark.parametrize("component", [Background, Room, Phone, Gain, Speed])
def test_the_neutral_level_changes_nothing_and_any_level_takes_silence_and_one_sample(component):
    assert apply(component, tone(440), component.neutral_level) == pytest.approx(tone(440), abs=1e-6)
    for level in (component.min_level, component.max_level, *component.levels):
        for wave in (np.zeros(100), np.ones(1)):
            changed = apply(component, wave, level)
            assert len(changed)
            assert np.isfinite(changed).all()


def test_each_level_means_what_its_unit_says():
    voice = tone(440)
    assert decibels(voice) - decibels(apply(Background, voice, 10) - voice) == pytest.approx(10, abs=0.01)
    assert decibels(apply(Gain, voice, -6)) == pytest.approx(decibels(voice) - 6, abs=0.01)
    assert np.abs(apply(Gain, voice, 40)).max() == 1
    faster = apply(Speed, voice, 1.25)
    assert (len(faster), pitch(faster)) == (0.8 * RATE, pytest.approx(550, abs=2))
    low, middle, high = (decibels(apply(Phone, tone(hertz), 1)) - decibels(voice) for hertz in (100, 1000, 6000))
    assert max(low, high) < -25
    assert abs(middle) < 0.5
    response = apply(Room, np.eye(1, RATE)[0], 0.6)  # falls by 60 dB in 0.6 s, and so by 30 in half that
    assert decibels(response[800:1600]) - decibels(response[5600:6400]) == pytest.approx(30, abs=1)


def test_the_background_may_be_the_users_own_noises():
    Path("noises").mkdir()
    with pytest.raises(UserError, match="no folder with recordings"):
        apply(Background, tone(440), 0, folder=Path("noises"))
    write_media("noises/hum.wav", tone(2000))
    assert pitch(apply(Background, tone(440), 0, folder=Path("noises")) - tone(440)) == pytest.approx(2000, abs=2)


@given(st.integers(0, 12), st.integers(1, 4))
def test_the_frames_that_are_cached_have_the_moments_of_all(steps, windows):
    clip = np.random.default_rng(steps).normal(3, 2, (steps, 5)).astype(np.float32)
    kept = moment_frames(clip, windows)
    assert len(kept) <= 2 * windows
    assert windowed(kept, windows) == pytest.approx(windowed(clip, windows), abs=1e-5)


def test_several_blocks_lie_side_by_side(whisper):
    def frames(**options):
        return Whisper(Whisper.Config(name=whisper, **options), MediaContext(CPU)).extract(Media("a.wav"))[0]

    write_media("a.wav", chord(1))
    assert np.array_equal(frames(blocks=(3, 1)), np.hstack([frames(block=1), frames(block=3)]))


def test_copies_are_of_training_clips_alone_and_every_seed_and_fold_shares_them(monkeypatch):
    manifest, read, trained = synthetic_recordings("corpus", 20), [], []
    extract, step = LogMel.extract, Supervised.step
    monkeypatch.setattr(LogMel, "extract", lambda self, media: read.append(media.path.stem) or extract(self, media))
    monkeypatch.setattr(Supervised, "step", lambda self, batches: trained.append(batches[0][0]) or step(self, batches))
    settings = {"split.folds": 5, "augment.check": False, "train.epochs": 3}
    run = train(manifest, settings)
    splits = json.loads((run.path / "splits.json").read_text())
    times = {
        split: {
            read.count(x.removeprefix("synthetic-"))
            for x, own in zip(splits["id"], splits["split"], strict=True)
            if own == split
        }
        for split in splits["split"]
    }
    assert times == {"train": {3}, "valid": {1}, "test": {1}}
    clips = splits["split"].count("train")
    assert [sorted(batch.originals.tolist()) for batch in trained] == [list(range(clips))] * 3
    assert sorted(row for batch in trained for row in batch.rows.tolist()) == list(range(3 * clips))
    assert len(read_csv(run.path / "predictions/test.csv")) == splits["split"].count("test")
    train(manifest, settings | {"split.fold": 2, "train.seed": 1})
    assert max(map(read.count, read)) == 3


def test_copies_that_falsify_the_labels_are_dropped(log):
    rng, lines = np.random.default_rng(0), ["file,label,speaker"]
    for number, level in enumerate(rng.uniform(-4, 4, 60)):
        write_media(f"{number}.wav", rng.normal(0, 0.02 * 10 ** (level / 20), 3200).astype(np.float32))
        lines.append(f"{number}.wav,{level:.3f},s{number % 6}")
    Path("loudness.csv").write_text("\n".join(lines))
    settings = {"use.task": "regression", "split.folds": 3, "augment.use": ["gain"]}
    checked = train("loudness.csv", settings)
    assert any("the augmented copies are not used" in line for line in log)
    kept = train("loudness.csv", settings | {"augment.check": False})
    assert checked.metrics["test"]["mae"] < 0.5 * kept.metrics["test"]["mae"]


def test_eval_and_the_report_damage_the_sound_before_extraction(monkeypatch):
    run = train(synthetic_recordings("corpus", 30), {"augment.copies": 0, "split.folds": 5, "split.fold": 0})
    clean = run.evaluate()["test"]
    assert run.evaluate(perturb=["gain:audio:0"])["test"] == clean
    noisy = run.evaluate(perturb=["background:audio:-10"])["test"]
    assert noisy["confidence"] != clean["confidence"]
    mmstyle.clear_cache()
    assert run.evaluate(perturb=["background:audio:-10"])["test"] == pytest.approx(noisy)
    with pytest.raises(UserError, match=r"from 0\.5 to 2, and not 3"):
        run.evaluate(perturb=["speed:audio:3"])
    tested = len(read_csv(run.path / "predictions/test.csv"))
    monkeypatch.setattr("mmstyle.reports.robustness.SOUND_CLIPS", tested)  # one fold alone gets all of these
    mmstyle.report(run.path)
    curves = {(row["perturbation"], float(row["level"])): row for row in read_csv(run.path / "robustness.csv")}
    assert {"background", "room", "phone", "gain", "speed"} <= {name for name, _ in curves}
    assert float(curves["speed", 1.0]["test_accuracy"]) == pytest.approx(clean["accuracy"], abs=1e-4)
    whole = run.evaluate(perturb=["background:audio:0"])["test"]["accuracy"]
    assert float(curves["background", 0.0]["test_accuracy"]) == pytest.approx(whole, abs=1e-4)
    assert ("missing", 0.5) in curves
    assert ("drop_frames", 0.5) not in curves  # the model reads one pooled frame a clip


def test_the_linear_recipe_takes_recordings(whisper):
    Path("mine.toml").write_text(f"extends = 'linear'\n[extractor.whisper]\nname = '{whisper}'\nblock = 1")
    run = mmstyle.run("mine.toml", data=synthetic_recordings("corpus", 20), overrides={"train.epochs": 1}, device="cpu")
    assert run.model.weight.shape == (2 * 16, 3)
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
