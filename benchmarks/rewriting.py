"""Sentences that a rewriter writes in a second of CPU time. Those that it leaves alone cost little, and do not count.

For a BART run it also times the filling of the same gaps by our decoder and by transformers' `generate`.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import torch

import mmstyle
from mmstyle.features.sentences import plain
from mmstyle_plugins.models.bart.candidates import in_gaps
from mmstyle_plugins.models.bart.gaps import frames
from mmstyle_plugins.models.bart.model import Bart


@torch.no_grad()
def against_generate(model: Bart, lines: list[str], rewrites: list[str]) -> None:
    """Time both on each line's first frame. transformers' model has no adapters, and writes the whole sentence."""
    from transformers import AutoModelForSeq2SeqLM, GenerationConfig

    lexicon, beam, styles = model.lexicon, model.config.beam, torch.eye(model.styles.num_embeddings)
    assert lexicon is not None

    def encoded(texts: list[str]) -> list[list[int]]:
        return [ids.tolist() for ids, _ in model.pieces(list(map(plain, texts)))]

    goal = int(model.evidence(model.stream(encoded(rewrites))).sum((0, 1)).argmax())
    direction = (styles[goal - 1] - styles[goal]).expand(len(lines), -1)
    sources = lexicon.read(encoded(lines), direction)
    gapped = [frames(source, model.pieces.gap, False)[0][0] for source in sources]
    start = time.process_time()
    in_gaps(lexicon, gapped, model.styles.weight[goal].expand(len(lines), -1), direction, beam)
    ours = time.process_time() - start

    theirs = AutoModelForSeq2SeqLM.from_pretrained(model.config.name)
    ids, mask = model.stream([(model.network.opening[1], *frame.ids, model.network.end) for frame in gapped])
    settings = GenerationConfig(num_beams=beam, max_new_tokens=ids.shape[1] + 4, early_stopping=True)
    start = time.process_time()
    theirs.generate(ids, attention_mask=mask, generation_config=settings)
    print(f"filling the gaps by transformers' generate takes {(time.process_time() - start) / ours:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run that rewrites")
    parser.add_argument("lines", type=Path, help="a file of sentences")
    parser.add_argument("--to", default="1", help="the style to write in")
    parser.add_argument("--count", type=int, default=100, help="how many of the lines, spread evenly")
    options = parser.parse_args()
    lines = options.lines.read_text(encoding="utf-8").splitlines()
    lines = lines[:: max(1, len(lines) // options.count)][: options.count]
    run = mmstyle.load(options.run, device="cpu")
    warnings.simplefilter("ignore")
    run.transfer(lines[0], to=options.to)
    start = time.process_time()
    changed = {old: new for old, new in zip(lines, run.transfer(lines, to=options.to), strict=True) if new != old}
    rate, peak = len(changed) / (time.process_time() - start), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{len(changed)} of {len(lines)} lines are rewritten: {rate:.2f} a second, at a peak of {peak / 1e6:.1f} GB")
    if isinstance(run.model, Bart) and changed:
        against_generate(run.model, list(changed)[:16], list(changed.values()))


if __name__ == "__main__":
    main()
