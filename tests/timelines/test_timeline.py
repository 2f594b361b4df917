"""`mmstyle timeline` on synthetic conversations, beside `predict` on the same stretches."""

import csv
import io
import json
import os
import signal
import threading
from pathlib import Path

import attrs
import numpy as np
import pytest

import mmstyle
from helpers import TINY, media, read_csv, talk, train
from mmstyle import UserError, testing
from mmstyle.data import Example, Media
from mmstyle.timelines import recordings
from mmstyle_plugins.aligners.whisper import Whisper

SOUND, TURNS = talk.conversation()
MIXED = SOUND.sum(0)
WORDS = [f"w{round(10 * (end - start))}" for start, end, _ in TURNS]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return media.tiny_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, whisper):
    folder = tmp_path_factory.mktemp("hums")
    settings = TINY | {"extract.modalities.audio": "logmel", "aligner.whisper.name": whisper, "augment.copies": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMSTYLE_CACHE", str(folder / "cache"))
        manifest = testing.synthetic_recordings(folder, clips=30)
        trained = mmstyle.run("stt_recordings", data=manifest, overrides=settings, out=folder / "run", device="cpu")
    return mmstyle.load(trained.path, overrides={"extract.embedder": "pitch"}, plugins=[talk.PLUGIN], device="cpu")


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    """The length and the language of each window that is transcribed."""
    asked = []

    def align(self, window, words):
        asked.append((window.samples.header.seconds, self.language))
        return talk.bursts(self, window, words)

    monkeypatch.setattr(Whisper, "align", align)
    detect = property(lambda _: lambda clips: f"de{len(asked)}", lambda *_: None)
    monkeypatch.setattr(Whisper, "detect_language", detect)
    return asked


def answers(rows):
    return np.array([[value for key, value in row.items() if key.startswith("p_")] for row in rows])


def spans(rows):
    return np.array([(row["start"], row["end"]) for row in rows])


def assert_turns(rows, turns=TURNS):
    assert spans(rows) == pytest.approx(np.array([turn[:2] for turn in turns]), abs=0.25)


def test_each_turn_gets_its_words_and_the_answer_of_predict(run, windows, log):
    video = media.write_media("a.mp4", MIXED, [(time, media.grey(9)) for time in range(17)], codec="aac")
    for path in (video, media.write_media("a.wav", MIXED)):
        assert_turns(rows := mmstyle.timeline(run, path))
        assert not Path(os.environ["MMSTYLE_CACHE"]).exists() or path != video
        clips = [Example(id=str(n), media={Media.MAIN: Media(path, *span)}) for n, span in enumerate(spans(rows))]
        assert answers(rows) == pytest.approx(answers(run.predict(clips)), abs=1e-6)
    assert list(rows[0]) == ["file", "start", "end", "speaker", "text", "prediction", "p_angry", "p_calm", "p_sad"]
    assert [row["text"] for row in rows] == WORDS
    assert len(windows) == 2
    calm = sum(end - start for (start, end), row in zip(spans(rows), rows, strict=True) if row["prediction"] == "calm")
    assert f"calm {calm / np.diff(spans(rows)).sum():.0%}" in next(line for line in log if "a.wav, 0:17" in line)


def test_the_rows_do_not_depend_on_the_blocks_and_the_language_is_found_once(run, windows, monkeypatch):
    sound, turns = talk.conversation(["ann", "bob"] * 12)
    whole = mmstyle.timeline(run, {"array": sound.sum(0), "sampling_rate": 16_000})
    assert_turns(whole, turns)
    assert [language for _, language in windows] == ["de0", "de0"]
    assert max(seconds for seconds, _ in windows) <= 30
    monkeypatch.setattr(recordings, "_BLOCK", 23.3)
    parts = mmstyle.timeline(run, {"array": sound.sum(0), "sampling_rate": 16_000})
    assert [(row["start"], row["end"], row["text"]) for row in parts] == [
        (x["start"], x["end"], x["text"]) for x in whole
    ]
    assert answers(parts) == pytest.approx(answers(whole), abs=1e-5)
    assert {language for _, language in windows[2:]} == {"de2"}


@pytest.mark.parametrize("speakers", [2, "auto", "channels", "a.rttm"])
def test_each_way_of_telling_the_speakers_apart(run, speakers):
    lines = [f"SPEAKER x 1 {start:.2f} {end - start:.2f} <NA> <NA> {name} <NA> <NA>\n" for start, end, name in TURNS]
    Path("a.rttm").write_text("".join(lines))
    path = media.write_media("a.wav", SOUND + 0.1 * SOUND[::-1], layout="stereo")  # each microphone hears both
    assert_turns(rows := mmstyle.timeline(run, path, speakers=speakers, words=False))
    names = {"channels": ["channel 0", "channel 1"], "a.rttm": ["ann", "bob"]}.get(speakers, ["speaker 1", "speaker 2"])
    assert [row["speaker"] for row in rows] == names * 4


def test_a_change_of_speaker_without_a_pause_cuts_and_one_voice_stays_one(run):
    sound, turns = talk.conversation(["ann"] * 3 + ["bob"] * 3, pause=0)
    rows = mmstyle.timeline(run, {"array": sound.sum(0), "sampling_rate": 16_000}, speakers=2, words=False)
    assert next(row["start"] for row in rows if row["speaker"] == "speaker 2") == pytest.approx(turns[3][0], abs=0.8)
    alone = {"array": talk.conversation(["ann"] * 8)[0][0], "sampling_rate": 16_000}
    assert {row["speaker"] for row in mmstyle.timeline(run, alone, speakers="auto", words=False)} == {"speaker 1"}


def test_a_cut_file_odd_speakers_and_music_get_a_clear_result(run, log, monkeypatch):
    rows = mmstyle.timeline(run, media.cut(media.write_media("cut.wav", MIXED), 0.5), words=False)
    assert_turns(rows, TURNS[:4])
    assert any("cut.wav: is cut short" in line and "ends at 0:09" in line for line in log)
    Path("a.rttm").write_text("SPEAKER a 1 0 2 <NA> <NA> ann <NA> <NA>")
    mmstyle.timeline(run, media.write_media("a.wav", MIXED), speakers="a.rttm", words=False)
    assert any("lies in nobody's turn" in line for line in log)
    mmstyle.timeline(run, media.write_media("b.wav", [(0, [MIXED] * 2)], layout="stereo"), speakers="channels")
    assert any("its channels hold the same sound" in line for line in log)

    info = run._loaded.info
    spoken = attrs.evolve(info.data, sound=attrs.evolve(info.data.sound, speech=True))
    monkeypatch.setattr(run._loaded, "info", attrs.evolve(info, data=spoken))
    assert mmstyle.timeline(run, media.write_media("music.wav", media.chord(6)), speakers="auto", plot="a.png") == []
    assert any("music.wav: no speech was heard in its 0:06" in line for line in log)


def test_silence_gives_a_table_without_rows(run, cli):
    status, out, err = cli("timeline", run.path, media.write_media("silence.wav", np.zeros(48_000)))
    assert (status, out) == (0, "file,start,end,speaker,text,prediction,p_angry,p_calm,p_sad\n")
    assert "no speech was heard" in err


def test_ctrl_c_keeps_the_rows_so_far(run, cli, monkeypatch):
    monkeypatch.setattr(recordings, "_BLOCK", 5.0)
    bursts, calls = Whisper.align, iter([None, signal.SIGINT])
    monkeypatch.setattr(Whisper, "align", lambda *x: ((n := next(calls)) and signal.raise_signal(n)) or bursts(*x))
    status, _, err = cli("timeline", run.path, media.write_media("a.wav", MIXED), "--out", "a.csv")
    assert status == 130
    assert [row["text"] for row in read_csv("a.csv")] == WORDS[:2]
    assert "up to 0:05" in err


def test_ctrl_c_between_two_rows_loses_none_that_is_known(run):
    told = []

    def interrupted(row):
        told.append(row["text"])
        if len(told) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mmstyle.timeline(run, {"array": MIXED[:112_000], "sampling_rate": 16_000}, on_row=interrupted)
    assert told[:3] == WORDS[:3]


def test_a_stream_gets_each_row_before_it_ends(run, monkeypatch):
    content, (reading, writing), first, early = (
        media.write_media("a.wav", MIXED).read_bytes(),
        os.pipe(),
        threading.Event(),
        [],
    )

    def speak():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content[: 32_000 * 3])  # the first turn ends at 1.7 s
            pipe.flush()
            early.append(first.wait(30))
            pipe.write(content[32_000 * 3 :])

    (speaker := threading.Thread(target=speak)).start()
    with os.fdopen(reading) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        with pytest.raises(UserError, match="Save it as a file"):
            mmstyle.timeline(run, "-", speakers=2)
        rows = mmstyle.timeline(run, "-", on_row=lambda _: first.set())
    speaker.join()
    assert early == [True]
    assert [(row["file"], row["text"]) for row in rows] == [("stdin", word) for word in WORDS]
    assert answers(rows) == pytest.approx(answers(mmstyle.timeline(run, "a.wav")), abs=1e-3)


