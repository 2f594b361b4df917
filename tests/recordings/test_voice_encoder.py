"""The trainable encoder of the voice, against transformers' own pass through the whole model."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import mmstyle
from helpers import read_csv
from helpers.media import CPU, chord
from mmstyle import UserError
from mmstyle.contracts import EncoderContext, MediaContext
from mmstyle.data import Example, Media
from mmstyle.nn.transformer import PlainNorm
from mmstyle.testing import synthetic_recordings
from mmstyle_plugins.encoders.upper_blocks import UpperBlocks
from mmstyle_plugins.extractors.speech import Speech
from mmstyle_plugins.extractors.whisper import Whisper


def upper(extractor, cached):
    """Run the upper blocks on one clip's cached states, with padding after them."""
    encoder = UpperBlocks(UpperBlocks.Config(), EncoderContext("audio", 16, extractor, 0, PlainNorm)).eval()
    padded = torch.cat([cached, torch.randn(3, 16)])[None]
    with torch.no_grad():
        return encoder(padded, None, torch.arange(padded.shape[1])[None] < len(cached))[0, : len(cached)]


def test_whispers_upper_blocks_start_as_the_extractor_would_go_on(whisper):
    (states,) = Whisper(Whisper.Config(name=whisper, blocks=()), MediaContext(CPU)).states([chord(0.5)])
    states = torch.from_numpy(states)
    torch.testing.assert_close(upper(Whisper.Config(name=whisper, block=1), states[:, :16]), states, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_a_waveform_encoders_upper_blocks_start_as_its_own(family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    config = getattr(transformers, f"{family}Config")(conv_dim=(4,) * 7, initializer_range=0.3, **sizes)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained("model")
    with torch.no_grad():
        states = torch.cat(model(torch.randn(1, 4000), output_hidden_states=True).hidden_states[1:], -1)[0]
    torch.testing.assert_close(upper(Speech.Config(name="model", block=1), states[:, :16]), states, atol=1e-4, rtol=0)


def test_adapters_and_style_train_and_the_run_holds_no_pretrained_weight(whisper):
    manifest = synthetic_recordings("corpus", 30)
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([f"{header},text", *(f"{row},word{n % 2}" for n, row in enumerate(rows))]))
    settings = {"extractor.whisper.name": whisper, "extractor.whisper.block": 1, "augment.copies": 0}
    settings |= {"train.epochs": 1, "train.batch_size": 4, "train.lr": 0.01, "backbone.transformer.dim": 8}
    run = mmstyle.run("speech_adapter_recordings", data=manifest, overrides=settings, device="cpu")
    weights = safetensors.torch.load_file(run.path / "model.safetensors")
    assert not [name for name in weights if name.startswith("encoder.model.")]
    assert all(weights[name].any() for name in weights if name.endswith("adapter.up.weight"))

    saved = read_csv(run.path / "predictions/test.csv")[0]
    number = int(saved["id"].removeprefix("synthetic-"))
    media = {Media.MAIN: Media(f"corpus/clips/{number}.wav")}
    texts = [(f"word{number % 2}",), ("word0",), ("word1",), ()]
    own, *others = (row["p_calm"] for row in run.predict([Example(id="a", words=x, media=media) for x in texts]))
    assert own == pytest.approx(float(saved["p_calm"]), abs=1e-4)
    assert len(np.unique(others)) == 3

    for change, cause in [
        ({"data.windows.audio": 1}, "whose frames use.encoder needs as they are"),
        ({"extractor.whisper.block": 3}, "the extractor already runs 3"),
        ({"use.model": "predictor"}, "takes no encoder"),
    ]:
        with pytest.raises(UserError, match=cause):
            mmstyle.check("speech_adapter_recordings", data=manifest, overrides=settings | change)


def test_a_waveform_encoders_fingerprint_follows_its_preprocessor(wav2vec2):
    shutil.copytree(wav2vec2, "copy")
    before = Speech(Speech.Config(name="copy", block=1), MediaContext(CPU)).fingerprint
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained("copy")
    assert Speech(Speech.Config(name="copy", block=1), MediaContext(CPU)).fingerprint != before
