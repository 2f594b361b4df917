"""From the user's files and sentences to rewrites, and their scores."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import read_csv, train, write_lines
from mmstyle import UserError
from mmstyle.contracts import FIRST_WORD, DataSpec, Rewrites
from mmstyle.data import Source
from mmstyle.features import sentences
from mmstyle.notes import collecting
from mmstyle_plugins.data.lines import Lines
from mmstyle_plugins.tasks._judges import LanguageModel, canonical
from mmstyle_plugins.tasks.transfer import Transfer

POSITIVE = "(great|wonderful|fast|tasty|lovely|good)"
WORDS = ("the", "food", "was", "bad", "good", "not", "i", "ca", "n't", "can", "go", ".", ",", "!", "very")
IDS = {word: number for number, word in enumerate(WORDS, FIRST_WORD)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return mmstyle.run("vae_quickstart", out=tmp_path_factory.mktemp("vae") / "run", device="cpu")


@pytest.mark.slow
def test_the_quickstart_flips_the_style_keeps_the_rest_and_disentangles(run):
    test = run.metrics["test"]
    assert min(test["accuracy"], test["probe_style"], test["ref_bleu"] / 100) > 0.95
    assert test["probe_content"] < 0.6
    assert (run.metrics["baseline"]["test"]["accuracy"], round(run.metrics["baseline"]["test"]["self_bleu"])) == (
        0,
        100,
    )
    assert run.evaluate() == {split: run.metrics[split] for split in ("valid", "test")}
    assert " ".join(read_csv(run.path / "predictions/test.csv")[0]) == "id label prediction target source note"


def test_the_command_answers_each_line_in_its_own_form(run, cli):
    lines = ["The pizza was awful at McGuffin's!", "", "  the room was dirty .", "THE BAR WAS BAD", "---"]
    wanted = [
        f"The pizza was {POSITIVE} at McGuffin's!",
        "",
        rf"  the room was {POSITIVE} \.",
        f"THE BAR WAS {POSITIVE.upper()}",
        "---",
    ]
    Path("in.txt").write_text("\ufeff" + "\r\n".join(lines), newline="")
    status, out, _ = cli("transfer", run.path, "--to", "Positive", "--input", "in.txt")
    assert status == 0
    assert re.fullmatch("\n".join(wanted) + "\n", out)
    assert cli("transfer", run.path, "--to", "positive", "--out", "out.txt", "--beam", "3", "--", *lines)[0] == 0
    assert re.fullmatch("\n".join(wanted) + "\n", Path("out.txt").read_text())
    assert cli("transfer", run.path, "--to", "positive", "--out", "out.txt", "x")[0] == 2
    assert "\\x1b" in cli("transfer", run.path, "--to", "positive", "\x1b[2J" + " x" * 50)[1]


def test_strength_runs_from_the_sentences_own_style_to_the_target(run):
    line = "the food was awful ."
    assert run.transfer(line, "positive", strength=0) == run.transfer(line, "negative") == [line]
    assert run.transfer(line, "positive")[0].split()[3] in POSITIVE


def test_a_long_line_goes_by_sentence_and_an_overlong_sentence_is_reported(run, cli):
    long = "the food was " + "very " * 30 + "bad."
    with pytest.warns(UserWarning, match="line 2: a sentence is too long"):
        _, line = run.transfer(["", f"The menu was bad.  {long}"], "positive")
    assert line.endswith(f".  {long}")
    assert line.split()[3].rstrip(".") in POSITIVE
    status, out, err = cli("transfer", run.path, "--to", "positive", long)
    assert (status, out, "warning: line 1" in err) == (0, f"{long}\n", True)
    assert run.transfer([], "positive") == []


def test_no_sentence_of_a_short_line_is_lost(run):
    line, wanted = "Food was bad. Room was bad.", rf"(.+ {POSITIVE}.*\.\s?){{2}}"
    Path("d.csv").write_text(f"text,style\n{line}, negative")
    assert re.fullmatch(wanted, run.transfer(line, "positive")[0])
    assert run.predict("d.csv")[0]["prediction"] == run.transfer(line, "positive")[0]
    assert run.transfer("the food was bad\nthe room was bad", "positive")[0].count("\n") == 1


def test_what_needs_no_rewrite_or_can_have_none_is_unchanged_with_a_note(run):
    lines = ["The food was bad at Joe's.", "Das Essen war schlecht.", "The food was great.", "The room was."]
    with collecting() as notes, pytest.warns(UserWarning, match="line [24]: a sentence .* is unchanged"):
        first, *rest = run.transfer(lines, "positive")
    assert re.fullmatch(rf"The food was {POSITIVE} at Joe's\.", first)
    assert rest == lines[1:]
    assert {note.kind: note.clips for note in notes} == {"unreadable": ("2",), "in style": ("3",), "no style": ("4",)}
    Path("d.csv").write_text("text,label\n" + "".join(f"{line},negative\n" for line in lines))
    with pytest.warns(UserWarning, match="is unchanged"):
        assert [row["note"] for row in run.predict("d.csv")] == ["", "unreadable", "in style", "no style"]


def test_a_rewrite_that_loses_a_name_or_a_number_is_refused(run, monkeypatch):
    def drop_the_first(text, to, **_):
        return [ids[mask][1:].tolist() for ids, mask in zip(*text, strict=True)]

    monkeypatch.setattr(run.model, "rewrite", drop_the_first)
    lines = ["Maria was bad.", "$5 was bad.", "www.bad.com/food was bad.", "The food at bad.com was bad."]
    with pytest.warns(UserWarning, match="line 1, 2, 3: a sentence got no rewrite"):
        assert run.transfer(lines, "positive") == [*lines[:3], "Food at bad.com was bad."]


@pytest.mark.parametrize(
    ("line", "literals"),
    [
        ("Maria was rude to us.", "Maria"),
        ("Bill yelled at me and Dr. O'Neil.", "Bill Dr O'Neil"),
        ("Best Buy's TVs cost $1,299.99, up 5%.", "Best Buy TVs $ 1,299.99 5 %"),
        ("Terrible fried chicken, and I mean TERRIBLE.", ""),
        ("Very disappointed at the end.", ""),
        ("Nothing was good.", ""),
        ("The Worst Pizza in Town", ""),
    ],
)
def test_what_a_rewrite_must_keep(line, literals):
    assert sentences.literals(line) == literals.split()


def test_yelps_styles_have_names():
    run = train(write_lines("yelp"), recipe="vae_quickstart")
    assert run.transfer("the film was bad .", "Positive", strength=0) == ["the film was bad ."]
    with pytest.raises(UserError, match="its styles are: negative, positive"):
        run.transfer("the film was bad .", "2")


def test_a_style_needs_training_sentences(run):
    Path("d.csv").write_text("text,label,split\nbad,negative,train\nbad,negative,dev\ngood,positive,dev")
    for call in (lambda: run.evaluate("d.csv"), lambda: mmstyle.check("vae_quickstart", data="d.csv")):
        with pytest.raises(UserError, match=r'd.csv: no training sentence has the style "positive"'):
            call()


def test_mistakes_are_named(run, cli):
    with pytest.raises(UserError, match="line 2 is nan, not text"):
        run.transfer(["a", math.nan], "positive")
    assert "its styles are: negative, positive" in cli("transfer", run.path, "--to", "angry", "hello")[2]
    assert "--input" in cli("transfer", run.path, "--to", "positive")[2]
    with pytest.raises(UserError, match="--strength"):
        run.transfer("a", "positive", strength=math.nan)
    with pytest.raises(UserError, match="rewrites nothing"):
        train().transfer("a", 1)


def test_a_table_of_three_styles_trains_and_other_data_is_judged_by_the_runs_own():
    words = {"Calm": "quiet", "so-so": "okay", "ärgerlich": "rotten"}
    rows = [f'"The {thing}, it was {word}!",{style}' for thing in ("film", "plot") for style, word in words.items()]
    splits = ["train"] * 30 + ["dev", "test"]
    Path("d.csv").write_text("text,label,split\n" + "".join(f"{row},{s}\n" for s in splits for row in rows))
    run = train("d.csv", {"train.epochs": 5}, recipe="vae_quickstart")
    assert [run.transfer("The plot, it was okay!", style) for style in words] == [
        [f"The plot, it was {word}!"] for word in words.values()
    ]
    Path("new.csv").write_text("text,label\n" + "\n".join(rows).replace("The ", ""))
    assert run.evaluate("new.csv")["all"]["accuracy"] == 1
    assert [row["target"] for row in run.predict("new.csv")[:3]] == ["so-so", "ärgerlich", "Calm"]


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        ("I can’t go,Joe's isn't \"top-notch\"...", "i ca n't go , joe 's is n't \" top-notch \" ..."),
        ("i ca n't pay $ _num_ .", "i ca n't pay $ _num_ ."),
        ("$5.50 at 9:30 (O'Brien's) हिन्दी", "$ 5.50 at 9:30 ( o'brien 's ) हिन्दी"),
        ("awful😀bad\u200bfood→❤️ 👨\u200d👧 سيء،جدا", "awful 😀 bad \u200b food → ❤️ 👨\u200d👧 سيء ، جدا"),
    ],
)
def test_typed_and_tokenised_text_give_the_same_tokens(line, tokens):
    assert sentences.tokens(line) == tokens.split()


@pytest.mark.parametrize(
    ("line", "written", "text"),
    [
        ("The food was bad, Zoë!", "the food was very good , zoë !", "The food was very good, Zoë!"),
        ("the food was bad .", "the food was good !", "the food was good !"),
        ("Good food.", "not good food .", "Not good food."),
        ("Not good.", "good .", "Good."),
        ("I can go", "i ca n't go", "I can't go"),
        ("Bad.", "good , i can go .", "Good, I can go."),
        ('the "bad" iPhone', 'the " good " iphone', 'the "good" iPhone'),
        ("FOOD WAS BAD!", "food was good !", "FOOD WAS GOOD!"),
        ("I can't go.", "i ca go .", "I can go."),
        ("Can go.", "can n't go .", "Can't go."),
        ("Bad food, CA.", "good food , ca .", "Good food, CA."),
        ("i ca n't go .", "i ca go .", "i ca go ."),
        ("The food was BAD.", "the food was very good .", "The food was VERY GOOD."),
        ("The Food Was Bad", "the food was good", "The Food Was Good"),
        ("Maria was bad.", "i can go , maria was good .", "I can go, Maria was good."),
        ("Bad food, bad :)", "good , good food . : )", "Good, good food. :)"),
    ],
)
def test_a_rewrite_takes_its_sources_form(line, written, text):
    ids = dict(zip(sentences.tokens(line), sentences.encode(line, IDS), strict=True)) | IDS
    assert sentences.decode([ids[token] for token in written.split()], line, WORDS, IDS) == text


@given(st.text(st.sampled_from("theTHE food n't.,!’\"-5İß\t") | st.characters(exclude_categories=["Cs"]), max_size=30))
def test_a_copy_gives_the_line_back(line):
    parts = sentences.parts(line)
    assert "".join(parts) == line
    for part in parts[1::2]:
        assert sentences.decode(sentences.encode(part, IDS), part, WORDS, IDS) == part


@pytest.mark.parametrize(
    "line",
    [
        'Dr. Li was rude.|"Bad food!"|He left...|Never again?!|ok',
        "at 5 p.m. it was ... $4.50 vs. $3 . )",
        "wow !|she said `` no . ''",
    ],
)
def test_where_sentences_end(line):
    assert sentences.parts(line.replace("|", " "))[1::2] == line.split("|")


def test_a_placeholder_is_never_in_the_vocabulary():
    assert sentences.commonest(["b _num_ <unk> a b", "_num_ <unk> c"], 2) == ("b", "a")


def read(folder):
    corpus = Lines(Lines.Config(), Source(Path(folder))).read()
    return [(e.split, e.label, e.sentence, e.references) for e in corpus.examples]


@pytest.mark.parametrize("pattern", ["sentiment.{split}.{style}", "{split}.{style}.txt", "My.Data.{split}.{style}"])
def test_lines_as_people_save_them(pattern):
    clean = read(write_lines("clean"))
    for path in list(write_lines("other", pattern=pattern).iterdir()):
        path.write_text("\ufeff\n" + path.read_text().replace("\n", " \r\n\r\n"), newline="")
        path.rename(path.with_name(path.name.replace("train", "Train").replace("dev", "valid")))
    for name in ("README.md", "train.zip", "vocab.0", "._train.0", "train.0.bak"):
        Path("other", name).write_text("x")
    assert read("other") == clean
    assert mmstyle.inspect_data("other")["splits"] == {"train": 48, "valid": 12, "test": 12}


def test_a_style_may_have_any_name(log):
    names = ["pt", "very formal", "2.5", "c++", "礼貌", "test"]
    folder = write_lines("d", dict.fromkeys([*names, "md"], "word"))
    assert {label for _, label, *_ in read(folder)} == set(names)
    assert any("train.md is left out" in line for line in log)
    assert {row[1] for row in read(write_lines("e", {"md": "a", "py": "b"}, "{split}.{style}.txt"))} == {"md", "py"}


def test_references_in_both_forms():
    folder = write_lines("d", counts=(4, 1, 2))
    (folder / "references").mkdir()
    (folder / "reference.0").write_text("the film was bad .\tone\nthe plot was very bad .\ttwo\n")
    (folder / "references/reference1.0").write_text("uno\ndos\n")
    assert [row[3] for row in read(folder)[-4:]] == [("one", "uno"), ("two", "dos"), (), ()]


@given(
    st.permutations(range(6)), st.sampled_from(["{}\t{}", "{}\t{}\t1", "{}\t{}\tpositive\t", "0\t{}\t{}", '"{}"\t"{}"'])
)
def test_references_in_any_order_and_with_a_label_are_matched_by_their_source(order, form):
    folder = write_lines("d", counts=(4, 1, 6))
    sources = (folder / "test.0").read_text().splitlines()
    quoted = [sources[0].replace("film", "flim"), *(source.upper() for source in sources[1:])]
    (folder / "reference.0").write_text("".join(form.format(quoted[n], f"rewrite {n}") + "\n" for n in order))
    assert [row[3] for row in read(folder)[-12:-6]] == [(f"rewrite {n}",) for n in range(6)]


def test_further_columns_of_sentences_are_further_references():
    folder = write_lines("d", counts=(4, 1, 2))
    (folder / "reference.0").write_text("the film was bad .\tone\tuno\nthe plot was very bad .\ttwo\tdos\n")
    (folder / "reference.1").write_text("a dull film\t0\na dull plot\t0\n")
    assert [row[3] for row in read(folder)[-4:]] == [("one", "uno"), ("two", "dos"), ("a dull film",), ("a dull plot",)]


def test_lines_in_the_encoding_that_the_recipe_names():
    (write_lines("d") / "train.1").write_bytes("it’s café\n".encode("cp1252"))
    corpus = Lines(Lines.Config(), Source(Path("d"), "cp1252")).read()
    assert corpus.examples[24].sentence == "it’s café"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("reference0.0", b"one\n", "has 1 lines, but test.0 has 6"),
        (
            "reference.0",
            b"other\tone\n" * 6,
            'reference.0.*line 1: its source, "other", is not among the lines of test.0',
        ),
        ("reference.0", b"the film was bad .\t\n" * 6, "no rewrite follows the tab"),
        ("train.0 copy", b"x\n", "may be a copy of train.0"),
        ("train.0.orig", b"x\n", "may be a copy of train.0"),
        ("dev.2", b"x\n", 'the style "2", but no train file'),
        ("valid.0", b"x\n", "dev.0 and valid.0 stand for the same"),
        ("train.1", b"\n", "train.1 is empty"),
        ("reference.0", b"a\tb\t1\n" * 5 + b"a\tb\n", "reference.0.*line 6 has 2 tab-separated cells"),
        (
            "reference.0",
            b"the film was bad .,a\nthe plot was very bad .,b\nthe film was very very bad .,c\n"
            b"the plot was bad .,d\ne\nf\n",
            "separate the rewrite by a tab",
        ),
        ("train.1", b"<html>Not found</html>", "train.1 is an HTML page"),
        ("train.1", "a\nb\ncafé".encode("latin1"), "train.1: line 3 is not UTF-8.*data.encoding"),
        ("train.1", b"x " * 600, "has 600 tokens; the limit is 512"),
    ],
)
def test_faulty_lines_are_named(name, content, cause):
    (write_lines("d") / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        mmstyle.check("vae_quickstart", data="d")


def test_metrics_against_sacrebleu_and_by_hand():
    sources = ["the food was very bad today .", "We can't go back, it is so good!", "the bad room was small ."]
    outputs = ["the food was very good today .", "We can't go back, it is so bad!", "the bad room was tiny ."]
    references = [(outputs[0], "good food"), ("we can't go back , it is bad", "no"), ("the good room was small", "a")]
    task = Transfer(Transfer.Config(), DataSpec(0, 9, {}, False, "class", ("0", "1")))
    task.fit(["bad", "good"], np.array([0, 1]))
    rewrites = Rewrites(sources, outputs, np.array([1, 0, 1]), references)

    def bleu(*columns):
        lines, *columns = ([canonical(line) for line in column] for column in (outputs, *columns))
        return sacrebleu.corpus_bleu(lines, columns, tokenize="none", force=True).score

    expected = {"accuracy": 2 / 3, "self_bleu": bleu(sources), "ref_bleu": bleu(*zip(*references, strict=True))}
    expected |= {gm: math.sqrt(200 / 3 * expected[b]) for gm, b in (("gm_self", "self_bleu"), ("gm", "ref_bleu"))}
    expected["gm_changed"] = expected["gm_self"]
    assert task.metrics(rewrites, final=True) == pytest.approx(expected | {"references": 2, "kept": 1, "unchanged": 0})
    assert task.scores(rewrites).mean() == pytest.approx(expected["gm_self"])
    assert canonical("I didn’t pay $4.50...") == canonical("i did n't pay $ _num_ ...") == "i did n't pay $ _num_ ..."


@pytest.mark.parametrize("recipe", ["bart_yelp", "vae_yelp"])
def test_leaving_a_sentence_unchanged_does_not_win_the_epoch(recipe):
    task = Transfer(Transfer.Config(), DataSpec(0, 9, {}, False, "class", ("0", "1")))
    task.fit(["hey", "dear"], np.array([0, 1]))
    sources, done = ["hey Ann , we gotta grab it asap ."] * 8, ["dear Ann , we must obtain it promptly ."] * 8
    whole, lazy, copy = (
        task.metrics(Rewrites(sources, sources[:left] + done[left:], np.ones(8), [()] * 8), False) for left in (0, 1, 8)
    )
    monitor = re.search(r'monitor = "max:(\w+)"', mmstyle.copy(recipe, "r.toml").read_text())[1]
    assert lazy["gm_self"] > whole["gm_self"]
    assert whole[monitor] > lazy[monitor] > copy[monitor] == 0


def test_perplexity_is_transformers_own_loss_on_prose():
    import transformers

    letters = {letter: i for i, letter in enumerate(["<|endoftext|>", *"Iabn't5.Ġ"])}
    tokenizer = transformers.GPT2Tokenizer(vocab=letters, merges=[])
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=10, n_embd=8, n_layer=1, n_head=1)).eval()
    model.lm_head.weight.data *= 30
    for part in (tokenizer, model):
        part.save_pretrained("lm")
    ids = [torch.tensor([[0, *tokenizer(text)["input_ids"]]]) for text in ("I ban't 5.", "I")]
    nats = sum(model(x, labels=x).loss.item() * (x.numel() - 1) for x in ids)
    assert LanguageModel("lm").perplexity(["i ba n't _num_ .", "", "i"]) == pytest.approx(math.exp(nats / 11), rel=1e-4)
    with pytest.raises(UserError, match=r"language_model.*is no folder here"):
        train(settings={"task.transfer.language_model": str(Path("none").resolve())}, recipe="vae_quickstart")
    assert not Path("runs").exists()
