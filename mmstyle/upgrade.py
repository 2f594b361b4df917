"""Bringing what earlier releases stored up to the current format, as it is read. No other code knows a file's age.

Format 1 was written by mmstyle 0.1, whose later builds added keys and files without a new number. Each function takes
parsed JSON or TOML, and returns what the current release would have written. Nothing on disk is changed.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

import attrs
import numpy as np

from mmstyle.errors import UserError

FORMAT = 2
FORMERLY = "mmstyle.formerly"  # where `new_option` keeps the value that stored recipes without the key get

T = TypeVar("T")
Json = dict[str, Any]
Key = tuple[str, ...]

# Behaviours that were faults. `data.legacy` lists those that a stored run was trained with, and so still needs.
EMPTY_TEXT, MMSA_SPECIAL_STEPS = "empty_text", "mmsa_special_steps"
# The keys that once chose them: each with its behaviour, and the value that asked for it.
_RETIRED_KEYS = {
    ("data", "constant_token"): (EMPTY_TEXT, False),
    ("data", "mmsa", "special_steps"): (MMSA_SPECIAL_STEPS, True),
}


def _is_old(saved: Json, path: Path, default: int | None = None) -> bool:
    """Say whether a file has format 1, and refuse one of no known format. Some files of format 1 stated none."""
    version = saved.get("format", default) if isinstance(saved, dict) else None
    if type(version) is int and version > FORMAT:
        raise UserError(f"{path}: has format {version}, newer than this mmstyle's {FORMAT}; upgrade mmstyle")
    if version not in (1, FORMAT):
        raise UserError(f"{path}: is damaged: it states no known format")
    return version == 1


def recipe(values: Mapping[Key, Any]) -> dict[Key, Any]:
    """Replace the retired keys of a recipe file, which may be a user's copy of a stored one."""
    kept = {key: value for key, value in values.items() if key not in _RETIRED_KEYS}
    if len(kept) < len(values):
        kept["data", "legacy"] = [name for key, (name, asked) in _RETIRED_KEYS.items() if values.get(key) is asked]
    return kept


def former_defaults(values: Mapping[Key, Any], configs: Mapping[Key, type]) -> dict[Key, Any]:
    """Return the values that keep a stored recipe's behaviour, for each `new_option` of these tables that it lacks."""
    former = {
        (*table, field.name): field.metadata[FORMERLY]
        for table, config in configs.items()
        for field in attrs.fields(config)
        if FORMERLY in field.metadata
    }
    return {key: value for key, value in former.items() if not any(other[: len(key)] == key for other in values)}


def run_info(saved: Json, path: Path) -> Json:
    if not _is_old(saved, path):
        return saved
    base = saved.get("base")  # only the first pretrained model was recorded
    role = "model" if "model.bart" in saved["components"] else "backbone"
    notes = [{"kind": "other", "text": text} for text in saved["notes"]]
    return {"sources": {}, "choice": ""} | saved | {"bases": {role: base} if base else {}, "notes": notes}


def scored_clips(saved: Json, path: Path) -> Json:
    if not _is_old(saved, path, default=1):
        return saved
    warnings = [{"kind": f"answers {text.partition(',')[0]}", "text": text} for text in saved.get("warnings", ())]
    return {"label_names": []} | saved | {"warnings": warnings}


def pooled_folds(saved: Json, path: Path) -> Json:
    return saved | {"clips": scored_clips(saved["clips"], path)} if _is_old(saved, path, default=1) else saved


def study(saved: Json, path: Path) -> Json:
    if not _is_old(saved, path):
        return saved
    return saved | {"cells": [{"seeds": saved["seeds"]} | cell for cell in saved["cells"]]}


def search(saved: Json, path: Path) -> Json:
    return saved | {"version": "0.1.0"} if _is_old(saved, path) else saved


def features(saved: Json, arrays: dict[str, np.ndarray], path: Path) -> tuple[Json, dict[str, np.ndarray]]:
    if not _is_old(saved, path, default=1):
        return saved, arrays
    # The range of the training values was not kept. This one draws the warning of far values where it was drawn.
    spans = {
        f"{name}.span": arrays[f"{name}.mean"] + np.outer([-8, 8], arrays[f"{name}.std"])
        for name in saved["spec"]["modalities"]
    }
    return {"by_speaker": []} | saved | {"text": {"rules": "spaces"} | saved["text"]}, spans | arrays


def unfinished_features(folder: Path, load: Callable[[], T], fit: Callable[[], T]) -> T:
    """Load an unfinished run's features, or fit them again: the first release saved them only at the end."""
    return load() if (folder / "features.json").exists() else fit()


def clear_unstarted(folder: Path) -> None:
    """Remove what the first release left of a run that was killed before it wrote run.json."""
    for path in (folder / "recipe.toml", *folder.glob(".*.partial")):
        path.unlink(missing_ok=True)


def checkpoint(state: Json, path: Path) -> Json:
    return {"average": {}, "loops": [], "kernels": [{}]} | state if _is_old(state, path, default=1) else state


def optimizer_state(saved: Json, names: list[str]) -> Json:
    """Name the parameters of an optimizer's saved moments, which the first release knew only by their places."""
    return {"names": names} | saved


