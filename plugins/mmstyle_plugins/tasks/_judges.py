"""The judges of a rewrite. Nothing here takes part in training or decoding.

scikit-learn is imported where it is used, since every run imports every task.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import regex as re
import torch
import torch.nn.functional as F

from mmstyle import UserError, hub

_FITTED = 1000  # training sentences that the second judge of style is fitted to, at least 10 of each style
_MAX_PIECES = 256  # of a line, that a judge of grammar or style reads
_CLITICS = "s|m|re|ve|ll|d"
# The scripts that are written without spaces, and their marks.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=SA}\u3001-\u303f！，：；？（）"
_SPELLINGS = [  # published outputs and references each tokenise in their own way
    (r"[‘’]", "'"),
    (r"[“”]", '"'),
    (rf"(?=[{_UNSPACED}\p{{Extended_Pictographic}}])\X", r" \g<0> "),  # each such character or emoji is a token
    (r"_ ?num ?_|\d+([.,:]\d+)*", " _num_ "),
    (r"n ?' ?t\b", " n't"),
    (rf"' ?({_CLITICS})\b", r" '\1"),
    (r'\.\.+|[-.,!?;:()$"/]', r" \g<0> "),
]


def canonical(line: str) -> str:
    """Put a line in lower case, with one spelling of numbers and clitics, and marks apart from words."""
    line = line.lower()
    for pattern, replacement in _SPELLINGS:
        line = re.sub(pattern, replacement, line)
    return " ".join(line.split())


def style_classifier(lines: Sequence[str], styles: np.ndarray) -> Any:
    """Fit logistic regression on the tf-idf of words and word pairs."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline

    terms = TfidfVectorizer(analyzer="word", token_pattern=r"\S+", ngram_range=(1, 2), sublinear_tf=True)
    lines = [canonical(line) for line in lines]
    counts = Counter(word for line in lines for word in set(line.split()))
    terms.min_df = 2 if len(lines) >= 100 and max(counts.values(), default=0) > 1 else 1
    regression = LogisticRegression(C=10, class_weight="balanced", solver="liblinear", random_state=0)
    return make_pipeline(terms, OneVsRestClassifier(regression)).fit(lines, styles)


