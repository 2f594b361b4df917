"""The manual's examples run, and it names every command, component, key and public name."""

import json
import re
import runpy
import shlex
from pathlib import Path

import attrs
import pytest

import mmstyle
from helpers import NO_JUDGES, SMALL, TINY, dump, flags, make_clips, mmsa_content, public, write_npz
from mmstyle.discovery import discover
from mmstyle.kinds import KINDS
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.recipe.tables import DataConfig, SplitConfig, TrainConfig

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}


def blocks(page, languages="python|sh|toml"):
    return re.findall(rf"^```({languages})\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


RELEASED = {
    f"{path.stem} {page.partition(chr(10))[0]}": page
    for path in sorted(ROOT.glob("tests/promise/manual-*.md"))
    for page in re.split(r"^## (?=\S+\.md$)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
}
BLOCKS = {name: blocks(page) for name, page in PAGES.items()}
# A released page's Python runs too, unless today's manual still has all of it. Its commands are parsed below.
CURRENT = {block for found in BLOCKS.values() for block in found}
BLOCKS |= {name: found for name, page in RELEASED.items() if not CURRENT.issuperset(found := blocks(page, "python"))}


def commands(text):
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("mmstyle ")]


@pytest.mark.parametrize("page", sorted(name for name in BLOCKS if BLOCKS[name]))
def test_the_examples_run(page, cli, monkeypatch, tiny_bert, tiny_bart):
    """On small stand-ins for the reader's files, for an epoch and a seed."""
    clips = make_clips(16)
    for name in ("aligned_50.pkl", "new_clips.pkl"):
        dump(name, mmsa_content(clips))
    write_npz("mosi.npz", clips)
    rows = ({"text": " ".join(c["words"]), "label": c["label"], "split": c["split"]} for c in clips)
    Path("reviews.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("lines.txt").write_text("The food was bad.\n")
    monkeypatch.syspath_prepend(Path.cwd())
    for language, text in BLOCKS[page]:
        if name := re.match(r"# (\w+\.(py|toml))\n", text):
            Path(name[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, {})
        for words in commands(text) if language == "sh" else ():
            if words[0] in ("run", "ablate", "search"):
                bert = {"backbone.pretrained.name": tiny_bert} if re.search("bert|table7", words[1]) else {}
                bart = {"model.bart.name": tiny_bart, "train.max_steps": 4} | NO_JUDGES if "bart" in words[1] else {}
                words += flags(TINY | SMALL.get(words[1], {}) | bert | bart)
            if words[0] == "ablate":
                words += ["--seeds", "1", "--jobs", "1"]
            if words[0] == "search":
                words += ["--trials", "2"]
            status, _, stderr = cli(*words)
            assert status == 0, (words, stderr)


def test_the_commands_behind_the_figures_name_real_recipes_and_flags():
    """They stand in `bash` blocks. They need the corpora, and so cannot run here."""
    blocks = re.findall(r"^```bash\n(.*?)^```", "\n".join(PAGES.values()), re.DOTALL | re.MULTILINE)
    found = [words for text in blocks for words in commands(text) if words[0] in ("run", "ablate", "search")]
    assert found
    for name, recipe, *rest in found:
        public.commands()[name].make_context(name, [recipe, *rest])
        assert recipe in files.bundled_names() or recipe.endswith(".toml")


def test_the_commands_of_each_released_manual_still_parse():
    known, parsed = public.commands(), 0
    for words in (
        words for page in RELEASED.values() for _, text in blocks(page, "sh|bash") for words in commands(text)
    ):
        name = " ".join(words[:2]) if words[0] == "data" else words[0]
        words = words[: words.index(">")] if ">" in words else words
        given = known[name].make_context(name, words[len(name.split()) :]).params
        if name == "run" and given["recipe"] in files.bundled_names() and "--plugin" not in words:
            settings = [words[i + 1] for i, word in enumerate(words) if word == "--set"]
            resolve(files.read(given["recipe"], settings), discover())
        parsed += 1
    assert parsed > 50


def test_the_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/reference.py"))["page"]() == PAGES["reference.md"], "run `make docs`"


def test_every_command_and_flag_is_named():
    for name, command in public.commands().items():
        (row,) = (line for line in PAGES["runs.md"].splitlines() if re.match(rf"\| `mmstyle {name}[ `]", line))
        own = {flag for p in command.params for flag in p.opts if flag.startswith("--")} - {"--device", "--plugin"}
        assert [flag for flag in own if flag not in row] == [], name


def test_every_component_key_and_public_name_is_named():
    listing, plurals = mmstyle.list_components(), {kind.plural for kind in KINDS.values()}
    names = [e["name"] for kind in listing if kind in plurals for e in listing[kind] if e["provider"] == "mmstyle"]
    keys = [field.name for table in (TrainConfig, SplitConfig, DataConfig) for field in attrs.fields(table)]
    manual = "".join(text for page, text in PAGES.items() if page != "reference.md")
    assert [name for name in names + keys if f"`{name}`" not in manual] == []
    assert [name for _, name, _ in public.names() if not re.search(rf"`{name}[`(]", PAGES["api.md"])] == []
