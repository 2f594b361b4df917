"""Loading pretrained models through transformers, from the hub or from a folder.

No code that comes with a model is ever run, loading draws nothing from torch's random generator, and a failure
becomes one message that names the recipe key. transformers is imported only when something is loaded.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from mmstyle.errors import UserError

__all__ = ["fingerprint", "folder_or_name", "load_model", "load_tokenizer", "load_weights", "loading"]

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
        with torch.random.fork_rng(devices=[]):
            yield transformers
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
    finally:
        log.set_verbosity(verbosity)
        if bar:
            log.enable_progress_bar()


def load_tokenizer(name: str, key: str) -> Any:
    """Load a model's transformers tokenizer.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
    """
    with loading(name, key) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Given no files, transformers makes up a tokenizer that knows only the special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
        return tokenizer


def load_model(name: str, key: str, architecture: str = "AutoModel", optional: tuple[str, ...] = ()) -> Any:
    """Load a model in float32 and in eval mode. One that lacks weights is refused, since they would be random.

    Args:
        name: the model's hub name or folder.
        key: the recipe key that named it, for messages.
        architecture: the transformers class that loads it, such as "AutoModelForCausalLM".
        optional: prefixes of the weights that may be missing, because the caller does not use them.
    """
    with loading(name, key) as transformers:
        model, report = getattr(transformers, architecture).from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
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


def fingerprint(model: torch.nn.Module) -> str:
    """Hash a model's weights, so that a moved copy matches and another checkpoint does not.

    Args:
        model: the part of a pretrained model that is used.
    """
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]


@contextmanager
def sharing_weights() -> Iterator[None]:
    """Within the block, `load_weights` reads each model once. The weights are let go at its end."""
    token = _loaded.set({})
    try:
        yield
    finally:
        _loaded.reset(token)
