from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np
import torch
from loguru import logger
from sacrebleu.metrics import BLEU, CHRF

from mmstyle.contracts import DataSpec, Rewrites, RewritingTask
from mmstyle.recipe import option
from mmstyle_plugins.tasks._judges import (
    GrammarJudge,
    LanguageModel,
    StyleJudge,
    canonical,
    linear_probe,
    style_classifier,
)

_KEPT = 40  # the chrF against its source from which a rewrite has kept the content. Most by people pass


class Transfer(RewritingTask):
    """Rewrite each sentence in another style, and judge the style, the kept content and the fluency."""

    label_kind = "class"
    monitor, higher_is_better = "gm_self", True
    # None means much alone.
    headline = ("accuracy", "joint", "self_bleu", "gm", "references", "perplexity", "probe_content")
    editable = ("language_model", "grammar_model", "style_model", "sample")  # only scoring reads these
    meanings: ClassVar = {
        "accuracy": "the share of rewrites in which a classifier finds the wanted style",
        "second_accuracy": "accuracy by a second, pretrained classifier",
        "self_bleu": "the words shared with the source, as BLEU from 0 to 100",
        "ref_bleu": "the words shared with people's rewrites, as BLEU from 0 to 100",
        "references": "how many rewrites by people a sentence has",
        "gm_self": "the geometric mean of accuracy in percent and self_bleu",
        "gm_changed": "the geometric mean of accuracy in percent and the self_bleu of the sentences that were changed",
        "gm": "the geometric mean of accuracy in percent and ref_bleu",
        "kept": "the share of rewrites that keep the source's content",
        "unchanged": "the share of sentences that are left as they were",
        "grammatical": "the share of rewrites that a judge finds grammatical",
        "joint": "the share of rewrites that have the style, keep the content and are grammatical",
        "perplexity": "how surprising a language model finds the rewrites; lower is more fluent",
        "probe_*": "the accuracy of a classifier that reads the style from this latent space",
    }

    @attrs.frozen
    class Config:
        vocabulary: int = option(10_000, 1, 1_000_000)  # the commonest training words; the rest can only be copied
        language_model: str = ""  # a causal model's hub name or folder, for perplexity; "": leave it out
        sample: int = option(0, 0, 10**9)  # rewrite only this many validation sentences; 0: all
        grammar_model: str = ""  # a T5 that learned CoLA, for `grammatical` and `joint`; "": leave them out
        style_model: str = ""  # a pretrained encoder, for `second_accuracy`; "": leave it out

    def __init__(self, config: Config, data: DataSpec) -> None:
        if not 2 <= len(data.label_names) <= 1000:
            raise ValueError(f"it takes from 2 to 1,000 styles, and the data has {len(data.label_names):,}")
        self.config, self.outputs, self.sample = config, len(data.label_names), config.sample
        self.device = torch.device("cpu")

    def to(self, device: torch.device) -> None:
        self.device = device

    @staticmethod
    def vocabulary(config: Config) -> int:
        return config.vocabulary

    def fit(self, sentences: Sequence[str], styles: np.ndarray) -> None:
        # If a judge cannot be had, say so before training and not after.
        config, device = self.config, self.device
        self.language_model = LanguageModel(config.language_model, device) if config.language_model else None
        self.grammar_judge = GrammarJudge(config.grammar_model, device) if config.grammar_model else None
        self.style_judge = StyleJudge(config.style_model, device) if config.style_model else None
        if self.style_judge:
            self.style_judge.fit(sentences, styles)
        self.classifier = style_classifier(sentences, styles)

    def metrics(self, rewrites: Rewrites, final: bool) -> dict[str, float]:
        hits = self._hits(rewrites)
        accuracy = float(hits.mean())
        matches, changed = _matches(rewrites.outputs, [(source,) for source in rewrites.sources]), _changed(rewrites)
        self_bleu = _bleu(matches.sum(0))
        metrics = {"accuracy": accuracy, "self_bleu": self_bleu, "gm_self": _gm(accuracy, self_bleu)}
        # Where a style touches most words, a sentence left as it was adds more to BLEU than it takes from accuracy.
        metrics["gm_changed"] = _gm(float((hits & changed).mean()), _bleu(matches[changed].sum(0)))
        if all(rewrites.references):
            ref_bleu = _bleu(_matches(rewrites.outputs, rewrites.references).sum(0))
            # BLEU rises with the number of references, so a figure means nothing without it.
            references = float(np.mean([len(theirs) for theirs in rewrites.references]))
            metrics |= {"ref_bleu": ref_bleu, "references": references, "gm": _gm(accuracy, ref_bleu)}
        elif any(rewrites.references):
            logger.warning("ref_bleu and gm are left out, since only some of the sentences have references")
        if not final:
            return metrics
        kept = _kept(rewrites)
        metrics |= {"kept": float(kept.mean()), "unchanged": float(1 - changed.mean())}
        if self.grammar_judge:
            grammatical = self.grammar_judge.grammatical(rewrites.outputs)
            metrics |= {
                "grammatical": float(grammatical.mean()),
                "joint": float((hits & kept & grammatical & changed).mean()),
            }
        if self.style_judge:
            metrics["second_accuracy"] = float((self.style_judge.styles(rewrites.outputs) == rewrites.targets).mean())
        if self.language_model:
            metrics["perplexity"] = self.language_model.perplexity(rewrites.outputs)
        return metrics

    def scores(self, rewrites: Rewrites) -> np.ndarray:
        """Return GM's jackknife values. GM is no mean over sentences, but these have its mean and its variance."""
        hits, matches = self._hits(rewrites), _matches(rewrites.outputs, [(source,) for source in rewrites.sources])
        others, hit, matched = max(1, len(hits) - 1), hits.sum(), matches.sum(0)
        without = np.array([_gm((hit - h) / others, _bleu(matched - m)) for h, m in zip(hits, matches, strict=True)])
        return _gm(hits.mean(), _bleu(matched)) + others * (without.mean() - without)

    def probe(self, fitted: np.ndarray, fitted_styles: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """Read the styles with a fresh probe, since the adversary of training may just have been outrun."""
        if len(set(fitted_styles)) < 2:
            return np.full(len(latents), fitted_styles[0])
        return linear_probe(fitted.astype(np.float64), fitted_styles).predict(latents.astype(np.float64))

    def _hits(self, rewrites: Rewrites) -> np.ndarray:
        return self.classifier.predict([canonical(line) for line in rewrites.outputs]) == rewrites.targets


def _changed(rewrites: Rewrites) -> np.ndarray:
    """Say which sentences were rewritten. The classifier misreads some sources, and a copy of one must not count."""
    pairs = zip(rewrites.outputs, rewrites.sources, strict=True)
    return np.array([canonical(new) != canonical(old) for new, old in pairs])


def _kept(rewrites: Rewrites) -> np.ndarray:
    chrf, pairs = CHRF(), zip(rewrites.outputs, rewrites.sources, strict=True)
    return np.array([chrf.sentence_score(canonical(new), [canonical(old)]).score >= _KEPT for new, old in pairs])


def _matches(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Count each line's matched and total n-grams up to 4, its length and its reference's: [N, 10]."""
    bleu = BLEU(tokenize="none", force=True, effective_order=True)
    lines = zip(outputs, references, strict=True)
    scored = (bleu.sentence_score(canonical(line), [canonical(r) for r in theirs]) for line, theirs in lines)
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scored])


def _bleu(matches: np.ndarray) -> float:
    *counts, length, reference_length = matches.tolist()
    return BLEU.compute_bleu(counts[:4], counts[4:], length, reference_length, smooth_method="exp").score


def _gm(accuracy: float, bleu: float) -> float:
    return float(np.sqrt(100 * accuracy * bleu))
