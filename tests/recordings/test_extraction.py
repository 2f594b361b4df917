"""From recordings to runs and predictions: the cache, bad files, and each command."""

import csv
import io
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import av
import numpy as np
import pytest

import mmstyle
from helpers import flags, interrupted, read_csv, spawn
from helpers.media import chord, cut, grey, write_media
from mmstyle import UserError
from mmstyle.data import Example, Media
from mmstyle.media import survey, work
from mmstyle.testing import synthetic_recordings
from mmstyle_plugins.extractors.logmel import LogMel

LOGMEL = {"extract.modalities.audio": "logmel"}
SMALL = LOGMEL | {"train.epochs": 1, "augment.copies": 0, "backbone.transformer.dim": 16, "fusion.style.dim": 16}
DOOMED = """
import os, signal
from mmstyle import hookimpl
from mmstyle.media import work
from mmstyle_plugins.extractors.logmel import LogMel

class Doomed(LogMel):
    calls = 0
    def extract(self, media):
        self.calls += 1
        if self.calls == 8 and os.environ.get("DOOMED"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().extract(media)

@hookimpl
def mmstyle_register(registry):
    if os.environ.get("DOOMED"):
        work.CHUNK_SECONDS = 5
    registry.extractors.add("doomed", Doomed)
"""


@pytest.fixture
def manifest():
    return synthetic_recordings("corpus", 20)


@pytest.fixture
def extracted(monkeypatch):
    """The names of the files that the extractor has been given."""
    names, extract = [], LogMel.extract
    monkeypatch.setattr(LogMel, "extract", lambda self, media: names.append(media.path.name) or extract(self, media))
    return names


def edit(manifest, change):
    rows = [row | (change(number, row) or {}) for number, row in enumerate(read_csv(manifest))]
    with manifest.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def with_words(manifest):
    edit(manifest, lambda number, row: {"text": f"I feel {row['label']} " + "today " * (number % 3)})


def train(data, settings=None, recipe="stt_recordings", **arguments):
    return mmstyle.run(recipe, data=data, overrides=SMALL | (settings or {}), **{"device": "cpu"} | arguments)


def features(data, settings=None, **arguments):
    out = Path(f"{time.monotonic_ns()}.npz")
    return dict(np.load(mmstyle.extract(data, out, overrides=LOGMEL | (settings or {}), device="cpu", **arguments)))


def chances(rows):
    return np.array([[float(value) for key, value in row.items() if key.startswith("p_")] for row in rows])


def test_synthetic_moods_are_learned_and_a_moved_run_predicts_from_a_file(cli):
    manifest = synthetic_recordings("corpus", 90)
    settings = flags(SMALL | {"train.epochs": 12, "train.batch_size": 16, "train.lr": 0.003})
    status, _, stderr = cli("run", "stt_recordings", "--data", manifest, "--out", "run", *settings)
    assert status == 0, stderr
    assert "made by speaker" in stderr
    assert "90 clips have no transcript" in stderr
    assert json.loads(Path("run/metrics.json").read_text())["test"]["accuracy"] > 0.7
    saved = read_csv("run/predictions/test.csv")[0]
    shutil.move(f"corpus/clips/{saved['id'].removeprefix('synthetic-')}.wav", "=new clip.wav")
    shutil.move("run", "moved")
    shutil.rmtree("corpus")
    assert cli("cache", "--clear")[0] == 0
    status, stdout, _ = cli("predict", "moved", "=new clip.wav")
    (row,) = csv.DictReader(io.StringIO(stdout))
    assert row["id"] == "'=new clip.wav"
    assert chances([row]) == pytest.approx(chances([saved]), abs=1e-5)


def test_a_prediction_is_the_saved_one_alone_or_in_a_batch_and_for_a_stereo_copy(manifest, whisper):
    settings = {"extract.modalities.audio": "whisper", "extractor.whisper.name": whisper, "extractor.whisper.block": 2}
    run = train(manifest, settings)
    saved = read_csv(run.path / "predictions/test.csv")
    files = [Path(f"corpus/clips/{row['id'].removeprefix('synthetic-')}.wav") for row in saved]
    for inputs in (files[:1], files):
        mmstyle.clear_cache()
        assert chances(run.predict(inputs)) == pytest.approx(chances(saved[: len(inputs)]), abs=1e-5)
    copy = write_media("copy.flac", [(0, [chord(1.5, 48_000)] * 2)], rate=48_000, layout="stereo", codec="flac")
    mono = Example(id="a", media={Media.MAIN: Media(write_media("mono.wav", chord(1.5)))})
    assert chances(run.predict(copy)) == pytest.approx(chances(run.predict(mono)), abs=0.002)
    facts = json.loads((run.path / "run.json").read_text())
    facts["data"]["extracted_by"]["extractor.whisper"] = "other weights"
    (run.path / "run.json").write_text(json.dumps(facts))
    with pytest.raises(UserError, match=r"extractor\.whisper: is not the one that the run was trained with"):
        mmstyle.load(run.path).predict(copy)