@pytest.mark.parametrize("use", ["text", "style"])
def test_a_run_on_the_text_of_dialogues_reads_the_earlier_rows(whisper, cli, monkeypatch, use):
    monkeypatch.setattr("mmstyle.timelines.build.detector", lambda _, own=mmstyle.media.speech.detector: own(False))
    monkeypatch.setattr(recordings, "_BLOCK", 7.0)
    lines = [f"{n // 4},{n},{'ab'[n % 2]},{WORDS[n % 5]} {WORDS[n % 3]},{n % 7 - 3.5}\n" for n in range(48)]
    Path("d.csv").write_text("dialogue,turn,speaker,text,label\n" + "".join(lines))
    fusion = {"use.fusion": "none", "use.normalizer": "layernorm"} if use == "text" else {}
    trained = train("d.csv", {"data.context.turns": 2, "data.context.use": use, "train.epochs": 3} | fusion)
    path, flags = media.write_media("a.wav", SOUND, layout="stereo"), ["--set", f"aligner.whisper.name={whisper}"]
    status, out, err = cli("timeline", trained.path, path, "--speakers", "channels", *flags)
    assert status == 0, err
    rows = list(csv.DictReader(io.StringIO(out)))
    clips = [Example(id=str(n), words=[row["text"]], speaker=row["speaker"], turn=n) for n, row in enumerate(rows)]
    together = [row["prediction"] for row in trained.predict([attrs.evolve(clip, dialogue="1") for clip in clips])]
    assert [float(row["prediction"]) for row in rows] == pytest.approx(together, abs=1e-5)
    assert together != pytest.approx([row["prediction"] for row in trained.predict(clips)], abs=1e-5)
    assert "this run needs the words" in cli("timeline", trained.path, path, "--no-words")[2]


