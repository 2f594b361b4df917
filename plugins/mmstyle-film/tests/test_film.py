from pathlib import Path

import torch

import mmstyle
from mmstyle.contracts import NormSite
from mmstyle.testing import check_normalizer
from mmstyle_film.film import FiLM


def test_it_follows_the_contract():
    check_normalizer(FiLM, gain=0.5)


def test_it_starts_as_a_layernorm():
    film, x = FiLM(FiLM.Config(), NormSite(dim=8, style_dim=3, layer=0, layers=1)), torch.randn(2, 5, 8)
    y = film(x, torch.randn(2, 3), torch.ones(2, 5, dtype=torch.bool))
    torch.testing.assert_close(y, torch.nn.functional.layer_norm(x, [8]))


def test_its_recipe_beats_the_baseline(tmp_path):
    recipe = Path(__file__).parents[1] / "film_quickstart.toml"
    metrics = mmstyle.run(recipe, overrides={"train.epochs": 4}, out=tmp_path / "run").metrics
    assert metrics["valid"]["mae"] < 0.6 * metrics["baseline"]["valid"]["mae"]