def linear_probe(latents: np.ndarray, styles: np.ndarray, c: float = 1.0) -> Any:
    """Fit logistic regression on standardised latents. Unstandardised, one could hide its style by being small."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=5000)).fit(latents, styles)


class LanguageModel:
    """A causal model from the hub or a folder, which reads each line as prose."""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        with _optional("language_model", "perplexity") as key:
            self.tokenizer = hub.load_tokenizer(name, key)
            self.model = hub.load_model(name, key, "AutoModelForCausalLM").to(device)
        self.start = self.tokenizer.bos_token_id
        if self.start is None:
            raise UserError(f'{key}: "{name}" has no start token, so it is no causal model')

    @torch.no_grad()
    def perplexity(self, lines: Sequence[str]) -> float:
        """Compute the perplexity over all the tokens of all the lines."""
        by_length: dict[int, list[list[int]]] = {}  # so that nothing needs padding
        for ids in self.tokenizer([_prose(line) for line in lines], add_special_tokens=False)["input_ids"]:
            by_length.setdefault(len(ids), []).append([self.start, *ids])
        by_length.pop(0, None)
        nats = count = 0.0
        for length, rows in by_length.items():
            for batch in torch.tensor(rows, device=self.model.device).split(max(1, 512 // length)):
                logits = self.model(batch[:, :-1]).logits.float()
                nats += F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="sum").item()
                count += len(batch) * length
        return math.exp(nats / max(1, count))


class GrammarJudge:
    """A T5, asked what it learned from the Corpus of Linguistic Acceptability: is this English sentence acceptable?"""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        with _optional("grammar_model", "grammatical and joint") as key:
            self.tokenizer = hub.load_tokenizer(name, key)
            self.model = hub.load_model(name, key, "AutoModelForSeq2SeqLM").to(device)
        answers = self.tokenizer(["acceptable", "unacceptable"], add_special_tokens=False)["input_ids"]
        self.yes, self.no = (ids[0] for ids in answers)
        if self.model.config.model_type != "t5" or self.yes == self.no:
            raise UserError(f'{key}: "{name}" is no T5 that judges English grammar; try google-t5/t5-base')

    @torch.no_grad()
    def grammatical(self, lines: Sequence[str]) -> np.ndarray:
        verdicts = np.zeros(len(lines), bool)
        for rows, ids in _by_length(self.tokenizer, [f"cola sentence: {_prose(line)}" for line in lines]):
            ids = ids.to(self.model.device)
            start = torch.full_like(ids[:, :1], self.model.config.decoder_start_token_id)
            logits = self.model(ids, decoder_input_ids=start, use_cache=False).logits[:, 0]
            verdicts[rows] = (logits[:, self.yes] > logits[:, self.no]).tolist()
        return verdicts & np.array([bool(line.strip()) for line in lines])


class StyleJudge:
    """Logistic regression on a frozen encoder's mean state. It counts no words, so it shares nothing with markers."""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        with _optional("style_model", "second_accuracy") as key:
            self.tokenizer = hub.load_tokenizer(name, key)
            self.model = hub.load_model(name, key, optional=("pooler",)).to(device)
        if self.model.config.is_encoder_decoder:
            raise UserError(f'{key}: "{name}" has a decoder; name an encoder, such as a BERT')

    def fit(self, lines: Sequence[str], styles: np.ndarray) -> None:
        rng, kinds = np.random.default_rng(0), np.unique(styles)
        each = max(10, _FITTED // len(kinds))
        rows = np.concatenate([rng.permutation(np.flatnonzero(styles == style))[:each] for style in kinds])
        # A strong penalty, since there are nearly as many features as sentences.
        self.probe = linear_probe(self._states([lines[row] for row in rows]), styles[rows], c=0.01)

    def styles(self, lines: Sequence[str]) -> np.ndarray:
        return self.probe.predict(self._states(lines))

    @torch.no_grad()
    def _states(self, lines: Sequence[str]) -> np.ndarray:
        states = np.zeros((len(lines), self.model.config.hidden_size))
        for rows, ids in _by_length(self.tokenizer, [_prose(line) or "." for line in lines]):
            states[rows] = self.model(ids.to(self.model.device)).last_hidden_state.mean(1).float().cpu().numpy()
        return states


@contextmanager
def _optional(option: str, metrics: str) -> Iterator[str]:
    """Return an option's key, and add to a failure in the block that scoring can do without that judge."""
    try:
        yield f"task.transfer.{option}"
    except UserError as error:
        raise UserError(f'{error}. Or set it to "", to leave {metrics} out') from error


def _by_length(tokenizer: Any, texts: list[str]) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Return batches of texts that have one length, and so need no padding: their rows, and their [B, T] ids."""
    encoded = tokenizer(texts, truncation=True, max_length=min(_MAX_PIECES, tokenizer.model_max_length))["input_ids"]
    by_length: dict[int, list[int]] = {}
    for row, ids in enumerate(encoded):
        by_length.setdefault(len(ids), []).append(row)
    for length, rows in by_length.items():
        for batch in torch.tensor(rows).split(max(1, 1024 // length)):
            yield batch.tolist(), torch.tensor([encoded[row] for row in batch])


def _prose(line: str) -> str:
    """Space a line as prose, so that the model judges the words and not the corpus's spacing."""
    words = [{"_num_": "5", "i": "I"}.get(word, word) for word in canonical(line).split()]
    text = "".join(word if re.match(r"n't|'\w|[.,!?;:]", word) else f" {word}" for word in words).strip()
    text = re.sub(rf" ?([{_UNSPACED}]) ?", r"\1", text)
    return text[:1].upper() + text[1:]
