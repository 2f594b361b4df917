"""Finding the folder behind RUN: a run, a pack, an installed ready model, or a pack on the Hugging Face hub."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mmstyle._files import StrPath, absolute
from mmstyle.discovery import ready_models
from mmstyle.errors import UserError, suggest
from mmstyle.records.folder import PACK, PACKED_FILES

# One slash after the scheme is taken too, since pathlib makes that of two.
_SCHEME = re.compile(r"hf:[/\\]{1,2}")
_ADDRESS = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w./-]+?))?/?", re.ASCII)


def locate(run: StrPath, plugins: Iterable[object] = ()) -> Path:
    """Return the folder of a run, a pack, a ready model or hf://OWNER/NAME[@REVISION]. An existing folder wins."""
    name, path = os.fspath(run), absolute(run)
    if os.path.exists(path) and path.is_dir():
        return path
    if scheme := _SCHEME.match(name):
        return _download(name[scheme.end() :].replace("\\", "/"))
    if not re.fullmatch(r"[\w.-]+", name):
        return path
    ready = ready_models(plugins)
    if name in ready:
        return ready[name].folder
    if os.path.exists(path):
        return path
    advice = suggest(name, ready) if ready else "none is installed"
    raise UserError(f"{path}: is not a run folder: there is no such folder. Nor is it a ready model; {advice}")


def _download(address: str) -> Path:
    """Fetch a pack's own files, and no others, into huggingface_hub's cache. Offline, the cached copy serves."""
    import huggingface_hub
    from huggingface_hub import errors

    if not (parts := _ADDRESS.fullmatch(address)):
        raise UserError(f"hf://{address}: expected hf://OWNER/NAME, or hf://OWNER/NAME@REVISION")
    repository, revision = parts["repository"], parts["revision"]
    try:
        # First the small marker, so that another kind of model is refused before its weights are downloaded.
        marker = Path(huggingface_hub.hf_hub_download(repository, PACK, revision=revision))
        commit = marker.parent.name  # so that all files are of one revision, even if the branch moves meanwhile
        for name in PACKED_FILES:
            huggingface_hub.hf_hub_download(repository, name, revision=commit)
    except errors.RevisionNotFoundError:
        raise UserError(f'hf://{address}: has no revision "{revision}"') from None
    except errors.RepositoryNotFoundError:
        raise UserError(
            f"hf://{address}: there is no such model, or you may not read it. For a private one: hf auth login"
        ) from None
    except errors.LocalEntryNotFoundError as error:
        cause = str(error.__cause__ or "it is offline").strip().partition("\n")[0]
        raise UserError(f"hf://{address}: is not in the cache, and the hub cannot be reached: {cause}") from error
    except errors.EntryNotFoundError:
        raise UserError(f"hf://{address}: is not a whole pack. Upload all that `mmstyle pack` wrote") from None
    except Exception as error:
        raise UserError(f"hf://{address}: cannot be downloaded: {str(error).strip().partition(chr(10))[0]}") from error
    return marker.parent
