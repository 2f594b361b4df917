"""The candidates for a rewrite: a sentence with its gaps filled in the target style, or written anew."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmstyle.contracts import Stream
from mmstyle_plugins.models.bart.filling import Choices, Filling, fill
from mmstyle_plugins.models.bart.gaps import Frame
from mmstyle_plugins.models.bart.lexicon import RELATED, Lexicon

_LONGEST = 4  # pieces in a gap


def in_gaps(
    lexicon: Lexicon, frames: Sequence[Frame], style: Tensor, direction: Tensor, beam: int, insist: bool = False
) -> list[Filling]:
    """Fill each frame's gaps in `beam` ways. `style` is [N, style_dim], and `direction` as for `Lexicon.read`.

    With `insist` the search is drawn to the target style's strong markers too.
    """
    model = lexicon.model
    pieces = model.shortlist
    vectors, against = lexicon.directions(pieces), direction @ lexicon.of_pieces[pieces].T  # [K, dim], [N, K]
    function, gapped = model.function[pieces], model.stream([frame.ids for frame in frames])
    # The decoder cannot see what a gap hid. So the search is drawn to those words, and to their relatives.
    related, bonus = torch.zeros_like(against, dtype=torch.bool), torch.zeros_like(against)
    for row, frame in enumerate(frames):
        if hidden := [piece for word in frame.hidden if not word.negates for piece in word.pieces]:
            likeness = vectors @ lexicon.directions(hidden).T  # [K, hidden]
            related[row] = likeness.amax(1) >= RELATED
            drawn = (likeness * lexicon.surprisal[hidden]).amax(1).clamp(min=0) / 2
            bonus[row] = drawn * (~function | torch.isin(pieces, pieces.new_tensor(hidden)))
    if insist:
        bonus = bonus + 2 * (-against - lexicon.threshold).clamp(0, lexicon.threshold) * ~function
    # A word that is new states a new fact, unless it leans to the target style or is related to a hidden one.
    fitting = function | related | (against < -lexicon.threshold / 2) | ~model.opens[pieces]
    unfit = (model.stops | model.literal | (model.counts == 0))[pieces] | (pieces == model.network.end)
    shown = ((gapped.values[..., None] == pieces) & gapped.mask[..., None]).any(1) & ~function
    barred = ~fitting | unfit | shown | (against > lexicon.threshold)
    choices = Choices(
        pieces, model.opens[pieces], ~function & model.opens[pieces], bonus.masked_fill(barred, -torch.inf)
    )
    score, memory = model.output_layer(pieces), model.network.remember(gapped, style)
    return fill(model.network, score, memory, gapped, model.pieces.gap, choices, beam, _LONGEST)


def whole(lexicon: Lexicon, text: Stream, style: Tensor, beam: int) -> list[Filling]:
    """Write each sentence anew, as known rewrites have taught the model to. It may copy a name, but makes none up."""
    model = lexicon.model
    pieces = torch.cat([model.shortlist, text.values[text.mask]]).unique()
    in_source = ((text.values[..., None] == pieces) & text.mask[..., None]).any(1)  # [N, K]
    barred = (model.literal | (model.counts == 0))[pieces] & ~in_source
    every = torch.ones_like(pieces, dtype=torch.bool)
    choices = Choices(pieces, every, ~every, torch.where(barred, -torch.inf, 0.0))
    one_gap, memory = model.stream([[model.pieces.gap]] * len(style)), model.network.remember(text, style)
    longest = 2 * text.mask.shape[1] + 8
    return fill(model.network, model.output_layer(pieces), memory, one_gap, model.pieces.gap, choices, beam, longest)
