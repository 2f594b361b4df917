"""Pieces that several fusions share.

Modules are kept in lists in the order of the modalities, since a modality's name need not suit torch.
"""

from torch import Tensor, nn

from mmstyle.contracts import DataSpec, FusionContext, Streams
from mmstyle.nn import Dropout, masked_mean


def resampling_notes(data: DataSpec) -> list[str]:
    """Return the note, if one is due, for a method that wants one frame a word."""
    return [] if data.aligned else ["the data is not word-aligned, so its frames are only resampled to the words"]


def limited_shift(word: Tensor, shift: Tensor, beta: float) -> Tensor:
    """Compute word + α·shift with α = min(1, β·‖word‖/‖shift‖): voice and face may move a word only so far."""
    alpha = beta * word.norm(dim=-1, keepdim=True) / shift.norm(dim=-1, keepdim=True).clamp(min=1e-4)
    return word + alpha.clamp(max=1) * shift


class Subnetworks(nn.Module):
    """TFN's and LMF's inputs: a vector z for text and for each modality's mean, with a constant 1 appended.

    The 1 keeps every subset of the modalities in their product, and not only the term that has them all.
    """

    def __init__(self, context: FusionContext, dim: int, dropout: float) -> None:
        super().__init__()
        self.text = nn.Sequential(Dropout(dropout), nn.Linear(context.pooled_dim, dim))
        self.others = nn.ModuleList(
            nn.Sequential(Dropout(dropout), nn.Linear(width, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))
            for width in context.data.modalities.values()
        )

    def forward(self, pooled: Tensor, others: Streams) -> list[Tensor]:  # each [B, dim + 1]
        z = [network(masked_mean(*stream)) for network, stream in zip(self.others, others.values(), strict=True)]
        return [nn.functional.pad(vector, (0, 1), value=1.0) for vector in (self.text(pooled), *z)]
