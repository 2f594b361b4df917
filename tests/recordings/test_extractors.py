"""The built-in extractors and aligners, against transformers and against brute force."""

import itertools
import json
import shutil
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from helpers.media import CPU, chord, grey, write_media
from mmstyle.contracts import MediaContext
from mmstyle.data import BadMedia, Media
from mmstyle.testing import check_extractor
from mmstyle_plugins.aligners import whisper as whisper_aligner
from mmstyle_plugins.aligners.ctc import CTC, best_path
from mmstyle_plugins.extractors.face import Face, Sighting, follow
from mmstyle_plugins.extractors.logmel import LogMel
from mmstyle_plugins.extractors.speech import Speech
from mmstyle_plugins.extractors.table import Table
from mmstyle_plugins.extractors.whisper import Whisper

OPENFACE = """frame, face_id, timestamp, confidence, success, gaze_0_x, AU01_r, AU01_c
1, 0, 0.000, 0.98, 1, 0.1, 1.5, 1
2, 0, 0.040, 0.00, 0, 0.0, 0.0, 0
3, 0, 0.080, 0.40, 1, 9.0, 9.0, 0
4, 0, 0.120, 0.93, 1, 0.2, 2.5, 0
"""


def built(component, **options):
    return component(component.Config(**options), MediaContext(CPU))


def table(content, start=0.0, **options):
    Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return built(Table, **options).extract(Media("a.csv", start))


def portrait_video(path="a.mp4"):
    """Grace Hopper, whose picture comes with matplotlib, with a blank picture in the middle."""
    picture = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))[:480:4, ::4, :3].copy()
    return write_media(path, chord(1), [(0, picture), (0.4, grey(90, 120, 128)), (0.8, picture)], codec="aac")


def test_the_built_in_extractors_conform(whisper, wav2vec2, vit):
    check_extractor(LogMel)
    check_extractor(Whisper, name=whisper, block=2)
    check_extractor(Speech, name=wav2vec2, block=1)
    check_extractor(Face, portrait_video(), name=vit, size=32)
    Path("a.csv").write_text(OPENFACE)
    check_extractor(Table, "a.csv")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda f, t, _: (f[:, 1:], t), r"must give \[F, 41\]"),
        (lambda f, t, _: (f, t * 1000), "must be in seconds"),
        (lambda f, t, _: (f, t[::-1]), "in the order of time"),
        (lambda f, t, _: (f[:600], t[:600]), "must be read whole"),
        (lambda f, t, _: (f + np.random.default_rng().normal(), t), "from call to call"),
        (lambda f, t, _: (np.where(f.std() < 1e-6, np.nan, f), t), "NaN or inf for silence.wav"),
        (lambda f, t, media: (f, t + media.start), "count from `start`"),
    ],
)
def test_the_check_names_a_fault(fault, message):
    class Faulty(LogMel):
        def extract(self, media):
            return fault(*super().extract(media), media)

    with pytest.raises(AssertionError, match=message):
        check_extractor(Faulty)


