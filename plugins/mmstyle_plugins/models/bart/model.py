"""A frozen BART that learns a style by restoring sentences whose style words were hidden.

Lewis et al. (2020), BART: Denoising Sequence-to-Sequence Pre-training for Natural Language Generation, Translation,
and Comprehension. https://arxiv.org/abs/1910.13461

Lample et al. (2019), Multiple-Attribute Text Rewriting. https://arxiv.org/abs/1811.00552
"""

from collections.abc import Iterable

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import Batch, Losses, ModelContext, Stream, Tokenizer, TrainingBatch
from mmstyle.hub import folder_or_name
from mmstyle.nn import grouped_parameters
from mmstyle.recipe import option
from mmstyle_plugins.models.bart.denoiser import Denoiser
from mmstyle_plugins.models.bart.lexicon import Lexicon
from mmstyle_plugins.models.bart.network import Network
from mmstyle_plugins.models.bart.noise import with_noise
from mmstyle_plugins.models.bart.pieces import Pieces
from mmstyle_plugins.models.bart.search import search, sure_rewrites

_AT_ONCE = 768  # pieces of source. Each becomes some 10 hypotheses, so this bounds the memory


class Bart(Denoiser):
    """A pretrained BART that hides a sentence's style words, and fills the gaps with the style in its norms."""

    @attrs.frozen
    class Config:
        name: str = attrs.field(default="facebook/bart-base", converter=folder_or_name)  # a hub name, or a folder
        style_dim: int = option(16, 1, 8192)  # the width of each style's learned vector
        adapter_dim: int = option(64, 0, 8192)  # the width of each adapter's bottleneck; 0: no adapters
        pieces: int = option(6000, 2, 10**6)  # new words are spelt from this many of the commonest training pieces
        ngrams: int = option(200_000, 1, 10**7)  # how many of the commonest n-grams tell which words carry a style
        threshold: float = option(1.5, 0.25, 100)  # a word that adds this much to a style's logit is a marker of it
        blank: float = option(0.4, 0, 1)  # the share of training sentences hidden whole, which teaches fluency
        beam: int = option(4, 1, 100)  # the fillings that are tried for each set of gaps

    group_names = ("backbone", "norm", "adapter", "head")
    editable = ("beam",)  # only rewriting reads these

    @staticmethod
    def style_dim(config: Config) -> int:
        return config.style_dim

    @staticmethod
    def tokenizer(config: Config) -> Tokenizer:
        return Pieces(config.name)

    def __init__(self, config: Config, context: ModelContext) -> None:
        pieces = Pieces(config.name)
        network = Network(config.name, context.norm, config.style_dim, config.adapter_dim)
        super().__init__(pieces, network, nn.Embedding(context.outputs, config.style_dim), config.ngrams, config.pieces)
        self.config = config
        self.lexicon: Lexicon | None = (
            None  # derived when it is first needed, and again after the counts or weights change
        )
        self.register_load_state_dict_post_hook(lambda model, _: setattr(model, "lexicon", None))

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return grouped_parameters(self, {"backbone": [self.network]})

    def measure(self, batches: Iterable[Batch]) -> None:
        super().measure(batches)
        self.lexicon = None

    def losses(self, batch: TrainingBatch) -> Losses:
        """Restore each sentence from a copy with gaps. Where it has a known rewrite, learn to write that too."""
        if self.network.words.requires_grad:
            self.lexicon = None
        text, own, styles = batch.text, batch.label, self.styles.num_embeddings
        other = (own + torch.randint_like(own, 1, styles)) % styles
        evidence = (self.evidence(text) * (F.one_hot(own, styles) - F.one_hot(other, styles))[:, None]).sum(-1)
        gapped = with_noise(self, text, evidence, self.config.threshold, self.config.blank)
        losses = {"restoration": -self.log_likelihood(text, self.network.remember(gapped, self.styles(own))).sum(1)}
        if batch.target is not None:
            paired = batch.target.mask.any(1)
            self.paired |= paired.any()
            source = self.network.remember(text, self.styles((own + 1) % styles))
            losses["pairs"] = -self.log_likelihood(batch.target, source).sum(1) * paired
        return losses

    def own_pair_losses(self, batch: TrainingBatch) -> Losses:
        """Rewrite the sentences by their gaps, and learn to write each sure rewrite from its source, and back.

        The decoder then sees the words that it replaces, which a gap hides. The way back is back-translation
        (Lample et al., 2019), whose targets are people's own sentences.
        """
        own, styles = batch.label, self.styles.num_embeddings
        other = (own + torch.randint_like(own, 1, styles)) % styles
        sources = [ids[mask].tolist() for ids, mask in zip(*batch.text, strict=True)]
        with torch.no_grad(), torch.autocast(own.device.type, enabled=False):
            made = sure_rewrites(self._lexicon(), sources, other, self.config.beam)
        loss = self.counts.new_zeros(len(own))
        if rows := list(made):
            self.paired.fill_(True)
            real, rewritten = [sources[row] for row in rows], [list(made[row]) for row in rows]
            memory = self.network.remember(
                self.stream(real + rewritten), self.styles(torch.cat([other[rows], own[rows]]))
            )
            log_p = self.log_likelihood(self.stream(rewritten + real), memory).sum(1)  # [2 · pairs]
            loss = loss.index_add(0, own.new_tensor(rows * 2), -log_p)
        return {"pairs": loss}

    def _lexicon(self) -> Lexicon:
        if self.lexicon is None or self.lexicon.centre.device != self.counts.device:
            self.lexicon = Lexicon(self, self.config.threshold)
        return self.lexicon

    def rewrite(
        self, text: Stream, to: Tensor, strength: float = 1.0, beam: int | None = None
    ) -> list[list[int] | str]:
        """Rewrite sentence b in the style `to[b]`, or give the reason to leave it."""
        sources, stop = [ids[mask].tolist() for ids, mask in zip(*text, strict=True)], self.pieces.full_stop
        # Where most training sentences have a full stop, the model takes one without a last mark for cut off.
        usual = bool(2 * self.counts[stop] > self.counts[self.network.end])
        lent = [usual and self.pieces.decode(ids)[-1:].isalnum() for ids in sources]
        sources = [ids + [stop] * end for ids, end in zip(sources, lent, strict=True)]
        size, answers = max(1, _AT_ONCE // text.mask.shape[1]), []
        for part in (slice(start, start + size) for start in range(0, len(sources), size)):
            answers += search(self._lexicon(), sources[part], to[part], strength, beam or self.config.beam)
        return [
            answer if isinstance(answer, str) else list(answer[:-1] if end and answer[-1] == stop else answer)
            for answer, end in zip(answers, lent, strict=True)
        ]