def test_the_second_time_opens_no_file_also_for_a_copy_and_for_other_commands(manifest, monkeypatch, log):
    run = train(manifest)
    monkeypatch.setattr(av, "open", None)
    shutil.copytree("corpus", "copy")
    assert train("copy/manifest.csv", {"extract.jobs": 3}).metrics == run.metrics
    assert run.evaluate()["test"] == run.metrics["test"]
    assert run.evaluate("copy/manifest.csv")["test"] == run.metrics["test"]
    assert mmstyle.check("stt_recordings", data=manifest, overrides=SMALL | {"split.folds": 3}).parameters
    assert mmstyle.inspect_data(manifest)["recordings"]["files"] == 20
    assert not [line for line in log if "has changed" in line]


def test_a_changed_file_or_option_is_extracted_again(manifest, extracted, monkeypatch):
    monkeypatch.setattr(survey, "_SETTLED", 0)
    before, path = features(manifest), Path("corpus/clips/3.wav")
    times, content = path.stat(), path.read_bytes()
    time.sleep(0.02)
    path.write_bytes(content[:44] + content[:43:-1])  # the same size, and then the same time
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    extracted.clear()
    assert not np.array_equal(features(manifest)["audio"], before["audio"])
    assert extracted == ["3.wav"]
    edit(manifest, lambda number, row: {"start": 0.5 * (number == 7), "label": "calm"})
    features(manifest)
    assert extracted == ["3.wav", "7.wav"]
    assert features(manifest, {"extractor.logmel.bands": 8})["audio"].shape[1] == 9
    assert len(extracted) == 22


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_extraction_resumes_to_the_same_features(manifest, extracted, monkeypatch):
    Path("doomed.py").write_text(DOOMED)
    settings = {"extract.modalities.audio": "doomed"}
    with monkeypatch.context() as patch:
        patch.setenv("DOOMED", "1")
        process = spawn("extract", manifest, "--out", "a.npz", "--jobs", 1, "--plugin", "doomed.py", *flags(settings))
    _, stderr = process.communicate()
    assert process.returncode == -signal.SIGKILL, stderr
    assert not Path("a.npz").exists()
    resumed = features(manifest, settings, plugins=["doomed.py"])
    assert 13 <= len(extracted) < 20
    assert np.array_equal(resumed["audio"], features(manifest)["audio"])


def test_a_run_resumes_without_its_cache_but_not_on_a_changed_recording(manifest, monkeypatch):
    Path("corpus/clips/1.wav").unlink()
    interrupted(monkeypatch, 1, manifest, LOGMEL | {"extract.skip_bad": True})
    mmstyle.clear_cache()
    original = Path("corpus/clips/2.wav").read_bytes()
    shutil.copy("corpus/clips/3.wav", "corpus/clips/2.wav")
    with pytest.raises(UserError, match="its data has changed"):
        mmstyle.resume("run", device="cpu")
    Path("corpus/clips/2.wav").write_bytes(original)
    assert mmstyle.resume("run", device="cpu").finished


def test_whatever_a_kill_leaves_of_a_shard_is_done_again(manifest, monkeypatch):
    monkeypatch.setattr(work, "CHUNK_SECONDS", 5)
    whole = features(manifest)["audio"]
    first, second, third, *_ = Path("cache/frames").glob("logmel*/*.npy")
    first.with_suffix(".json").unlink()
    cut(second)
    cut(third.with_suffix(".json"))
    assert np.array_equal(features(manifest)["audio"], whole)


def test_jobs_and_runs_that_start_at_once_share_the_work(manifest, extracted, monkeypatch):
    monkeypatch.setattr(work, "CHUNK_SECONDS", 4)
    extract, workers, results = LogMel.extract, set(), []

    def slow(self, media):
        workers.add(threading.get_ident())
        time.sleep(0.03)
        return extract(self, media)

    monkeypatch.setattr(LogMel, "extract", slow)
    runs = [threading.Thread(target=lambda: results.append(features(manifest, jobs=2)["audio"])) for _ in range(2)]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert len(extracted) == 20
    assert len(workers) > 1
    assert np.array_equal(*results)


