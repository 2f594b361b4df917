"""Transcribing with Whisper, which both aligners do. The thresholds are those of its makers' `transcribe`."""

import inspect
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle import hub
from mmstyle.data import Media, cut_at_pauses, has_speech

RATE = 16_000
_NO_SPEECH, _UNSURE = (
    0.6,
    -1.0,
)  # a text is dropped past both: the probability of no speech, and its mean log-probability
_REPETITIVE = 2.4  # a text that compresses by more is written again, at the next temperature
_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_LOOPING = 4.0  # no language compresses by this much, so writing stops there
_SHORTEST = 4.0  # seconds. A longer window whose words outrun the limit on tokens is cut in two
_SURE, _ENOUGH = 0.9, 2.0  # a clip names its own language with this probability, if it has this many seconds
_ASKED, _OPENING = 8, 10  # how many clips are asked for their own language, and how many seconds of each

# Scripts that put no spaces between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}"
_WORD = regex.compile(rf"\p{{P}}*(?=[{UNSPACED}])\X[^\w\s\p{{Ps}}\p{{Pi}}]*|[^\s{UNSPACED}]+")


def split_words(text: str) -> list[str]:
    """Split a text at its spaces, and between the characters of scripts that have none. Marks stay with their word."""
    return _WORD.findall(text)


def compression_ratio(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))


