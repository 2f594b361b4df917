"""A transformer VAE that parts a sentence's style from its content. Its losses come from the paper below.

John et al. (2019), Disentangled Representation Learning for Non-Parallel Text Style Transfer.
https://arxiv.org/abs/1808.04339
"""

from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

import attrs
import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from mmstyle.contracts import FIRST_WORD, Batch, ModelContext, NormSite, Rewriter, Stream
from mmstyle.nn import grouped_parameters, masked_mean
from mmstyle.recipe import option
from mmstyle_plugins.models.vae.beam import beam_search
from mmstyle_plugins.models.vae.decoder import Decoder
from mmstyle_plugins.models.vae.markers import Markers, neighbours, with_gaps
from mmstyle_plugins.models.vae.search import Judge, search

END, START, GAP, RARE = 0, 1, 2, 3  # below FIRST_WORD; END is also what padding holds
_STYLE_SAMPLE = 2000  # sentences of each style that give its mean
_GROWTH = 6  # words by which a rewrite may be longer than its source


class Gaussian(NamedTuple):
    mean: Tensor
    log_variance: Tensor

    def sample(self) -> Tensor:
        return self.mean + torch.randn_like(self.mean) * (self.log_variance / 2).exp()

    def kl(self) -> Tensor:
        """Compute the KL divergence from the standard normal, summed over the last axis."""
        mean, log_variance = self.mean.float(), self.log_variance.float()
        return (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1) / 2


class Content(NamedTuple):
    latent: Gaussian  # [B, S, d_c]; S is 1 for the token latent
    mask: Tensor  # [B, S]
    ids: Tensor  # [B, S]: the word at each step, for the copy path


class Latents(NamedTuple):
    style: Gaussian  # [B, d_s]
    content: Content

    @property
    def s(self) -> Tensor:  # [B, d_s]
        return self.style.mean

    @property
    def c(self) -> Tensor:  # [B, d_c]
        return masked_mean(self.content.latent.mean, self.content.mask)

    def kl(self) -> tuple[Tensor, Tensor]:  # of the style and of the content, [B] each
        return self.style.kl(), (self.content.latent.kl() * self.content.mask).sum(1)