def test_the_log_gives_the_time_left(manifest, monkeypatch, log):
    monkeypatch.setattr(work, "CHUNK_SECONDS", 10)
    monkeypatch.setattr(work, "_LOG_EVERY", 0)
    features(manifest)
    assert "audio by logmel: 20 to do, 0 in the cache" in log
    assert "audio by logmel: 100%, 0:00:00 left" in log


def test_bad_files_are_named_together_before_any_model_loads_and_can_be_skipped(manifest, monkeypatch, log):
    cut("corpus/clips/1.wav")
    Path("corpus/clips/2.wav").write_text("<html>Not found</html>")
    Path("corpus/clips/3.wav").unlink()
    Path("corpus/clips/4.wav").write_bytes(b"")
    write_media("corpus/mute.mp4", pictures=[(0, grey(0))])
    odd = {5: {"file": "mute.mp4"}, 6: {"end": 1500}, 7: {"file": ""}}
    edit(manifest, lambda number, row: {"end": ""} | odd.get(number, {}))
    faults = ["1.wav: is cut short", "2.wav: cannot be read", "3.wav: does not exist", "4.wav: is empty"]
    faults += ["mute.mp4: has no sound", "no clip from 0 s to 1500 s", "names no recording"]
    with monkeypatch.context() as patch:
        patch.setattr(LogMel, "__init__", None)
        with pytest.raises(UserError, match="7 of 20 clips cannot be used") as error:
            train(manifest, out="run")
    assert [fault for fault in [*faults, "extract.skip_bad=true", "line 3 "] if fault not in str(error.value)] == []
    assert not Path("run").exists()

    write_media("corpus/clips/8.wav", np.full(1600, np.nan), codec="pcm_f32le")  # only decoding shows this
    run = train(manifest, {"extract.skip_bad": True})
    data = json.loads((run.path / "run.json").read_text())["data"]
    assert [clip["id"] for clip in data["skipped"]] == [f"synthetic-{number}" for number in range(1, 9)]
    assert sum(data["clips"].values()) == 12
    assert run.evaluate()["test"] == run.metrics["test"]
    assert not [line for line in log if "has changed" in line]


def test_a_manifest_may_not_name_a_url(manifest):
    edit(manifest, lambda number, row: {"file": "http://127.0.0.1:9/a.wav"} if number == 1 else None)
    with pytest.raises(UserError, match=r"line 3.*URL"):
        train(manifest)


def test_a_folder_gives_classes_splits_and_speakers():
    for name in ("train/Happy/p1_a.WAV", "train/sad/deep/p2_b.wav", "Test/happy/p3_c.wav", "train/sad/._p2_b.wav"):
        write_media("a.wav", chord(0.2))
        Path("corpus", name).parent.mkdir(parents=True, exist_ok=True)
        Path("a.wav").rename(Path("corpus", name))
    Path("corpus/README.txt").write_text("About these.")
    found = features("corpus", {"data.recordings.speaker": "(p[0-9])_"})
    assert found["id"].tolist() == ["Test/happy/p3_c.wav", "train/Happy/p1_a.WAV", "train/sad/deep/p2_b.wav"]
    assert found["label_names"][found["label"]].tolist() == ["happy", "happy", "sad"]
    assert found["split"].tolist() == ["test", "train", "train"]
    assert found["speaker"].tolist() == ["p3", "p1", "p2"]


def test_a_manifests_folder_is_read_by_it(manifest):
    assert features("corpus")["label"].tolist() == features(manifest)["label"].tolist()


def test_the_extracted_file_trains_the_same_model(manifest, cli):
    assert cli("extract", manifest, "--out", "a.npz", "--jobs", 2, *flags(LOGMEL))[0] == 0
    arrays = np.load("a.npz")
    frames, intervals = LogMel(LogMel.Config(), None).extract(Media("corpus/clips/0.wav"))
    assert arrays["audio"][: arrays["audio_lengths"][0]] == pytest.approx(frames, rel=1e-6)
    assert arrays["audio_intervals"][: len(frames)] == pytest.approx(intervals, abs=1e-6)
    from_file, from_sound = (read_csv(train(data).path / "predictions/test.csv") for data in ("a.npz", manifest))
    assert chances(from_file) == pytest.approx(chances(from_sound), abs=1e-3)
    assert "already exists" in cli("extract", manifest, "--out", "a.npz", *flags(LOGMEL))[2]


