"""Which words carry a style: logistic regression on n-grams of pieces, with each weight shared out among its pieces."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import Stream

_ORDER = 3  # the longest n-gram
_UNUSED = 2**62  # fills the table's spare rows, and sorts after every key


class Evidence(nn.Module):
    keys: Tensor  # [N]: the commonest n-grams, each as one number, sorted
    weights: Tensor  # [N, styles]: what each adds to the logit of each style

    def __init__(self, ngrams: int, styles: int, vocabulary: int) -> None:
        super().__init__()
        self.radix = vocabulary + 1
        self.register_buffer("keys", torch.full((ngrams,), _UNUSED))
        self.register_buffer("weights", torch.zeros(ngrams, styles))

    def forward(self, text: Stream) -> Tensor:
        """Return each piece's share of the sentence's logits: [B, T, styles]."""
        rows, found = self.look_up(text)
        weights = self.weights[rows] * found[..., None]  # [order, B, T, styles]
        steps, shares = rows.shape[2], torch.zeros_like(weights[0])
        for n, weight in enumerate(weights, 1):
            for shift in range(n):
                shares = shares + F.pad(weight, (0, 0, shift, 0))[:, :steps] / n
        return shares

    def look_up(self, text: Stream) -> tuple[Tensor, Tensor]:
        """Return the table's row for the n-gram that starts at each step, and whether it has one: [order, B, T]."""
        keys = self._ngrams(text)
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return rows, self.keys[rows] == keys

    def of_pieces(self) -> Tensor:
        """Return each piece's own weights, without those of the longer n-grams: [V, styles]."""
        single = self.keys < self.radix
        table = self.weights.new_zeros(self.radix - 1, self.weights.shape[1])
        return table.index_copy(0, self.keys[single] - 1, self.weights[single])

    def fit(self, batches: list[tuple[Stream, Tensor]], joins: Tensor) -> None:
        """Fit to the training sentences and their styles, on the CPU. `joins` [V] marks what ends a clause.

        Each clause is an example too. In whole sentences, a clause that stands beside a stronger one gets no weight.
        """
        from scipy.sparse import csr_array
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        ngrams, examples = [], []  # each n-gram, and its example
        labels: list[int] = []  # each example's style
        for text, style in batches:
            between = joins[text.values]
            clauses = Stream(text.values, text.mask & ~between), between.cumsum(1)
            for part, clause in ((text, torch.zeros_like(text.values)), clauses):
                found, (count, steps) = self._ngrams(part), clause.shape
                place = clause + (steps + 1) * torch.arange(count, device=clause.device)[:, None]
                places, example = place.expand_as(found)[found > 0].unique(return_inverse=True)
                ngrams.append(found[found > 0].cpu().numpy())
                examples.append(example.cpu().numpy() + len(labels))
                labels += style[places // (steps + 1)].tolist()
        distinct, columns, counts = np.unique(np.concatenate(ngrams), return_inverse=True, return_counts=True)
        common = np.sort(np.argsort(-counts, kind="stable")[: len(self.keys)])
        entries = np.ones(len(columns), np.float32), (np.concatenate(examples), columns)
        features = csr_array(entries, shape=(len(labels), len(distinct)))[:, common]
        # With no intercept, a sentence's logits are the sum of its words', and one with no telling word is neutral.
        regression = LogisticRegression(class_weight="balanced", fit_intercept=False, max_iter=100)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            weights = regression.fit(features, labels).coef_.T
        if weights.shape[1] == 1:  # for two styles, scikit-learn gives only the difference
            weights = np.hstack([-weights, weights]) / 2
        self.keys[: len(common)].copy_(torch.from_numpy(distinct[common]))
        self.weights[: len(common)].copy_(torch.from_numpy(weights).float())

    def _ngrams(self, text: Stream) -> Tensor:
        """Number the n-gram that starts at each step, or give 0 where it would pass the end: [order, B, T]."""
        digits = (text.values + 1) * text.mask
        keys = [digits]
        for shift in range(1, _ORDER):
            last = F.pad(digits, (0, shift))[:, shift:]
            keys.append((keys[-1] * self.radix + last) * (keys[-1] > 0) * (last > 0))
        return torch.stack(keys)