def require_same_places(updates: list[Json], then: Mapping[str, str], now: Mapping[str, str], path: Path) -> None:
    """Refuse new learning rates that would move the parameters of an optimizer that was saved without their names."""

    def equal_rates(settings: Mapping[str, str]) -> set[frozenset[str]]:
        rates = {"": float(settings["train.lr"]), **json.loads(settings["train.group_lr"])}
        return {frozenset(name for name in rates if rates[name] == rate) for rate in rates.values()}

    if any("names" not in update for update in updates) and equal_rates(then) != equal_rates(now):
        raise UserError(
            f"{path}: is from an earlier mmstyle, and keeps its moments by learning rate. So groups with equal "
            "rates must stay equal, and others apart, until the next checkpoint is saved"
        )


def unsealed_checkpoint_is_intact(file: IO[bytes]) -> bool:
    """Check a checkpoint that has no checksum by its archive's CRCs, which torch writes and never reads."""
    try:
        with zipfile.ZipFile(file) as archive:
            # The CRCs leave out a record's attributes, and torch leaves a record that is marked as a folder unread.
            return archive.testzip() is None and not any(entry.external_attr & 0x10 for entry in archive.infolist())
    except Exception:  # zipfile has many ways to say that an archive is broken
        return False


# 0.1 ran pretrained encoders in layers of its own. Each line has one of its modules, and the transformers modules that
# it joined. The order is that of the fingerprint, and must stay.
_EMBEDDINGS = """words embeddings.word_embeddings embeddings.tok_embeddings
    positions embeddings.position_embeddings
    segment embeddings.token_type_embeddings
    before_norm embeddings.embed_proj
    embedding_norm embeddings.LayerNorm embeddings.norm
    after_norm embeddings_project"""
_BERT_LAYER = """attention.qkv attention.self.query attention.self.key attention.self.value
    attention.out attention.output.dense
    attention_norm attention.output.LayerNorm
    feed_forward.0 intermediate.dense
    feed_forward.2 output.dense
    feed_forward_norm output.LayerNorm"""
_DISTILBERT_LAYER = """attention.qkv attention.q_lin attention.k_lin attention.v_lin
    attention.out attention.out_lin
    attention_norm sa_layer_norm
    feed_forward.0 ffn.lin1
    feed_forward.2 ffn.lin2
    feed_forward_norm output_layer_norm"""
_DEBERTA_LAYER = """feed_forward.0 intermediate.dense
    feed_forward.2 output.dense
    attention.query attention.self.query_proj
    attention.key attention.self.key_proj
    attention.value attention.self.value_proj
    attention.position_query attention.self.pos_query_proj
    attention.position_key attention.self.pos_key_proj
    attention.out attention.output.dense
    attention_norm attention.output.LayerNorm
    feed_forward_norm output.LayerNorm"""
_MODERNBERT_LAYER = """attention.qkv attn.Wqkv
    attention.out attn.Wo
    attention_norm attn_norm
    feed_forward.up mlp.Wi
    feed_forward.down mlp.Wo
    feed_forward_norm mlp_norm"""
_AFTER_LAYERS = """distances.table encoder.rel_embeddings
    distances.norm encoder.LayerNorm
    convolution.convolve encoder.conv.conv
    convolution.norm encoder.conv.LayerNorm
    final_norm final_norm"""
_ENCODERS = {  # by transformers' `model_type`: the path of its layers, and the parts of each
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), ("encoder.layer", _BERT_LAYER)),
    "distilbert": ("transformer.layer", _DISTILBERT_LAYER),
    "deberta-v2": ("encoder.layer", _DEBERTA_LAYER),
    "modernbert": ("layers", _MODERNBERT_LAYER),
}


def encoder_weights(config: Any) -> list[tuple[str, str]]:
    """List a pretrained encoder's weights as pairs of the stored name and transformers' own. It may lack some.

    Those with one stored name were joined along their first axis. Of a table, only the rows in use were stored.
    """
    if config.model_type not in _ENCODERS:
        return []
    stack, layer = _ENCODERS[config.model_type]
    parts = [
        ("", "", _EMBEDDINGS),
        *((f"blocks.{n}.", f"{stack}.{n}.", layer) for n in range(config.num_hidden_layers)),
    ]
    tables = ("words", "positions", "segment", "distances.table")
    return [
        (name if name in tables else f"{ours}{name}.{kind}", f"{theirs}{path}.{kind}")
        for ours, theirs, lines in [*parts, ("", "", _AFTER_LAYERS)]
        for name, *paths in map(str.split, lines.splitlines())
        for path in paths
        for kind in ("weight", "bias")
    ]


def encoder_fingerprint(config: Any, weights: Mapping[str, Any]) -> str | None:
    """Return the fingerprint by which stored runs know an encoder with this state dict; None if 0.1 did not run it."""
    if config.model_type not in _ENCODERS:
        return None
    settings: tuple[Any, ...]
    if config.model_type == "modernbert":
        reaches = {"full_attention": None, "sliding_attention": config.local_attention // 2}
        kinds = [(float(config.rope_parameters[kind]["rope_theta"]), reaches[kind]) for kind in config.layer_types]
        settings = config.num_attention_heads, config.norm_eps, config.hidden_activation, kinds
    elif config.model_type == "deberta-v2":
        names = "num_attention_heads layer_norm_eps hidden_act pos_att_type position_buckets max_relative_positions"
        settings = tuple(getattr(config, key, None) for key in [*names.split(), "max_position_embeddings", "conv_act"])
    else:
        activation = getattr(config, "hidden_act", None) or config.activation
        settings = config.num_attention_heads, getattr(config, "layer_norm_eps", 1e-12), activation
    digest = hashlib.sha256(repr(settings).encode())
    for name in (name for _, name in encoder_weights(config) if name in weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()
