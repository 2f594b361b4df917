"""BART with a vector for each style, and what it knows of the training text: its pieces, and which carry a style."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmstyle.contracts import Batch, Rewriter, Stream
from mmstyle_plugins.models.bart.evidence import Evidence
from mmstyle_plugins.models.bart.filling import Score
from mmstyle_plugins.models.bart.network import Memory, Network
from mmstyle_plugins.models.bart.pieces import Pieces

_MEASURED = 500_000  # training sentences that the evidence is fitted to


class Denoiser(Rewriter, nn.Module):
    counts: Tensor  # [V]: how often each piece occurs in training
    shortlist: Tensor  # [K]: the pieces that the output layer scores
    paired: Tensor  # it has learned from known rewrites
    opens: Tensor  # [V] each, as `Pieces.kinds` gives them
    letters: Tensor
    literal: Tensor
    stops: Tensor
    joins: Tensor
    negates: Tensor
    function: Tensor

    def __init__(self, pieces: Pieces, network: Network, styles: nn.Embedding, ngrams: int, shortlist: int) -> None:
        super().__init__()
        self.pieces, self.network, self.styles = pieces, network, styles
        self.evidence = Evidence(ngrams, styles.num_embeddings, pieces.size)
        self.register_buffer("counts", torch.zeros(pieces.size))
        self.register_buffer("shortlist", torch.arange(min(shortlist, pieces.size)))
        self.register_buffer("paired", torch.tensor(False))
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
        self.evidence.fit(kept, self.joins)
        self.counts[self.network.end] = sentences
        self.shortlist.copy_(self.counts.argsort(descending=True, stable=True)[: len(self.shortlist)])

    def output_layer(self, pieces: Tensor) -> Score:
        """Return the softmax over `pieces` [K] and one more. The whole layer would cost as much as the decoder."""
        words = self.network.words
        listed_words = words[pieces]

        def score(states: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            listed, own = F.linear(states, listed_words).float(), (states.float() * words[wanted]).sum(-1)
            others = listed.masked_fill(pieces == wanted[..., None], -torch.inf)
            total = torch.logaddexp(others.logsumexp(-1), own)
            return listed - total[..., None], own - total

        return score

    def log_likelihood(self, target: Stream, memory: Memory) -> Tensor:
        """Compute log p of each piece of the target and of its end, given a source and a style: [B, T + 1]."""
        states, _ = self.network(target.values, memory)
        wanted, real = self.network.ended(target)
        return self.output_layer(self.shortlist)(states, wanted)[1] * real

    def fluency(self, sentences: Sequence[tuple[int, ...]], style: Tensor) -> list[float]:
        """Compute log p of each sentence in a style [style_dim], with the whole source hidden.

        The sentences are read as one prefix tree, so what several of them begin with is computed once.
        """
        network, device = self.network, self.counts.device
        paths = [(*network.opening, *ids, network.end) for ids in sentences]
        prefixes = dict.fromkeys(path[:n] for path in paths for n in range(1, len(path)))
        nodes = {prefix: number for number, prefix in enumerate(prefixes)}
        ancestors = torch.eye(len(nodes), dtype=torch.bool)
        for prefix, number in list(nodes.items())[1:]:
            ancestors[number] |= ancestors[nodes[prefix[:-1]]]
        blank = network.remember(self.stream([[self.pieces.gap]]), style[None])
        last = torch.tensor([prefix[-1] for prefix in nodes], device=device)
        states = network.over_tree(last, ancestors.to(device), blank)  # [N, dim]
        edges = list(dict.fromkeys(path[: n + 1] for path in paths for n in range(2, len(path))))
        parents, wanted = torch.tensor([(nodes[edge[:-1]], edge[-1]) for edge in edges], device=device).T
        log_p = dict(zip(edges, self.output_layer(self.shortlist)(states[parents], wanted)[1].tolist(), strict=True))
        return [sum(log_p[path[: n + 1]] for n in range(2, len(path))) for path in paths]

    def stream(self, sentences: Sequence[Sequence[int]]) -> Stream:
        ids = pad_sequence([torch.tensor(ids) for ids in sentences], batch_first=True, padding_value=-1)
        return Stream(ids.clamp(min=0).to(self.counts.device), (ids >= 0).to(self.counts.device))