class Listener:
    """A Whisper model, with its tokenizer and its prompts."""

    def __init__(self, name: str, key: str, language: str, device: torch.device) -> None:
        model = hub.load_model(name, key, "AutoModelForSpeechSeq2Seq")
        if model.config.model_type != "whisper":
            raise ValueError(f'"{name}" is a {model.config.model_type} model, and not Whisper')
        self.tokenizer, self.settings = hub.load_tokenizer(name, key), model.generation_config
        if getattr(self.settings, "no_timestamps_token_id", None) is None:
            raise ValueError(
                f'"{name}" lacks the generation_config.json that names the tokens of Whisper\'s prompt. '
                "Copy that file from the model that it was fine-tuned from"
            )
        with hub.loading(name, key) as transformers:
            self.spectrogram = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self.languages = {tag.strip("<|>"): n for tag, n in (getattr(self.settings, "lang_to_id", None) or {}).items()}
        if language and language not in (known := self.languages or ["en"]):
            raise ValueError(f'"{name}" knows no language "{language}"; choose from: {", ".join(sorted(known))}')
        keys = ("suppress_tokens", "begin_suppress_tokens", "alignment_heads")
        settings = [getattr(self.settings, key, None) or None for key in keys]
        self.fingerprint = hub.fingerprint(model, settings, sorted(self.tokenizer.get_vocab().items()))
        self.device = device
        self._last: tuple[np.ndarray, Tensor] | None = None  # a wave and its padded states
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

    def _encoded(self, wave: np.ndarray) -> Tensor:
        states = self.model.model.encoder(self.bands(wave, padded=True)).last_hidden_state  # unpadded, it babbles
        self._last = wave, states
        return states

    def unpadded_states(self, wave: np.ndarray) -> Tensor:
        """Return the encoder's [1, T, D] states of a clip at its own length, which costs far less than a window."""
        if self._last and self._last[0] is wave and len(wave) == round(self.longest * RATE):  # it had no padding
            return self._last[1]
        encoder = self.model.model.encoder
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(self.bands(wave, padded=False))))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for block in encoder.layers:
            output = block(x, None)
            x = output[0] if isinstance(output, tuple) else output
        return encoder.layer_norm(x)

    def _first_scores(self, states: Tensor) -> Tensor:
        """Return the scores of the first token: a language, or the one that says that nobody speaks."""
        return self.decoder(states, [self.settings.decoder_start_token_id]).cpu()

    def _likeliest_language(self, states: Tensor) -> tuple[str, float]:
        chance, place = self._first_scores(states)[list(self.languages.values())].softmax(0).max(0)
        return list(self.languages)[int(place)], float(chance)

    @torch.inference_mode()
    def detect_language(self, clips: Sequence[Media]) -> str:
        """Return the code of the language that these clips are in; "" if they differ, or if nobody speaks."""
        if not self.languages:
            return "en"
        window = round(self.longest * RATE)
        waves = [wave for clip in clips if has_speech(wave := clip.sound(RATE)[:window])]
        long = [wave for wave in waves if len(wave) >= _ENOUGH * RATE]
        asked = long[:: math.ceil(len(long) / _ASKED) or 1]
        found = [self._likeliest_language(self.unpadded_states(wave[: _OPENING * RATE])) for wave in asked]
        sure = {language for language, chance in found if chance > _SURE}
        if sure or not waves:
            return sure.pop() if len(sure) == 1 else ""
        in_a_row = np.concatenate(waves)[:window]  # a word alone says little
        return self._likeliest_language(self.unpadded_states(in_a_row))[0]

    def prompt(self, states: Tensor, language: str) -> list[int]:
        """Return the tokens that begin a transcript in a language, or else in the one that is heard."""
        start, plain = self.settings.decoder_start_token_id, self.settings.no_timestamps_token_id
        if not self.languages:
            return [start, plain]
        token = self.languages.get(language) or self.languages[self._likeliest_language(states)[0]]
        return [start, token, self.settings.task_to_id["transcribe"], plain]

    @torch.inference_mode()
    def transcribe(self, wave: np.ndarray, language: str) -> list[str]:
        """Return the words of up to 30 seconds of sound; none if nobody speaks."""
        if not has_speech(wave):  # Whisper writes words for silence, hiss and hum
            return []
        states, tries = self._encoded(wave), []
        prompt, generator = self.prompt(states, language), torch.Generator().manual_seed(0)
        # The token for no speech has had several names, but always this place.
        no_speech = self.settings.no_timestamps_token_id - 1
        for temperature in _TEMPERATURES:
            text, log_probability, ended = self._write(states, prompt, temperature, generator)
            if log_probability < _UNSURE and self._first_scores(states).softmax(0)[no_speech] > _NO_SPEECH:
                return []
            tries.append((ratio := compression_ratio(text), text))
            if not ended and ratio <= _LOOPING and not temperature and (seconds := len(wave) / RATE) > _SHORTEST:
                halves = cut_at_pauses(wave, RATE, 0.75 * seconds)  # some scripts take three tokens a letter
                return [word for _, half in halves for word in self.transcribe(half, language)]
            if ratio <= _REPETITIVE:
                break
        ratio, text = min(tries)
        return split_words(text) if ratio <= _LOOPING else []

    def _write(
        self, states: Tensor, prompt: list[int], temperature: float, generator: torch.Generator
    ) -> tuple[str, float, bool]:
        """Decode a text. Return it, its tokens' mean log-probability, and whether it came to its end."""
        end, total, token = self.settings.eos_token_id, 0.0, None
        suppressed = torch.tensor(self.settings.suppress_tokens or [], dtype=torch.long)  # as in "[music]"
        written: list[int] = []
        cache = self.transformers.EncoderDecoderCache(*(self.transformers.DynamicCache() for _ in range(2)))
        for step in range(1, self.model.config.max_target_positions // 2 + 1):
            scores = self.decoder(states, written[-1:] or prompt, cache).cpu().index_fill(0, suppressed, -math.inf)
            if not written:  # a transcript is never empty or a space
                scores[self.settings.begin_suppress_tokens or []] = -math.inf
            scores = scores[: end + 1].log_softmax(0)  # the special tokens all come after the end's
            drawn = (scores / temperature).softmax(0).multinomial(1, generator=generator) if temperature else None
            token = int(scores.argmax() if drawn is None else drawn)
            total += float(scores[token])
            if token == end:
                break
            written.append(token)
            if not step % 16 and compression_ratio(self._text(written)) > _LOOPING:
                break
        return self._text(written), total / (len(written) + 1), token == end

    def _text(self, tokens: list[int]) -> str:
        text = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return text.replace("\N{REPLACEMENT CHARACTER}", "").strip()  # a token may hold part of a character
