"""Forced alignment: the likeliest path of a transcript's letters through a CTC model's frames.

Graves et al. 2006, "Connectionist Temporal Classification", https://doi.org/10.1145/1143844.1143891
Baevski et al. 2020, "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech Representations",
https://arxiv.org/abs/2006.11477
"""

import unicodedata
from collections.abc import Sequence

import attrs
import numpy as np
import torch

from mmstyle import hub
from mmstyle.contracts import Aligner, MediaContext
from mmstyle.data import Media, cut_at_pauses
from mmstyle.recipe import option
from mmstyle_plugins.aligners._listener import RATE, Listener

_KEY = "aligner.ctc.name"
_FOR_TRAINING = tuple(f"{family}.masked_spec_embed" for family in ("wav2vec2", "hubert", "wavlm"))
_LONGEST = 20.0  # seconds in one pass
_ANY = -1  # the column of a letter that the model lacks
_FITS = 0.45  # the mean probability of its letters, under which a transcript is probably another clip's


class CTC(Aligner):
    """Word times from wav2vec2's letters. English, unless you name a model of another language."""

    mismatch = False

    @attrs.frozen
    class Config:
        # the hub name or folder of a CTC model whose tokens are letters
        name: str = attrs.field(default="facebook/wav2vec2-base-960h", converter=hub.folder_or_name)
        # the Whisper model that writes the words of clips that have none
        transcriber: str = attrs.field(default="openai/whisper-base", converter=hub.folder_or_name)
        language: str = "en"  # the language that it transcribes; "": find it once for the corpus
        widen: float = option(0.06, 0, 1)  # seconds added to each side of a word, since a letter fires only briefly

    def __init__(self, config: Config, context: MediaContext) -> None:
        model = hub.load_model(config.name, _KEY, "AutoModelForCTC", optional=_FOR_TRAINING)
        tokenizer = hub.load_tokenizer(config.name, _KEY)
        self.inputs = hub.load_preprocessor(config.name, _KEY)
        self.blank, self.space = tokenizer.pad_token_id, tokenizer.convert_tokens_to_ids("|")
        self.letters = {c.lower(): n for c, n in tokenizer.get_vocab().items() if len(c) == 1 and n != self.space}
        self.listener = Listener(config.transcriber, "aligner.ctc.transcriber", config.language, context.device)
        self.config, self.device = config, context.device
        used = torch.nn.ModuleList([*model.base_model.children(), model.lm_head])
        settings = getattr(self.inputs, "do_normalize", None), sorted(self.letters.items()), self.blank, self.space
        self.fingerprint = hub.fingerprint(used, settings) + self.listener.fingerprint
        self.language, self.detect_language = config.language, self.listener.detect_language
        self.model = model.to(context.device)

    @torch.inference_mode()
    def align(self, media: Media, words: Sequence[str] | None) -> tuple[Sequence[str], np.ndarray]:
        wave = media.sound(RATE)
        pieces = cut_at_pauses(wave, RATE, min(_LONGEST, self.listener.longest))
        if words is None:
            words = [word for _, piece in pieces for word in self.listener.transcribe(piece, self.language)]
        if not words:
            return words, np.zeros((0, 2))
        seconds, scores = len(wave) / RATE, [self._scores(piece) for _, piece in pieces]
        starts = [
            start + np.arange(len(x)) * len(piece) / RATE / len(x)
            for (start, piece), x in zip(pieces, scores, strict=True)
        ]
        times = self._times(np.concatenate(scores), np.append(np.concatenate(starts), seconds), words)
        return words, widened(times, self.config.widen, seconds)

    def _scores(self, wave: np.ndarray) -> np.ndarray:
        """Return the log-probability of each token in each frame, as [T, tokens]."""
        wave = np.pad(wave, (0, max(0, RATE // 10 - len(wave))))
        values = self.inputs(wave, sampling_rate=RATE, return_tensors="pt").input_values.to(self.device)
        return self.model(values).logits[0].log_softmax(1).cpu().numpy()

    def _times(self, scores: np.ndarray, edges: np.ndarray, words: Sequence[str]) -> np.ndarray:
        spelt = [self._spelling(word) for word in words]
        tokens = np.array([token for word in spelt for token in (*word, self.space)][:-1])
        any_letter = scores[:, list(self.letters.values())].max(1, keepdims=True)
        path = best_path(np.concatenate([scores, any_letter], axis=1), tokens, self.blank)
        if path is None:  # more letters than frames
            self.mismatch, even = True, np.linspace(0, edges[-1], len(words) + 1)
            return np.stack([even[:-1], even[1:]], axis=1)
        frames = np.flatnonzero(path % 2)
        at = path[frames] // 2  # the token of each frame that is not blank
        known = ~np.isin(tokens[at], (_ANY, self.space))
        self.mismatch = not known.any() or np.exp(scores[frames, tokens[at]][known]).mean() < _FITS
        stops = np.cumsum([len(word) + 1 for word in spelt]) - 1
        firsts = stops - [len(word) for word in spelt]
        return edges[
            np.stack([frames[np.searchsorted(at, firsts)], frames[np.searchsorted(at, stops) - 1] + 1], axis=1)
        ]

    def _spelling(self, word: str) -> list[int]:
        """Spell a word in the model's letters. Accents go, and what it lacks, such as digits, matches any letter."""
        tokens = []
        for character in unicodedata.normalize("NFC", word).lower().replace("’", "'"):
            for plain in [character] if character in self.letters else unicodedata.normalize("NFKD", character):
                if plain in self.letters:
                    tokens.append(self.letters[plain])
                elif plain.isalnum():
                    tokens += [_ANY] * (3 if plain.isdigit() else 1)
        return tokens or [_ANY]


def best_path(scores: np.ndarray, tokens: np.ndarray, blank: int) -> np.ndarray | None:
    """Run Viterbi over [T, columns] scores, and give each frame's state: 2k + 1 for token k, and even for a blank."""
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    if len(tokens) > len(scores):
        return None
    leap = np.full(len(states), -np.inf)  # the blank between two tokens may be left out, unless they are the same
    leap[3::2][(tokens[1:] != tokens[:-1]) | (tokens[1:] == _ANY)] = 0
    total = np.full(len(states) + 2, -np.inf)  # with two states before the first, which are never reached
    total[2:4] = scores[0, states[:2]]
    moves = np.zeros((len(scores), len(states)), np.uint8)
    for frame in range(1, len(scores)):
        ways = np.stack([total[2:], total[1:-1], total[:-2] + leap])
        moves[frame] = ways.argmax(0)
        total[2:] = ways.max(0) + scores[frame, states]
    if total[-2:].max() == -np.inf:
        return None
    path = [len(states) - 2 + int(total[-2:].argmax())]
    for move in moves[:0:-1]:
        path.append(path[-1] - int(move[path[-1]]))
    return np.array(path[::-1])


def widened(times: np.ndarray, by: float, seconds: float) -> np.ndarray:
    """Widen each of [W, 2] intervals on both sides, as far as the middle of the gap to its neighbour."""
    limits = np.concatenate([[0], (times[:-1, 1] + times[1:, 0]) / 2, [seconds]])
    return np.stack([np.maximum(times[:, 0] - by, limits[:-1]), np.minimum(times[:, 1] + by, limits[1:])], axis=1)
