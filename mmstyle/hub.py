"""Loading pretrained models through transformers, from the hub or from a folder.

No code that comes with a model is ever run, loading draws nothing from torch's random generator, and a failure
becomes one message that names the recipe key. transformers is imported only when something is loaded.

A hub name stands for one commit: the one that a run recorded, or else the one in Hugging Face's cache, or else the
newest. What is cached of it loads without the network.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import attrs
import torch

from mmstyle import upgrade
from mmstyle.errors import UserError

__all__ = [
    "file",
    "fingerprint",
    "folder_or_name",
    "load_config",
    "load_model",
    "load_preprocessor",
    "load_tokenizer",
    "load_weights",
    "loading",
    "text_model_fingerprint",
]

T = TypeVar("T")


@attrs.frozen
class _Pins:
    revisions: dict[str, str]  # the commit of each hub name
    fingerprints: str  # those that the run recorded, in a row


_pins: ContextVar[_Pins | None] = ContextVar("pins", default=None)
_loaded: ContextVar[dict[str, Mapping[str, torch.Tensor]] | None] = ContextVar("loaded", default=None)


def folder_or_name(name: str) -> str:
    """Make a model's folder absolute, and leave a hub name as it is. Use it as the option's `converter`.

    Args:
        name: what the recipe says. A saved run must find a folder again from any working folder.
    """
    folder = Path(os.path.expanduser(name))
    return str(folder.resolve()) if name and folder.is_dir() else name


@contextmanager
def loading(name: str, key: str) -> Iterator[Any]:
    """Return the transformers module, kept quiet, and turn any exception in the block into a `UserError`.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, such as "backbone.pretrained.name", for the message.
    """
    import transformers

    log = transformers.utils.logging
    verbosity, bar = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()  # it would warn of each head that is not loaded
    log.disable_progress_bar()
    try:
        with _explained(name, key), torch.random.fork_rng(devices=[]):
            yield transformers
    finally:
        log.set_verbosity(verbosity)
        if bar:
            log.enable_progress_bar()


@contextmanager
def _explained(name: str, key: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except ImportError as error:  # some tokenizers need a package of their own
        raise UserError(f'{key}: "{name}" cannot be loaded: {" ".join(str(error).split()):.400}') from error
    except Exception as error:
        verb = "loaded" if Path(name).is_dir() else "downloaded, and is no folder here"
        raise UserError(
            f'{key}: "{name}" cannot be {verb}: {str(error).strip().partition(chr(10))[0]}\n'
            f"To use a local copy, save the model and its tokenizer with save_pretrained, and pass --set {key}=FOLDER"
        ) from error


@contextmanager
def pinned(revisions: dict[str, str], fingerprints: Iterable[str] = ()) -> Iterator[None]:
    """Within the block, load each hub name at its commit in `revisions`, and add the commits of the others to it.

    Args:
        revisions: commits by hub name: a run's, or an empty dict to fill for a new run.
        fingerprints: those that a run recorded of its models. `fingerprint` keeps to their form.
    """
    token = _pins.set(_Pins(revisions, " ".join(fingerprints)))
    try:
        yield
    finally:
        _pins.reset(token)


def revisions() -> dict[str, str]:
    """Return the commits of the innermost `pinned` block so far, by hub name."""
    return pins.revisions if (pins := _pins.get()) else {}


def _commit(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if name not in (commits := revisions()):
        cached = try_to_load_from_cache(name, "config.json")
        config = cached if isinstance(cached, str) else hf_hub_download(name, "config.json")
        commits[name] = Path(str(config)).parent.name  # the cache has a folder for each commit
    return commits[name]


def _at_commit(name: str, load: Callable[..., T], files: Sequence[str]) -> T:
    """Call `load` with the options that select the model's commit, and without the network if that will do.

    Args:
        name: the model's hub name or folder.
        load: a `from_pretrained`, which takes those options.
        files: the cache must hold one of these, or know it to be absent, since transformers does without in silence.
    """
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return load()
    commit = _commit(name)
    if any(try_to_load_from_cache(name, needed, revision=commit) is not None for needed in files):
        with suppress(Exception):  # another file is missing. Any other cause comes up again below
            return load(revision=commit, local_files_only=True)
    return load(revision=commit)


def file(name: str, filename: str, key: str) -> Path | None:
    """Return the path of one of a model's files, or None if it has no such file. transformers is not imported.

    Args:
        name: the model's hub name or folder.
        filename: such as "config.json".
        key: the recipe key that named the model, for messages.
    """
    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    with _explained(name, key):
        commit = _commit(name)
        if (cached := try_to_load_from_cache(name, filename, revision=commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # or else it is known to be absent
        try:
            return Path(hf_hub_download(name, filename, revision=commit))
        except errors.EntryNotFoundError as error:  # which it also raises when the hub is out of reach
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) != 404:
                raise
            return None


def load_config(name: str, key: str) -> Any:
    """Load a model's transformers config.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
    """
    with loading(name, key) as transformers:
        load = partial(transformers.AutoConfig.from_pretrained, name, trust_remote_code=False)
        return _at_commit(name, load, ["config.json"])


def load_preprocessor(name: str, key: str, pictures: bool = False) -> Any:
    """Load what prepares a model's input: its feature extractor of sound, or the settings of its image processor.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
        pictures: whether to return the image processor's settings, as a dict.
    """
    with loading(name, key) as transformers:
        if pictures:
            settings = partial(transformers.ImageProcessingMixin.get_image_processor_dict, name)
            return _at_commit(name, settings, ["preprocessor_config.json"])[0]
        load = partial(transformers.AutoFeatureExtractor.from_pretrained, name, trust_remote_code=False)
        return _at_commit(name, load, ["preprocessor_config.json"])


def load_tokenizer(name: str, key: str) -> Any:
    """Load a model's transformers tokenizer.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
    """
    with loading(name, key) as transformers:

        def load(**options: Any) -> Any:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
            # Given no files, transformers makes up a tokenizer that knows only the special tokens.
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer files")
            return tokenizer

        return _at_commit(name, load, ["tokenizer_config.json", "tokenizer.json"])


def load_model(
    name: str, key: str, architecture: str = "AutoModel", optional: tuple[str, ...] = (), **options: Any
) -> Any:
    """Load a model in float32 and in eval mode. One that lacks weights is refused, since they would be random.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
        architecture: the transformers class that loads it, such as "AutoModelForCausalLM".
        optional: prefixes of the weights that may be missing, because the caller does not use them.
        options: more arguments of `from_pretrained`, such as `attn_implementation` or another `dtype`.
    """
    options = {"dtype": torch.float32} | options | {"trust_remote_code": False, "output_loading_info": True}
    generates = any(word in architecture for word in ("Seq2Seq", "CausalLM", "Generation"))
    with loading(name, key) as transformers:
        load = partial(getattr(transformers, architecture).from_pretrained, name, **options)
        model, report = _at_commit(name, load, ["generation_config.json" if generates else "config.json"])
        if missing := sorted(weight for weight in report["missing_keys"] if not weight.startswith(optional)):
            raise ValueError(f"{len(missing)} of its weights are missing, such as {missing[0]}")
        return model


def load_weights(name: str, key: str, optional: tuple[str, ...] = ()) -> Mapping[str, torch.Tensor]:
    """Load a model's state dict, for a component that runs the weights in layers of its own.

    A model that is built again after a fallback gets the same tensors, so clone those that you keep.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
        optional: prefixes of the weights that may be missing, because the caller does not use them.
    """
    loaded = _loaded.get()
    if loaded is None:
        loaded = {}
    if name not in loaded:
        loaded[name] = load_model(name, key, optional=optional).state_dict()
    return loaded[name]


def fingerprint(model: torch.nn.Module, *others: object) -> str:
    """Hash a model's weights, so that a moved copy matches and another checkpoint does not.

    transformers renames and reorders weights from one release to the next. So each weight is hashed with the numbers
    of its layer and without its name, and those hashes are sorted.

    Args:
        model: the part of a pretrained model that is used.
        others: whatever else decides its output: more modules, and settings as plain values.
    """
    modules = [model, *(other for other in others if isinstance(other, torch.nn.Module))]
    weights = sorted(
        (number, re.findall(r"\b\d+\b", name), _sha256([tensor]))
        for number, module in enumerate(modules)
        for name, tensor in module.state_dict().items()
    )
    settings = [other for other in others if not isinstance(other, torch.nn.Module)]
    digest = hashlib.sha256(ascii((weights, settings)).encode()).hexdigest()[:32]
    if (pins := _pins.get()) and pins.fingerprints and digest not in pins.fingerprints:
        # A run may have recorded one hash of all the weights in a row. It then goes on by that.
        in_a_row = map(_sha256, _orders(model.state_dict()))
        return next((recorded for recorded in in_a_row if recorded in pins.fingerprints), digest)
    return digest


def _orders(weights: Mapping[str, torch.Tensor]) -> Iterator[Iterable[torch.Tensor]]:
    """Yield the weights in this transformers' order, and in that of 5.0, where a ViT block's norms came last."""
    yield weights.values()
    names = list(weights)

    def place(name: str) -> float:
        block = re.match(r"(.*\.)layernorm_(before|after)\.", name)
        return max(n for n, x in enumerate(names) if x.startswith(block[1])) + 0.5 if block else names.index(name)

    yield [weights[name] for name in sorted(names, key=place)]


def text_model_fingerprint(model: Any) -> str:
    """Hash a transformers model of text, with the settings that change its output and do not show in its weights.

    Args:
        model: the part that reads text, as it was loaded.
    """
    if digest := upgrade.encoder_fingerprint(model.config, model.state_dict()):
        return digest
    keys = "num_attention_heads layer_norm_eps rms_norm_eps layer_norm_epsilon hidden_act sliding_window"
    theta = (getattr(model.config, "rope_parameters", None) or {}).get("rope_theta")
    return fingerprint(model, theta, *(getattr(model.config, key, None) for key in keys.split()))


def _sha256(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


@contextmanager
def sharing_weights() -> Iterator[None]:
    """Within the block, `load_weights` reads each model once. The weights are let go at its end."""
    token = _loaded.set({})
    try:
        yield
    finally:
        _loaded.reset(token)
