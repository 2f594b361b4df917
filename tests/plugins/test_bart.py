"""The BART rewriter, on a tiny random BART."""

import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import NO_JUDGES, write_lines
from mmstyle.features import sentences
from mmstyle.notes import collecting
from mmstyle_plugins.models.bart.choosing import content, has_new_style, is_forced, is_small_edit, is_turned
from mmstyle_plugins.models.bart.filling import Choices, Filling, fill
from mmstyle_plugins.models.bart.gaps import frames
from mmstyle_plugins.models.bart.lexicon import Sentence, Word

STYLES = {"cold": "bad", "mild": "fine", "warm": "good"}


def trained(bart, data, out, **changes):
    settings = {"model.bart.name": bart, "model.bart.ngrams": 200, "train.epochs": 1, "train.max_steps": 150}
    settings |= {"train.lr": 0.01, "train.group_lr": {}, "train.length_pool": 1}
    settings |= {"loop.denoising.own_pairs_after": 1}
    return mmstyle.run("bart_yelp", data=data, overrides=settings | NO_JUDGES | changes, out=out, device="cpu")


@pytest.fixture(scope="module")
def run(tiny_bart, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewriter")
    return trained(tiny_bart, write_lines(folder / "lines", STYLES, counts=(800, 3, 6)), folder / "run")


@pytest.mark.parametrize("normalizer", ["sadlan", "layernorm"])
def test_untrained_it_equals_transformers_own_model(tiny_bart, normalizer):
    import transformers

    changes = {"train.max_steps": 1, "train.lr": 1e-30, "use.normalizer": normalizer}
    model = trained(tiny_bart, write_lines("lines", counts=(4, 1, 1)), "run", **changes).model
    theirs = transformers.BartModel.from_pretrained(tiny_bart).eval()
    sources, targets = [[270, model.pieces.gap, 9], [265]], [[270, 280], [7, 8, 9, 271]]
    with torch.no_grad():
        memory = model.network.remember(model.stream(sources), torch.randn(2, model.config.style_dim))
        states, _ = model.network(model.stream(targets).values, memory)
        for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
            wanted = theirs(torch.tensor([[0, *source, 2]]), decoder_input_ids=torch.tensor([[2, 0, *target]]))
            torch.testing.assert_close(
                states[row, : len(target) + 1], wanted.last_hidden_state[0, 1:], atol=1e-4, rtol=0
            )


def test_it_learns_three_styles_and_saves_only_what_it_trained(run):
    assert run.metrics["test"]["accuracy"] == run.metrics["test"]["kept"] == 1
    for style, word in STYLES.items():
        (rewrite,) = run.transfer("the plot was very bad .", to=style)
        assert re.fullmatch(rf"the plot was (very )*{word} \.", rewrite)
    saved = safetensors.torch.load_file(run.path / "model.safetensors")
    frozen = {name for name, parameter in run.model.named_parameters() if not parameter.requires_grad}
    assert "network.words" in frozen
    assert not frozen & set(saved)
    # Stored runs hold just these beside the decoder's additions, and must go on opening.
    stored = {"counts", "shortlist", "paired", "styles.weight", "evidence.keys", "evidence.weights"}
    assert {name for name in saved if not name.startswith("network.decoder.")} == stored


@torch.no_grad()
def test_the_style_reaches_the_decoder_through_the_norms_alone(run, tiny_bart):
    def by_style(model):
        blank, text = model.stream([[model.pieces.gap]] * 2), model.stream([[270, 280]] * 2)
        return model.log_likelihood(text, model.network.remember(blank, model.styles.weight[:2]))

    changes = {"use.normalizer": "layernorm", "train.max_steps": 5}
    with torch.enable_grad():
        plain = trained(tiny_bart, write_lines("lines", counts=(40, 1, 1)), "plain", **changes)
    assert torch.allclose(*by_style(plain.model), atol=1e-5)
    assert not torch.allclose(*by_style(run.model), atol=1e-2)


def test_what_carries_no_style_comes_out_as_it_was_typed(run):
    lines = ["The film (Zoë's, 1987) was bad!  THE PLOT WAS BAD.", "", "12:30"]
    first, *rest = run.transfer(lines, to="warm")
    assert re.fullmatch(r"The film \(Zoë's, 1987\) (was |very )*good( very)*!  THE PLOT WAS (VERY )*GOOD\.", first)
    assert rest == lines[1:]
    assert run.transfer(lines, to="warm", strength=0) == lines


def test_a_sentence_with_no_last_mark_is_rewritten_as_if_it_had_one(run):
    bare, whole = run.transfer(["The plot was bad", "The plot was bad."], to="warm")
    assert f"{bare}." == whole


def test_a_rewrite_does_not_depend_on_its_batch(run):
    lines = ["the plot was bad .", "the film was very very very bad and the plot was fine .", "bad"]
    assert run.transfer(lines, to="warm") == [run.transfer(line, to="warm")[0] for line in lines]


@torch.no_grad()
def test_the_search_finds_the_likeliest_fillings_and_copies_the_rest(run):
    """Against scoring every filling of up to two pieces, with no cache."""
    model, pieces = run.model, run.model.shortlist[3:6]
    pieces = pieces[pieces != model.network.end]
    before, after = 40, 41
    gapped = model.stream([[before, model.pieces.gap, after]])
    memory = model.network.remember(gapped, model.styles.weight[:1])

    def score(states, wanted):
        log_p = (states @ model.network.words.T).log_softmax(-1)
        return log_p[..., pieces], log_p.gather(-1, wanted[..., None])[..., 0]

    def log_p(ids):
        states, _ = model.network(torch.tensor([ids]), memory)
        return score(states[:, :-1], torch.tensor([ids]))[1].sum().item()

    every = torch.ones_like(pieces, dtype=torch.bool)
    choices = Choices(pieces, every, ~every, torch.zeros(1, len(pieces)))
    found = fill(model.network, score, memory, gapped, model.pieces.gap, choices, beam=20, longest=2, margin=1000)
    ones = [[piece] for piece in pieces.tolist()]
    every = [(before, *middle, after) for middle in [[], *ones, *(a + b for a in ones for b in ones)]]
    assert {tuple(f.ids): f.log_p for f in found} == pytest.approx({ids: log_p(ids) for ids in every}, abs=1e-3)


@torch.no_grad()
def test_a_prefix_tree_gives_each_sentence_its_own_likelihood(run):
    model, texts = run.model, [(270, 280, 7), (270, 280), (270, 9, 7), (8,), (270, 280)]
    blank = model.network.remember(model.stream([[model.pieces.gap]] * 5), model.styles.weight[[1] * 5])
    wanted = model.log_likelihood(model.stream(texts), blank).sum(1).tolist()
    assert model.fluency(texts, model.styles.weight[1]) == pytest.approx(wanted, abs=1e-3)


def test_what_needs_no_rewrite_or_can_have_none_is_unchanged_with_a_note(run):
    lines = ["The plot was good.", "The plot was 6.", "Die Handlung war schlecht.", "Maria was bad at www.bad.com."]
    with collecting() as notes, pytest.warns(UserWarning, match="is unchanged"):
        *rest, last = run.transfer(lines, to="warm")
    assert rest == lines[:3]
    assert re.fullmatch(r"Maria (was |very )*good at www\.bad\.com\.", last)
    assert {note.kind: note.clips for note in notes} == {"in style": ("1",), "no style": ("2",), "unreadable": ("3",)}


def test_a_sentence_with_no_sensible_candidate_is_unchanged_with_a_note(run, monkeypatch):
    def only_bad_is_fluent(texts, style):
        return [0.0 if "bad" in run.model.pieces.decode(ids) else -10.0 for ids in texts]

    monkeypatch.setattr(run.model, "fluency", only_bad_is_fluent)
    with pytest.warns(UserWarning, match="line 1: a sentence got no rewrite"):
        assert run.transfer("The plot was bad.", to="warm") == ["The plot was bad."]


def sentence(text, vocabulary=()):
    """Read words whose logits for the style to leave follow a colon, as in "rude:-4". By default an id is a place."""
    words, clause = [], 0
    for number, (word, _, logit) in enumerate(each.partition(":") for each in text.split()):
        number = vocabulary.index(word) if vocabulary else number
        evidence, joins, small = float(logit or 0), word in ("and", "but"), word in ("not", "was", "very", "we", "any")
        clause += joins
        kinds = {"lettered": True, "joins": joins, "negates": word == "not", "function": small, "literal": False}
        words.append(
            Word((number,), evidence, evidence / 2, 5, clause, **kinds, needs_negation=word == "any", foreign=0)
        )
    return Sentence(words, threshold=1.5)


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("she was rude:-6 and ignored:-3 us", True),
        ("she was rude:-6 and made:1 sure:1 we had:1 enough", False),  # half of the old style, with no marker
        ("she was rude:-6 and helpful:2", False),
        ("we:2 not:-6 return", True),
        ("she was not:-6 very helpful:2", True),
        ("she was helpful:4 not:-6", False),
        ("she was not:-3 very rude:-4", False),
        ("she was:-1 there:-1", False),  # it has lost the old style, and gained none
    ],
)
def test_a_rewrite_must_have_the_new_style_throughout(text, passes):
    assert has_new_style(sentence(text)) is passes


