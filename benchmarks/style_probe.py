"""What a trained model's style vector holds, beside the features that it came from. Test is never read.

Logistic regression reads the label from each: fitted on train, scored on validation. It reads the speaker too, in five
folds of the training clips, since validation's speakers are others.
"""

import argparse

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mmstyle
from common import table
from mmstyle.contracts import Stream
from mmstyle.devices import CPU, World
from mmstyle.discovery import discover
from mmstyle.features.batches import Clips
from mmstyle.nn import masked_mean
from mmstyle.pipeline import prepare
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve


@torch.no_grad()
def vectors(model: torch.nn.Module, clips: Clips) -> dict[str, np.ndarray]:
    batch = clips.batch(range(len(clips)))
    style = model.fusion.before(Stream(model.backbone.embed(batch.text), batch.text.mask), batch.others).style
    features = torch.cat([masked_mean(*stream) for stream in batch.others.values()], dim=1)
    return {"the features, averaged over time": features.numpy(), "the style": style.numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of the `predictor` model with the `style` fusion, on classes and speakers")
    options = parser.parse_args()
    run = mmstyle.load(options.run, device="cpu")
    splits = prepare(resolve(files.read(run.path / "recipe.toml"), discover()), World(CPU)).splits
    train, valid = splits["train"], splits["valid"]
    speakers = [example.speaker for example in train.examples]
    fitted, scored = (vectors(run.model.eval(), split.clips) for split in (train, valid))
    rows = []
    for name, x in fitted.items():
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=2000))
        label = probe.fit(x, train.labels).score(scored[name], valid.labels)
        rows.append([name, x.shape[1], f"{label:.3f}", f"{cross_val_score(probe, x, speakers).mean():.3f}"])
    rows.append(["the model's own head", "", f"{run.metrics['valid']['accuracy']:.3f}", ""])
    print(table(["Read from", "Width", "Label", f"Speaker, of {len(set(speakers))}"], rows))


if __name__ == "__main__":
    main()
