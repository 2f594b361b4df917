"""What only Windows does, on stand-ins."""

import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from mmstyle import _files
from mmstyle_plugins.launchers import local


def test_a_file_that_another_process_reads_is_replaced_once_it_is_closed(monkeypatch):
    refusals, replace = [PermissionError()] * 3, Path.replace

    def refusing(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(_files, "_WINDOWS", False)
    with pytest.raises(PermissionError):  # elsewhere, waiting would not help
        _files.write(Path("checkpoint.pt"), "new")
    monkeypatch.setattr(_files, "_WINDOWS", True)
    _files.write(Path("checkpoint.pt"), "new")
    assert Path("checkpoint.pt").read_text() == "new"


def test_a_worker_gets_a_process_group_of_its_own_which_ctrl_c_does_not_reach(monkeypatch):
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "Popen", started := Mock())
    local._Worker()
    assert started.call_args.kwargs["creationflags"] == 0x200
