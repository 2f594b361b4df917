"""The VAE and its loop, against the poster's formulas."""

import itertools
import math
import signal
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal, kl_divergence

import mmstyle
from helpers import history, outcome, train
from helpers.models import split_of
from mmstyle import Stopped, UserError
from mmstyle.contracts import FIRST_WORD, Batch, DataSpec, Stream
from mmstyle.devices import World
from mmstyle.discovery import discover
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.training.build import build as build_model
from mmstyle.training.guards import build_loop
from mmstyle.training.trainer import Trainer
from mmstyle_plugins.loops.adversarial import Adversarial
from mmstyle_plugins.models.vae.beam import beam_search
from mmstyle_plugins.models.vae.markers import Markers, with_gaps
from mmstyle_plugins.models.vae.model import END, GAP, RARE, START

V = 20
IDS = torch.tensor([[8, 9, 20, 9, 12], [13, 21, 20, 0, 0], [19, 0, 0, 0, 0], [0, 0, 0, 0, 0]])  # 20 and 21 are rare
BATCH = Batch(Stream(IDS, IDS > 0), {}, torch.tensor([0, 1, 2, 1]))
STEP = [(BATCH, torch.full((4,), 0.25))]
POSTER = {"model.vae": {"content": "token", "copy": False, "marker_ratio": 0, "mean_style": 0}}
MEMORY = {"model.vae": {"marker_ratio": 0, "mean_style": 0, "layers": 2}}


def build(settings):
    recipe = resolve(files.read("vae_quickstart", settings), discover())
    assembly = build_model(recipe, DataSpec(0, V, {}, False, "class", ("a", "b", "c")))
    for parameter in assembly.model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    loop = partial(build_loop, recipe)
    return assembly.model, Trainer(
        assembly.model, assembly.task, loop, recipe.train, World(torch.device("cpu")), split_of(IDS)
    )


def changed_by(model, update):
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    update(STEP)
    return {name for name, parameter in model.named_parameters() if not torch.equal(parameter, before[name])}


@pytest.mark.parametrize("settings", [POSTER, MEMORY])
@pytest.mark.parametrize("reuse", [False, True])
def test_step_1_changes_only_the_adversaries_and_step_2_all_else(settings, reuse):
    model, trainer = build(settings | {"train.weight_decay": 0.1})
    trainer.loop.reuse = reuse
    adversaries = {f"{kind}_adversary.{part}" for kind in ("style", "words") for part in ("weight", "bias")}
    assert changed_by(model, trainer.loop.step_1) == adversaries
    assert changed_by(model, trainer.loop.step_2) == dict(model.named_parameters()).keys() - adversaries


@pytest.mark.parametrize("settings", [POSTER, MEMORY])
def test_each_term_equals_its_formula(settings):
    model, trainer = build(settings)
    terms = trainer.loop.adversary_losses(BATCH) | trainer.loop.overall_losses(BATCH)
    z = model.encode(BATCH.text)
    for b, label in enumerate(BATCH.label):
        steps = z.content.mask[b]
        s, c = z.style.mean[b].double(), z.content.latent.mean[b][steps].double().mean(0)
        words = [int(word) for word in IDS[b] if FIRST_WORD <= word < V]

        def y(layer, x):
            return (layer.weight.double() @ x + layer.bias.double()).softmax(0)

        def kl(mean, log_variance):
            return kl_divergence(Normal(mean.double(), (log_variance.double() / 2).exp()), Normal(0, 1)).sum()

        expected = {
            "style": -y(model.style_head, s)[label].log(),
            "words": -sum(y(model.words_head, c)[word].log() / len(words) for word in words),
            "style_adversary": -y(model.style_adversary, c)[label].log(),
            "words_adversary": -sum(y(model.words_adversary, s)[word].log() / len(words) for word in words),
            "style_entropy": Categorical(y(model.style_adversary, c)).entropy(),
            "words_entropy": Categorical(y(model.words_adversary, s)).entropy(),
            "kl_style": kl(z.style.mean[b], z.style.log_variance[b]),
            "kl_content": kl(*(part[b][steps] for part in z.content.latent)),
        }
        assert terms.keys() - expected.keys() == {"reconstruction"}
        for name, value in expected.items():
            assert terms[name][b].item() == pytest.approx(torch.as_tensor(value).item(), rel=1e-4, abs=1e-5), name


