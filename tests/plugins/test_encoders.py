"""Each family of pretrained model in the wrapper, and slow tokenizers, against transformers."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import example, given
from hypothesis import strategies as st

import mmstyle
from helpers import history, make_clips, plugin, read_csv, tiny_pretrained, train, write_npz
from helpers.models import build, make_batch
from mmstyle import UserError, hub
from mmstyle.contracts import BackboneContext, Batch, Stream
from mmstyle_plugins.backbones._loading import load_text_model
from mmstyle_plugins.backbones._pieces import Pieces
from mmstyle_plugins.backbones.pretrained import Pretrained
from mmstyle_plugins.normalizers.sadlan import SAdLaN

STORED = Path(__file__).parents[1] / "promise/format1_encoders"
DEBERTA_V3 = {  # as published, but with so few buckets that a short clip reaches the logarithmic ones
    "relative_attention": True,
    "position_buckets": 8,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_biased_input": False,
}
ENCODERS = {
    "bert": {},
    "roberta": {},
    "xlm-roberta": {},
    "camembert": {},
    "distilbert": {},
    "electra": {"embedding_size": 8},
    "deberta-v2": DEBERTA_V3 | {"conv_kernel_size": 3, "conv_act": "gelu"},
    "modernbert": {"local_attention": 6, "num_hidden_layers": 3},
    "t5": {"d_kv": 8, "d_ff": 32},
}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
DECODERS = {"gpt2": {}, "llama": GROUPED, "qwen2": GROUPED, "qwen3": GROUPED, "gemma": GROUPED, "gemma2": GROUPED}
FAMILIES = ENCODERS | DECODERS
MASK = torch.arange(38) < torch.tensor([[38], [9], [1]])
IDS = torch.randint(2, 19, (3, 38), generator=torch.Generator().manual_seed(0)).where(MASK, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = {}

    def of(family):
        if family not in made:
            made[family] = tiny_pretrained(tmp_path_factory.mktemp(family), family, **FAMILIES[family])
        return made[family]

    return of


def wrapped(name, **options):
    context = BackboneContext(None, 5, lambda site: SAdLaN(SAdLaN.Config(stepped=False), site))
    return Pretrained(Pretrained.Config(name, adapter_dim=4, **options), context)


def states(backbone, ids, mask, style):
    return backbone(backbone.embed(Stream(ids, mask)), style, mask)


@pytest.mark.parametrize("family", FAMILIES)
def test_untrained_it_is_transformers_own_and_checkpointing_keeps_its_gradients(folder, family):
    ours, reference = wrapped(folder(family)).eval(), transformers.AutoModel.from_pretrained(folder(family))
    reference, style = reference.encoder if family == "t5" else reference, torch.randn(3, 5)
    assert ours.decoder == (family in DECODERS)
    with torch.no_grad():
        wanted = reference(input_ids=IDS, attention_mask=MASK.long()).last_hidden_state[MASK]
        # Padded on past the model's longest clip, as a CUDA graph's batches may be.
        ids, mask = (torch.nn.functional.pad(x, (0, 26)) for x in (IDS, MASK))
        torch.testing.assert_close(states(ours, ids, mask, style)[mask], wanted, atol=1e-4, rtol=0)

    names = [name for name, _ in ours.blocks[-1].named_children()]
    assert sum("norm" in name for name in names) == (4 if family == "gemma2" else 2)
    assert {"attention_adapter", "feed_forward_adapter"} <= set(names)
    new = [parameter for parameter in ours.parameters() if parameter not in set(ours.base.parameters)]
    for parameter in new:
        parameter.data.normal_(0, 0.2)

    def gradients(checkpointing):
        torch.manual_seed(0)
        ours.train().blocks.checkpointing, leaf = checkpointing, style.clone().requires_grad_()
        # Two forward passes before one backward: a style kept on the norms would be the second one's.
        loss = states(ours, IDS, MASK, leaf).sin().sum() + states(ours, IDS[1:], MASK[1:], -leaf[:2]).sin().sum()
        return torch.autograd.grad(loss, [leaf, *new, *ours.base.parameters])

    plain = gradients(False)
    torch.testing.assert_close(gradients(True), plain)
    assert all(gradient.any() for gradient in plain[: 1 + len(new)])


@pytest.mark.parametrize(
    ("family", "final"), [("deberta-v2", None), ("modernbert", "final_norm"), ("llama", "norm"), ("gpt2", "ln_f")]
)
@torch.no_grad()
def test_the_mean_over_layers_takes_each_through_the_final_norm(folder, family, final):
    reference = transformers.AutoModel.from_pretrained(folder(family))
    theirs = reference(input_ids=IDS, attention_mask=MASK.long(), output_hidden_states=True)
    normed = getattr(reference, final) if final else torch.nn.Identity()
    wanted = torch.stack([*map(normed, theirs.hidden_states[1:-1]), theirs.last_hidden_state]).mean(0)
    ours = states(wrapped(folder(family), output="mean").eval(), IDS, MASK, torch.randn(3, 5))
    torch.testing.assert_close(ours[MASK], wanted[MASK], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_a_decoder_pools_its_last_real_token_on_either_side(folder, family):
    model = build({"backbone.pretrained.name": folder(family)}, recipe="bert_mosi").model.eval()  # which says "first"
    reference = transformers.AutoModel.from_pretrained(folder(family))
    wanted = model.head(
        torch.stack([reference(ids[real][None])[0][0, -1] for ids, real in zip(IDS, MASK, strict=True)])
    )
    left = torch.stack([ids.roll(int((~real).sum())) for ids, real in zip(IDS, MASK, strict=True)])
    for text in (Stream(IDS, MASK), Stream(left, MASK.flip(1))):
        torch.testing.assert_close(model(Batch(text, {}, torch.zeros(3))).values, wanted, atol=1e-4, rtol=0)
    assert model(make_batch()).values.isfinite().all()  # with a clip that has no word


@pytest.mark.parametrize(("family", "normalizer"), [("t5", "adain"), ("gemma", "tilt")])
def test_a_run_saves_only_what_it_trained_and_loads_again(folder, family, normalizer):
    settings = {"backbone.pretrained.name": folder(family), "use.normalizer": normalizer, "train.precision": "bf16"}
    settings |= {"backbone.pretrained.checkpointing": True}
    run = train(write_npz("d.npz", make_clips()), settings, recipe="lm_sadlan_mosi", plugins=plugin())
    assert set(run.model.parameter_groups()["backbone"]) == set(run.model.backbone.base.parameters)
    saved = safetensors.torch.load_file(run.path / "model.safetensors")
    sizes = [tensor.numel() for key, tensor in saved.items() if not key.startswith("linear.")]  # that is fitted
    assert sum(sizes) == run.metrics["parameters"]["trainable"]
    assert run.evaluate()["test"] == run.metrics["test"]


def test_the_readmes_normalizer_trains_inside_a_llama(folder):
    blocks = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8").split("```python\n")
    Path("scale.py").write_text(next(code for code in blocks if "base_norm" in code).partition("```")[0], "utf-8")
    settings = {"backbone.pretrained.name": folder("llama"), "use.normalizer": "scale", "train.epochs": 4}
    settings |= {
        "backbone.pretrained.adapter_dim": 0,
        "train.freeze": ["backbone", "head"],
        "train.group_lr.norm": 0.02,
    }
    run = train(write_npz("d.npz", make_clips()), settings, recipe="lm_sadlan_mosi", plugins=["scale.py"])
    losses = [line["loss"] for line in history(run.path)]
    assert losses[-1] < losses[0]
    x, theirs = 3 + torch.randn(2, 4, 16), transformers.AutoModel.from_pretrained(folder("llama")).layers[1]
    torch.testing.assert_close(run.model.backbone.blocks[1].attention_norm.norm(x), theirs.input_layernorm(x))


@pytest.mark.parametrize(
    ("family", "change"),
    [("modernbert", {"local_attention": 8}), ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 9}})],
)
def test_a_setting_that_changes_the_result_changes_the_fingerprint(folder, family, change):
    same = tiny_pretrained("same", family, **FAMILIES[family])
    other = tiny_pretrained("other", family, **FAMILIES[family] | change)
    first, second, third = (hub.text_model_fingerprint(load_text_model(name)) for name in (folder(family), same, other))
    assert first == second != third


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("olmo", {}, 'family "olmo".*no LayerNorm or RMSNorm was found'),  # its norms have no weights
        ("electra", {"position_embedding_type": "relative_key"}, "relative positions"),
    ],
)
def test_what_cannot_be_wrapped_is_refused_by_name(family, settings, cause):
    with pytest.raises(UserError, match=f"{Path.cwd().name}/odd.*{cause}"):
        wrapped(tiny_pretrained("odd", family, **settings))


@pytest.fixture(scope="module")
def bertweet(tmp_path_factory):
    """A RoBERTa with BERTweet's tokenizer, which is written in Python and gives no offsets."""
    folder = Path(tiny_pretrained(tmp_path_factory.mktemp("bertweet"), "roberta"))
    for file in folder.glob("tokenizer*"):
        file.unlink()
    pieces = ["do", "do@@", "n@@", "'@@", "t", "go@@", "o@@", "d", "d@@", "!", "b@@", "a@@", "a"]
    (folder / "vocab.txt").write_text("".join(f"{piece} 1\n" for piece in pieces))
    (folder / "bpe.codes").write_text("d o</w> 1\nd o 1\ng o 1\n")
    settings = {"tokenizer_class": "BertweetTokenizer", "normalization": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def test_a_slow_tokenizer_gives_its_own_ids_and_each_pieces_word(bertweet):
    pieces, words = Pieces(bertweet, 14, False), ["a", "don't", "good!"]
    assert not pieces.tokenizer.is_fast
    (ids, owners), (_, long), (_, nothing) = pieces([words, ["good"] * 13, []])
    assert ids.tolist() == pieces.tokenizer(" ".join(words))["input_ids"]
    # "don't" is "do n't" only before another word, so the sentence's pieces are not those of its words alone.
    assert pieces.tokenizer.convert_ids_to_tokens(ids)[1:4] == ["a", "do", "n@@"]
    assert owners.tolist() == [-1, 0, 1, 1, 1, 1, 2, 2, 2, 2, -1]
    assert long.tolist()[-7:] == [11, -1, -1, 12, 12, 12, -1]  # a second window, after 38 pieces
    assert nothing.tolist() == [-1, -1]


def test_a_slow_tokenizers_pieces_always_spell_their_word(bertweet):
    pieces = Pieces(bertweet, 20, False)

    @given(st.lists(st.sampled_from(["a", "do", "don't", "good!", "bad", "dot", "</s>"]), max_size=6))
    @example(["don't", "don't", "do"])
    def check(words):
        ids, owners = pieces([words])[0]
        wanted = pieces.tokenizer(" ".join(words), split_special_tokens=True)
        assert ids.tolist() == wanted["input_ids"]
        for word in set(owners[owners >= 0].tolist()):
            spelt = "".join(pieces.tokenizer.convert_ids_to_tokens(ids[owners == word])).replace("@@", "")
            assert words[word].startswith(spelt) or "<unk>" in spelt

    check()


def test_a_slow_tokenizer_trains_with_word_aligned_frames(bertweet):
    clips = make_clips()
    run = train(write_npz("d.npz", clips), {"backbone.pretrained.name": bertweet}, recipe="bert_mag_mosi")
    assert json.loads((run.path / "features.json").read_text())["spec"]["aligned"]
    assert mmstyle.evaluate(run.path, device="cpu")["test"] == run.metrics["test"]


@pytest.mark.parametrize("name", ["roberta", "deberta", "modernbert"])
def test_a_fine_tuned_encoder_that_a_release_stored_gives_the_same_answers(name):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    ours = {row["id"]: row["prediction"] for row in mmstyle.load(name, device="cpu").predict("d.csv")}
    stored = {row["id"]: float(row["prediction"]) for row in read_csv(f"{name}/predictions/test.csv")}
    assert {key: ours[key] for key in stored} == pytest.approx(stored, abs=1e-4)


def test_an_unfinished_one_resumes_with_its_moments():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    resumed = mmstyle.resume("roberta_stopped", device="cpu")
    losses, expected = ([line["loss"] for line in history(run)] for run in (resumed.path, "roberta"))
    assert losses == pytest.approx(expected, abs=1e-4)
