"""What a run's report shows of a model that rewrites: a sample of its sentences, and its latent spaces."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmstyle.contracts import DataSpec
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import FinishedRun
from mmstyle.reports import plots
from mmstyle.reports.page import Section
from mmstyle.reports.wording import listed
from mmstyle.runs.load import LoadedModel
from mmstyle.studies.comparison import Table

PROBES = "Latent spaces"
SAMPLE = 50
POINTS = 1000


def job(spec: DataSpec, text_only: bool) -> str:
    """Say what the model was trained to do."""
    names = [f'"{name:.40}"' for name in spec.label_names]
    styles = f"the styles {listed(names)}" if len(names) <= 4 else f"{len(names):,} styles"
    return f"rewrite sentences between {styles}"


def outputs(folder: RunFolder, run: FinishedRun, split: str) -> list[Section]:
    clips = run.clips.splits[split]
    rows = np.random.default_rng(0).permutation(len(clips.id))[:SAMPLE]
    cells = [[clips.label[row], clips.words[row], clips.prediction[row]] for row in rows]
    text = f"{len(cells)} {split} sentences, drawn at random."
    return [Section("Rewrites", text, Table(["the source's style", "source", "rewrite"], cells, []), prose=True)]


def probes(loaded: LoadedModel, open_scorer: Callable[[], Any], split: str) -> list[Section]:
    """Run the model again, and map each of its latent spaces with t-SNE."""
    from sklearn.manifold import TSNE

    scorer = open_scorer()
    sample = scorer.splits[split].thinned(POINTS)
    if not (latents := scorer.latents(sample)):
        return []
    if len(sample) < 5:
        return [Section(PROBES, "There are too few sentences for t-SNE.")]
    tsne = TSNE(perplexity=min(30, (len(sample) - 1) / 3), init="random", random_state=0)
    maps = {key: tsne.fit_transform(z) for key, z in latents.items()}
    styles = [loaded.features.spec.label_names[label] for label in sample.labels]
    text = (
        f"t-SNE of {len(sample):,} {split} sentences, coloured by style. Disentangled, the styles stand apart in the "
        "style space and mix in the content space. The probes above measure that; a picture only suggests it."
    )
    return [Section(PROBES, text, picture=[plots.latent_space(name, points, styles) for name, points in maps.items()])]
