"""BERT, and the families that compute as it does: RoBERTa, XLM-R, CamemBERT, DistilBERT and ELECTRA.

Clark, Luong, Le and Manning (2020), ELECTRA: Pre-training Text Encoders as Discriminators Rather Than Generators.
https://arxiv.org/abs/2003.10555
"""

from typing import Any

import torch
from torch import nn

from mmstyle.nn import Attention
from mmstyle_plugins.backbones._checkpoint import Checkpoint, Layer, Weights, activation

# Our name for each part of a layer, and the family's own.
_BERT = {
    "query": "encoder.layer.{}.attention.self.query",
    "key": "encoder.layer.{}.attention.self.key",
    "value": "encoder.layer.{}.attention.self.value",
    "out": "encoder.layer.{}.attention.output.dense",
    "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "up": "encoder.layer.{}.intermediate.dense",
    "down": "encoder.layer.{}.output.dense",
    "feed_forward_norm": "encoder.layer.{}.output.LayerNorm",
}
_DISTILBERT = {
    "query": "transformer.layer.{}.attention.q_lin",
    "key": "transformer.layer.{}.attention.k_lin",
    "value": "transformer.layer.{}.attention.v_lin",
    "out": "transformer.layer.{}.attention.out_lin",
    "attention_norm": "transformer.layer.{}.sa_layer_norm",
    "up": "transformer.layer.{}.ffn.lin1",
    "down": "transformer.layer.{}.ffn.lin2",
    "feed_forward_norm": "transformer.layer.{}.output_layer_norm",
}
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
NAMES = dict.fromkeys(("bert", *_ROBERTAS, "electra"), _BERT) | {"distilbert": _DISTILBERT}


def first_position(config: Any) -> int:
    """Return the first row of the position table that is used. RoBERTa counts from just past the padding id."""
    return config.pad_token_id + 1 if config.model_type in _ROBERTAS else 0


def load(name: str, config: Any) -> Checkpoint:
    heads, eps = config.num_attention_heads, getattr(config, "layer_norm_eps", 1e-12)
    function = getattr(config, "hidden_act", None) or config.activation
    weights, segments = Weights(name, (heads, eps, function)), "embeddings.token_type_embeddings"

    def layer(number: int) -> Layer:
        its = {ours: theirs.format(number) for ours, theirs in NAMES[config.model_type].items()}
        with torch.device("meta"):
            attention: Any = Attention(config.hidden_size, heads)
        attention.qkv = weights.linear(its["query"], its["key"], its["value"])
        attention.out = weights.linear(its["out"])
        return Layer(
            attention,
            weights.affine(its["attention_norm"]),
            nn.Sequential(weights.linear(its["up"]), activation(function), weights.linear(its["down"])),
            weights.affine(its["feed_forward_norm"]),
        )

    return Checkpoint(
        words=weights.take("embeddings.word_embeddings.weight"),
        positions=weights.take("embeddings.position_embeddings.weight")[first_position(config) :].clone(),
        segment=weights.take(f"{segments}.weight")[0].clone() if segments in weights else None,
        embedding_norm=weights.layer_norm("embeddings.LayerNorm", eps),
        after_norm=weights.linear("embeddings_project") if "embeddings_project" in weights else None,
        layers=[layer(number) for number in range(config.num_hidden_layers)],
        eps=eps,
        fingerprint=weights.digest.hexdigest(),
    )
