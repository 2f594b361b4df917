"""A training step of mmstyle's pretrained backbone beside transformers' own model, on the same batches."""

import argparse
import itertools

import torch
import transformers

from common import Training, race, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="by default bert_mosi's own")
    parser.add_argument("--name", default="google-bert/bert-base-uncased")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    settings = {"backbone.pretrained.name": options.name}
    ours, styled = (Training(recipe, options.data, settings, device) for recipe in ("bert_mosi", "bert_sadlan_mosi"))
    # mmstyle drops no attention weights, so transformers is spared that too.
    model = transformers.AutoModel.from_pretrained(options.name, attention_probs_dropout_prob=0.0).to(device).train()
    head = torch.nn.Linear(model.config.hidden_size, 1, device=device)
    parameters = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, 5e-5, fused=True)

    def theirs(rows: list[int]) -> None:
        batch = ours.step(rows)[0][0]
        optimizer.zero_grad()
        states = model(batch.text.values, batch.text.mask.long()).last_hidden_state
        (head(states[:, 0])[:, 0] - batch.label).abs().mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()

    steppers = {
        "transformers": theirs,
        "mmstyle": lambda rows: ours.take_step(ours.step(rows)),
        "mmstyle with SAdLaN": lambda rows: styled.take_step(styled.step(rows)),
    }
    totals = dict.fromkeys(steppers, 0.0)
    for number, rows in enumerate(itertools.islice(ours.batches, 1 + options.steps)):
        seconds = race({name: lambda f=f, rows=rows: f(rows) for name, f in steppers.items()}, rounds=1, warmup=0)
        for name in totals if number else ():  # the first step allocates
            totals[name] += seconds[name]
    rows = [
        [name, f"{total / options.steps:.2f}", f"{total / totals['transformers']:.2f}"]
        for name, total in totals.items()
    ]
    print(table(["model", "seconds a step", "time against transformers"], rows))


if __name__ == "__main__":
    main()
