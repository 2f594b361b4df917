"""Transcribing with Whisper, which both aligners do."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmstyle import hub

RATE = 16_000
_SILENT = 1e-4  # a peak under this, 80 dB below full scale, is no sound at all
_NO_SPEECH = 0.45  # Whisper's probability of that: speech stays under it, and silence, hiss and hum above
_TOKENS_A_SECOND = 12  # more than anyone says. Whisper can repeat a phrase until it is stopped


class Listener:
    """A Whisper model, with its tokenizer and its prompts."""

    def __init__(self, name: str, key: str, language: str, device: torch.device) -> None:
        model = hub.load_model(name, key, "AutoModelForSpeechSeq2Seq")
        if model.config.model_type != "whisper":
            raise ValueError(f'"{name}" is a {model.config.model_type} model, and not Whisper')
        self.tokenizer, self.settings = hub.load_tokenizer(name, key), model.generation_config
        with hub.loading(name, key) as transformers:
            self.spectrogram = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self.languages = {tag.strip("<|>"): n for tag, n in (getattr(self.settings, "lang_to_id", None) or {}).items()}
        if language and language not in (known := self.languages or ["en"]):
            raise ValueError(f'"{name}" knows no language "{language}"; choose from: {", ".join(sorted(known))}')
        self.language, self.device, self.fingerprint = language, device, hub.fingerprint(model)
        self.longest = model.config.max_source_positions / 50  # seconds
        self.model, self.transformers = model.to(device), transformers
        # transformers is renaming this argument.
        self.cache_key = "cache" if "cache" in inspect.signature(model.model.forward).parameters else "past_key_values"

    def bands(self, wave: np.ndarray, padded: bool) -> Tensor:
        """Return the [1, bands, frames] input of the encoder."""
        wave = np.pad(wave, (0, max(0, round(self.longest * RATE if padded else RATE / 10) - len(wave))))
        features = self.spectrogram(wave, sampling_rate=RATE, padding="longest", return_tensors="pt")
        return features.input_features.to(self.device)

    def decoder(self, states: Tensor, tokens: list[int], cache: Any = None) -> Tensor:
        """Return the scores of the token that follows `tokens`, which the `cache` then holds too."""
        ids = torch.tensor([tokens], device=self.device)
        kept = {self.cache_key: cache, "use_cache": cache is not None}
        return self.model.proj_out(self.model.model(encoder_outputs=(states,), decoder_input_ids=ids, **kept)[0][0, -1])

    def prompt(self, states: Tensor) -> tuple[list[int], float]:
        """Return the tokens that begin a transcript, and the probability that there is no speech to transcribe."""
        start, plain = self.settings.decoder_start_token_id, self.settings.no_timestamps_token_id
        chances = self.decoder(states, [start]).softmax(0).cpu()
        no_speech = float(chances[plain - 1])  # its token has had several names, but always this place
        if not self.languages:
            return [start, plain], no_speech
        language = self.languages.get(self.language) or max(self.languages.values(), key=lambda token: chances[token])
        return [start, language, self.settings.task_to_id["transcribe"], plain], no_speech

    @torch.inference_mode()
    def transcribe(self, wave: np.ndarray) -> list[str]:
        """Return the words of up to 30 seconds of sound, by greedy search; none if nobody speaks."""
        if np.abs(wave).max() < _SILENT:
            return []
        states = self.model.model.encoder(self.bands(wave, padded=True)).last_hidden_state  # unpadded, it babbles
        prompt, no_speech = self.prompt(states)
        if no_speech > _NO_SPEECH:
            return []
        end, room = self.settings.eos_token_id, self.model.config.max_target_positions - len(prompt)
        written: list[int] = []
        cache = self.transformers.EncoderDecoderCache(*(self.transformers.DynamicCache() for _ in range(2)))
        for _ in range(min(room, 4 + math.ceil(_TOKENS_A_SECOND * len(wave) / RATE))):
            scores = self.decoder(states, written[-1:] or prompt, cache)
            scores[self.settings.suppress_tokens or []] = -math.inf  # brackets and the like, as in "[music]"
            if (token := int(scores[: end + 1].argmax())) == end:  # the special tokens all come after the end's
                break
            written.append(token)
        return self.tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False).split()
