"""Word times from Whisper's attention to the sound, by dynamic time warping.

Radford et al. 2022, "Robust Speech Recognition via Large-Scale Weak Supervision", https://arxiv.org/abs/2212.04356
"""

import difflib
from collections.abc import Sequence

import attrs
import numpy as np
import regex
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from mmstyle import hub
from mmstyle.contracts import Aligner, MediaContext
from mmstyle.data import Media, cut_at_pauses
from mmstyle_plugins.aligners._listener import RATE, UNSPACED, Listener

_STEP = 0.02  # seconds from one state to the next
_EARLY = 0.09  # seconds by which the attention runs ahead of the sound


class Whisper(Aligner):
    """Word times from Whisper's attention. Any language, and less exact."""

    @attrs.frozen
    class Config:
        # a Whisper model's hub name or folder
        name: str = attrs.field(default="openai/whisper-base", converter=hub.folder_or_name)
        language: str = ""  # the spoken language's code, such as "de"; "": find it once for the corpus

    def __init__(self, config: Config, context: MediaContext) -> None:
        self.listener = Listener(config.name, "aligner.whisper.name", config.language, context.device)
        self.language, self.detect_language = config.language, self.listener.detect_language
        self.fingerprint, shape = self.listener.fingerprint, self.listener.model.config
        layers = range(shape.decoder_layers // 2, shape.decoder_layers)
        upper = [(layer, head) for layer in layers for head in range(shape.decoder_attention_heads)]
        self.heads = getattr(self.listener.settings, "alignment_heads", None) or upper  # those that follow the sound
        self.room = shape.max_target_positions - 4  # tokens after the prompt

    @torch.inference_mode()
    def align(self, media: Media, words: Sequence[str] | None) -> tuple[Sequence[str], np.ndarray]:
        wave = media.sound(RATE)
        pieces = cut_at_pauses(wave, RATE, self.listener.longest)
        if words is not None and len(pieces) == 1:
            return words, self._times(wave, words)
        heard = [self.listener.transcribe(piece, self.language) for _, piece in pieces]
        times = [start + self._times(piece, said) for (start, piece), said in zip(pieces, heard, strict=True)]
        transcript = [word for said in heard for word in said]
        if words is None:
            return transcript, np.concatenate(times)
        # Nothing says which words fall into which piece, so they take their times from the words that were heard.
        return words, borrowed(words, transcript, np.concatenate(times), len(wave) / RATE)

    def _times(self, wave: np.ndarray, words: Sequence[str]) -> np.ndarray:
        tokenizer, seconds = self.listener.tokenizer, len(wave) / RATE
        spaced = (word if regex.match(f"[{UNSPACED}]", word) else f" {word}" for word in words)
        pieces = [tokenizer.encode(word, add_special_tokens=False) for word in spaced]
        tokens = [token for word in pieces for token in word]
        if not 0 < len(tokens) <= self.room:
            return borrowed(words, [], np.zeros((0, 2)), seconds)
        starts = warp(self._attention(wave, tokens).cpu().numpy())  # of each token, and of the end
        edges = (starts[np.cumsum([0, *map(len, pieces)])] * _STEP + _EARLY).clip(0, seconds)
        return np.stack([edges[:-1], edges[1:]], axis=1)

    def _attention(self, wave: np.ndarray, tokens: list[int]) -> Tensor:
        """Score how much the decoder looks at each state while it writes each token, as [tokens + 1, T]."""
        layers = self.listener.model.model.decoder.layers
        states = self.listener.unpadded_states(wave)  # given the words, Whisper needs no padding
        prompt = self.listener.prompt(states, self.language)

        queries: list[Tensor] = []
        hooks = [
            layer.encoder_attn.q_proj.register_forward_hook(lambda *call: queries.append(call[2])) for layer in layers
        ]
        try:
            self.listener.decoder(states, prompt + tokens)
        finally:
            for hook in hooks:
                hook.remove()
        weights = []
        for layer, head in self.heads:
            attention = layers[layer].encoder_attn
            q, k = (
                rearrange(x, "1 t (h d) -> h t d", h=attention.num_heads)[head]
                for x in (queries[layer][:, len(prompt) - 1 :], attention.k_proj(states))
            )
            weights.append((q @ k.T / q.shape[1] ** 0.5).softmax(1))
        stacked = torch.stack(weights)  # [heads, tokens + 1, T]
        scores = (stacked - stacked.mean(1, keepdim=True)) / (stacked.std(1, correction=0, keepdim=True) + 1e-9)
        return F.pad(scores, (3, 3), mode="replicate").unfold(2, 7, 1).median(3).values.mean(0)


def warp(scores: np.ndarray) -> np.ndarray:
    """Find the best path through [tokens, T] scores that never goes back, and give each token's first frame."""
    total = np.cumsum(scores[0], dtype=np.float64)  # of the best path to each frame of this row
    entries = []
    for row in scores[1:]:
        run = np.cumsum(row, dtype=np.float64)
        before = np.concatenate([[-np.inf], total[:-1]])
        gain = np.maximum(total, before) - (run - row)  # of entering the row here: from above, or on the diagonal
        best = np.maximum.accumulate(gain)
        entries.append((np.maximum.accumulate(np.where(gain == best, np.arange(len(row)), 0)), before > total))
        total = best + run
    starts, frame = [], scores.shape[1] - 1
    for entry, diagonal in reversed(entries):
        starts.append(entry[frame])
        frame = starts[-1] - diagonal[starts[-1]]
    return np.array([0, *reversed(starts)])


def borrowed(words: Sequence[str], heard: Sequence[str], times: np.ndarray, seconds: float) -> np.ndarray:
    """Give each word the times of its match among the `heard` ones, and spread the others evenly between."""
    ours, theirs = (["".join(filter(str.isalnum, word.casefold())) for word in text] for text in (words, heard))
    places, known = [0.0], [0.0]  # word k spans the places from k to k + 1
    for start, other, count in difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks():
        for k in range(count):
            places += [start + k + 0.001, start + k + 0.999]
            known += list(times[other + k])
    spans = np.arange(len(words))[:, None] + np.array([0.001, 0.999])
    return np.interp(spans, [*places, len(words)], [*known, max(seconds, known[-1])])