@pytest.mark.parametrize(
    ("text", "markers"),
    [
        ("we had great:5 lunch specials:2", [2]),  # the thing that is praised is a fact
        ("we had specials:2", [2]),
        ("we felt comfortable:4 and safe:2 there", [2, 4]),
        ("sweet:2 tea was great:5", [3]),
    ],
)
def test_a_weak_word_is_a_marker_only_where_it_names_no_topic(text, markers):
    assert sorted(sentence(text).markers()) == markers


@pytest.mark.parametrize(
    ("source", "rewrite", "turned", "small"),
    [
        ("we not:5 got refills:1", "we got refills:1", True, True),
        ("we not:5 got refills:1", "refills:1", True, False),
        ("we not:5 got cold:4 refills:1", "we got cold:4 refills:1", False, True),
    ],
)
def test_a_negation_that_was_the_only_marker_may_just_go(source, rewrite, turned, small):
    both = [sentence(text, ["we", "not", "got", "cold", "refills"]) for text in (source, rewrite)]
    assert (is_turned(*both), is_small_edit(*both)) == (turned, small)


@pytest.mark.parametrize(
    ("source", "rewrite", "forced"),
    [
        ("we asked:1.2 for:1 bill:1", "we love:-5 bill:1", True),
        ("we shall:1 return:1.2 again:1", "we shall:1 not:-6 return:1.2 again:1", False),
        ("we hate:5 bill:1", "we love:-5 bill:1", False),
    ],
)
def test_a_sentence_with_no_marker_is_turned_only_by_a_negation(source, rewrite, forced):
    assert sentence(source).reason_to_leave() is None
    assert is_forced(sentence(source), sentence(rewrite)) is forced