def test_a_folder_goes_into_one_table(run):
    for name in ("calls/b.wav", "calls/a.wav", "calls/._a.wav"):
        media.write_media(name, MIXED[:40_000])
    rows = mmstyle.timeline(run, "calls", words=False, out="all.JSON", plot="all.svg")
    assert [Path(row["file"]).name for row in rows] == ["a.wav", "b.wav"]
    assert json.loads(Path("all.JSON").read_text()) == rows


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (["a.wav", "b.wav"], {}, r"b\.wav: does not exist"),
        ("a.txt", {}, "is a text file"),
        (np.zeros(9), {}, "has no sampling rate"),
        ([], {}, "at least one recording"),
        ("a.wav", {"speakers": 0}, "must be from 1 to 100"),
        ("a.wav", {"speakers": "two"}, 'is their number, "auto"'),
        ("a.wav", {"speakers": "channels"}, "is mono"),
        ("a.wav", {"out": "a.xlsx"}, "must end in one of .csv"),
        ("a.wav", {"plot": "a.wav"}, "must end in one of .png"),
        ("a.wav", {"out": "old.csv"}, "is never overwritten"),
        (["a.wav", {"array": MIXED, "sampling_rate": 16_000}], {"out": "a.srt"}, "can hold one recording"),
        ("long.wav", {}, "hours long, and the limit is"),
    ],
)
def test_mistakes_are_refused_with_their_cause(run, inputs, options, cause, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_HOURS", 2 / 3600)
    media.write_media("a.wav", MIXED[:16_000]), media.write_media("long.wav", MIXED[:48_000])
    Path("a.txt").write_text("a line of notes\n" * 200), Path("old.csv").touch()
    with pytest.raises(UserError, match=cause):
        mmstyle.timeline(run, inputs, **options)