def uncached(model, style, content, prefix):
    """p(word | prefix) over the vocabulary and two rare words, from a whole pass with no cache."""
    ids = torch.tensor([[RARE if word >= V else word for word in prefix]])
    real = torch.ones_like(ids, dtype=torch.bool)
    memory = model.decoder.remember(style[None], content.latent.mean, content.mask)
    p = model.decoder(model.backbone.embed(Stream(ids, real)), real, memory)[0, -1].double().exp().tolist()
    words = [*p[:V], 0, 0]
    for word, share in zip(content.ids[0].tolist(), p[V:], strict=False):
        words[word] += share
    return words


def alone(model, row):
    length = max(1, int(BATCH.text.mask[row].sum()))
    return model.encode(Stream(*(part[row : row + 1, :length] for part in BATCH.text)))


@pytest.mark.parametrize("settings", [POSTER, MEMORY])
@torch.no_grad()
def test_reconstruction_is_the_sentences_negative_log_likelihood(settings, monkeypatch):
    model, _ = build(settings)
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)  # the sample is then the mean
    losses = model.reconstruction(model.encode(BATCH.text), BATCH)
    for row in range(4):
        z, words = alone(model, row), IDS[row][IDS[row] > 0].tolist()
        targets = [word if word < V or model.config.copy else RARE for word in [*words, END]]
        p = [uncached(model, z.s[0], z.content, [START, *words[:t]])[word] for t, word in enumerate(targets)]
        assert losses[row].item() == pytest.approx(-sum(map(math.log, p)), rel=1e-4)


@pytest.mark.parametrize("settings", [POSTER, MEMORY])
@pytest.mark.parametrize("beam", [1, 3])
@torch.no_grad()
def test_cached_batched_decoding_equals_uncached_decoding_alone(settings, beam):
    model, _ = build(settings)
    z = model.eval().encode(BATCH.text)
    ids, scores = model.write(z.s, z.content, torch.tensor([6, 4, 5, 3]), beam)
    for row, limit in enumerate([6, 4, 5, 3]):
        own, hypotheses = alone(model, row), [(0.0, [START])]
        for step in range(limit + 1):
            grown = []
            for score, prefix in hypotheses:
                if prefix[-1] == END:
                    grown.append((score, prefix))
                    continue
                p = uncached(model, own.s[0], own.content, prefix)
                allowed = [END] * (step > 0) + [w for w in range(FIRST_WORD, V + 2) if p[w] and step < limit]
                grown += [(score + math.log(p[word]), [*prefix, word]) for word in allowed]
            hypotheses = sorted(grown, reverse=True)[:beam]
        assert [[w for w in words if w != END] for words in ids[row].tolist()] == [h[1:-1] for _, h in hypotheses]
        assert scores[row].tolist() == pytest.approx([score for score, _ in hypotheses], rel=1e-4)


@given(st.integers(0, 1000))
def test_a_wide_beam_finds_the_likeliest_sentence(seed):
    table = torch.randn(4, 3, 3, generator=torch.Generator().manual_seed(seed)).mul(2).log_softmax(-1)
    ids, _ = beam_search(lambda x, _: table[x.shape[1] - 1, x[:, -1]], torch.tensor([3]), 27, start=1, end=0)
    sentences = [words for n in (1, 2, 3) for words in itertools.product([1, 2], repeat=n)]
    best = max(sentences, key=lambda s: sum(table[t, a, b] for t, (a, b) in enumerate(itertools.pairwise([1, *s, 0]))))
    assert tuple(word for word in ids[0, 0].tolist() if word) == best