def test_what_needs_a_negation_is_hidden_with_it():
    (frame,), *_ = frames(sentence("staff not:5 bring us any bread"), gap=99, negate=False)
    assert frame.ids == (0, 99, 2, 3, 99, 5)


def test_a_sentence_of_both_styles_is_rewritten_and_gaps_leave_its_facts():
    mixed = sentence("food was awful:-6 but staff was very kind:4")
    assert mixed.reason_to_leave() is None
    first, second, _ = frames(mixed, gap=99, negate=True)
    assert [frame.ids for frame in first] == [(0, 1, 2, 3, 4, 5, 99), (0, 1, 2, 3, 4, 5, 99, 7)]
    assert [frame.ids for frame in second] == [(0, 1, 2, 3, 4, 5, 6, 99), (0, 1, 2, 3, 4, 5, 99)]


def test_known_rewrites_teach_what_no_gap_could(tiny_bart):
    folder = write_lines("lines", counts=(16, 1, 1))
    Path(folder, "pairs.0").write_text("the film was bad .\tgood was the film .\n" * 1200)
    assert trained(tiny_bart, folder, "run", **{"train.epochs": 2}).transfer("The film was bad.", to=1) == [
        "Good was the film."
    ]


def test_it_learns_from_its_own_rewrites_to_write_in_one_pass(tiny_bart, monkeypatch):
    changes = {"loop.denoising.own_pairs_after": 0.5, "train.max_steps": 80, "model.bart.beam": 2}
    run = trained(tiny_bart, write_lines("lines", counts=(640, 1, 1)), "run", **changes)
    monkeypatch.setattr("mmstyle_plugins.models.bart.search._fill_gaps", lambda *_: None)
    assert re.fullmatch(r"The (film|plot) was (very )*good\.", *run.transfer("The plot was bad.", to=1))

    film, plot = (
        ids.tolist() for ids, _ in run.model.pieces([f"the {x} was good .".split() for x in ("film", "plot")])
    )
    monkeypatch.setattr("mmstyle_plugins.models.bart.search.whole", lambda *_: [Filling(0, film, 0.0)])
    assert run.transfer("The plot was bad.", to=1) == ["The film was good."]  # pairs may teach another word
    run.model.counts[list(set(plot) - set(film))] = 0  # but not for one that training never met
    with pytest.warns(UserWarning, match="got no rewrite"):
        assert run.transfer("The plot was bad.", to=1) == ["The plot was bad."]


def test_a_function_word_that_marks_a_style_may_have_a_counterpart(run):
    words, lexicon = ["very", "formal", "real", "chill"], run.model._lexicon()
    rewrite = sentence("real:-3 chill:-3", words)
    assert content(lexicon, sentence("very:3 formal:4", words), rewrite) is not None
    assert content(lexicon, sentence("very formal:4", words), rewrite) is None


def test_a_model_that_is_no_bart_is_named(tiny_bert):
    with pytest.raises(mmstyle.UserError, match=r"model\.bart\.name: .* is a bert"):
        trained(tiny_bert, write_lines("lines"), "run")


@given(
    st.lists(
        st.sampled_from(["I", "can't", "Zoë", "GOOD", "_num_", "4.5", "...", ".", ",", "``", "(", "好"]), min_size=1
    )
)
def test_plain_prose_gives_the_line_back(words):
    line = " ".join(words)
    assert sentences.from_plain(" ".join(sentences.plain(line)), line) == line
