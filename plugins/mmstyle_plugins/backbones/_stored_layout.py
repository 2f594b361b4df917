"""How stored runs know a model: by a fingerprint of its weights, and in some families by other names for them.

For those families the order below is that of the fingerprint, and must stay.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from torch import nn

from mmstyle import hub
from mmstyle_plugins.backbones._loading import first_position

# Each stored module, with the transformers modules that it joins. The norms in blocks, marked "-", have only one name.
_BERT = """
    words embeddings.word_embeddings
    positions embeddings.position_embeddings
    segment embeddings.token_type_embeddings
    before_norm embeddings.embed_proj
    embedding_norm embeddings.LayerNorm
    after_norm embeddings_project
    LAYERS
    distances.table encoder.rel_embeddings
    distances.norm encoder.LayerNorm
    convolution.convolve encoder.conv.conv
    convolution.norm encoder.conv.LayerNorm"""
_BERT_LAYER = """
    attention.qkv attention.self.query attention.self.key attention.self.value
    attention.out attention.output.dense
    - attention.output.LayerNorm
    feed_forward.0 intermediate.dense
    feed_forward.2 output.dense
    - output.LayerNorm"""
_DISTILBERT_LAYER = """
    attention.qkv attention.q_lin attention.k_lin attention.v_lin
    attention.out attention.out_lin
    - sa_layer_norm
    feed_forward.0 ffn.lin1
    feed_forward.2 ffn.lin2
    - output_layer_norm"""
_DEBERTA_LAYER = """
    feed_forward.0 intermediate.dense
    feed_forward.2 output.dense
    attention.query attention.self.query_proj
    attention.key attention.self.key_proj
    attention.value attention.self.value_proj
    attention.position_query attention.self.pos_query_proj
    attention.position_key attention.self.pos_key_proj
    attention.out attention.output.dense
    - attention.output.LayerNorm
    - output.LayerNorm"""
_MODERNBERT = """
    words embeddings.tok_embeddings
    embedding_norm embeddings.norm
    LAYERS
    final_norm final_norm"""
_MODERNBERT_LAYER = """
    attention.qkv attn.Wqkv
    attention.out attn.Wo
    - attn_norm
    feed_forward.up mlp.Wi
    feed_forward.down mlp.Wo
    - mlp_norm"""
_LAYOUTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), (_BERT, "encoder.layer", _BERT_LAYER)),
    "distilbert": (_BERT, "transformer.layer", _DISTILBERT_LAYER),
    "deberta-v2": (_BERT, "encoder.layer", _DEBERTA_LAYER),
    "modernbert": (_MODERNBERT, "layers", _MODERNBERT_LAYER),
}
# The settings that change the result and do not show in the weights.
_SETTINGS = "num_attention_heads layer_norm_eps rms_norm_eps layer_norm_epsilon hidden_act sliding_window"
_DEBERTA_SETTINGS = """num_attention_heads layer_norm_eps hidden_act pos_att_type position_buckets
    max_relative_positions max_position_embeddings conv_act"""

Rows = tuple[nn.Parameter, int | slice]


def fingerprint(model: Any) -> str:
    if model.config.model_type not in _LAYOUTS:
        return hub.fingerprint(model, *_settings(model.config))
    digest = hashlib.sha256(repr(_settings(model.config)).encode())
    for _, (parameter, _) in _weights(model):
        digest.update(parameter.detach().contiguous().numpy().data)
    return digest.hexdigest()


def former_names(model: Any) -> dict[str, list[Rows]]:
    """Return `PretrainedBase.former_names`, for a model that is still as transformers built it."""
    names: dict[str, list[Rows]] = {}
    for name, rows in _weights(model) if model.config.model_type in _LAYOUTS else ():
        if name:
            names.setdefault(name, []).append(rows)
    return names


def _weights(model: Any) -> Iterator[tuple[str, Rows]]:
    outer, stack, block = _LAYOUTS[model.config.model_type]
    layers = [
        " ".join([name if name == "-" else f"blocks.{layer}.{name}", *(f"{stack}.{layer}.{path}" for path in paths)])
        for layer in range(model.config.num_hidden_layers)
        for name, *paths in map(str.split, block.strip().splitlines())
    ]
    tables: dict[str, int | slice] = {"positions": slice(first_position(model), None), "segment": 0}
    tables |= dict.fromkeys(["words", "distances.table"], slice(None))
    parameters = dict(model.named_parameters())
    for name, *paths in map(str.split, outer.strip().replace("LAYERS", "\n".join(layers)).splitlines()):
        for path, part in ((path, part) for path in paths for part in ("weight", "bias")):
            if (parameter := parameters.get(f"{path}.{part}")) is not None:
                stored = "" if name == "-" else name if name in tables else f"{name}.{part}"
                yield stored, (parameter, tables.get(name, slice(None)))


def _settings(config: Any) -> tuple[Any, ...]:
    if config.model_type == "modernbert":
        reaches = {"full_attention": None, "sliding_attention": config.local_attention // 2}
        kinds = [(float(config.rope_parameters[kind]["rope_theta"]), reaches[kind]) for kind in config.layer_types]
        return config.num_attention_heads, config.norm_eps, config.hidden_activation, kinds
    if config.model_type == "deberta-v2":
        return tuple(getattr(config, setting, None) for setting in _DEBERTA_SETTINGS.split())
    if config.model_type in _LAYOUTS:
        activation = getattr(config, "hidden_act", None) or config.activation
        return config.num_attention_heads, getattr(config, "layer_norm_eps", 1e-12), activation
    theta = (getattr(config, "rope_parameters", None) or {}).get("rope_theta")
    return theta, *(getattr(config, setting, None) for setting in _SETTINGS.split())