def test_the_overall_loss_is_the_posters_sum_with_annealed_kl():
    weights = {"style": 2, "words": 3, "style_entropy": 5, "words_entropy": 7, "kl_style": 0.4, "kl_content": 0.2}
    model, trainer = build(MEMORY | {"loop.adversarial": weights, "train.lr": 0, "train.clip": 0})
    trainer.progress.fill_(0.125)  # a quarter of the annealing
    torch.manual_seed(1)
    logged = trainer.loop.step(STEP)
    torch.manual_seed(1)
    t = {name: term.mean() for name, term in trainer.loop.overall_losses(BATCH).items()}
    j = t["reconstruction"] + 0.1 * t["kl_style"] + 0.05 * t["kl_content"]
    j = j + 2 * t["style"] - 5 * t["style_entropy"] + 3 * t["words"] - 7 * t["words_entropy"]
    torch.testing.assert_close({"loss": j} | t, {name: logged[name] for name in ["loss", *t]})
    torch.testing.assert_close(model.stl_cnt.grad, torch.autograd.grad(j, model.stl_cnt)[0], atol=1e-4, rtol=1e-4)


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.integers(0, 9))
def test_a_run_of_hidden_words_leaves_one_gap(hidden, length):
    ids = torch.arange(10, 10 + len(hidden))[None]
    values, mask = with_gaps(Stream(ids, ids < 10 + length), torch.tensor([hidden]), GAP, spans=True)
    marked = [GAP if gone else 10 + i for i, gone in enumerate(hidden[:length])]
    expected = [word for word, _ in itertools.groupby(marked)]
    assert values[mask].tolist() == expected
    assert mask[0, : len(expected)].all()


def test_markers_compare_frequencies_and_not_counts():
    markers = Markers(2, 3)
    markers.counts += torch.tensor([[100, 100, 0], [300, 0, 300]])  # the second style has three times the words
    assert markers.ratios().tolist() == pytest.approx([1, 41, 41])
    assert markers.against()[1].tolist() == pytest.approx([1, 41, 1 / 41])


def test_collapse_is_warned_of_only_when_it_happens(log):
    train(recipe="vae_quickstart")
    assert not any("collapse" in line for line in log)
    crushing = {"loop.adversarial": {"kl_style": 1e4, "anneal": 0}, "train.epochs": 8, "train.lr": 0.02}
    run = train(settings=crushing, recipe="vae_quickstart")
    assert any("posterior collapse: the style latent" in line for line in log)
    assert len(history(run.path)[0]["losses"]) == 9


def test_a_stopped_run_resumes_to_the_unbroken_one(monkeypatch):
    settings, step, calls = {"train.epochs": 2, "model.vae.noise": 0.1}, Adversarial.step, []
    whole = train(settings=settings, recipe="vae_quickstart")

    def stopping(self, batches):
        calls.append(1)
        if len(calls) == 11:
            signal.raise_signal(signal.SIGINT)
        return step(self, batches)

    monkeypatch.setattr(Adversarial, "step", stopping)
    with pytest.raises(Stopped):
        train(settings=settings, recipe="vae_quickstart", out="run")
    assert outcome(mmstyle.resume("run").path) == outcome(whole.path)


@pytest.mark.parametrize("settings", [{"train.precision": "bf16"}, {"train.micro_batch_size": 3}])
def test_it_trains_in_bf16_and_in_micro_batches(settings):
    run = train(settings=settings | {"train.epochs": 2}, recipe="vae_quickstart")
    first, second = (line["losses"]["reconstruction"] for line in history(run.path))
    assert second < first


@pytest.mark.parametrize(
    ("recipe", "setting", "cause"),
    [
        ("vae_quickstart", "use.normalizer=adain", "leak the future"),
        ("vae_quickstart", "use.backbone=lstm", "does not see the later ones"),
        ("vae_quickstart", "backbone.transformer.causal=true", "does not see the later ones"),
        ("vae_quickstart", "use.backbone=pretrained", "reads word pieces"),
        ("vae_quickstart", "use.loop=supervised", "needs a loop of its own"),
        ("vae_quickstart", "use.task=classification", '"vae" rewrites sentences'),
        ("vae_quickstart", "use.model=predictor", '"predictor" predicts labels'),
        ("vae_quickstart", "model.vae.content=token", "no words to point at"),
        ("vae_quickstart", "model.vae.retries=2", "needs a rerank weight"),
        ("quickstart", "use.loop=adversarial", "a model with adversaries"),
    ],
)
def test_what_cannot_work_is_refused(recipe, setting, cause):
    with pytest.raises(UserError, match=cause):
        mmstyle.check(recipe, overrides=[setting])
