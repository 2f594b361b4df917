"""`data fetch`: public copies of the corpora, checked before they are put in place."""

import os
from pathlib import Path

import attrs
from loguru import logger

from mmstyle._files import StrPath, absolute, data_root, make_folder, sha256
from mmstyle.corpus import _http
from mmstyle.corpus.source import Source
from mmstyle.errors import UserError, suggest


@attrs.frozen
class Download:
    path: str  # under the data root
    url: str
    sha256: str | None  # None where nobody has published one
    by_hand: bool = False  # `url` is a page for a browser, not the file


def _drive(file: str) -> str:
    return f"https://drive.usercontent.google.com/download?id={file}&export=download&confirm=t"


_YELP = (
    "https://raw.githubusercontent.com/lijuncen/Sentiment-and-Style-Transfer/"
    "14a48fa3f49a5d0020083830901037a4640deab4/data/yelp"
)
_YELP_FILES = [f"sentiment.{split}.{style}" for split in ("train", "dev", "test") for style in "01"]
# The first reference is Li et al.'s (2018). Luo et al. (2019) collected the other three.
_DUALRL = "https://raw.githubusercontent.com/luofuli/DualRL/master/references/yelp"
_YELP_REFERENCES = [f"reference{number}.{style}" for number in range(4) for style in "01"]
_MULT = "https://github.com/yaohungt/Multimodal-Transformer"
# What the labels stand for, by the folder of a corpus whose files only number them.
LABEL_MEANINGS = {"yelp": {"0": "negative", "1": "positive"}}

COPIES = {
    "mosi": [
        Download(
            "mosi/mosi_data.pkl",
            _drive("1_XdzdW8UNG1TTS6QcX10uhoS6N11OBit"),
            "1a113ad5edc8b9b625a7e29e6b94a97ecade70494c4e022d9f7ba5affca3bbdc",
        )
    ],
    "mosi-mmsa": [
        Download(
            "mosi/aligned_50.pkl",
            _drive("1VqjkYqcgUlggZVN7B3NpXwQ-BIWIXxkj"),
            "d3994fd25681f9c7ad6e9c6596a6fe9b4beb85ff7d478ba978b124139002e5f9",
        )
    ],
    "mosei-mmsa": [
        Download(
            "mosei/aligned_50.pkl",
            "https://drive.google.com/drive/folders/1A2S4pqCHryGmiqnNSPLv7rEg63WvjCSk",
            "45eccfb748a87c80ecab9bfac29582e7b1466bf6605ff29d3b338a75120bf791",
            by_hand=True,
        )
    ],
    "mosei": [Download("mosei/mosei_senti_data.pkl", _MULT, None, by_hand=True)],
    "iemocap": [Download("iemocap/iemocap_data.pkl", _MULT, None, by_hand=True)],
    "yelp": [
        *(Download(f"yelp/{name}", f"{_YELP}/{name}", None) for name in _YELP_FILES),  # the commit pins them
        *(Download(f"yelp/references/{name}", f"{_DUALRL}/{name}", None) for name in _YELP_REFERENCES),
    ],
}


def fetch_data(name: str, *, root: StrPath | None = None, progress: bool = False) -> Path:
    """Download a public copy of a corpus, and return what to pass as `data`.

    A download that breaks off is resumed. If $MMSTYLE_MIRROR is a URL, files come from the same paths under it.

    Args:
        name: the copy's name, as in `mmstyle data fetch --help`.
        root: the folder to put it under. By default $MMSTYLE_DATA, or ./data.
        progress: whether to show a progress bar, if stderr is a terminal.
    """
    if name.lower() not in COPIES:
        raise UserError(f'data fetch: unknown name "{name}"; {suggest(name, COPIES)}')
    downloads, folder = COPIES[name.lower()], data_root() if root is None else absolute(root)
    for download in downloads:
        _fetch(download, folder / download.path, progress)
    first = folder / downloads[0].path
    return first if len(downloads) == 1 else first.parent


def _fetch(download: Download, target: Path, progress: bool) -> None:
    if target.exists():
        if download.sha256 and sha256(target) != download.sha256:
            raise UserError(f"{target}: exists, but with another checksum. It is left alone; move it to fetch again")
        logger.info(f"{target} is already there")
        return
    mirror = os.environ.get("MMSTYLE_MIRROR")
    advice = f"Get it by hand from {download.url} and put it at {target}"
    if download.by_hand and not mirror:
        raise UserError(f"{target.name}: has no direct link. {advice}")
    url = f"{mirror.rstrip('/')}/{download.path}" if mirror else download.url
    make_folder(target.parent)
    # Only a checksum can vouch for bytes that an earlier command left.
    partial = target.with_name(f".{target.name}.{'' if download.sha256 else f'{os.getpid()}.'}partial")
    logger.info(f"downloading {url}")
    try:
        _download_checked(url, partial, download.sha256, progress)
        partial.replace(target)
    except (OSError, ValueError) as error:
        # A broken connection or a full disk leaves good bytes. Wrong content, a ValueError, does not.
        kept = _http.size(partial) if download.sha256 and isinstance(error, OSError) else 0
        if not kept:
            partial.unlink(missing_ok=True)
        rest = f"{kept:,} bytes are kept, and the same command goes on from there" if kept else "Nothing was kept"
        raise UserError(f"{url}: the download failed: {error}. {rest}. {advice}") from error
    finally:
        if not download.sha256:
            partial.unlink(missing_ok=True)


def _download_checked(url: str, partial: Path, checksum: str | None, progress: bool) -> None:
    resumed = _http.size(partial) > 0
    _http.download(url, partial, progress)
    if fault := Source(partial).fault:
        raise ValueError(f"no checksum can match, since what it served {fault}")
    if checksum and sha256(partial) != checksum:
        if not resumed:
            raise ValueError("its sha256 checksum is not the published one")
        logger.warning("the checksum does not match, so the part kept from before may be at fault; starting again")
        partial.unlink()
        _download_checked(url, partial, checksum, progress)
