"""sound.onnx gives the run's answers from samples, at any length."""

import json
import re
import subprocess
import sys
from ast import literal_eval
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import mmstyle
from helpers import ROOT, train
from helpers.media import CPU, tiny_whisper
from mmstyle.contracts import MediaContext
from mmstyle.data import Media
from mmstyle.features.scaler import Scaler, moment_frames
from mmstyle.runs.predict import predict_rows
from mmstyle.serving.sound import Standardise, why_no_graph
from mmstyle.testing import synthetic_recordings
from mmstyle.testing._recordings import RATE, hummed
from mmstyle_plugins.extractors.logmel import LogMel
from mmstyle_plugins.extractors.whisper import Whisper

SMALL = {"use.backbone": "identity", "use.fusion": "late", "fusion.late.encoder": "mean", "augment.copies": 0}
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, mmstyle=None)\n"


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return tiny_whisper(tmp_path_factory.mktemp("whisper"))


def test_the_graph_and_the_cards_example_answer_as_predict_does(whisper, tmp_path, capfd):
    data = synthetic_recordings("corpus", clips=30)
    run = train(data, SMALL | {"extractor.whisper.name": whisper, "extractor.whisper.block": 1}, "stt_recordings")
    folder = mmstyle.export(run.path, "out")
    labels, rng = json.loads((folder / "inputs.json").read_text())["labels"], np.random.default_rng(0)
    session = onnxruntime.InferenceSession(folder / "sound.onnx")
    for seconds, mood in [(0.3, "calm"), (1.77, "angry"), (29.5, "sad")]:
        wave = np.pad(hummed(rng, seconds, mood), (5000, 3000)).astype(np.float32)
        clip = {"array": wave, "sampling_rate": RATE}
        (row,) = run.predict(clip) if seconds < 10 else predict_rows(run._loaded, clip, cut=False)  # no stretches
        (got,) = session.run(["probabilities"], {"wave": wave[None]})[0]
        assert got == pytest.approx([row[f"p_{name}"] for name in labels], abs=1e-3)

    script = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert len(script.splitlines()) <= 10
    clip = tmp_path / "corpus/clips/1.wav"
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH + script, clip], cwd=folder, text=True)
    (row,) = run.predict(clip)
    assert "onnxruntime" not in capfd.readouterr().err
    assert literal_eval(printed) == pytest.approx({name: row[f"p_{name}"] for name in labels}, abs=1e-3)
    everything = b"".join(path.read_bytes() for path in folder.iterdir())
    assert not any(str(place).encode() in everything for place in (tmp_path, Path(whisper).parent, ROOT))

    run._loaded.recipe.extract.modalities["audio"] = "speech"
    assert why_no_graph(run._loaded) == 'the extractor "speech" offers no graph'


@settings(max_examples=15)
@given(
    seconds=st.floats(0.002, 1.5),
    silence=st.tuples(st.integers(0, 6000), st.integers(0, 6000)),
    hiss=st.sampled_from([0, 0.002, 0.03]),
    options=st.fixed_dictionaries(
        {"trim": st.sampled_from([0, 20, 35]), "level": st.booleans(), "rate": st.sampled_from([1, 10, 50])}
    ),
)
@example(seconds=0.002, silence=(0, 0), hiss=0, options={"level": True})
def test_an_extractors_graph_gives_its_frames(whisper, seconds, silence, hiss, options):
    rng = np.random.default_rng(0)
    wave = np.pad(hummed(rng, seconds), silence)
    media = Media.from_array(wave + hiss * rng.normal(size=len(wave)), RATE)
    for config, kind in [(LogMel.Config(**options), LogMel), (Whisper.Config(whisper, **options), Whisper)]:
        extractor = kind(config, MediaContext(CPU))
        frames = extractor.graph()(torch.from_numpy(media.sound(RATE))[None])
        np.testing.assert_allclose(frames, extractor.extract(media)[0], atol=2e-3)


@given(frames=st.integers(1, 12), windows=st.integers(0, 5), summarise=st.booleans())
def test_the_graph_standardises_as_the_scaler_does(frames, windows, summarise):
    rng = np.random.default_rng(frames)
    scaler, clip = Scaler.fit(list(rng.normal(size=(4, 9, 3))), 3, windows), 8 * rng.normal(size=(frames, 3))
    steps, mask = Standardise(scaler, summarise)(torch.from_numpy(clip).float())
    got, wanted = steps[mask].numpy(), scaler(moment_frames(clip, windows or 1) if summarise else clip)
    if summarise and not windows:  # the model reads only these
        got, wanted = (np.stack([x.mean(0), x.std(0)]) for x in (got, wanted))
    np.testing.assert_allclose(got, wanted, atol=1e-3)
