"""Generated audio and video files, and tiny random models of sound and pictures."""

import json
import string
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch

CPU = torch.device("cpu")


def chord(seconds, rate=16_000):
    """The same sound at any rate, which a resampler can be held to."""
    time = np.arange(round(seconds * rate)) / rate
    tones = sum(np.sin(2 * np.pi * hertz * time) for hertz in (220, 690, 1810, 3470))
    return (0.1 * tones * np.sin(np.pi * 1.3 * time) ** 2).astype(np.float32)


def spoken(seconds, seed=0, pitch=120.0):
    """Synthetic vowels at 16 kHz, five syllables a second, which Silero VAD takes for speech."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * 16_000)) / 16_000
    vowels = np.array([(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (300, 870, 2240)])
    steps = np.arange(0, seconds + 0.4, 0.2)
    formants = [np.interp(time, steps, hertz) for hertz in vowels[rng.integers(5, size=len(steps))].T]
    f0 = pitch * np.interp(time, steps, rng.uniform(0.85, 1.15, len(steps)))
    phase = 2 * np.pi * np.cumsum(f0) / 16_000
    voice = sum(
        np.sin(k * phase) / k**0.7 * sum(1 / (1 + ((k * f0 - hertz) / 90) ** 2) for hertz in formants)
        for k in range(1, 30)
    )
    return (0.2 * voice * (0.15 + np.cos(np.pi * 5 * time) ** 2)).astype(np.float32)


def write_media(path, sound=None, pictures=None, *, rate=16_000, layout="mono", codec=None, prepare=None, **options):
    """`sound` is samples, or (time, samples) stretches; `pictures` is (time, [H, W, 3]) pairs."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as file:
        if pictures:
            height, width, _ = pictures[0][1].shape
            video = file.add_stream("mpeg4", rate=25, width=width, height=height, time_base=Fraction(1, 1000))
            video.codec_context.time_base, video.codec_context.gop_size = Fraction(1, 1000), 50
            video.codec_context.options = {"sc_threshold": "1000000000", "qmax": "3"}
        if sound is not None:
            audio = file.add_stream(codec or "pcm_s16le", rate=rate, layout=layout)
        extra = prepare(file) if prepare else None
        for time, picture in pictures or ():
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = round(time * 1000), Fraction(1, 1000)
            file.mux(video.encode(frame))
        if pictures:
            file.mux(video.encode())
        if sound is not None:
            for time, samples in sound if isinstance(sound, list) else [(0, sound)]:
                samples = np.atleast_2d(samples).astype(np.float32)
                for start in range(0, samples.shape[1], 1600):
                    piece = np.ascontiguousarray(samples[:, start : start + 1600].T).reshape(1, -1)
                    frame = av.AudioFrame.from_ndarray(piece, format="flt", layout=layout)
                    frame.sample_rate, frame.pts, frame.time_base = rate, round(time * rate) + start, Fraction(1, rate)
                    file.mux(audio.encode(frame))
            file.mux(audio.encode())
        if extra:
            file.mux(extra)
    return Path(path)


def grey(level, height=32, width=48):
    return np.full((height, width, 3), level, np.uint8)


def cut(path, share=0.5):
    Path(path).write_bytes(Path(path).read_bytes()[: int(Path(path).stat().st_size * share)])
    return Path(path)


def tiny_whisper(folder):
    """Its tokens are bytes, and its window is 30 seconds like the real one's."""
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    special = ["endoftext", "startoftranscript", "en", "de", "transcribe", "nospeech", "notimestamps"]
    vocabulary = {token: n for n, token in enumerate([*sorted(ByteLevel.alphabet()), *(f"<|{x}|>" for x in special)])}
    ids = {"eos_token_id": 256, "pad_token_id": 256, "bos_token_id": 256, "decoder_start_token_id": 257}
    sizes = {"layers": 3, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    config = transformers.WhisperConfig(
        vocab_size=len(vocabulary), d_model=16, init_std=0.2, max_target_positions=64, **sizes, **ids
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.WhisperTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    prompts = {"lang_to_id": {"<|en|>": 258, "<|de|>": 259}, "task_to_id": {"transcribe": 260}}
    settings = ids | prompts | {"no_timestamps_token_id": 262, "is_multilingual": True}
    Path(folder, "generation_config.json").write_text(json.dumps(settings))
    return str(folder)


def tiny_wav2vec2(folder):
    import transformers

    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(vocab_size=32, conv_dim=(4,) * 7, num_conv_pos_embedding_groups=2, **sizes)
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    Path(folder, "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(Path(folder, "vocab.json"))).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def tiny_vit(folder):
    """A classifier's checkpoint, which lacks the base model's pooler."""
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return str(folder)
