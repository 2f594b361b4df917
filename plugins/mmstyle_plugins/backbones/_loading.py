"""Loading the part of a transformers model that reads text."""

from typing import Any

import torch
from torch import nn

from mmstyle import UserError, hub

KEY = "backbone.pretrained.name"
WINDOW = 512  # word pieces: attention's memory grows with the square of this


def load_config(name: str) -> Any:
    config = hub.load_config(name, KEY)
    # transformers 5 no longer has BERT's variants with relative positions, and would run them without.
    if str(getattr(config, "position_embedding_type", "")).startswith("relative_key"):
        raise refusal(name, config, "transformers does not compute its relative positions")
    return config


def load_text_model(name: str) -> Any:
    """Load a model without its heads. Of an encoder and a decoder, only the encoder is kept."""
    model = _text_part(hub.load_model(name, KEY, optional=("pooler.", "decoder.")))
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    model.config.use_cache = False
    return model


def window_of(name: str, config: Any, max_pieces: int) -> int:
    """Return how many pieces the model reads at once: as many as it has positions for, up to 512 or `max_pieces`."""
    wanted = max(WINDOW, max_pieces)
    with hub.loading(name, KEY) as transformers, torch.device("meta"):
        skipped = first_position(_text_part(transformers.AutoModel.from_config(config, trust_remote_code=False)))
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    return min(wanted, positions - skipped) if positions > 0 else wanted


def first_position(model: nn.Module) -> int:
    """Return the first row of the position table that is used. RoBERTa counts from just past the padding id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def refusal(name: str, config: Any, cause: object) -> UserError:
    return UserError(f'{KEY}: "{name}", of the family "{config.model_type}", cannot be used: {cause}')


def _text_part(model: Any) -> Any:
    if hasattr(model, "encoder") and hasattr(model, "decoder"):
        return model.encoder
    return getattr(model, "language_model", model)  # beside an encoder of pictures or sound