class VAE(Rewriter, nn.Module):
    """The disentangling VAE: a sentence becomes a style latent and a content latent, and is written back from them.

    The defaults are the poster's model. Each option from `marker_ratio` on switches on one addition to it.
    """

    @attrs.frozen
    class Config:
        content: Literal["token", "memory"] = "token"  # CNT's one vector, or a convolution over all the states
        style_dim: int = option(16, 1, 8192)  # d_s, the width of the style latent
        content_dim: int = option(128, 1, 8192)  # d_c, the width of each content vector
        layers: int = option(2, 1, 256)  # the number of blocks in the decoder, which is as wide as the backbone
        heads: int = option(4, 1, 256)  # the number of attention heads
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate
        beam: int = option(1, 1, 100)  # the width of the beam search; 1: greedy search
        marker_ratio: float = option(0.0, 0, 1e6)  # hide from the content the words this much commoner in one style
        noise: float = option(0.0, 0, 1)  # in training, hide this share of the other words too
        spans: bool = False  # one gap for a run of hidden words, so that a rewrite may insert and delete
        copy: bool = False  # let the decoder point at a word of its source, which carries unseen names over
        stop_words: int = option(0, 0, 10**6)  # leave this many commonest words, and the markers, out of the bag
        mean_style: float = option(0.0, 0, 1)  # the share of training sentences decoded from their class's style
        rerank: float = option(0.0, 0, 1000)  # the weight of the style head in choosing among the beam's rewrites
        retries: int = option(0, 0, 20)  # times to hide more and write again, while the style head is unconvinced
        first_ratio: float = option(0.0, 0, 1e6)  # `marker_ratio` for a rewrite's first try; 0: the same

        def __attrs_post_init__(self) -> None:
            if 0 < self.marker_ratio <= 1:
                raise ValueError("marker_ratio must be above 1, or 0 to hide no markers")
            if (self.retries or self.first_ratio) and not self.marker_ratio:
                raise ValueError("retries and first_ratio hide markers, so they need a marker_ratio; or set them to 0")
            if 0 < self.first_ratio < self.marker_ratio:
                raise ValueError("first_ratio must be at least marker_ratio, or 0")
            if self.retries and not self.rerank:
                raise ValueError("retries needs a rerank weight, to choose among the tries")

    group_names = ("backbone", "norm", "head", "adversary")
    editable = ("beam", "rerank", "retries", "first_ratio")  # only rewriting reads these
    class_styles: Tensor  # [styles, d_s]: each class's mean style latent

    @staticmethod
    def style_dim(config: Config) -> int:
        return config.style_dim

    def __init__(self, config: Config, context: ModelContext) -> None:
        super().__init__()
        self.config, self.vocabulary = config, context.data.vocabulary
        self.batch_losses = config.mean_style > 0  # a class's mean is taken over the batch
        self.backbone = context.backbone()
        dim, d_s, d_c, styles = self.backbone.embed_dim, config.style_dim, config.content_dim, context.outputs
        if dim % config.heads:
            raise ValueError(f"its heads, {config.heads}, do not divide the backbone's width, {dim}")
        if config.copy and config.content == "token":
            raise ValueError('copy needs content = "memory": one vector has no words to point at')

        self.stl_cnt = nn.Parameter(torch.randn(2, dim))
        self.to_style = nn.Linear(self.backbone.dim, 2 * d_s)
        self.reach = 3 if config.content == "memory" else 1
        self.to_content = nn.Conv1d(self.backbone.dim, 2 * d_c, self.reach, padding="same")
        for layer, width in ((self.to_style, d_s), (self.to_content, d_c)):
            nn.init.constant_(layer.get_parameter("bias")[width:], -4.0)  # little noise, until there is a signal
        sites = [NormSite(dim, d_s, layer, config.layers, causal=True) for layer in range(config.layers)]
        self.decoder = Decoder(sites, context.norm, config.heads, config.dropout, d_c, self.vocabulary, config.copy)

        self.style_head, self.words_head = nn.Linear(d_s, styles), nn.Linear(d_c, self.vocabulary)
        self.style_adversary, self.words_adversary = nn.Linear(d_c, styles), nn.Linear(d_s, self.vocabulary)
        self.markers = Markers(styles, self.vocabulary)
        self.register_buffer("class_styles", torch.zeros(styles, d_s))
        self._require_two_way_backbone()

    # Encoding

    def known(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(ids >= self.vocabulary, RARE)

    def _states(self, text: Stream) -> Stream:
        """Run the encoder over [STL, CNT, words]: [B, 2 + T, dim]."""
        words = self.backbone.embed(Stream(self.known(text.values), text.mask))
        x = torch.cat([repeat(self.stl_cnt, "t d -> b t d", b=len(words)), words], dim=1)
        mask = F.pad(text.mask, (2, 0), value=True)
        return Stream(self.backbone(x, None, mask), mask)

    def _style(self, states: Stream) -> Gaussian:
        return Gaussian(*self.to_style(states.values[:, 0]).chunk(2, dim=-1))

    def _content(self, states: Stream, text: Stream) -> Content:
        steps = slice(1, None if self.config.content == "memory" else 2)  # from CNT on, or CNT alone
        x, mask = states.values[:, steps], states.mask[:, steps]
        convolved = self.to_content(rearrange(x * mask[..., None], "b s d -> b d s"))
        latent = Gaussian(*rearrange(convolved, "b (two d) s -> two b s d", two=2))
        return Content(latent, mask, F.pad(text.values, (2, 0), value=START)[:, steps])

    def _hidden(self, text: Stream) -> Tensor:
        """Mark the words that the content pass does not see: [B, T]."""
        config, ids = self.config, self.known(text.values)
        hidden = text.mask & (self.markers.ratios()[ids] > (config.marker_ratio or torch.inf))
        if not self.training:
            return hidden
        draws = torch.rand(3, *ids.shape, device=ids.device)
        hidden = (hidden & (draws[0] < 0.85)) | (draws[1] < config.noise)  # it must learn to copy a marker too
        if config.spans:  # a gap should sometimes stand for a phrase
            before, after = neighbours(hidden & text.mask)
            hidden = hidden | ((before | after) & (draws[2] < 3 * config.noise))
        return hidden

    def encode(self, text: Stream) -> Latents:
        states = self._states(text)
        style = self._style(states)
        if self.config.marker_ratio or self.config.noise:  # the style is read from all words, the content is not
            text = with_gaps(text, self._hidden(text), GAP, self.config.spans)
            states = self._states(text)
        return Latents(style, self._content(states, text))

    def style_of(self, text: Stream) -> Tensor:  # [B, d_s]
        return self._style(self._states(text)).mean

    def latents(self, text: Stream) -> dict[str, Tensor]:
        latents = self.encode(text)
        return {"style": latents.s, "content": latents.c}

    # Training

    def reconstruction(self, latents: Latents, batch: Batch) -> Tensor:
        """Compute −log p(x | s, c) from one sample of the latents, summed over the words and the end: [B]."""
        style, content = latents.style.sample(), latents.content
        if self.config.mean_style:  # transfer will give a class's mean, so the decoder should have met one
            same = (batch.label[:, None] == batch.label).to(style.dtype)
            swapped = torch.rand_like(style[:, :1]) < self.config.mean_style
            style = torch.where(swapped, same @ style / same.sum(1, keepdim=True), style)
        ids, mask = batch.text.values * batch.text.mask, F.pad(batch.text.mask, (1, 0), value=True)
        inputs, targets = F.pad(ids, (1, 0), value=START), F.pad(ids, (0, 1), value=END)
        memory = self.decoder.remember(style, content.latent.sample(), content.mask)
        log_p = self.decoder(self.backbone.embed(Stream(self.known(inputs), mask)), mask, memory)

        ways = log_p.gather(-1, self.known(targets)[..., None])  # [B, T, 1]: to write the word
        if self.config.copy:  # ... or to point at it, which is the only way for a rare word that is there
            holds = (targets[..., None] == content.ids[:, None]) & content.mask[:, None]  # [B, T, S]
            ways = ways.masked_fill((targets >= self.vocabulary)[..., None] & holds.any(-1, keepdim=True), -1e4)
            ways = torch.cat([ways, log_p[..., self.vocabulary :].masked_fill(~holds, -1e4)], dim=-1)
        return -(ways.logsumexp(-1) * mask).sum(1)

    def bag_of_words(self, text: Stream) -> Tensor:
        """Compute t_c, each word's share of the sentence: [B, V]. All zero if none of its words counts."""
        config, ids = self.config, self.known(text.values)
        counted = text.mask & (ids >= FIRST_WORD + config.stop_words)  # the vocabulary is sorted by frequency
        if config.stop_words and config.marker_ratio:
            counted = counted & (self.markers.ratios()[ids] <= config.marker_ratio)
        bag = self.class_styles.new_zeros(len(ids), self.vocabulary).scatter_add_(1, ids, counted.float())
        return bag / bag.sum(1, keepdim=True).clamp(min=1)

    def measure(self, batches: Iterable[Batch]) -> None:
        """Count the words of each style, and average each style's latent."""
        self.markers.counts.zero_()
        total, seen = torch.zeros_like(self.class_styles), torch.zeros_like(self.class_styles[:, 0])
        for batch in batches:
            self.markers.count(batch.text, batch.label)
            if (wanted := seen[batch.label] < _STYLE_SAMPLE).any():
                text = Stream(batch.text.values[wanted], batch.text.mask[wanted])
                members = F.one_hot(batch.label[wanted], len(seen)).T.float()  # [styles, B]
                total, seen = total + members @ self.style_of(text), seen + members.sum(1)
        self.class_styles.copy_(total / seen.clamp(min=1)[:, None])

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        claims: dict[str, list[nn.Module]] = {
            "backbone": [self.backbone, self.decoder],
            "adversary": [self.style_adversary, self.words_adversary],
        }
        return grouped_parameters(self, claims)

    # Transfer

    def write(self, style: Tensor, content: Content, limits: Tensor, beam: int) -> tuple[Tensor, Tensor]:
        """Decode the content's mean by beam search: ids [B, beam, T] and their log-probabilities [B, beam]."""
        style, mean, mask, sources = (
            x.repeat_interleave(beam, 0) for x in (style, content.latent.mean, content.mask, content.ids)
        )
        memory = self.decoder.remember(style, mean, mask)
        rare = max(0, int(sources.max()) + 1 - self.vocabulary)

        def advance(prefixes: Tensor, parents: Tensor) -> Tensor:
            memory.reorder(parents)
            real = torch.ones_like(prefixes, dtype=torch.bool)
            newest = self.backbone.embed(Stream(self.known(prefixes), real))[:, -1:]
            log_p = self.decoder(newest, real[:, -1:], memory)[:, 0]
            if self.config.copy:  # a word's probability is that of writing it plus that of pointing at it
                p = log_p.exp()
                written = F.pad(p[:, : self.vocabulary], (0, rare))
                log_p = written.scatter_add_(1, sources, p[:, self.vocabulary :]).log_()
            log_p[:, START:FIRST_WORD] = -torch.inf  # so no <unk> is ever written
            return log_p

        return beam_search(advance, limits, beam, START, END)

    def candidates(self, text: Stream, hidden: Tensor, style: Tensor, beam: int) -> tuple[Stream, Tensor]:
        """Write a beam of sentences [B·beam, T] for a source without its `hidden` words, with their log p [B, beam]."""
        gapped = with_gaps(text, hidden, GAP, self.config.spans)
        ids, log_p = self.write(style, self._content(self._states(gapped), gapped), text.mask.sum(1) + _GROWTH, beam)
        return Stream(ids.flatten(0, 1), ids.flatten(0, 1) != END), log_p

    def rewrite(
        self, text: Stream, to: Tensor, strength: float = 1.0, beam: int | None = None
    ) -> list[list[int] | str]:
        """Decode the content's mean with the target class's mean style, if the sentence has another style."""
        style = torch.lerp(self.style_of(text), self.class_styles[to], strength)
        goal = to if strength >= 1 else self.style_head(style).argmax(-1)  # a low strength stays on its own side
        judge = Judge(lambda x: self.style_head(self.style_of(x)), self.markers, self.known)
        rewrites = search(
            partial(self.candidates, beam=beam or self.config.beam), judge, text, style, goal, self.config
        )
        return [reason or ids for reason, ids in zip(judge.reasons_to_leave(text, to), rewrites, strict=True)]

    @torch.no_grad()
    def _require_two_way_backbone(self) -> None:
        self.eval()
        ids = torch.tensor([[START], [GAP]])
        first, second = self._states(Stream(ids, torch.ones_like(ids, dtype=torch.bool))).values[:, 0]
        if torch.equal(first, second):
            raise ValueError("STL and CNT stand first, and in this backbone a step does not see the later ones")
        self.train()
