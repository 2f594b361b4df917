"""Keeping this machine's folders, and so its users' names, out of a page that is handed on."""

import re

_NAME = r"""[^/\\\n"<>:]{0,254}[^/\\\s"<>:]"""  # of a folder. It may hold spaces, but does not end in one
_FOLDERS = re.compile(rf"""(?<![\w./\\~…<)\]}}*?+-])(?<!\w:)(?:/|[A-Za-z]:[/\\]+|\\{{2,4}})(?:{_NAME}[/\\]+)+(?=\S)""")


def without_folders(text: str) -> str:
    """Cut each absolute path down to its last part: "/home/ann/clips.csv" becomes "…/clips.csv"."""
    return _FOLDERS.sub("…/", text)
