from torch import Tensor, nn

from mmstyle.contracts import DataSpec


class WordVectors(nn.Module):
    """The data's word vectors as they are, or a learned embedding if it has only raw words."""

    def __init__(self, data: DataSpec, learned_dim: int) -> None:
        super().__init__()
        self.dim = data.text_dim or learned_dim
        self.table = nn.Embedding(data.vocabulary, self.dim, padding_idx=0) if data.vocabulary else None
        if self.table is not None:
            self.table.weight.data *= 0.3  # about GloVe's spread, so that one recipe suits both

    def forward(self, text: Tensor) -> Tensor:  # [B, T] or [B, T, dim] -> [B, T, dim]
        return text if self.table is None else self.table(text)
