"""BART with a vector for each style, and what it knows of the training text: its pieces, and which carry a style."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmstyle.contracts import Batch, Rewriter, Stream
from mmstyle_plugins.models.bart.evidence import Evidence
from mmstyle_plugins.models.bart.gaps import Words
from mmstyle_plugins.models.bart.network import Memory, Network
from mmstyle_plugins.models.bart.pieces import Pieces

_MEASURED = 500_000  # training sentences that the evidence is fitted to
_COMMON = 20  # occurrences, from which a word's own evidence is trusted


class Denoiser(Rewriter, nn.Module):
    counts: Tensor  # [V]: how often each piece occurs in training
    shortlist: Tensor  # [K]: the pieces that the output layer scores
    paired: Tensor  # it has learned from known rewrites
    centre: Tensor  # [dim]: the mean embedding
    opens: Tensor  # [V] each, as `Pieces.kinds` gives them
    letters: Tensor
    literal: Tensor
    stops: Tensor

    def __init__(self, pieces: Pieces, network: Network, styles: nn.Embedding, ngrams: int, shortlist: int) -> None:
        super().__init__()
        self.pieces, self.network, self.styles = pieces, network, styles
        self.evidence = Evidence(ngrams, styles.num_embeddings, pieces.size)
        self.register_buffer("counts", torch.zeros(pieces.size))
        self.register_buffer("shortlist", torch.arange(min(shortlist, pieces.size)))
        self.register_buffer("paired", torch.tensor(False))
        self.register_buffer("centre", network.words.detach().mean(0), persistent=False)
        for name, kind in pieces.kinds().items():
            self.register_buffer(name, kind, persistent=False)

    def measure(self, batches: Iterable[Batch]) -> None:
        """Count the pieces, and find which words carry each style. Neither changes as the weights learn."""
        if self.counts.any():
            return
        kept, sentences = [], 0
        for batch in batches:
            self.counts.index_put_((batch.text.values[batch.text.mask],), self.counts.new_ones(()), accumulate=True)
            if (sentences := sentences + len(batch.label)) <= _MEASURED:
                kept.append((batch.text, batch.label))
        self.evidence.fit(kept)
        self.counts[self.network.end] = sentences
        self.shortlist.copy_(self.counts.argsort(descending=True, stable=True)[: len(self.shortlist)])

    def connotations(self) -> Tensor:
        """Guess each piece's evidence from its embedding, by ridge regression on the common words: [V, styles].

        Counts give "thoughtful" little weight, since it is rare and stands beside words that say the same. Its
        embedding knows better.
        """
        common = (self.counts >= _COMMON) & self.opens & self.letters
        x, y = self._directions(common).cpu(), self.evidence.of_pieces()[common].cpu()
        weights = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ y)
        return self._directions(slice(None)) @ weights.to(self.counts.device)

    def words(self, text: Stream, own: Tensor, goal: Tensor, connotations: Tensor | None = None) -> Words:
        """Group the pieces into words, each with its evidence for the style `own[b]` over `goal[b]`."""
        ids, styles = text.values, self.styles.num_embeddings
        of_piece = F.pad((self.opens[ids] & text.mask)[:, 1:], (1, 0)).cumsum(1)

        def total(x: Tensor) -> Tensor:
            return torch.zeros_like(x, dtype=torch.float).scatter_add_(1, of_piece, x.float() * text.mask)

        direction = F.one_hot(own, styles) - F.one_hot(goal, styles)
        evidence = self.evidence(text) if connotations is None else self.evidence(text) / 2 + connotations[ids]
        against = total((evidence * direction[:, None]).sum(-1))
        return Words(
            of_piece, against, total(self.letters[ids]) > 0, total(self.literal[ids] | (self.counts[ids] == 0)) > 0
        )

    def log_probabilities(self, states: Tensor, wanted: Tensor, pieces: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return log p of each of `pieces`, or of the shortlist [..., K], and of the `wanted` piece [...].

        The whole output layer would cost as much as the decoder, and a corpus uses few of its pieces.
        """
        words, pieces = self.network.words, self.shortlist if pieces is None else pieces
        listed, own = F.linear(states, words[pieces]).float(), (states.float() * words[wanted]).sum(-1)
        others = listed.masked_fill(pieces == wanted[..., None], -torch.inf)
        total = torch.logaddexp(others.logsumexp(-1), own)
        return listed - total[..., None], own - total

    def log_likelihood(self, target: Stream, memory: Memory) -> Tensor:
        """Compute log p of each piece of the target and of its end, given a source and a style: [B, T + 1]."""
        states, _ = self.network(target.values, memory)
        wanted, real = self.network.ended(target)
        return self.log_probabilities(states, wanted)[1] * real

    def surprisal(self, pieces: list[int]) -> Tensor:
        """Return −log of each piece's share of the training text."""
        return -((self.counts[pieces] + 1) / self.counts.sum()).log()

    def likeness(self, some: list[int], others: list[int]) -> Tensor:
        """Return the cosine of each pair's embeddings, around the vocabulary's mean: [len(some), len(others)]."""
        return self._directions(some) @ self._directions(others).T

    def _directions(self, pieces: Tensor | list[int] | slice) -> Tensor:
        return F.normalize(self.network.words[pieces] - self.centre, dim=-1)

    def stream(self, sentences: Sequence[Sequence[int]]) -> Stream:
        ids = pad_sequence([torch.tensor(ids) for ids in sentences], batch_first=True, padding_value=-1)
        return Stream(ids.clamp(min=0).to(self.counts.device), (ids >= 0).to(self.counts.device))
