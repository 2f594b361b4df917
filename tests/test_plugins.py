import json
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import mmstyle
from helpers import train
from mmstyle import UserError
from mmstyle.registry import KINDS, discover

FILM = '''
import attrs, mmstyle, torch

class Film(torch.nn.Module):
    """Shifts by the style."""
    needs_style = True

    @attrs.frozen
    class Config:
        gain: float = 1.0

    def __init__(self, config, site):
        super().__init__()
        self.gain, self.norm = config.gain, site.base_norm()
        self.shift = torch.nn.Linear(site.style_dim, site.dim)

    def forward(self, x, style, mask):
        return self.norm(x) + self.gain * self.shift(style)[:, None]

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.normalizers.add("film", Film)
'''


def plugin(source=FILM):
    Path("film.py").write_text(source)
    return ["film.py"]


def test_a_one_file_normalizer_trains_and_is_needed_to_load():
    run = train(settings={"use.normalizer": "film", "normalizer.film.gain": 2}, plugins=plugin())
    assert "film.py" in json.loads((run.path / "run.json").read_text())["plugins"]
    assert mmstyle.evaluate(run.path, plugins=["film.py"])["test"] == run.metrics["test"]
    with pytest.raises(UserError, match=r'"film" from the plugin film.py.*--plugin'):
        mmstyle.load(run.path)


def test_it_is_listed_and_leaves_no_trace():
    entry = mmstyle.list_components("normalizers", plugins=plugin())["normalizers"][-1]
    assert entry == {"name": "film", "provider": "film.py", "summary": "Shifts by the style.", "options": {"gain": 1.0}}
    assert "film" not in discover()["normalizer"]


def test_without_style_or_a_fallback_it_is_refused():
    with pytest.raises(UserError, match=r"film.*emits no style"):
        train(settings={"use.normalizer": "film", "use.fusion": "none"}, plugins=plugin())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('add("film"', 'add("sadlan"', r"twice: by mmstyle .* and by film.py"),
        ("def mmstyle_register", "def mmstyle_registre", r"film.py.*mmstyle_registre"),
        ("(registry)", "(registries)", r"(?s)film.py.*registries"),
        ("@mmstyle.hookimpl", "", r"film.py.*hookimpl"),
        ("import attrs,", "import no_such_module,", r"film.py.*no_such_module"),
        ("class Config", "class Options", r"film.py.*`Config`"),
    ],
)
def test_a_faulty_plugin_is_named(old, new, cause):
    with pytest.raises(UserError, match=cause):
        mmstyle.check("quickstart", overrides=["use.normalizer=film"], plugins=plugin(FILM.replace(old, new)))


def test_a_broken_installed_plugin_warns_and_the_rest_work(tmp_path, monkeypatch, log):
    info = tmp_path / "broken-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[mmstyle]\nbroken = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "sadlan" in discover()["normalizer"]
    assert any("broken 1.0" in line and "no_such_module" in line for line in log)


def test_options_read_from_source_are_the_real_ones():
    listing, catalog = mmstyle.list_components(), discover()
    for plural, kind in KINDS.items():
        assert listing[plural]
        for entry in listing[plural]:
            assert entry["options"] == attrs.asdict(catalog[kind][entry["name"]].load().Config())
            assert entry["summary"]


@pytest.mark.parametrize(
    "arguments", ["--help", "--version", "list", "list fusion --json", "run --help", "copy stt_mosi"]
)
def test_quick_commands_do_not_import_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mmstyle", *arguments.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, "torch" in imported) == (0, True, False)
    assert done.stdout
