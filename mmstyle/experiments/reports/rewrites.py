"""What a run's report shows of a model that rewrites: its latent spaces, and a sample of its sentences."""

import numpy as np

from mmstyle.experiments.reports import plots
from mmstyle.experiments.reports.page import Section
from mmstyle.experiments.scoring import RewriteScorer
from mmstyle.experiments.studies.comparison import Table

SAMPLE = 20
POINTS = 1000


def sample(clips: dict[str, list[str]], split: str) -> Section:
    rows = np.random.default_rng(0).permutation(len(clips["id"]))[:SAMPLE]
    cells = [[clips[key][row] for key in ("label", "words", "prediction")] for row in rows]
    text = f"{len(cells)} {split} sentences, drawn at random."
    return Section("Rewrites", text, Table(["style", "source", "rewrite"], cells, []), prose=True)


def latent_spaces(judge: RewriteScorer, name: str) -> Section:
    from sklearn.manifold import TSNE

    split = judge.splits[name].thinned(POINTS)
    if len(split) < 5:
        return Section("Latent spaces", "There are too few sentences for t-SNE.")
    tsne = TSNE(perplexity=min(30, (len(split) - 1) / 3), init="random", random_state=0)
    maps = {key: tsne.fit_transform(z) for key, z in judge.latents(split).items()}
    styles = [judge.features.spec.label_names[label] for label in split.labels]
    text = (
        f"t-SNE of {len(split):,} {name} sentences, coloured by style. Disentangled, the styles stand apart in the "
        "style space and mix in the content space. The probes above measure that; a picture only suggests it."
    )
    return Section("Latent spaces", text, picture=plots.latent_spaces(maps, styles))