def test_a_run_with_words_transcribes_unless_it_is_given_them(manifest, whisper, cli):
    with_words(manifest)
    run = train(manifest, {"aligner.whisper.name": whisper}, out="run")
    saved = read_csv("run/predictions/test.csv")[0]
    source = next(row for row in read_csv(manifest) if row["id"] == saved["id"])
    (told,) = csv.DictReader(
        io.StringIO(cli("predict", "run", f"corpus/{source['file']}", "--text", source["text"])[1])
    )
    assert chances([told]) == pytest.approx(chances([saved]), abs=1e-5)
    heard, silence = run.predict([Path("corpus", source["file"]), write_media("silence.wav", np.zeros(8000))])
    assert heard["text"] not in ("", told["text"])
    assert silence["text"] == ""
    assert run.predict(f"corpus/{source['file']}", missing="text")[0]["text"] == ""
    assert "one clip, but here are 20" in cli("predict", "run", manifest, "--text", "hello")[2]


def test_bert_gets_a_frame_a_word_of_voice_and_of_tables(manifest, whisper, wav2vec2, tiny_bert, log):
    with_words(manifest)
    edit(manifest, lambda number, row: {"text": ""} if number == 4 else None)
    for path in Path("corpus/clips").glob("*.wav"):
        path.with_suffix(".csv").write_text("time,clock\n" + "".join(f"{i / 50},{i / 50}\n" for i in range(100)))
    settings = {"extract.modalities.vision": "table", "aligner.ctc.name": wav2vec2, "aligner.ctc.transcriber": whisper}
    found = features(manifest, settings, recipe="bert_recordings")
    assert found["audio_lengths"].tolist() == [len(text.split()) for text in found["text"]]
    assert found["text"][4]
    assert found["vision"][:, 0] == pytest.approx(found["vision_intervals"].mean(1), abs=0.03)
    assert any("transcripts do not fit their sound" in line for line in log)  # the aligner's weights are random

    settings |= LOGMEL | {"backbone.pretrained.name": tiny_bert, "train.epochs": 1}
    run = mmstyle.run("bert_recordings", data=manifest, overrides=settings, device="cpu")
    assert json.loads((run.path / "features.json").read_text())["by_word"] == ["audio", "vision"]
    assert run.predict("corpus/clips/4.wav")[0]["text"] == found["text"][4]
    Path("corpus/clips/9.csv").write_text("time,other\n0,1\n")
    with pytest.raises(UserError, match=r"9\.csv: its columns differ"):
        mmstyle.check("bert_recordings", data=manifest, overrides=settings)


def test_unused_video_draws_a_hint_and_a_face_needs_video(manifest, log):
    with pytest.raises(UserError, match="takes pictures, and no file has video"):
        train(manifest, {"extract.modalities.vision": "face"})
    features(write_media("a.mkv", chord(1), [(0, grey(0))]))
    assert "1 clips have video, which is not used. To use it: --set extract.modalities.vision=face" in log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extract.modalities.audio": "wisper"}, 'did you mean "whisper"'),
        ({"extract.aligner": "mfa"}, 'unknown aligner "mfa"'),
        ({"extractor.face.rate": 1}, "has no effect"),
        ({"extract.modalities.audio": ""}, r"has no \[extract\].*stt_recordings"),
    ],
)
def test_mistakes_in_the_recipe_are_named(manifest, settings, message):
    with pytest.raises(UserError, match=message):
        train(manifest, settings)


def test_the_cache_is_measured_and_cleared_without_the_users_own_files(manifest, cli):
    features(manifest)
    size = sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file())
    own = [Path("cache/frames/holiday/1.png"), Path("cache/model.safetensors")]
    own[0].parent.mkdir()
    for path in own:
        path.write_text("mine")
    assert json.loads(cli("cache", "--json")[1])["bytes"] == size
    assert cli("cache", "logmel")[0] == 2
    assert cli("cache", "logmel", "--clear")[0] == 0
    assert list(mmstyle.cache_size()["parts"]) == ["files"]
    assert 0 < mmstyle.clear_cache() < size
    assert sorted(path for path in Path("cache").rglob("*") if path.is_file()) == own