def test_whispers_states_are_those_of_transformers_without_padding(whisper):
    waves = [chord(1), chord(0.4)[::-1].copy()]
    theirs = transformers.WhisperModel.from_pretrained(whisper).encoder.eval()
    positions = theirs.embed_positions.weight
    for wave, states in zip(waves, built(Whisper, name=whisper, block=2).states(waves), strict=True):
        theirs.config.max_source_positions = len(wave) // 320
        theirs.embed_positions = torch.nn.Embedding.from_pretrained(positions[: len(wave) // 320])
        bands = transformers.WhisperFeatureExtractor()(wave, 16_000, padding="longest", return_tensors="pt")
        expected = theirs(bands.input_features, output_hidden_states=True).hidden_states[2][0]
        assert states == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_wav2vec2s_states_are_those_of_transformers(wav2vec2):
    media = Media(write_media("a.wav", chord(1)))
    values = transformers.Wav2Vec2FeatureExtractor()(media.sound(), sampling_rate=16_000, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(wav2vec2)(**values, output_hidden_states=True).hidden_states[1]
    frames, _ = built(Speech, name=wav2vec2, block=1, rate=50, trim=0).extract(media)
    assert frames == pytest.approx(expected[0].detach().numpy(), abs=1e-5)


def test_a_tone_lands_in_its_band_and_its_time_and_keeps_its_loudness_unless_levelled():
    tone = np.pad(0.2 * np.sin(2 * np.pi * 1000 * np.arange(8000) / 16_000), 16_000)
    loud, soft = Media(write_media("a.wav", tone)), Media(write_media("b.wav", tone / 10))
    frames, intervals = built(LogMel).extract(loud)
    assert [intervals[0, 0], intervals[-1, 1]] == pytest.approx([0.9, 1.6], abs=0.011)
    mel = 2595 * np.log10(1 + np.array([50, 1000, 7000]) / 700)
    assert frames[7, :-1].argmax() == round((mel[1] - mel[0]) / (mel[2] - mel[0]) * 41) - 1
    assert frames[7, -1] - built(LogMel).extract(soft)[0][7, -1] == pytest.approx(np.log(100), abs=0.01)
    levelled = [built(LogMel, level=True).extract(media)[0][7, -1] for media in (loud, soft)]
    assert levelled[0] == pytest.approx(levelled[1], abs=0.01)


def test_pictures_without_a_face_are_left_out(vit):
    face = built(Face, name=vit, size=48)
    frames, intervals = face.extract(Media(portrait_video()))
    assert intervals[:, 0] == pytest.approx([0, 0.8])
    assert frames.shape == (2, 8)
    assert face.extract(Media(write_media("a.wav", chord(1))))[0].shape == (0, 8)


def test_one_face_is_followed_past_a_larger_one():
    def at(time, x, side):
        return Sighting(time, np.array([x, 50.0]), side, grey(0))

    pictures = [[at(0, 40, 30)], [at(1, 45, 30), at(1, 200, 50)], [at(2, 200, 50)], [at(3, 50, 32)], [at(4, 52, 30)]]
    assert [face.centre[0] for face in follow(pictures)] == [40, 45, 50, 52]


def test_openfaces_failed_frames_and_its_bookkeeping_are_left_out():
    frames, intervals = table(OPENFACE)
    assert frames.tolist() == [[1, 1.5, 0.1], [0, 2.5, 0.2]]
    assert intervals == pytest.approx(np.array([[0, 0.04], [0.12, 0.16]]))
    frames, intervals = table(b"\xef\xbb\xbf" + OPENFACE.replace("\n", "\r\n").encode(), 0.1, columns="AU.*_r")
    assert frames.tolist() == [[2.5]]
    assert intervals == pytest.approx(np.array([[0.02, 0.06]]))


@pytest.mark.parametrize(
    "content",
    [
        "name;frameTime;F0;loud\n'unknown';0.000000;1.2e+02;0.5\n'unknown';0.010000;130;0.25\n",
        "frameIndex;frameTime;loud;F0\n0;0;0,5;120\n1;0,01;0,25;130\n\n",
        "file,start,end,F0,loud\na.wav,0 days 00:00:00,0 days 00:00:00.02,120,.5\na.wav,0 days 00:00:00.01,,130,.25\n",
    ],
)
def test_opensmiles_tables_give_the_same_frames(content):
    frames, intervals = table(content)
    assert frames.tolist() == [[120, 0.5], [130, 0.25]]
    assert intervals == pytest.approx(np.array([[0, 0.01], [0.01, 0.02]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,4\n", "no header"),
        ("a,b\n1,2\n3,4\n", "no column of times"),
        ("frame,time,a\n1,0,1\n1,0,2\n", "several faces"),
        ("time,a\n0,1\n,2\n", "line 3 has no time"),
        ("time,a\n1,1\n1,2\n", "several faces"),
        ("frame,time,a\n1,0,1\n2,0,2\n", "times are all 0; set extractor.table.rate"),
        ("time,a\n0,1\n1,x\n", 'line 3: "x"'),
        (OPENFACE[:-10], "line 5 has 6 cells"),
        (OPENFACE.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_table_is_refused(content, message):
    with pytest.raises(BadMedia, match=message):
        table(content)


@given(st.lists(st.integers(1, 2), min_size=1, max_size=3), st.integers(1, 6))
def test_viterbi_finds_the_best_of_all_paths_that_spell_the_tokens(tokens, frames):
    scores = np.random.default_rng([frames, *tokens]).normal(size=(frames, 3))
    paths = itertools.product(range(3), repeat=frames)
    spelling = [path for path in paths if [token for token, _ in itertools.groupby(path) if token] == tokens]
    found = best_path(scores, np.array(tokens), blank=0)
    if not spelling:
        assert found is None
    else:
        best = max(spelling, key=lambda path: scores[range(frames), path].sum())
        assert [tokens[state // 2] if state % 2 else 0 for state in found] == list(best)


@given(st.integers(1, 5), st.integers(1, 8))
def test_warping_agrees_with_the_textbook_recursion(tokens, frames):
    scores = np.random.default_rng([tokens, frames]).normal(size=(tokens, frames))
    best = {(0, 0): (scores[0, 0], [0])}
    for i, j in list(np.ndindex(scores.shape))[1:]:
        total, starts = max(best[cell] for cell in ((i - 1, j), (i, j - 1), (i - 1, j - 1)) if cell in best)
        best[i, j] = total + scores[i, j], starts + [j] * (len(starts) == i)
    assert whisper_aligner.warp(scores).tolist() == best[tokens - 1, frames - 1][1]


def test_ctc_places_words_with_marks_accents_and_digits_and_knows_a_wrong_transcript(wav2vec2, whisper, monkeypatch):
    aligner, media = built(CTC, name=wav2vec2, transcriber=whisper), Media(write_media("a.wav", chord(1)))
    heard = f"{'-' * 10}cafe|{'-' * 5}two|{'-' * 16}it's{'-' * 6}"  # a frame is 20 ms
    tokens = [{"-": aligner.blank, "|": aligner.space}.get(c, aligner.letters.get(c)) for c in heard]
    monkeypatch.setattr(aligner, "_scores", lambda wave: np.where(np.eye(32)[tokens], -0.01, -9.0))
    _, times = aligner.align(media, ["Café,", "2", "it’s"])
    assert times == pytest.approx(np.array([[0.14, 0.34], [0.34, 0.52], [0.74, 0.94]]))
    assert not aligner.mismatch
    for words in (["nothing", "like", "that"], ["far", "too", "many"] * 10):
        assert aligner.align(media, words)[1].shape == (len(words), 2)
        assert aligner.mismatch


def test_a_table_of_functionals_and_one_of_a_folder_of_images_are_read():
    frames, _ = table("file,start,end,F0,loud\na.wav,0 days,0 days 00:00:03.2,120,.5\n")
    assert frames.tolist() == [[120, 0.5]]
    assert table("start,a\n1 days 01:00:01.5,7\n")[1][0, 0] == 90_001.5
    frames, intervals = table("frame,Face ID,timestamp,AU01_r\n1,0,0.000,1.5\n2,0,0.000,2.5\n", rate=25)
    assert frames.tolist() == [[1.5], [2.5]]
    assert intervals == pytest.approx(np.array([[0, 0.04], [0.04, 0.08]]))


def test_a_masked_autoencoder_sees_all_its_patches():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    (model := transformers.ViTMAEModel(transformers.ViTMAEConfig(image_size=64, **sizes)).eval()).save_pretrained("mae")
    Path("mae/preprocessor_config.json").write_text("{}")
    face, crop = built(Face, name="mae", size=64), np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    model.config.mask_ratio = 0.0
    expected = model(torch.from_numpy(crop).permute(2, 0, 1)[None] / 127.5 - 1).last_hidden_state
    assert expected.shape[1] == 17
    assert face._states([crop]) == pytest.approx(expected.mean(1).detach().numpy(), abs=1e-5)
    assert np.array_equal(face._states([crop]), face._states([crop]))


def test_the_cascade_loads_without_opencv_opening_its_path(vit, monkeypatch):
    """On Windows, OpenCV opens no path that has letters outside ASCII."""
    import cv2

    classifier = cv2.CascadeClassifier
    monkeypatch.setattr(cv2, "CascadeClassifier", lambda: classifier())
    assert not built(Face, name=vit, size=32).detector.empty()


def test_what_prepares_a_models_input_is_in_its_fingerprint(vit, wav2vec2, whisper):
    for component, folder, change, options in (
        (Face, vit, {"image_mean": [0.4] * 3}, {"size": 32}),
        (Speech, wav2vec2, {"do_normalize": False}, {"block": 1}),
        (CTC, wav2vec2, {"do_normalize": False}, {"transcriber": whisper}),
    ):
        settings = Path(shutil.copytree(folder, component.__name__), "preprocessor_config.json")
        before = built(component, name=folder, **options).fingerprint
        assert built(component, name=component.__name__, **options).fingerprint == before
        settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
        assert built(component, name=component.__name__, **options).fingerprint != before


def test_the_whisper_aligner_times_every_word_and_hears_none_in_silence(whisper):
    aligner = built(whisper_aligner.Whisper, name=whisper)
    words, times = aligner.align(Media(write_media("a.wav", chord(1))), ["好", "Grüße", "42"])
    assert times.shape == (len(words), 2)
    assert (np.diff(times.ravel()) >= 0).all()
    assert times.max() <= 1
    assert aligner.align(Media(write_media("b.wav", np.zeros(16_000))), None)[0] == []


def test_the_words_of_a_long_clip_borrow_the_times_of_those_that_were_heard():
    heard = np.array([[1, 2], [2, 3], [40, 41]])
    times = whisper_aligner.borrowed(["So,", "we", "all", "left"], ["so", "wheel", "left."], heard, 50)
    assert times == pytest.approx(np.array([[1, 2], [2, 21], [21, 40], [40, 41]]), abs=0.05)
