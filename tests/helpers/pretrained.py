"""Tiny random models in the layouts of real ones."""

from pathlib import Path

from helpers.corpora import WORDS


def tiny_pretrained(folder, family="bert", seed=0, **changes):
    """A random two-layer model of a real family, with a tokenizer that cuts some of WORDS into pieces."""
    import torch
    import transformers

    pieces = [
        "[UNK]",
        "[PAD]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *WORDS[:7],
        "aw",
        "##ful",
        "su",
        "##per",
        "##b",
        "fine",
        ",",
    ]
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 40}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 32
    if family != "bert":  # the defaults may lie outside this vocabulary
        sizes |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    if family == "t5":
        del sizes["max_position_embeddings"]
    config = transformers.AutoConfig.for_model(family, vocab_size=len(pieces), pad_token_id=1, **sizes | changes)
    torch.manual_seed(seed)
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():  # so that γ, β and the biases all matter
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(Path(folder).resolve())


def tiny_bart(folder):
    """A random two-layer BART. Its tokenizer has a piece for each of WORDS, and spells all else in bytes."""
    import tokenizers
    import torch
    import transformers

    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        [f" {' '.join(WORDS)} very good bad"] * 2,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        show_progress=False,
    )
    special = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    own = tokenizers.Tokenizer.from_str(pieces.to_str())
    transformers.PreTrainedTokenizerFast(tokenizer_object=own, **special).save_pretrained(folder)
    sizes = {
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 64))
    }
    torch.manual_seed(0)
    model = transformers.BartModel(transformers.BartConfig(vocab_size=pieces.get_vocab_size(), d_model=32, **sizes))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(Path(folder).resolve())


def tiny_t5(folder):
    """A random T5 with a piece for each of WORDS, and for its two answers."""
    import torch
    import transformers

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "acceptable", "un", "##acceptable", *WORDS]
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(pieces), **sizes)).save_pretrained(
        folder
    )
    return str(Path(folder).resolve())
