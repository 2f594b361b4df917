"""Train the ready model `emotion`, calibrate it for strangers' recordings, and pack it.

A model is far surer of a new corpus than it should be, and no validation on its own corpora can show by how much. So
each corpus is first predicted by a model of the other alone, and the temperature is the one that suits those answers.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

import mmstyle

RECIPE = Path(__file__).with_name("emotion.toml")
CORPORA = ("ravdess", "nemo")


def without_test(manifest: Path, copy: Path) -> str:
    """Copy a manifest with every clip marked for training. mmstyle then holds out only an eighth of the speakers."""
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        rows = [[manifest.parent / row["file"], row["label"], row["speaker"], "train"] for row in csv.DictReader(file)]
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["file", "label", "speaker", "split"], *rows])
    return str(copy)


def answers_to_the_other(trained_on: str, paths: dict[str, str], folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Train on one corpus. Return the [N, classes] log-probabilities for the other's clips, and their [N] labels."""
    run = mmstyle.run(RECIPE, overrides=paths | {"split.train_on": [trained_on]}, out=folder / trained_on)
    corpora = json.loads((run.path / "clips.json").read_bytes())["splits"]["test"]["corpus"]
    with (run.path / "predictions/test.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row, corpus in zip(csv.DictReader(file), corpora, strict=True) if corpus != trained_on]
    classes = [column.removeprefix("p_") for column in rows[0] if column.startswith("p_")]
    probabilities = np.array([[float(row[f"p_{name}"]) for name in classes] for row in rows])
    return np.log(probabilities.clip(min=1e-30)), np.array([classes.index(row["label"]) for row in rows])


def loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Compute the cross-entropy, with each class weighing the same."""
    own = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return -float(np.mean([own[labels == label].mean() for label in set(labels)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in CORPORA:
        parser.add_argument(name, type=Path, help="a CSV with the columns file, label and speaker")
    parser.add_argument("out", type=Path, help="a new folder, for three runs and the pack `model`")
    given = {name: path.resolve() for name, path in vars(parser.parse_args()).items()}
    (out := given["out"]).mkdir(parents=True)
    paths = {f"corpus.{name}.path": without_test(given[name], out / f"{name}.csv") for name in CORPORA}

    answers = {name: answers_to_the_other(name, paths, out) for name in CORPORA}
    best = minimize_scalar(lambda t: sum(loss(x / t, y) for x, y in answers.values()), bounds=(1, 20))
    temperature = round(float(best.x), 2)
    for name, (logits, labels) in answers.items():
        right = logits.argmax(1) == labels
        uar = np.mean([right[labels == label].mean() for label in set(labels)])
        before, after = (np.exp(log_softmax(logits / t, axis=1)).max(1).mean() for t in (1, temperature))
        print(f"from {name}: UAR {uar:.3f}, accuracy {right.mean():.3f}, confidence {before:.3f}, then {after:.3f}")

    run = mmstyle.run(RECIPE, overrides=paths | {"task.classification.temperature": temperature}, out=out / "both")
    # Validation sets only the scale of the logits, and no decision, so its UAR is a fair one for new speakers.
    for name, metrics in run.metrics["by_corpus"]["valid"].items():
        print(f"new speakers of {name}:", *(f"{key} {metrics[key]:.3f}" for key in ("uar", "accuracy", "confidence")))
    print(f"temperature {temperature}; saved in {mmstyle.pack(run.path, out / 'model')}")


if __name__ == "__main__":
    main()
