"""Running a wholly frozen encoder once for each clip."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import Stream

MAX_BYTES = 4 << 30  # of host memory; clips past this are encoded each time


class FrozenStates:
    """Keyed by a clip's token ids. The encoder runs in fp32 and without dropout."""

    def __init__(self, backbone: Any) -> None:
        self.backbone = backbone
        self.states: dict[tuple[int, ...], Tensor] = {}
        self.size = 0

    @torch.no_grad()
    def __call__(self, text: Stream) -> Tensor:  # -> [B, T, dim]
        ids, mask = text
        if ids.is_cuda and torch.cuda.is_current_stream_capturing():  # a graph cannot look anything up
            return self._encode(text)
        keys = [tuple(row[:length]) for row, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]
        new = {key: row for row, key in enumerate(keys) if key not in self.states}
        fresh: dict[tuple[int, ...], Tensor] = {}
        # On a CPU each clip goes alone, so that its rounding does not depend on the batch that it was first
        # met in. A resumed run meets it in another, and must still repeat exactly.
        for group in [[key] for key in new] if ids.is_cpu or not new else [list(new)]:
            rows, steps = [new[key] for key in group], max(1, *map(len, group))
            encoded = self._encode(Stream(ids[rows, :steps], mask[rows, :steps])).cpu()
            fresh |= {key: states[: len(key)].clone() for key, states in zip(group, encoded, strict=True)}
        if self.size < MAX_BYTES:
            self.states |= fresh
            self.size += sum(states.nbytes for states in fresh.values())
        found = [fresh[key] if key in fresh else self.states[key] for key in keys]
        return torch.stack([F.pad(states, (0, 0, 0, ids.shape[1] - len(states))) for states in found]).to(ids.device)

    def _encode(self, text: Stream) -> Tensor:
        self.backbone.eval()
        with torch.autocast(text.values.device.type, enabled=False):
            return self.backbone(self.backbone.embed(text), None, text.mask)
